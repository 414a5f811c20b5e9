"""Runs one call again under the adversary, and holds each schedule to the timed run's results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilesim.checking.adversary import DEFAULT_MAX_STEPS, Adversary
from tilesim.checking.choices import Chooser, Scripted
from tilesim.checking.explain import blame_residency
from tilesim.checking.log import Log
from tilesim.compiled.runtime.cancel import UndefinedId
from tilesim.compiled.runtime.garbage import blame_garbage, require_harmless
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.outputs import Outcome, changed, left_unwritten, mark_as_written, uncovered
from tilesim.compiled.runtime.timed import Timed
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.machine.findings import is_allowed, num_warnings, report
from tilesim.machine.launch import ALL_RESIDENT, Launch
from tilesim.machine.violation import Violation
from tilesim.results.check import list_choices

MAX_SEATS = 3
MAX_IDS = 16  # of a large grid's pending ids, offered at each choice
STEPS_PER_RESUME = 50
SIMPLIFY_SECONDS = 5.0
SMALL_GRID, SHORT_RUN_STEPS = 128, 20_000  # such a run is cheap, and gets all its schedules, needed or not


class OutOfTime(BaseException):
    """Not an `Exception`, so that nothing takes it for a kernel's fault."""


@dataclass
class Budget:
    """The seconds that checks may still take, and who is told how far they are."""

    seconds: float
    progress: Callable[[str], object] | None = None


@dataclass
class Checked:
    """`schedules` were run to their end. They are `all_there_are` if the kernel leaves the adversary no choice."""

    schedules: int = 0
    is_complete: bool = True
    all_there_are: bool = False
    notes: list[str] = field(default_factory=list)
    assumptions: set[str] = field(default_factory=set)


class _Runs:
    """Starts runs of one call. `fills` are what their unwritten memory holds."""

    def __init__(self, call: Call, max_steps: int) -> None:
        self.call, self.max_steps = call, max_steps
        self.assumptions = call.assumptions | ({ALL_RESIDENT} if call.code.spins else set())
        self.fills: dict[Allocation, Any] = {}
        self.tick: Callable[[Adversary], object] = lambda _: None

    @property
    def tracker(self) -> AccessTracker:
        assert self.call.latest and self.call.latest.tracker
        return self.call.latest.tracker

    def _start(self) -> Launch:
        _, launch = self.call.start()
        for allocation, (dtype, value) in self.fills.items():
            allocation.will_write()
            allocation.elements(dtype)[allocation.unwritten(dtype)] = value
        return launch

    def adversary(self, seats: int, chooser: Chooser, log: Log | None = None, watch: bool = True) -> Adversary:
        steps = self.max_steps
        adversary = Adversary(
            self._start, seats, self.assumptions, chooser, max_steps=steps, log=log, watch=watch, max_ids=MAX_IDS
        )
        adversary.tick = lambda: self.tick(adversary)
        return adversary

    def with_fills(self, fills: dict[Allocation, Any]) -> AccessTracker:
        """Runs one fixed schedule."""
        self.fills = fills
        self.adversary(self.call.seats if self.call.code.spins else MAX_SEATS, Scripted(), watch=False).run()
        return self.tracker


def with_its_cause(call: Call, found: Violation) -> Violation:
    """For what ends the timed run, which may follow from unwritten memory or from a lack of room."""
    runs = _Runs(call, DEFAULT_MAX_STEPS)
    if call.region_map and found.kind != "uninitialized" and (reads := runs.tracker.garbage_reads):
        return blame_garbage(found, reads, runs.with_fills)
    if found.unlaunched:
        blame_residency(found, runs.adversary(call.seats, Scripted()))
    return found


class Check:
    """The check of one call whose timed run has ended."""

    def __init__(self, call: Call, timed: Timed, budget: Budget) -> None:
        assert timed.run.tracker
        self.call, self.budget, self.checked = call, budget, Checked()
        self.expected = Outcome(timed.run.tracker, call.memory.snapshot())
        self.runs = _Runs(call, max(DEFAULT_MAX_STEPS, STEPS_PER_RESUME * timed.resumes))
        self.garbage_reads = dict(timed.run.tracker.garbage_reads)

    def run(self, schedules: int, seed: int, full_outputs: bool) -> Checked:
        """Raises `Violation`, or leaves the timed run's results in memory."""
        checked, call, deadline = self.checked, self.call, time.monotonic() + self.budget.seconds

        def tick(adversary: Adversary) -> None:
            if time.monotonic() > deadline:
                raise OutOfTime
            if self.budget.progress:
                done = f"{call.clusters - adversary.machine.queue.left:,} of {call.clusters:,} clusters"
                self.budget.progress(f"{call.code.compiled.name}, schedule {checked.schedules + 1}: {done}")

        self.runs.tick = tick
        try:
            while checked.schedules < schedules and not checked.all_there_are:
                seats = call.seats if call.code.spins else 1 + (seed + checked.schedules + 1) % MAX_SEATS
                self._schedule(seats, seed * schedules + checked.schedules)
                checked.schedules += 1
            require_harmless(call, self.garbage_reads, self.runs.with_fills)
        except OutOfTime:
            checked.is_complete = False
        finally:
            self.budget.seconds = deadline - time.monotonic()
            call.memory.restore(self.expected.memory)
        if not call.code.arithmetic:
            mark_as_written(self.expected.tracker)
        for lost in left_unwritten(self.expected.tracker):
            if full_outputs:
                lost.notes += (f"Found in {call.code.compiled.name}, with full_outputs.",)
                report(lost)
            else:
                checked.notes.append(f"{lost.message}. With full_outputs, that is a lost-tile.")
        return checked

    def _schedule(self, seats: int, seed: int) -> None:
        assert self.call.region_map
        regions, warnings = 0, num_warnings()
        while regions != (regions := self.call.region_map.size):  # a region that is split forgets its accesses so far
            adversary = self.runs.adversary(seats, Scripted(seed=seed))
            if found := self._failure(adversary):
                report(self._explained(found, adversary))
                self.call.decodes_garbage |= isinstance(found, UndefinedId)
                return
        tracker, run = self.runs.tracker, self.call.latest
        assert run
        self.garbage_reads = tracker.garbage_reads | self.garbage_reads
        self.checked.assumptions |= run.assumptions | adversary.hardware_assumptions
        has_choices = any(option.kind != "launch" for option in adversary.taken)
        has_choices |= tracker.has_atomics or run.has_cancelled or run.has_probed
        is_cheap = self.call.clusters <= SMALL_GRID and adversary.steps <= SHORT_RUN_STEPS
        self.checked.all_there_are = not has_choices and not is_cheap
        if num_warnings() > warnings:  # again, for their lines
            self._failure(self.runs.adversary(seats, Scripted(adversary.script), Log()))

    def _failure(self, adversary: Adversary) -> Violation | None:
        try:
            adversary.run()
            self._compare()
        except Violation as found:
            return found
        return None

    def _compare(self) -> None:
        for lost in uncovered(self.expected.tracker, self.runs.tracker):
            if self.expected.tracker.records[lost.allocation].dtype.kind not in "biu":
                which = f"{lost.elements:,} elements of {lost.allocation.name}, from element {lost.first:,},"
                message = f"{which} are written in the timed run and not in another schedule"
                report(Violation("lost-tile", message, lost.writers))
        if is_allowed("lost-tile") and any(uncovered(self.expected.tracker, self.runs.tracker)):
            return  # the values differ for that reason
        for allocation, first, count, (before, after), writers in changed(self.expected, self.runs.tracker):
            message = (
                f"the result depends on the schedule: element {first:,} of {allocation.name} is {before} in the timed "
                f"run and {after} in another, and {count - 1:,} more differ"
            )
            report(Violation("race", message, writers))

    def _explained(self, found: Violation, adversary: Adversary) -> Violation:
        """Keeping every op's line is slow, so it is done only now, in a repeat with the fewest unusual choices."""
        self.runs.tick, tick, seats = lambda _: None, self.runs.tick, adversary.seats
        if adversary.steps <= adversary.max_steps:
            script = self._simplified(found, adversary)
            adversary = self.runs.adversary(seats, Scripted(script), Log())
            found = self._failure(adversary) or found
            blame_residency(found, adversary)
        self.runs.tick, call, story = tick, self.call, adversary.story
        choices = list_choices([choice.text for choice in story], {i for i, c in enumerate(story) if not c.is_usual})
        resident = f"at most {min(seats, call.clusters)} of {call.clusters} clusters resident"
        heading = f"Found in {call.code.compiled.name} with {resident}{', after:' if choices else '.'}"
        found.notes += (heading, *(f"  {choice}" for choice in choices))
        return found

    def _simplified(self, found: Violation, failed: Adversary) -> Sequence[int]:
        """Makes ever shorter stretches of the choices the usual ones, wherever the same kind of failure stays."""
        script, stop_at = failed.script, time.process_time() + SIMPLIFY_SECONDS
        length = len(script)
        while length:
            for at in range(0, len(script), length):
                if any(script[at : at + length]) and time.process_time() < stop_at:
                    usual = [*script[:at], *[0] * length, *script[at + length :]]
                    other = self._failure(trial := self.runs.adversary(failed.seats, Scripted(usual)))
                    script = trial.script if other and other.kind == found.kind else script
            length //= 2
        return script

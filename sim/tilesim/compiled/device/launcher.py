"""Times and checks each launch on a simulated GPU, whichever front end it came through."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.compiled.device.repeats import Repeats, key_of
from tilesim.compiled.device.stream import Effect, Stream, effect_of
from tilesim.compiled.device.study import Study, Variants
from tilesim.compiled.ptx.call import NOT_COMPUTED, call_of
from tilesim.compiled.ptx.state import KernelLaunch
from tilesim.compiled.ptx.syntax import Kernel
from tilesim.compiled.runtime.cancel import UndefinedId
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.timed import Timed, time_call
from tilesim.compiled.runtime.verdict import Budget, Check, Checked, with_its_cause
from tilesim.gpus import Gpu
from tilesim.machine.findings import allowing, is_allowed, warn
from tilesim.machine.launch import Assumption
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.timing.recorder import Recording
from tilesim.work.options import Options


@dataclass(frozen=True)
class Settings:
    """`schedules` is 0 if launches are not checked."""

    gpu: Gpu
    options: Options
    arithmetic: bool
    recording: Recording | None
    schedules: int
    seed: int
    allowed: frozenset[str]
    full_outputs: bool
    budget: Budget
    dropped: frozenset[Assumption] = frozenset()
    ptx: bool = False
    profile: bool = False
    what_if: bool = False


class Launcher:
    """`report` gets each launch's result. While a graph is captured, launches only join its `capture`."""

    def __init__(self, settings: Settings, report: Callable[[Result], object]) -> None:
        self.settings, self.report, gpu = settings, report, settings.gpu
        self.capability = (10, 0) if gpu.is_blackwell else (9, 0)
        self.stream, self._repeats = Stream(gpu), Repeats()
        self.capture: list[Callable[[], object]] | None = None
        self.is_in_trial, self.num_launches = False, 0
        self.violations: list[Violation] = []
        self._studied: set[str] = set()
        self.num_sms = min(gpu.num_sms, settings.options.num_sms or gpu.num_sms)

    def max_clusters(self, size: int) -> int:
        """That fit at one CTA for each SM."""
        return min(self.settings.gpu.max_clusters(size), self.num_sms // size)

    def run_ptx(self, kernel: Kernel, launch: KernelLaunch) -> None:
        if self.capture is not None:
            self.capture.append(functools.partial(self.run_ptx, kernel, launch))
            return
        settings = self.settings
        call = call_of(kernel, launch, settings.gpu, settings.schedules > 0, settings.dropped)
        self.run(call, (NOT_COMPUTED, *launch.notes), launch.is_dependent)

    def run(
        self,
        call: Call,
        notes: Sequence[str],
        is_dependent: bool,
        signature: Hashable = None,
        variants: Variants | None = None,
    ) -> None:
        """A launch with a `signature`, which stands for its code and arguments, is simulated only once."""
        self.num_launches += 1
        self.stream.prepare(call, is_dependent)
        needs_its_own_check = self.settings.schedules and (is_dependent or not call.code.arithmetic)
        key = None if signature is None or needs_its_own_check else key_of(call, (signature, self.is_in_trial))
        if not (effect := self._repeats.play(key, call)):
            given = len(call.memory.allocations)
            try:
                effect = self._simulate(call, notes, variants)
            except Violation as violation:
                self.violations.append(violation)
                raise
            if key and len(call.memory.allocations) == given and _is_whole(effect.result):
                self._repeats.keep(key, call, effect)
        self.stream.record(call, effect)
        self.report(effect.result)

    def _simulate(self, call: Call, own_notes: Sequence[str], variants: Variants | None) -> Effect:
        settings = self.settings
        with np.errstate(all="ignore"), allowing(settings.allowed) as warnings:
            timed, checked = self._time(call), None
            if settings.schedules:
                check = Check(call, timed, settings.budget)
                checked = check.run(settings.schedules, settings.seed, settings.full_outputs)
        result, found = timed.result, warnings.listed()
        if settings.profile or (settings.what_if and call.code.compiled.name not in self._studied):
            self._studied.add(call.code.compiled.name)
            with np.errstate(all="ignore"), allowing(settings.allowed):
                result = Study(call, settings.options, variants).explain(result, settings.profile)
        for allocation, (low, high) in timed.run.uncomputed.items():
            allocation.uncomputed = allocation.widened(low, high)
        if call.dependence and (early := ", ".join(call.dependence.early)):
            own_notes = (*own_notes, f"With no wait it touches {early}, which the kernel before it must leave alone.")
        notes = (
            *result.notes,
            *own_notes,
            *(_notes(checked) if checked else ()),
            *(warning.as_note() for warning in found),
        )
        if checked:
            assumptions = (*result.assumptions, *sorted(checked.assumptions - set(result.assumptions)))
            verdict = "pass" if checked.is_complete else "incomplete"
            result = dataclasses.replace(result, verdict=verdict, assumptions=assumptions)
        return effect_of(call, timed, dataclasses.replace(result, notes=notes, warnings=found))

    def _time(self, call: Call) -> Timed:
        try:
            return time_call(call, self.settings.options, self.settings.recording)
        except Violation as violation:
            if isinstance(violation, UndefinedId) and is_allowed(violation.kind):
                warn(violation)
                call.decodes_garbage = True
                return self._time(call)
            found = with_its_cause(call, violation)
        stops = " It is allowed, but the run cannot go on past it." * is_allowed(found.kind)
        found.notes += (f"Found in the timed run of {call.code.compiled.name}.{stops}",)
        raise found

    @contextlib.contextmanager
    def trial(self) -> Iterator[list[Result]]:
        """Launches inside are only timed, after a flush of L2, and are listed apart."""
        kept, results = (self.settings, self.report, self.stream, self.is_in_trial, self.capture), list[Result]()
        self.settings = dataclasses.replace(
            self.settings, arithmetic=False, schedules=0, recording=None, what_if=False, profile=False
        )
        self.report, self.stream, self.is_in_trial, self.capture = results.append, Stream(self.settings.gpu), True, None
        try:
            yield results
        finally:
            self.settings, self.report, self.stream, self.is_in_trial, self.capture = kept
            self.stream.drain()


def _is_whole(result: Result) -> bool:
    return result.verdict != "incomplete" and result.clusters_launched + result.steals == result.grid


def _notes(checked: Checked) -> Iterator[str]:
    yield from checked.notes
    count = f"{checked.schedules} adversarial schedule{'s' * (checked.schedules != 1)}"
    if not checked.is_complete:
        yield f"The check is incomplete, which is not a pass: the time ran out after {count}."
    elif checked.all_there_are:
        yield f"No violation in {count}. With no atomic and no steal, that covers every order of its CTAs."
    else:
        yield f"No violation in {count}."

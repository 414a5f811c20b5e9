"""Runs one launch, and lets a chooser make each decision that hardware would."""

import random
from collections.abc import Callable, Collection
from typing import Any

from tilesim.checking.choices import Choice, Chooser, LaunchingLast, Option, Scripted, describe_request
from tilesim.checking.counters import MAX_FRUITLESS_POLLS, Contention, Spin
from tilesim.checking.exchanges import Exchanges
from tilesim.checking.log import Log
from tilesim.checking.stepper import Stepper
from tilesim.machine.atomics import CounterOp, SpinUntil
from tilesim.machine.clc import answer
from tilesim.machine.diagnosis import diagnose_hang
from tilesim.machine.findings import report
from tilesim.machine.launch import ALL_RESIDENT, IN_ORDER, Assumption, Launch
from tilesim.machine.peeks import TestWait
from tilesim.machine.state import Counter, Role
from tilesim.machine.violation import Violation
from tilesim.machine.watchdog import watchdog

TIME_SLICE = 64  # ops, so that a role which never blocks cannot keep the others from running
DEFAULT_MAX_STEPS = 5_000_000
MAX_REPEATS = 8


class Adversary(Stepper):
    """Everything that is not a choice runs to rest before each choice; happens-before covers its other orders.

    At most `seats` clusters are resident. Unless the design assumes that all are, another kernel may take any free
    seat for good. `taken` lists the choices made, and `script` is what makes a `Scripted` chooser repeat them.
    `start` gives a fresh launch. Of more than `max_ids` pending ids, a sample is offered.
    """

    def __init__(
        self,
        start: Callable[[], Launch],
        seats: int,
        assumptions: Collection[Assumption],
        chooser: Chooser,
        *,
        max_steps: int = DEFAULT_MAX_STEPS,
        log: Log | None = None,
        watch: bool = True,
        max_ids: int | None = None,
        exchanges: Exchanges | None = None,
    ) -> None:
        self.exchanges = exchanges or Exchanges()
        super().__init__(start(), max_steps, log, self.exchanges if watch else None)
        self.relaunch, self.seats, self.assumptions, self.chooser = start, seats, assumptions, chooser
        self.max_ids, self._shuffled = max_ids, list[int]()
        self.versions: dict[Counter, int] = {}
        self.contention = Contention()
        self.taken: list[Option] = []
        self.story: list[Choice] = []  # `taken` in words, if there is a log
        self.script: list[int] = []

    def run(self) -> None:
        """Raises `Violation` unless the kernel ends properly, and would in every other order of the same choices."""
        self._run_once()
        for _ in range(MAX_REPEATS):
            if not self.exchanges.has_grown:
                return
            self.exchanges.has_grown, log = False, None if self.log is None else Log()
            repeat = self.again(Scripted(self.script), log=log, exchanges=self.exchanges)
            try:
                repeat._run_once()
            except Violation as harm:
                report(self.exchanges.blame(harm))
                return
            finally:
                self.contention.contended |= repeat.contention.contended
        if self.exchanges.has_grown:
            report(self.exchanges.blame(None))

    @property
    def hardware_assumptions(self) -> set[str]:
        return self.observer.assumptions if self.observer else set()

    def _run_once(self) -> None:
        with watchdog(lambda: self.steps):
            while self.advance():
                pass
        self.machine.conclude()

    def again(self, chooser: Chooser, **settings: Any) -> "Adversary":
        """A new run of the same launch, which has not begun."""
        same: dict[str, Any] = {"seats": self.seats, "assumptions": self.assumptions, "max_steps": self.max_steps}
        other = Adversary(self.relaunch, chooser=chooser, max_ids=self.max_ids, **same | settings)
        other.tick = self.tick
        return other

    def advance(self) -> bool:
        runnable = self.runnable
        while runnable:
            self.move(runnable.popleft(), TIME_SLICE)
        options = self.options()
        if not options:
            return bool(runnable)
        if self.steps > self.max_steps // 2:  # an unfair chooser must not be the cause of a livelock
            idx = LaunchingLast().choose(options) * (len(self.taken) % 2)
        else:
            idx = self.chooser.choose(options)
            if len(options) > 1:
                self.script.append(idx)
        self.take(options[idx], is_usual=not idx)
        return True

    def options(self) -> list[Option]:
        """What can happen next, other than a step of a role or job. Settles what leaves no choice."""
        machine, pending = self.machine, self.machine.queue.left
        if self.requests and not pending:
            for _, jobs in self.requests:
                if self.log is not None:
                    self.story.append(Choice(f"{describe_request(jobs)} fails, since no id is left"))
                answer(machine, jobs, None)
                self.runnable.extend(jobs)
            self.requests = []
            return []
        can_launch = bool(pending) and len(machine.clusters) < self.seats
        ids, is_last = self._ids() if can_launch or self.requests else [], pending == 1
        options = list(filter(None, map(self._atomic_option, self.atomics)))
        options += [
            option._replace(kind="early test", fact=("early", option.fact))
            for option in options
            if self._may_miss(option)
        ]
        for who, jobs in self.requests:
            options += [Option("grant", (who, idx), idx, is_last, jobs) for idx in ids]
        options += [Option("fail", who, request=jobs) for who, jobs in self.requests]
        is_stuck = not options and not self.runnable and not (can_launch and ALL_RESIDENT in self.assumptions)
        if is_stuck and machine.clusters:
            # Before that is called a hang, each spinning role gets to show that its loop has an end after all.
            if last_tries := list(filter(None, (self._atomic_option(role, True) for role in self.atomics))):
                return last_tries[:1]
            raise diagnose_hang(machine.clusters.values(), pending)
        return [Option("launch", idx, idx, is_last) for idx in ids if can_launch] + options

    def _ids(self) -> list[int]:
        queue = self.machine.queue
        if IN_ORDER in self.assumptions:
            return [queue.first]
        if self.max_ids is None or self.machine.launch.grid <= self.max_ids:
            return queue.pending()
        if not self._shuffled:
            self._shuffled = random.Random(0).sample(range(self.machine.launch.grid), self.machine.launch.grid)
        ids: list[int] = []
        while self._shuffled and len(ids) < self.max_ids:
            if queue.is_pending(idx := self._shuffled.pop()):
                ids.append(idx)
        self._shuffled += ids
        return sorted({queue.first, *ids})

    def _atomic_option(self, role: Role, is_last_try: bool = False) -> Option | None:
        op, spin = role.op, self.roles[role].spin
        assert isinstance(op, CounterOp)
        is_test = isinstance(op, TestWait)
        fact = (self.who(role), op.counter.name, op.counter.value if is_test else self.versions.get(op.counter, 0))
        if isinstance(op, SpinUntil):
            return Option("atomic", fact, role=role) if op.counter.value >= op.value else None
        if not spin or not spin.repeats(role, op, self._effects(role)):
            return Option("test" if is_test else "atomic", fact, role=role)
        may_end = not spin.was_allowed and (is_last_try or spin.counts_its_polls(role, op))
        return Option("spin", fact, role=role) if may_end else None

    def _may_miss(self, option: Option) -> bool:
        """Whether a test that passes now could have come before the phase ended. Once for each phase is enough."""
        if option.kind != "test" or not (self.observer and option.role and isinstance(op := option.op, TestWait)):
            return False
        has_missed = self.roles[option.role].early_tests.get(op.barrier) == op.barrier.phase
        return op.passes and not has_missed and not self.observer.has_seen_end(option.role, op.barrier)

    def _effects(self, role: Role) -> int:
        return self.observer.threads[role].effects if self.observer else 0

    def take(self, option: Option, is_usual: bool = True) -> None:
        self.taken.append(option)
        if self.log is not None:
            self.story.append(Choice(str(option), is_usual))
        if option.kind == "launch":
            self.launch(option.idx)
        elif option.kind in ("grant", "fail"):
            self.requests = [request for request in self.requests if request[1] is not option.request]
            answer(self.machine, option.request, option.idx if option.kind == "grant" else None)
            self.runnable.extend(option.request)
        elif option.kind == "early test" and option.role and isinstance(op := option.op, TestWait):
            op.is_early, self.roles[option.role].early_tests[op.barrier] = True, op.barrier.phase
            self.atomics.remove(option.role)
            self.move(option.role, 1)
        elif option.role:
            self._do_atomic(option.role, persist=option.kind == "spin")

    def _do_atomic(self, role: Role, persist: bool) -> None:
        progress = self.roles[role]
        spin = progress.spin = progress.spin or Spin()
        for _ in range(MAX_FRUITLESS_POLLS if persist else 1):
            op = role.op
            assert isinstance(op, CounterOp)
            spin.record(role, op, self._effects(role))
            if self.observer and not isinstance(op, TestWait):
                self.contention.record(op, *self.observer.stamp(role))
            if op.updated(op.counter.value) is not None:
                self.versions[op.counter] = self.versions.get(op.counter, 0) + 1
            self.atomics.remove(role)
            self.move(role, 1)
            while persist and role in self.runnable and role not in self.atomics:
                self.runnable.remove(role)
                self.move(role, 1)
            if role not in self.atomics or not isinstance(role.op, CounterOp) or isinstance(role.op, SpinUntil):
                return
            if not spin.repeats(role, role.op, self._effects(role)):
                return
        spin.was_allowed = persist

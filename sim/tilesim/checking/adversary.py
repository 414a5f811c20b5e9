"""Runs one launch, and lets a chooser make each decision that hardware would."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tilesim.checking.choices import Chooser, Option
from tilesim.checking.contention import Contention
from tilesim.checking.happens_before import HappensBefore
from tilesim.checking.log import Log, Who
from tilesim.checking.spins import MAX_FRUITLESS_POLLS, Spin
from tilesim.designs.kernel import ALL_RESIDENT, IN_ORDER, Assumption
from tilesim.machine.atomics import CounterOp, SpinUntil
from tilesim.machine.clc import TryCancel, answer
from tilesim.machine.diagnosis import diagnose_endless, diagnose_hang
from tilesim.machine.launch import Launch
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Actor, AsyncOp, Job, Op
from tilesim.machine.state import Counter, Cta, Role
from tilesim.machine.watchdog import watchdog

TIME_SLICE = 64  # ops, so that a role which never blocks cannot keep the others from running
DEFAULT_MAX_STEPS = 5_000_000

Request = Sequence[Job]


class _Progress:
    __slots__ = ("lanes", "ops", "spin", "value")

    def __init__(self) -> None:
        self.value: Any = None  # to send into the program
        self.ops = 0
        self.spin: Spin | None = None
        self.lanes: dict[str, deque[Job]] = {}  # unfinished jobs that must keep their order


class _Starts(dict[type, Callable[[Sequence[Job], Any], None]]):
    def __init__(self, start: Callable[[Sequence[Job], Any], None]) -> None:
        self.start = start

    def __missing__(self, _: type) -> Callable[[Sequence[Job], Any], None]:
        return self.start


class Adversary:
    """Everything that is not a choice runs to rest before each choice; happens-before covers its other orders.

    At most `seats` clusters are resident. Unless the design assumes that all are, another kernel may take any free
    seat for good. `taken` lists the choices made, and `script` is what makes a `Scripted` chooser repeat them.
    """

    def __init__(
        self,
        launch: Launch,
        seats: int,
        assumptions: Collection[Assumption],
        chooser: Chooser,
        *,
        max_steps: int = DEFAULT_MAX_STEPS,
        log: Log | None = None,
        watch: bool = True,
    ) -> None:
        self.seats, self.assumptions, self.chooser = seats, assumptions, chooser
        self.max_steps, self.log = max_steps, log
        self.observer = HappensBefore() if watch else None
        self.starts: Mapping[type, Callable[[Sequence[Job], Any], None]] = _Starts(self.start)
        self.machine = Machine(launch, self, self.observer)
        self.roles: dict[Role, _Progress] = {}
        self.runnable: deque[Actor] = deque()
        self.atomics: list[Role] = []  # roles held at a counter
        self.requests: list[tuple[Who, Request]] = []
        self.versions: dict[Counter, int] = {}
        self.contention = Contention()
        self.steps = 0
        self.taken: list[Option] = []
        self.story: list[str] = []  # `taken` in words, if there is a log
        self.script: list[int] = []

    def run(self) -> None:
        """Raises `Violation` unless the kernel ends properly, and would in every other order of the same choices."""
        with watchdog(lambda: self.steps):
            while self.advance():
                pass
        self.machine.conclude()

    def advance(self) -> bool:
        runnable = self.runnable
        while runnable:
            self.move(runnable.popleft(), TIME_SLICE)
        options = self.options()
        if not options:
            return bool(runnable)
        if self.steps > self.max_steps // 2:  # an unfair chooser must not be the cause of a livelock
            idx = next((i for i, option in enumerate(options) if option.kind != "launch"), 0) * (len(self.taken) % 2)
        else:
            idx = self.chooser.choose(options)
            if len(options) > 1:
                self.script.append(idx)
        self.take(options[idx])
        return True

    # The machine's side

    def wake(self, role: Role, by: Actor) -> None:
        self.runnable.append(role)

    def hold(self, role: Role, op: Op) -> None:
        if isinstance(op, CounterOp):
            self.atomics.append(role)
        else:
            self.runnable.append(role)

    def start(self, jobs: Sequence[Job], op: AsyncOp) -> None:
        if self.log is not None:
            self.log.issuers.update(dict.fromkeys(jobs, self.log[-1]))
        role = jobs[0].role
        if isinstance(op, TryCancel):
            self.requests.append((self.who(role), jobs))
        elif op.lane:
            lane = self.roles[role].lanes.setdefault(op.lane, deque())
            was_idle = not lane
            lane.extend(jobs)
            if was_idle:
                self._open(lane)
        else:
            self.runnable.extend(jobs)

    def _open(self, lane: deque[Job]) -> None:
        """Lets the lane's next job go, and the commits before it, which hold nothing up."""
        while lane and lane[0].op.trails:
            self.runnable.append(lane.popleft())
        if lane:
            self.runnable.append(lane[0])

    def skipped(self, role: Role, idx: int) -> None:
        pass

    def exited(self, cta: Cta) -> None:
        pass

    # Steps

    def who(self, role: Role) -> Who:
        return role.cta.cluster_idx, role.cta.rank, role.name, self.roles[role].ops

    def move(self, actor: Actor, max_ops: int) -> None:
        """Finishes a job, or runs a role until it blocks or has run `max_ops`."""
        machine, log = self.machine, self.log
        if self.steps > self.max_steps:
            raise diagnose_endless(machine.clusters.values(), self.max_steps // 2)
        if isinstance(actor, Job):
            self.steps += 1
            if log is not None:
                log.land(actor)
            machine.finish((actor,))
            if actor.op.lane and not actor.op.trails:
                lane = self.roles[actor.role].lanes[actor.op.lane]
                lane.popleft()
                self._open(lane)
            return
        progress = self.roles[actor]
        for _ in range(max_ops):
            self.steps += 1
            if (op := actor.op) is None:
                if (op := machine.fetch(actor, progress.value)) is None:
                    return
                progress.ops += 1
            if log is not None:
                entry = log.begin(actor, op, self.who(actor))
                if self.observer:
                    self.observer.origin = entry
            progress.value = machine.execute(actor, op)
            if log is not None:
                entry.kind = "blocks" if progress.value is BLOCKED else "runs"
                entry.text += "" if progress.value is BLOCKED or progress.value is None else f" gives {progress.value}"
            if progress.value is BLOCKED:
                return
        self.runnable.append(actor)

    # Choices

    def options(self) -> list[Option]:
        """What can happen next, other than a step of a role or job. Settles what leaves no choice."""
        machine = self.machine
        pending = machine.queue.pending()
        if self.requests and not pending:
            for _, jobs in self.requests:
                answer(machine, jobs, None)
                self.runnable.extend(jobs)
            self.requests = []
            return []
        ids, is_last = pending[:1] if IN_ORDER in self.assumptions else pending, len(pending) == 1
        options = list(filter(None, map(self._atomic_option, self.atomics)))
        for who, jobs in self.requests:
            options += [Option("grant", (who, idx), jobs, idx, is_last) for idx in ids]
        options += [Option("fail", who, jobs) for who, jobs in self.requests]
        can_launch = bool(pending) and len(machine.clusters) < self.seats
        is_stuck = not options and not self.runnable and not (can_launch and ALL_RESIDENT in self.assumptions)
        if is_stuck and machine.clusters:
            # Before that is called a hang, each spinning role gets to show that its loop has an end after all.
            if last_tries := list(filter(None, (self._atomic_option(role, True) for role in self.atomics))):
                return last_tries[:1]
            hang = diagnose_hang(machine.clusters.values(), len(pending))
            if can_launch and hang.kind == "livelock":
                hang.notes += (
                    "Another kernel holds the other SMs. A design that rules this out assumes ALL_RESIDENT.",
                )
            raise hang
        return [Option("launch", idx, None, idx, is_last) for idx in ids if can_launch] + options

    def _atomic_option(self, role: Role, is_last_try: bool = False) -> Option | None:
        op, spin = role.op, self.roles[role].spin
        assert isinstance(op, CounterOp)
        fact = (self.who(role), op.counter.name, self.versions.get(op.counter, 0))
        if isinstance(op, SpinUntil):
            return Option("atomic", fact, role) if op.counter.value >= op.value else None
        if not spin or not spin.repeats(role, op, self._effects(role)):
            return Option("atomic", fact, role)
        may_end = not spin.was_allowed and (is_last_try or spin.counts_its_polls(role, op))
        return Option("spin", fact, role) if may_end else None

    def _effects(self, role: Role) -> int:
        return role.note.effects if self.observer else 0

    def take(self, option: Option) -> None:
        self.taken.append(option)
        if self.log is not None:
            self.story.append(str(option))
        if option.kind == "launch":
            for cta in self.machine.launch_cluster(option.idx).ctas:
                self.roles.update((role, _Progress()) for role in cta.roles)
                self.runnable.extend(cta.roles)
        elif option.kind in ("grant", "fail"):
            self.requests = [request for request in self.requests if request[1] is not option.subject]
            answer(self.machine, option.subject, option.idx if option.kind == "grant" else None)
            self.runnable.extend(option.subject)
        else:
            self._do_atomic(option.subject, persist=option.kind == "spin")

    def _do_atomic(self, role: Role, persist: bool) -> None:
        progress = self.roles[role]
        spin = progress.spin = progress.spin or Spin()
        for _ in range(MAX_FRUITLESS_POLLS if persist else 1):
            op = role.op
            assert isinstance(op, CounterOp)
            spin.record(role, op, self._effects(role))
            if self.observer:
                self.contention.record(op, self.observer.event(role), role.note.clock)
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

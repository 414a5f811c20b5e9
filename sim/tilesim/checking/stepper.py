"""The half of the checking driver that makes no choices: it moves one role or job when told to."""

from collections import deque
from collections.abc import Callable, Sequence

from tilesim.checking.choices import Request
from tilesim.checking.counters import Spin
from tilesim.checking.coverage import CoveringObserver
from tilesim.checking.exchanges import Exchanges
from tilesim.checking.log import Log, Who
from tilesim.machine.atomics import CounterOp
from tilesim.machine.clc import TryCancel
from tilesim.machine.diagnosis import diagnose_endless
from tilesim.machine.executor import Executor
from tilesim.machine.launch import Launch
from tilesim.machine.op import BLOCKED, AsyncOp, Op
from tilesim.machine.state import Actor, Barrier, Cta, Job, Role

STEPS_PER_TICK = 256


class _Progress:
    __slots__ = ("early_tests", "lanes", "ops", "spin", "value")

    def __init__(self) -> None:
        self.value: object = None  # to send into the program
        self.ops = 0
        self.spin: Spin | None = None
        self.early_tests: dict[Barrier, int] = {}  # the phase whose end a test has last missed
        self.lanes: dict[str, deque[Job]] = {}  # unfinished jobs that must keep their order


class Stepper:
    """What can move is in `runnable`. Roles held at a counter and open cancels wait in `atomics` and `requests`.

    Happens-before is tracked if it is given `exchanges`. `tick` is called now and then, and may raise to end the run.
    """

    def __init__(self, launch: Launch, max_steps: int, log: Log | None, exchanges: Exchanges | None) -> None:
        self.max_steps, self.log = max_steps, log
        self.observer = CoveringObserver(exchanges) if exchanges else None
        self.tick: Callable[[], object] = lambda: None
        self._tick_at = STEPS_PER_TICK
        self.machine = Executor(launch, self, self.observer)
        self.roles: dict[Role, _Progress] = {}
        self.runnable: deque[Actor] = deque()
        self.atomics: list[Role] = []
        self.requests: list[tuple[Who, Request]] = []
        self.steps = 0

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
        """Events in global memory name their roles to the end, so those must not keep a CTA's memory alive."""
        cluster = cta.cluster
        if not cluster.live_roles and self.observer and self.observer.is_quiet(cluster):
            self.observer.forget(cluster)
            for gone in cluster.ctas:
                gone.objects.clear()
                for role in gone.roles:
                    role.program.close()
                    del self.roles[role]

    # Steps

    def launch(self, idx: int) -> None:
        for cta in self.machine.launch_cluster(idx).ctas:
            self.roles.update((role, _Progress()) for role in cta.roles)
            self.runnable.extend(cta.roles)

    def who(self, role: Role) -> Who:
        return role.cta.cluster_idx, role.cta.rank, role.name, self.roles[role].ops

    def move(self, actor: Actor, max_ops: int) -> None:
        """Finishes a job, or runs a role until it blocks or has run `max_ops`."""
        machine, log = self.machine, self.log
        if self.steps > self.max_steps:
            raise diagnose_endless(machine.clusters.values(), self.max_steps // 2)
        if self.steps >= self._tick_at:
            self._tick_at = self.steps + STEPS_PER_TICK
            self.tick()
            if self.observer:
                self.observer.sweep()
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
                entry.kind, entry.value = "blocks" if progress.value is BLOCKED else "runs", progress.value
                entry.text += "" if progress.value is BLOCKED or progress.value is None else f" gives {progress.value}"
            if progress.value is BLOCKED:
                return
        self.runnable.append(actor)

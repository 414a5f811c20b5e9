"""The machine as ops see it: mbarriers, memory cells, async jobs and the output."""

from collections.abc import Sequence
from typing import Any

from tilesim.errors import NotApplicable
from tilesim.machine.driver import Driver, Observer
from tilesim.machine.findings import report
from tilesim.machine.launch import Launch, LaunchQueue
from tilesim.machine.op import AsyncOp, Op
from tilesim.machine.output import Output
from tilesim.machine.state import Actor, Barrier, Cell, Cta, Job, Role
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Step, Violation
from tilesim.work.tiles import Tile

MAX_COUNT = 2**20 - 1  # of an mbarrier's arrivals and bytes
MAX_JOBS_IN_FLIGHT = 300_000


class _Update:
    """An atomic access, as the observer takes it."""

    writes = is_atomic = True
    is_narrow = is_by_first_warp = False

    def conflict(self, later: Any) -> None:
        return None


class Machine:
    """Ops reach the state of barriers and cells only through its methods, so that the core can keep that itself."""

    max_jobs = MAX_JOBS_IN_FLIGHT

    def __init__(self, launch: Launch, driver: Driver, observer: Observer | None = None) -> None:
        self.launch, self.driver, self.observer = launch, driver, observer
        self.queue = LaunchQueue(launch.grid)
        self.output = Output(launch.tiles) if launch.tiles and launch.stores_output else None
        self.empty_ids: set[int] = set()
        self.clusters_launched = self.steals = self.stores = self.resumes = self.jobs_in_flight = 0
        self._cta_groups: dict[int, Step] = {}  # where each was first used

    def signal(self, actor: Actor, barrier: Barrier, arrivals: int, expected: int, delivered: int) -> None:
        """One atomic update of an mbarrier. Bytes may be delivered before they are expected."""
        observer = self.observer
        if observer:
            observer.signalled(actor, barrier, arrivals, expected, delivered)
        pending = barrier.pending - arrivals
        tx = barrier.tx = barrier.tx + expected - delivered
        if pending < 0 or not barrier.count:
            require_initialised(barrier, actor)
            left = f"whose phase {barrier.phase} has {barrier.pending} of {barrier.count} left"
            surplus = Violation("barrier", f"surplus arrival: {actor} makes {arrivals} on {barrier}, {left}")
            report(surplus, actor.step("arrives"))
            pending = 0
        if pending or not tx:
            barrier.shared.signallers.add(actor.role.name)
        if pending or tx:
            barrier.pending = pending
            if not -MAX_COUNT <= tx <= MAX_COUNT:
                message = f"the byte count of {barrier} reaches {tx}, outside +/-{MAX_COUNT}"
                report(Violation("barrier", message), actor.step("counts bytes on it"))
            return
        barrier.pending = barrier.count
        barrier.phase += 1
        if observer:
            observer.flipped(barrier)
        if waiters := barrier.waiters:
            barrier.waiters = []
            for role in waiters:
                self.driver.wake(role, actor)

    def set_count(self, barrier: Barrier, count: int) -> None:
        """The arrivals that it expects from its next phase on or, if it is not initialised, from its first."""
        barrier.count, barrier.pending = count, barrier.pending if barrier.count else count

    def invalidate(self, role: Role, barrier: Barrier) -> None:
        """Its bytes are to hold something else, or another barrier."""
        if barrier.waiters:
            message = f"{role} resets {barrier} while {barrier.waiters[0]} waits on it"
            report(Violation("barrier", message), role.step("resets it"))
        if barrier.tx:
            message = f"{role} resets {barrier} with {abs(barrier.tx)} bytes outstanding"
            report(Violation("barrier", message), role.step("resets it"))

    def read(self, actor: Actor, cell: Cell) -> Any:
        """What a cell holds. One whose parts differ gives them as a list."""
        parts = cell.parts
        if self.observer:
            for part in parts:
                self.observer.accessed(actor, part, False)
        value = parts[0].value
        for part in parts:
            if part.value is UNWRITTEN:
                self.require_written(actor, part)
            if part.value is not value and part.value != value:
                return [part.value for part in parts]
        return value

    def require_written(self, actor: Actor, cell: Cell) -> None:
        if cell.value is UNWRITTEN:
            message = f"{actor} reads {cell}, which nothing has written"
            report(Violation("uninitialized", message), actor.step("reads it"))

    def write(self, actor: Actor, cell: Cell, value: Any) -> None:
        for part in cell.parts:
            if self.observer:
                self.observer.accessed(actor, part, True)
            part.value = value

    def update(self, actor: Actor, cells: Sequence[Cell]) -> None:
        """An access that conflicts with reads and writes, but needs no order with others of its kind."""
        if self.observer:
            self.observer.accessed_by(actor, cells, _Update())

    def spoil(self, cell: Cell) -> None:
        """What it held is lost, as part of an `update`."""
        cell.value = UNWRITTEN

    def start(self, op: AsyncOp, jobs: Sequence[Job]) -> None:
        self.jobs_in_flight += len(jobs)
        if self.jobs_in_flight > self.max_jobs:
            raise Violation("livelock", f"over {self.max_jobs:,} async ops are in flight, and none is waited for")
        if op.group:
            jobs[0].role.unfinished[op.group] += len(jobs)
        if self.observer:
            for job in jobs:
                self.observer.issued(job)
        self.driver.start(jobs, op)

    def unfinished(self, role: Role, group: str) -> int:
        return role.unfinished[group]

    def reach(self, actor: Actor, cta: Cta) -> None:
        if not cta.live_roles:
            is_own = actor.cta is cta and actor.role.cta is cta
            own, other = f"{cta} exits with {actor} still in flight", f"{actor} reaches {cta}, which has exited"
            report(Violation("undefined", own if is_own else other), actor.step(f"reaches {cta}"))
        elif self.observer:
            self.observer.reached(actor, cta)

    def store(self, actor: Actor, value: object, tile: Tile, part: int, parts: int) -> None:
        if self.output and self.output.store(actor, value, tile, part, parts):
            self.stores += 1

    def require_blackwell(self, what: str) -> None:
        if not self.launch.is_blackwell:
            raise NotApplicable(f"{what} needs a Blackwell GPU: b200, gb200 or gb300")

    def require_pair(self, role: Role, what: str) -> Cta:
        """For an instruction with `.cta_group::2`: the other CTA of the role's pair."""
        self.require_blackwell(what)
        ctas, rank = role.cta.cluster.ctas, role.cta.rank ^ 1
        if rank >= len(ctas):
            raise Violation("undefined", f"{role} issues {what}, but a cluster of {len(ctas)} gives its CTA no pair")
        return ctas[rank]

    def use_cta_group(self, role: Role, op: Op, pair: bool) -> None:
        """All `tcgen05` instructions of a kernel must have the same `.cta_group`."""
        used, group = self._cta_groups, 2 if pair else 1
        if group not in used:
            used[group] = role.step(f"runs {op} with pair={bool(pair)}")
            if len(used) > 1:
                message = "the kernel mixes cta_group::1 and ::2; give every Mma, AllocTmem and FreeTmem one `pair`"
                report(Violation("undefined", message, tuple(used.values())))


def require_initialised(barrier: Barrier, actor: Actor) -> None:
    if not barrier.count:
        raise Violation("undefined", f"{actor} uses {barrier}, which is not initialised")

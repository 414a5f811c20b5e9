"""The state of an SM, a cluster and a role in time, and the account of each tensor core's time."""

from collections import deque
from collections.abc import Sequence

from tilesim.machine.instructions import Instructions
from tilesim.results.run import IDLE_CAUSES
from tilesim.results.timeline import Span, Timeline
from tilesim.timing.dispatch import Grid
from tilesim.timing.reference.cache import Pass
from tilesim.timing.reference.memory import Memory
from tilesim.timing.speeds import SmCosts

MAX_STORE_GROUPS = 64  # a role's newest, whose times are kept


class ClusterState:
    def __init__(self, grid: Grid, sms: Sequence["Sm"], started_at: float) -> None:
        self.grid, self.sms, self.started_at = grid, sms, started_at
        self.skipped_at = -1.0  # when it last met an empty tile
        self.worked_until = -1.0  # when its latest store or reduction ends


class Mainloop:
    """One tile's MMAs in the CTA of that rank. The timeline shows `label` as text."""

    __slots__ = ("is_real", "label", "rank", "span", "started")

    def __init__(self, rank: int, label: object, is_real: bool) -> None:
        self.rank, self.label, self.is_real, self.started = rank, label, is_real, False
        self.span: Span | None = None


class RoleState:
    def __init__(self, cluster: ClusterState, rank: int) -> None:
        self.cluster, self.rank, self.sm, self.finish = cluster, rank, cluster.sms[rank], cluster.grid.machine.finish
        self.gpu = self.sm.costs.gpu
        self.waits: dict[str, float] = {}  # for each cause of idle time, when the role last got past it
        self.drains = False  # whether it reads accumulators, so that waiting for it is waiting for the epilogue
        self.mmas_done_at = self.multicast_done_at = self.copies_done_at = self.stores_done_at = 0.0
        self.stores_sent_at: deque[float] = deque(maxlen=MAX_STORE_GROUPS)
        self.woken_at = -1.0
        self.mainloops: Sequence[Mainloop] = ()
        self.passes: dict[str, Pass] = {}  # by operand

    def begin(self, mainloops: Sequence[Mainloop]) -> None:
        self.mainloops, self.cluster.worked_until = mainloops, max(self.cluster.worked_until, 0.0)


class Sm:
    """Each `..._free` is when that unit has done all that it has been given. Time is accounted for up to `cursor`."""

    def __init__(self, idx: int, costs: SmCosts, memory: Memory, timeline: Timeline | None) -> None:
        self.idx, self.costs, self.memory, self.timeline = idx, costs, memory, timeline
        self.load_free = self.store_free = self.tensor_free = self.drain_free = self.issue_free = self.written_at = 0.0
        self.cursor = self.busy = 0.0
        self.idle = dict.fromkeys(IDLE_CAUSES, 0.0)
        self.in_l1: set[tuple[int, int]] = set()

    def send(self, now: float, nbytes: float, wait: float) -> float:
        self.store_free = max(self.store_free, now) + nbytes / self.costs.gpu.store_bytes_per_cycle
        return max(self.store_free, now + wait)

    def issue(self, now: float, instructions: Instructions, roles: int) -> float:
        """When they are done. Schedulers take turns among `roles`, so a short run does not wait out a long one."""
        cycles, latency = self.costs.issue(instructions)
        self.issue_free = max(self.issue_free, now) + cycles
        return min(self.issue_free, now + cycles * roles) + latency

    def charge(self, until: float, cause: str) -> None:
        if until > self.cursor:
            self.idle[cause] += until - self.cursor
            if self.timeline:
                self.timeline.spans.append(Span(self.idx, cause, self.cursor, until))
            self.cursor = until

    def _charge_scheduler(self, until: float, cluster: ClusterState) -> None:
        self.charge(until, "empty_tiles" if cluster.skipped_at >= self.cursor else "scheduler")

    def multiply(self, mainloop: Mainloop, role: RoleState, ready: float, cycles: float) -> float:
        """Runs an MMA of that length once it is `ready` and the tensor core is free. Gives the time it ends."""
        begin = max(ready, self.tensor_free)
        if not mainloop.started:
            self._start(mainloop, role, begin)
        elif begin > self.cursor:
            self.idle["loads"] += begin - self.cursor
        end = self.cursor = begin + cycles
        self.tensor_free = end + cycles * self.memory.stall
        if mainloop.is_real:
            self.busy += cycles
        else:
            self.idle["empty_tiles"] += cycles
        if span := mainloop.span:
            span.end = end
            span.busy += cycles
        return end

    def _start(self, mainloop: Mainloop, role: RoleState, begin: float) -> None:
        """Splits the gap before a tile's first MMA by what its role waited for, in turn, and lastly its operands."""
        mainloop.started = True
        if begin > self.cursor:
            self.charge(role.cluster.started_at, "launch")
            for until, cause in sorted((until, cause) for cause, until in role.waits.items()):
                if cause == "scheduler":
                    self._charge_scheduler(min(until, begin), role.cluster)
                else:
                    self.charge(min(until, begin), cause)
            self.charge(begin, "loads")
        if self.timeline:
            kind = "mma" if mainloop.is_real else "empty_tiles"
            mainloop.span = Span(self.idx, kind, begin, begin, str(mainloop.label))
            self.timeline.spans.append(mainloop.span)

    def vacate(self, now: float, cluster: ClusterState) -> None:
        if cluster.worked_until < 0 and cluster.skipped_at >= 0:
            self.charge(now, "empty_tiles")
            return
        self.charge(cluster.started_at, "launch")
        self.charge(min(now, cluster.worked_until), "epilogue")
        self._charge_scheduler(now, cluster)

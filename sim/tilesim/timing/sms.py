"""One SM's units, and the account of its tensor core's time."""

from __future__ import annotations

from tilesim.results.run import IDLE_CAUSES
from tilesim.results.timeline import Span, Timeline
from tilesim.timing.memory import Memory
from tilesim.work.tiles import Tile


class ClusterState:
    """A cluster's stay on its SMs: its note."""

    __slots__ = ("rings", "seat", "skipped_at", "sms", "started_at", "worked_until")

    def __init__(self, seat: int, sms: list[Sm], started_at: float) -> None:
        self.seat, self.sms, self.started_at = seat, sms, started_at
        self.skipped_at = -1.0  # when it last met an empty tile
        self.worked_until = -1.0  # when its latest store or reduction ends
        self.rings: dict[object, object] = {}


class Mainloop:
    """One tile's MMAs on one SM. `waits` holds when the issuing role last waited for each cause."""

    __slots__ = ("cluster_state", "is_real", "span", "started", "tile", "waits")

    def __init__(self, tile: Tile, is_real: bool, cluster_state: ClusterState, waits: dict[str, float]) -> None:
        self.tile, self.is_real, self.cluster_state, self.waits = tile, is_real, cluster_state, waits
        self.started = False
        self.span: Span | None = None


class Sm:
    """Each `..._free` is when that unit has done all that it has been given. Time is accounted for up to `cursor`."""

    __slots__ = (
        "busy",
        "cursor",
        "idle",
        "idx",
        "load_free",
        "memory",
        "store_free",
        "tensor_free",
        "timeline",
        "written_at",
    )

    def __init__(self, idx: int, memory: Memory, timeline: Timeline | None) -> None:
        self.idx, self.memory, self.timeline = idx, memory, timeline
        self.load_free = self.store_free = self.tensor_free = self.written_at = 0.0
        self.cursor = self.busy = 0.0
        self.idle = dict.fromkeys(IDLE_CAUSES, 0.0)

    def charge(self, until: float, cause: str) -> None:
        """Puts the idle time that is not yet accounted for down to `cause`."""
        if until > self.cursor:
            self.idle[cause] += until - self.cursor
            if self.timeline:
                self.timeline.spans.append(Span(self.idx, cause, self.cursor, until))
            self.cursor = until

    def charge_scheduler(self, until: float, cluster_state: ClusterState) -> None:
        self.charge(until, "empty_tiles" if cluster_state.skipped_at >= self.cursor else "scheduler")

    def multiply(self, mainloop: Mainloop, ready: float, cycles: float) -> float:
        """Runs MMAs of that length once they are `ready` and the tensor core is free. Gives the time they end."""
        begin = ready if ready > self.tensor_free else self.tensor_free
        if not mainloop.started:
            self._start(mainloop, begin)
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

    def cruise(self, mainloop: Mainloop, elapsed: float, cycles: float) -> None:
        """Moves a mainloop that has started on by `elapsed`, of which its MMAs take `cycles`."""
        free, self.tensor_free = self.tensor_free + elapsed, self.cursor
        self.multiply(mainloop, self.cursor + elapsed - cycles, cycles)
        self.tensor_free = free
        self.load_free += elapsed

    def _start(self, mainloop: Mainloop, begin: float) -> None:
        """Splits the gap before a tile's first MMA by what its role waited for, in turn, and lastly its operands."""
        mainloop.started = True
        if begin > self.cursor:
            self.charge(mainloop.cluster_state.started_at, "launch")
            for until, cause in sorted((until, cause) for cause, until in mainloop.waits.items()):
                if cause == "scheduler":
                    self.charge_scheduler(min(until, begin), mainloop.cluster_state)
                else:
                    self.charge(min(until, begin), cause)
            self.charge(begin, "loads")
        if self.timeline:
            kind = "mma" if mainloop.is_real else "empty_tiles"
            mainloop.span = Span(self.idx, kind, begin, begin, str(mainloop.tile))
            self.timeline.spans.append(mainloop.span)

    def vacate(self, now: float, cluster_state: ClusterState) -> None:
        """Accounts for the time up to a CTA's exit."""
        if cluster_state.worked_until < 0 and cluster_state.skipped_at >= 0:
            self.charge(now, "empty_tiles")
            return
        self.charge(cluster_state.started_at, "launch")
        self.charge(min(now, cluster_state.worked_until), "epilogue")
        self.charge_scheduler(now, cluster_state)

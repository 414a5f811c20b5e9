"""What a role has synchronised with, and which of its warps know that."""

from tilesim.checking.clocks import Clocks, Event

KEPT_IN_LANE = 256  # finished jobs, which is more than a wait can leave pending


class Lane:
    """Jobs that finish in order. `done[n]` is the clock after the first n."""

    __slots__ = ("done", "finished", "issued")

    def __init__(self) -> None:
        self.issued = self.finished = 0
        self.done = {0: 0}

    def finish(self, clock: int) -> None:
        self.finished += 1
        self.done[self.finished] = clock

    def keep(self, mask: int, needed: int) -> None:
        """`needed` is the least count that a job in flight may ask for."""
        first = min(needed, self.finished - KEPT_IN_LANE)
        self.done = {count: clock & mask for count, clock in self.done.items() if count >= first}


class Thread:
    """`clock` is what all its warps know. A design's role moves as one, and needs no more.

    The `warps` of a compiled kernel's partition drift apart between their barriers. The first of them does what one
    thread does for all: arrivals, TMA, tcgen05 and scalar atomics. It also knows `first`. `some` is known only to the
    warps that took part, and `unsynced` lists the accesses in it.

    A relaxed write passes on `fenced`, the clock at the last fence, which `fenced_by_some` joins at the next barrier.
    A fence acquires `unacquired`, which relaxed reads have met.
    """

    def __init__(self) -> None:
        self.clock = self.committed = self.first = self.some = 0
        self.fenced = self.fenced_by_some = self.unacquired = self.unacquired_by_first = 0
        self.warps = 1
        self.unsynced: list[Event] = []
        self.lanes: dict[str, Lane] = {}
        self.effects = 0  # counts what others could notice, to tell a spin from progress

    def sync(self) -> None:
        if self.first or self.some:
            self.clock |= self.first | self.some
        self.fenced |= self.fenced_by_some
        self.unacquired |= self.unacquired_by_first
        self.first = self.some = self.fenced_by_some = self.unacquired_by_first = 0
        for event in self.unsynced:
            event.warps = None
        self.unsynced.clear()

    def release(self, clocks: Clocks, is_by_first: bool, is_relaxed: bool) -> int:
        """What an atomic write by its first warp, or by each warp, passes on."""
        known = self.clock | self.first if is_by_first else self.clock | self.first | self.some
        if not is_relaxed:
            return known
        return clocks.only_happened(known) | self.fenced | (0 if is_by_first else self.fenced_by_some)

    def acquire(self, clocks: Clocks, released: int, is_by_first: bool, is_relaxed: bool) -> None:
        if is_relaxed and is_by_first:
            self.clock |= clocks.only_happened(released)
            self.unacquired_by_first |= released
        elif is_relaxed:
            self.clock |= clocks.only_happened(released)
            self.unacquired |= released
        else:
            self.clock |= clocks.partly(released) if is_by_first else released
            self.first |= released if is_by_first else 0

    def fence(self, acquires: bool, releases: bool) -> None:
        if acquires:
            self.clock |= self.unacquired
            self.first |= self.unacquired_by_first
        if releases:
            self.fenced, self.fenced_by_some = self.fenced | self.clock | self.first, self.some

    def keep(self, mask: int) -> None:
        for name in _CLOCKS:
            setattr(self, name, getattr(self, name) & mask)


_CLOCKS = ("clock", "committed", "first", "some", "fenced", "fenced_by_some", "unacquired", "unacquired_by_first")

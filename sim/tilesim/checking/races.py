"""Conflicting accesses must be ordered, and by a proxy fence too where an async unit follows an ordinary access."""

from tilesim.checking.clocks import FENCED, RELEASED, VISIBLE, Event, hazard
from tilesim.machine.findings import report
from tilesim.machine.state import Buffer, GlobalBuffer, Job

READ, WRITE, ATOMIC, NARROW_ATOMIC = "a read", "a write", "an atomic", "a CTA-scoped atomic"
FIRST_PRUNING = 16
_VERBS = {READ: "reads", WRITE: "writes", ATOMIC: "has an atomic on", NARROW_ATOMIC: "has an atomic on"}
# Beside the last write. An atomic's scope matters only towards other CTAs.
_CONFLICTS = {
    READ: (ATOMIC, NARROW_ATOMIC),
    WRITE: (READ, ATOMIC, NARROW_ATOMIC),
    ATOMIC: (READ, NARROW_ATOMIC),
    NARROW_ATOMIC: (READ, ATOMIC, NARROW_ATOMIC),
}
NEEDS_BARRIER = "One thread's arrival, flag or copy speaks only for its own warp. Put a barrier before it."


class Shadow:
    """A cell's last write, and the other accesses since, by their kind."""

    __slots__ = ("num_writes", "since", "write")

    def __init__(self) -> None:
        self.write: Event | None = None
        self.since: dict[str, list[Event]] = {}
        self.num_writes = 0

    def access(self, cell: object, event: Event, clock: int, use: str) -> None:
        if self.write and not clock >> (self.write.bit + FENCED) & 1:
            _require_order(cell, self.write, WRITE, event, use, clock)
        since = self.since
        for other in _CONFLICTS[use] if since else ():
            for early in since.get(other, ()):
                _require_order(cell, early, other, event, use, clock)
        if use is WRITE:
            self.write = event
            self.num_writes += 1
            since.clear()
            return
        alike = since.setdefault(use, [])
        if (count := len(alike)) >= FIRST_PRUNING and not count & (count - 1):
            alike[:] = [early for early in alike if not _is_implied(early, event, clock)]
        alike.append(event)


def _is_async(event: Event) -> bool:
    return isinstance(event.actor, Job) and event.actor.op.async_proxy


def _is_implied(early: Event, late: Event, clock: int) -> bool:
    """Whether whatever is properly ordered after `late` is after `early` too."""
    is_alike = early.actor.role.cta is late.actor.role.cta and _is_async(early) >= _is_async(late)
    return is_alike and early.is_in(clock, VISIBLE)


def _require_order(cell: object, early: Event, early_use: str, late: Event, late_use: str, clock: int) -> None:
    if early.is_in(clock, VISIBLE):
        if not (_is_async(late) and _lacks_proxy_fence(cell, early, early_use, clock)):
            return
        text = f"{early_use} of {cell} is followed by {late_use} in the async proxy, with no Fence between"
    elif early is late or not (why := _why_unordered(early, early_use, late, late_use, clock)):
        return
    else:
        text = f"{early_use} and {late_use} of {cell} can overlap: {why}"
    sides = (early, f"{_VERBS[early_use]} {cell}"), (late, f"{_VERBS[late_use]} {cell}")
    found = hazard("proxy-fence" if early.is_in(clock, VISIBLE) else "race", text, cell, *sides)
    if found.kind == "proxy-fence" and isinstance(cell, GlobalBuffer):
        found.notes = ("A proxy fence for shared memory does not cover global memory; `fence.proxy.async` does.",)
    elif found.kind == "race" and early.is_in(clock, RELEASED) and early.actor is not late.actor:
        found.notes = (NEEDS_BARRIER,)
    report(found)


def _lacks_proxy_fence(cell: object, early: Event, early_use: str, clock: int) -> bool:
    """A load from global memory has its value before anything later is issued, so only a write needs one there."""
    if _is_async(early) or early.is_in(clock, FENCED) or not getattr(cell, "needs_proxy_fence", True):
        return False
    return isinstance(cell, Buffer) or (isinstance(cell, GlobalBuffer) and early_use is not READ)


def _why_unordered(early: Event, early_use: str, late: Event, late_use: str, clock: int) -> str:
    """Nothing, if they cannot conflict after all."""
    if {early_use, late_use} <= {ATOMIC, NARROW_ATOMIC}:
        return "" if early.actor.cta is late.actor.cta else "that scope does not reach another CTA"
    if early.actor is late.actor and early.warps and late.warps:
        warps = early.warps.conflict(late.warps)
        return "warps {} and {} of one partition make them, with no barrier between".format(*warps) if warps else ""
    if early.is_in(clock, RELEASED):
        return "the warps that make the first meet at no barrier before one of them goes on"
    if early.is_in(clock):
        return "only a relaxed atomic lies between them, with no fence on one side of it or the other"
    return "nothing orders them"

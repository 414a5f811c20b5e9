"""Conflicting accesses must be ordered, and by a proxy fence too where an async unit follows an ordinary access."""

from tilesim.checking.clocks import FENCED, VISIBLE, Event, hazard
from tilesim.machine.state import Buffer, Cell, Job
from tilesim.machine.violation import Kind


class Shadow:
    """A cell's last write, and the reads since."""

    __slots__ = ("num_writes", "reads", "write")

    def __init__(self) -> None:
        self.write: Event | None = None
        self.reads: list[Event] = []
        self.num_writes = 0

    def access(self, cell: Cell, event: Event, clock: int, is_write: bool) -> None:
        if self.write and not clock >> (self.write.bit + FENCED) & 1:
            _require_order(cell, self.write, True, event, is_write, clock)
        if not is_write:
            self.reads.append(event)
            return
        for read in self.reads:
            _require_order(cell, read, False, event, True, clock)
        self.write, self.reads = event, []
        self.num_writes += 1


def _is_async(event: Event) -> bool:
    return isinstance(event.actor, Job) and event.actor.op.async_proxy


def _require_order(cell: Cell, early: Event, early_writes: bool, late: Event, late_writes: bool, clock: int) -> None:
    kind: Kind
    if not early.is_in(clock, VISIBLE):
        why = "only a relaxed atomic lies between them" if early.is_in(clock) else "nothing orders them"
        kind, message = "race", f"{{}} and {{}} of {cell} can overlap: {why}"
    elif isinstance(cell, Buffer) and _is_async(late) and not _is_async(early) and not early.is_in(clock, FENCED):
        kind, message = "proxy-fence", f"{{}} of {cell} is followed by {{}} in the async proxy, with no Fence between"
    else:
        return
    first, second = ("a write" if writes else "a read" for writes in (early_writes, late_writes))
    verbs = [f"{'writes' if writes else 'reads'} {cell}" for writes in (early_writes, late_writes)]
    text = message.replace("{}", first, 1).replace("{}", second, 1)
    raise hazard(kind, text, cell, (early, verbs[0]), (late, verbs[1]))

"""Finds the counters on which the order of atomics matters. On the others, trying one order is enough."""

from typing import NamedTuple

from tilesim.checking.clocks import Event
from tilesim.machine.atomics import CounterOp, SpinUntil

MAX_USES = 64


class _Use(NamedTuple):
    event: Event
    writes: bool
    found: int


class Contention:
    """`contended` names each counter on which some op could have found another value."""

    def __init__(self) -> None:
        self.contended: set[str] = set()
        self._uses: dict[str, list[_Use]] = {}

    def record(self, op: CounterOp, event: Event, clock: int) -> None:
        """Before the op takes effect, with the clock that its role has then."""
        name, value = op.counter.name, op.counter.value
        if name in self.contended:
            return
        uses, writes = self._uses.setdefault(name, []), op.updated(value) is not None
        if len(uses) > MAX_USES:  # comparing each with all before it would be slow, and this is always safe
            self.contended.add(name)
        for use in uses:
            # A spin cannot overtake a write if it would not have passed on the value before it.
            is_held_back = isinstance(op, SpinUntil) and use.found < op.value
            if (use.writes or writes) and not use.event.is_in(clock) and not is_held_back:
                self.contended.add(name)
        uses.append(_Use(event, writes, value))

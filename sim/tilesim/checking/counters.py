"""What roles do with global counters: whether one spins or is getting somewhere, and whether their order matters."""

from typing import NamedTuple

from tilesim.checking.clocks import Event
from tilesim.machine.atomics import CounterOp, SpinUntil
from tilesim.machine.sites import suspended_at
from tilesim.machine.state import Counter, Role

MAX_FRUITLESS_POLLS = 1000
MAX_USES = 64


class Spin:
    """One role's polls since it last did anything else that others could notice."""

    def __init__(self) -> None:
        self.effects = -1
        self.seen: dict[tuple[Counter, object], tuple[int, object]] = {}  # by counter and line: its value, the locals
        self.was_allowed = False  # whether it has had its many polls in a row

    def record(self, role: Role, op: CounterOp, effects: int) -> None:
        """Before the role's op takes effect."""
        if effects != self.effects or _changes(op) or not self._is_current():
            self.effects, self.seen, self.was_allowed = effects, {}, False
        if not _changes(op):
            self.seen[op.counter, suspended_at(role.program)] = op.counter.value, _locals(role.program)

    def repeats(self, role: Role, op: CounterOp, effects: int) -> bool:
        """Whether the role is about to look again at something that has not changed."""
        if not self.seen or effects != self.effects or _changes(op) or not self._is_current():
            return False
        return (op.counter, suspended_at(role.program)) in self.seen

    def counts_its_polls(self, role: Role, op: CounterOp) -> bool:
        """Whether its variables change as it spins. If so it may have a limit, and go on without the flag."""
        return self.seen[op.counter, suspended_at(role.program)][1] != _locals(role.program)

    def _is_current(self) -> bool:
        return all(counter.value == value for (counter, _), (value, _) in self.seen.items())


def _changes(op: CounterOp) -> bool:
    return op.updated(op.counter.value) not in (None, op.counter.value)


def _locals(program: object) -> object:
    found = []
    while (frame := getattr(program, "gi_frame", None)) is not None:
        found.append([item for item in frame.f_locals.items() if isinstance(item[1], int | float)])
        program = getattr(program, "gi_yieldfrom", None)
    return found


class _Use(NamedTuple):
    event: Event
    writes: bool
    found: int


class Contention:
    """`contended` names each counter on which some op could have found another value. On others, one order will do."""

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

"""Tells a role that spins on global flags from one that is getting somewhere."""

from tilesim.machine.atomics import CounterOp
from tilesim.machine.sites import suspended_at
from tilesim.machine.state import Counter, Role

MAX_FRUITLESS_POLLS = 1000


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

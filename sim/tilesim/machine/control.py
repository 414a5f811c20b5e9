"""Ops that touch nothing: time spent, a note for the results, and a design's own assertion."""

import operator
from typing import Any

from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import Op, TimedOp
from tilesim.machine.state import Role
from tilesim.machine.violation import Violation


class Compute(TimedOp):
    """Keeps the role busy for `cycles`. It orders nothing."""

    is_same_in_every_lap = True

    def __init__(self, cycles: float) -> None:
        if not 0 <= cycles < 1e15:
            raise ValueError(f"cannot compute for {cycles} cycles")
        self.cycles = cycles

    def __repr__(self) -> str:
        return f"Compute({self.cycles:g})"

    def apply(self, machine: Machine, role: Role) -> Any:
        return super().apply(machine, role) if self.cycles else None


class ReadScalars(TimedOp):
    """Keeps the role waiting `cycles` for a few values from global memory that nothing in the kernel writes."""

    def __init__(self, cycles: float) -> None:
        self.cycles = cycles

    def __repr__(self) -> str:
        return "ReadScalars()"


class Skip(Op):
    """Notes that tile id `idx` is empty, for `empty_tiles`, the idle breakdown and the timeline. It takes no time."""

    def __init__(self, idx: int) -> None:
        self.idx = operator.index(idx)

    def __repr__(self) -> str:
        return f"Skip({self.idx})"

    def apply(self, machine: Machine, role: Role) -> None:
        if self.idx not in machine.empty_ids:
            machine.empty_ids.add(self.idx)
            machine.driver.skipped(role, self.idx)


class Require(Op):
    """An invariant at this point of a role. If `holds` is false, the run ends in a violation with `message`."""

    def __init__(self, holds: object, message: str = "a requirement does not hold") -> None:
        self.holds, self.message = holds, message

    def apply(self, machine: Machine, role: Role) -> None:
        if not self.holds:
            report(Violation("invariant", str(self.message)), role.step("requires it"))

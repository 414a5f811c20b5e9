"""Ops that touch nothing: time spent, and a note for the results."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from tilesim.machine.op import Op, TimedOp
from tilesim.machine.state import Role

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine


class Compute(TimedOp):
    """Keeps the role busy for `cycles`. It orders nothing."""

    __slots__ = ("cycles",)

    def __init__(self, cycles: float) -> None:
        if not 0 <= cycles < 1e15:
            raise ValueError(f"cannot compute for {cycles} cycles")
        self.cycles = cycles

    def __repr__(self) -> str:
        return f"Compute({self.cycles:g})"

    def apply(self, machine: Machine, role: Role) -> Any:
        return super().apply(machine, role) if self.cycles else None


class Skip(Op):
    """Notes that tile id `idx` is empty, for `empty_tiles`, the idle breakdown and the timeline. It takes no time."""

    __slots__ = ("idx",)

    def __init__(self, idx: int) -> None:
        self.idx = operator.index(idx)

    def __repr__(self) -> str:
        return f"Skip({self.idx})"

    def apply(self, machine: Machine, role: Role) -> None:
        if self.idx not in machine.empty_ids:
            machine.empty_ids.add(self.idx)
            machine.driver.skipped(role, self.idx)

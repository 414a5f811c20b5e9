"""A tile's whole mainloop as one op for each role, for `tile` detail. Only the operand ring yields these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilesim.machine.op import BLOCKED, Job, TimedOp
from tilesim.machine.state import Accumulator, Role
from tilesim.machine.tensor import TensorOp
from tilesim.machine.values import Sum, step_range
from tilesim.work.tiles import Work

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine


@dataclass(frozen=True, eq=False)
class RingShape:
    """One operand ring. `a_parts` and `b_parts` CTAs each load a slice of a slot and multicast it."""

    stages: int
    a_bytes: int
    b_bytes: int
    a_parts: int
    b_parts: int


class LoadSpan(TimedOp):
    """Loads all k-steps of `work` from ring position `position`, and ends at the last issue."""

    __slots__ = ("position", "ring", "work")

    def __init__(self, ring: RingShape, position: int, work: Work) -> None:
        self.ring, self.position, self.work = ring, position, work

    def __repr__(self) -> str:
        return f"loads of {self.work}"


class TailSpan(TimedOp):
    """Ends when the first `position` slots of the ring have been released."""

    __slots__ = ("position", "ring")

    def __init__(self, ring: RingShape, position: int) -> None:
        self.ring, self.position = ring, position

    def __repr__(self) -> str:
        return "producer tail"


class MmaSpan(TensorOp):
    """Multiplies all k-steps of `work` into `acc`, and ends at the last issue, with that MMA still in flight."""

    __slots__ = ("position", "ring", "work")

    def __init__(self, ring: RingShape, position: int, work: Work, acc: Accumulator, pair: bool) -> None:
        self.ring, self.position, self.work, self.acc, self.pair = ring, position, work, acc, pair

    def __repr__(self) -> str:
        return f"MMAs of {self.work}"

    def apply(self, machine: Machine, role: Role) -> Any:
        self.issue(machine, role)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def finish(self, machine: Machine, job: Job) -> None:
        steps = step_range(self.work.k_begin, self.work.k_end)
        for acc in (self.acc, self.acc.at(job.cta.rank ^ 1)) if self.pair else (self.acc,):
            machine.reach(job, acc.cta)
            acc.value = Sum(acc.cta.tile(self.work), steps)
        self.retire(machine, job)

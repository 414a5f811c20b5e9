"""A tile's mainloop or epilogue as one op for each role, for `tile` detail. Only the library helpers yield these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilesim.machine.accesses import read
from tilesim.machine.copies import retire_store
from tilesim.machine.op import BLOCKED, AsyncOp, Job, TimedOp
from tilesim.machine.state import Accumulator, Role
from tilesim.machine.tensor import TensorOp
from tilesim.machine.values import Sum, step_range
from tilesim.work.tiles import Tile, Work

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


class StoreSpan(AsyncOp):
    """Stores `acc + plus` in `parts` subtiles through `stages` staging buffers, or with none straight from registers.

    It ends at the last subtile's issue, which counts as one store in flight, or if `early`, once `acc` has been read.
    """

    __slots__ = ("acc", "early", "parts", "plus", "stages", "tile")

    def __init__(self, acc: Accumulator, plus: Sum | None, tile: Tile, parts: int, stages: int, early: bool) -> None:
        self.acc, self.plus, self.tile, self.parts, self.stages, self.early = acc, plus, tile, parts, stages, early

    def __repr__(self) -> str:
        return f"epilogue of {self.tile}"

    def apply(self, machine: Machine, role: Role) -> Any:
        job = Job(self, role, role.cta)
        role.stores.append(job)
        machine.start(self, [job])
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        machine.store(role, read(machine, role, self.acc) + self.plus, self.tile, 0, 1)

    def finish(self, machine: Machine, job: Job) -> None:
        retire_store(machine, job)

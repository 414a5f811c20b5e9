"""The machine whose barriers and on-chip cells are the core's, and what the core asks about Python's objects."""

import functools
from typing import Any

from tilesim.machine import accesses, barriers, boxes, clc, control, copies, groups, instructions, repeat, tensor
from tilesim.machine.driver import Driver
from tilesim.machine.executor import Executor
from tilesim.machine.launch import Launch
from tilesim.machine.machine import MAX_JOBS_IN_FLIGHT
from tilesim.machine.op import AsyncOp, Op
from tilesim.machine.peeks import ReadPhase, TestWait
from tilesim.machine.state import Accumulator, Actor, Address, Barrier, Buffer, Cell, Cta, Job, Placed, Role
from tilesim.machine.values import UNWRITTEN, Sum, step_range
from tilesim.machine.workspace import FullStoreWait, StoreWorkspace
from tilesim.timing.core._core import Engine
from tilesim.work.tiles import Tile

_NATIVE = (
    *(barriers.Wait, barriers.Arrive, accesses.Fence, accesses.Read, accesses.Write, control.Compute, repeat.Repeat),
    *(groups.Await, groups.MmaWait, groups.CopyWait, groups.CommitCopies, copies.Load, copies.Store),
    *(copies.StoreDirect, boxes.BoxLoad, boxes.CopyArrive, boxes.Fetch, boxes.BoxStore, boxes.Put, tensor.Mma),
    *(clc.TryCancel, control.Skip, instructions.Issue, barriers.ArriveAndWait),
    *(tensor.Multiply, tensor.Commit, tensor.OrderedCommit, tensor.ReadAcc, tensor.Drain, tensor.TensorCopy),
)
_SIMPY_ONLY = (StoreWorkspace, FullStoreWait, TestWait, ReadPhase)  # the core keeps stores and phases to itself
_MEANING = ("apply", "resume", "finish", "advanced", "perform", "allowed", "expand")


class CoreMachine(Executor):
    max_jobs = MAX_JOBS_IN_FLIGHT // 2  # and as many in the core, which leaves the verdict to SimPy

    def __init__(self, launch: Launch, driver: Driver, engine: Engine) -> None:
        if launch.resources.overlapping_columns:
            raise NotImplementedError("the design's accumulators overlap")
        super().__init__(launch, driver, expands=False)
        self.engine = engine
        vars(self).update(signal=engine.signal, invalidate=engine.invalidate, unfinished=engine.unfinished)

    def set_count(self, barrier: Barrier, count: int) -> None:
        self.engine.set_count(barrier, count)
        barrier.count = count

    def read(self, actor: Actor, cell: Cell) -> Any:
        return self.engine.read(cell) if isinstance(cell, Buffer | Accumulator) else super().read(actor, cell)

    def write(self, actor: Actor, cell: Cell, value: Any) -> None:
        if isinstance(cell, Buffer | Accumulator):
            self.engine.write(cell, value)
        else:
            cell.value = value

    def spoil(self, cell: Cell) -> None:
        assert isinstance(cell, Accumulator)
        self.engine.write(cell, UNWRITTEN)

    def store_at(self, role: Role, value: object, tile: tuple[int, int, int], part: int, parts: int) -> None:
        self.store(role, value, tuple.__new__(Tile, tile), part, parts)

    def move(self, op: AsyncOp, role: Role, cta: Cta) -> None:
        op.move(self, Job(op, role, cta))


@functools.lru_cache(maxsize=256)
def kind_of(cls: type) -> str:
    """The class that the core runs it as, or "Op" for one that Python runs, which must keep to `Machine`'s methods."""
    if issubclass(cls, _SIMPY_ONLY):
        raise NotImplementedError(f"it has no {cls.__name__}")
    native = next((base for base in cls.__mro__ if base in _NATIVE), None)
    if native and all(getattr(cls, name, None) is getattr(native, name, None) for name in _MEANING):
        return native.__name__
    if not native and issubclass(cls, Op) and cls.__module__.startswith("tilesim."):
        return "Op"
    raise NotImplementedError(f"{cls.__name__} is an op of the design's own")


def ring_of(member: Placed | Address) -> tuple[int, int, int]:
    """Its ring's stages; the parts of each, or 0 for barriers; and the bytes of each, or the count of arrivals."""
    stages = member.shared.stages
    if isinstance(member, Buffer):
        whole = Address(member.shared, member.idx).find(member.cta)
        return stages, len(whole.parts), whole.nbytes
    if isinstance(member, Barrier):
        return stages, 0, member.count
    return stages, int(isinstance(member, Placed)), 0


def make_sum(tile: tuple[int, int, int], k_begin: int, k_end: int, part: int, parts: int) -> Sum:
    return Sum(tuple.__new__(Tile, tile), step_range(k_begin, k_end), "", part, parts)

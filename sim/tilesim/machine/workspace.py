"""TMA copies between shared memory and global workspace."""

import copy
import operator
from typing import Any

from tilesim.machine.groups import StoreWait
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, AsyncOp, expect
from tilesim.machine.state import Barrier, Buffer, GlobalBuffer, Job, Role, require_local
from tilesim.machine.tensor import NOWHERE
from tilesim.machine.values import UNWRITTEN, Sum

BULK_GRANULE_BYTES = 16


def _check_sizes(buffer: Buffer, piece: GlobalBuffer) -> None:
    if buffer.nbytes != piece.nbytes:
        raise ValueError(
            f"a copy takes whole buffers, but {buffer} has {buffer.nbytes} bytes and {piece} {piece.nbytes}"
        )
    if buffer.nbytes % BULK_GRANULE_BYTES:
        raise ValueError(f"TMA copies a multiple of {BULK_GRANULE_BYTES} bytes, and {buffer} has {buffer.nbytes}")


class LoadWorkspace(AsyncOp):
    """A TMA load of a piece of workspace into `buffer`, which then delivers the buffer's bytes to `barrier`."""

    def __init__(self, buffer: Buffer, barrier: Barrier, source: GlobalBuffer) -> None:
        self.buffer = expect(buffer, Buffer, "LoadWorkspace's buffer")
        self.barrier = expect(barrier, Barrier, "LoadWorkspace's barrier")
        self.source = expect(source, GlobalBuffer, "LoadWorkspace's source")
        _check_sizes(buffer, source)

    def __repr__(self) -> str:
        return f"LoadWorkspace({self.buffer}, {self.source})"

    def apply(self, machine: Machine, role: Role) -> None:
        require_local(self.buffer, role, "loads into")
        require_local(self.barrier, role, "has a load signal")
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.write(job, self.buffer, machine.read(job, self.source))
        machine.signal(job, self.barrier, 0, 0, self.buffer.nbytes)


class StoreWorkspace(AsyncOp):
    """A TMA store of `buffer` to a piece of workspace, as a commit group of its own.

    With `reduce`, it adds the buffer's sum to the one there, and needs no order with other reductions. `StoreWait`
    shows only that the buffer has been read, and `FullStoreWait` that the workspace has been written.
    """

    lane = group = "stores"
    _write: Job

    def __init__(self, buffer: Buffer, target: GlobalBuffer, *, reduce: bool = False) -> None:
        self.buffer = expect(buffer, Buffer, "StoreWorkspace's buffer")
        self.target, self.reduce = expect(target, GlobalBuffer, "StoreWorkspace's target"), reduce
        _check_sizes(buffer, target)

    def __repr__(self) -> str:
        return f"StoreWorkspace({self.buffer}, {self.target}{', reduce=True' * bool(self.reduce)})"

    @property
    def label(self) -> str:
        return str(self.target)

    def apply(self, machine: Machine, role: Role) -> None:
        """The write is a job that only the observer sees. It has a lane to itself, since writes land in any order."""
        require_local(self.buffer, role, "stores from")
        role.stores_issued += 1
        role.open_writes += (role.stores_issued,)
        reading, writing = copy.copy(self), copy.copy(self)
        writing.lane = _lane_of(role.stores_issued)
        reading._write = Job(writing, role, role.cta)
        machine.start(reading, [Job(reading, role, role.cta)])
        if machine.observer:
            machine.observer.issued(reading._write)

    def finish(self, machine: Machine, job: Job) -> None:
        value, write, target = machine.read(job, self.buffer), self._write, self.target
        if machine.observer:
            machine.observer.finishing(write)
        if not self.reduce:
            machine.write(write, target, value)
            return
        machine.update(write, (target,))
        machine.require_written(write, target)
        if target.value is not UNWRITTEN:
            target.value = _add(target.value, value)


def _add(total: object, term: object) -> Sum:
    if isinstance(total, Sum) and isinstance(term, Sum):
        return total + term
    return Sum(NOWHERE, 0, f"a reduction added {term} to {total}")


def _lane_of(store: int) -> str:
    return f"write {store}"


class FullStoreWait(StoreWait):
    """`cp.async.bulk.wait_group` with no `.read`: blocks until all but the role's newest `pending` stores have been
    written to global memory."""

    def __init__(self, pending: int = 0) -> None:
        if operator.index(pending) < 0:
            raise ValueError(f"a wait cannot leave {pending} stores pending")
        super().__init__(pending)

    def apply(self, machine: Machine, role: Role) -> Any:
        """First the buffers are read, as for a `StoreWait`, and then the driver holds the role for the writes."""
        if super().apply(machine, role) is not BLOCKED:
            role.awaits_writes = True
            machine.driver.hold(role, self)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> Any:
        if not role.awaits_writes:
            return self.apply(machine, role)
        role.awaits_writes, newest = False, role.stores_issued - self.pending
        if machine.observer:
            for store in (store for store in role.open_writes if store <= newest):
                machine.observer.awaited(role, _lane_of(store), 0)
        role.open_writes = tuple(store for store in role.open_writes if store > newest)
        return None

"""TMA loads and stores, sends between CTAs, and stores straight from registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilesim.machine.accesses import read, write
from tilesim.machine.barriers import signal
from tilesim.machine.op import BLOCKED, AsyncOp, Job, Op, TimedOp, expect, require_local
from tilesim.machine.state import Barrier, Buffer, Role
from tilesim.machine.values import Block, Sum
from tilesim.work.tiles import Tile

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine


class Load(AsyncOp):
    """A TMA load of `block` into `buffer`, which then delivers the buffer's bytes to `barrier`.

    `multicast` lists the ranks that get both, at the same addresses. With `pair`, each receiver's bytes go to the
    barrier of its pair's leader.
    """

    __slots__ = ("barrier", "block", "buffer", "multicast", "pair")

    def __init__(
        self,
        buffer: Buffer,
        barrier: Barrier,
        block: Block,
        multicast: Sequence[int] | None = None,
        pair: bool = False,
    ) -> None:
        self.buffer, self.barrier, self.block, self.multicast, self.pair = buffer, barrier, block, multicast, pair

    def __repr__(self) -> str:
        return f"Load({self.buffer}, {self.block})"

    def apply(self, machine: Machine, role: Role) -> None:
        cta, buffer, block = role.cta, self.buffer, self.block
        if buffer.__class__ is not Buffer or buffer.cta is not cta:
            require_local(expect(buffer, Buffer, "Load's buffer"), role, "loads into")
        if self.barrier.__class__ is not Barrier or self.barrier.cta is not cta:
            require_local(expect(self.barrier, Barrier, "Load's barrier"), role, "has a load signal")
        if block.__class__ is not Block or block[3] < 0:
            raise TypeError(f"Load takes a Block with a k-step from 0, not {block!r}")
        if self.multicast:
            machine.start(self, [Job(self, role, cta.peer(rank)) for rank in self.multicast])
        else:
            machine.start(self, [Job(self, role, cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        buffer, barrier, rank = self.buffer, self.barrier, job.cta.rank
        if job.cta is not buffer.cta:
            buffer, barrier = buffer.at(rank), barrier.at(rank)
        if self.pair and rank & 1:
            barrier = barrier.at(rank - 1)
            machine.reach(job, barrier.cta)
        if machine.observer or len(buffer.parts) > 1:
            write(machine, job, buffer, self.block)
        else:
            buffer.value = self.block
        signal(machine, job, barrier, 0, 0, buffer.nbytes)


class Send(AsyncOp):
    """`st.async`: writes `value` to a buffer in any CTA of the cluster, then delivers its bytes to `barrier` there."""

    __slots__ = ("barrier", "buffer", "value")
    async_proxy = False

    def __init__(self, buffer: Buffer, barrier: Barrier, value: Any) -> None:
        self.buffer = expect(buffer, Buffer, "Send's buffer")
        self.barrier = expect(barrier, Barrier, "Send's barrier")
        self.value = value
        if buffer.cta is not barrier.cta:
            raise ValueError(f"{buffer} and {barrier} must be in the same CTA")

    def __repr__(self) -> str:
        return f"Send({self.buffer}, {self.value})"

    def apply(self, machine: Machine, role: Role) -> None:
        machine.start(self, [Job(self, role, self.buffer.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        write(machine, job, self.buffer, self.value)
        signal(machine, job, self.barrier, 0, 0, self.buffer.nbytes)


def check_subtile(part: int, parts: int) -> None:
    if not 0 <= part < parts:
        raise ValueError(f"there is no subtile {part} of {parts}")


class Store(AsyncOp):
    """A TMA store of `buffer` to subtile `part` of `parts` of an output tile, as a commit group of its own.

    What lies outside the output is dropped, as TMA does.
    """

    __slots__ = ("buffer", "part", "parts", "tile")
    lane = "stores"

    def __init__(self, buffer: Buffer, tile: Tile, part: int = 0, parts: int = 1) -> None:
        self.buffer, self.tile = expect(buffer, Buffer, "Store's buffer"), expect(tile, Tile, "Store's tile")
        self.part, self.parts = part, parts
        check_subtile(part, parts)

    def __repr__(self) -> str:
        return f"Store({self.buffer}, {self.tile}{f', subtile {self.part}' if self.parts > 1 else ''})"

    def apply(self, machine: Machine, role: Role) -> None:
        require_local(self.buffer, role, "stores from")
        job = Job(self, role, role.cta)
        role.stores.append(job)
        machine.start(self, [job])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.store(job, read(machine, job, self.buffer), self.tile, self.part, self.parts)
        retire_store(machine, job)


def retire_store(machine: Machine, job: Job) -> None:
    role = job.role
    role.stores.popleft()
    if isinstance(role.op, StoreWait) and len(role.stores) == role.op.pending:
        machine.driver.wake(role, job)


class StoreWait(Op):
    """Blocks until all but the role's newest `pending` stores have read their buffers."""

    __slots__ = ("pending",)

    def __init__(self, pending: int = 0) -> None:
        self.pending = pending

    def __repr__(self) -> str:
        return f"StoreWait({self.pending})"

    def apply(self, machine: Machine, role: Role) -> Any:
        if len(role.stores) > self.pending:
            return BLOCKED
        if machine.observer:
            machine.observer.awaited(role, "stores", self.pending)
        return None


class StoreDirect(TimedOp):
    """Stores a sum from registers to an output tile: the whole, or the subtile that `ReadAcc` gave."""

    __slots__ = ("tile", "value")

    def __init__(self, value: Sum, tile: Tile) -> None:
        self.value, self.tile = expect(value, Sum, "what is stored"), expect(tile, Tile, "StoreDirect's tile")

    def __repr__(self) -> str:
        return f"StoreDirect({self.tile})"

    def resume(self, machine: Machine, role: Role) -> None:
        machine.store(role, self.value, self.tile, self.value.part, self.value.parts)

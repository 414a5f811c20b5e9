"""TMA loads and stores, sends between CTAs, and stores straight from registers."""

import operator
from collections.abc import Sequence
from typing import Any

from tilesim.machine.descriptors import check_descriptor, through
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp, Lap, Op, TimedOp, expect
from tilesim.machine.state import Barrier, Buffer, Descriptor, Job, Role, receivers, require_local
from tilesim.machine.tensor import ReadAcc, check_subtile
from tilesim.machine.values import Block, Sum
from tilesim.machine.violation import Violation
from tilesim.work.tiles import Tile


class Load(AsyncOp):
    """A TMA load of `block` into `buffer`, which then delivers the buffer's bytes to `barrier`.

    `multicast` lists the ranks that get both, at the same addresses. With `pair`, each receiver's bytes go to the
    barrier of its pair's leader. Through a `descriptor`, the block comes from the group which that points at.
    """

    def __init__(
        self,
        buffer: Buffer,
        barrier: Barrier,
        block: Block,
        multicast: Sequence[int] | None = None,
        pair: bool = False,
        *,
        descriptor: Descriptor | None = None,
    ) -> None:
        self.buffer, self.barrier, self.block, self.pair = buffer, barrier, block, pair
        self.multicast, self.descriptor = multicast, descriptor

    def __repr__(self) -> str:
        return f"Load({self.buffer}, {self.block})"

    @property
    def label(self) -> str:
        return str(self.block)

    def advanced(self, lap: Lap) -> Op:
        operand, group, idx, k = expect(self.block, Block, "what is loaded")
        buffer, barrier = expect(self.buffer, Buffer, "Load's buffer"), expect(self.barrier, Barrier, "Load's barrier")
        block = Block(operand, group, idx, operator.index(k) + lap.k)
        buffer, barrier = buffer.advanced(lap), barrier.advanced(lap)
        return Load(buffer, barrier, block, self.multicast, self.pair, descriptor=self.descriptor)

    def apply(self, machine: Machine, role: Role) -> None:
        cta, buffer, block = role.cta, self.buffer, self.block
        if buffer.__class__ is not Buffer or buffer.cta is not cta:
            require_local(expect(buffer, Buffer, "Load's buffer"), role, "loads into")
        if self.barrier.__class__ is not Barrier or self.barrier.cta is not cta:
            require_local(expect(self.barrier, Barrier, "Load's barrier"), role, "has a load signal")
        if block.__class__ is not Block or block[3] < 0:
            raise TypeError(f"Load takes a Block with a k-step from 0, not {block!r}")
        check_descriptor(self.descriptor)
        if self.pair:
            machine.require_pair(role, "a 2-CTA load")
        if self.multicast:
            machine.start(self, [Job(self, role, target) for target in receivers(cta, self.multicast)])
        else:
            machine.start(self, [Job(self, role, cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        buffer, barrier, rank = self.buffer, self.barrier, job.cta.rank
        if job.cta is not buffer.cta:
            buffer, barrier = buffer.at(rank), barrier.at(rank)
        if self.pair and rank & 1:
            barrier = barrier.at(rank - 1)
            machine.reach(job, barrier.cta)
        machine.write(job, buffer, through(machine, job, self.descriptor, self.block))
        machine.signal(job, barrier, 0, 0, buffer.nbytes)


class Send(AsyncOp):
    """`st.async`: writes `value` to a buffer in any CTA of the cluster, then delivers its bytes to `barrier` there.

    The cluster must have more than one CTA.
    """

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
        if len(role.cta.cluster.ctas) == 1:
            message = f"{role} issues st.async in a cluster of one CTA; use Write and Arrive there"
            report(Violation("undefined", message), role.step(f"runs {self}"))
        machine.start(self, [Job(self, role, self.buffer.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.write(job, self.buffer, self.value)
        machine.signal(job, self.barrier, 0, 0, self.buffer.nbytes)


class Store(AsyncOp):
    """A TMA store of `buffer` to subtile `part` of `parts` of an output tile, as a commit group of its own.

    What lies outside the output is dropped, as TMA does. Through a `descriptor`, it goes to the group which that
    points at.
    """

    lane = group = "stores"

    def __init__(
        self, buffer: Buffer, tile: Tile, part: int = 0, parts: int = 1, *, descriptor: Descriptor | None = None
    ) -> None:
        self.buffer, self.tile = expect(buffer, Buffer, "Store's buffer"), expect(tile, Tile, "Store's tile")
        self.part, self.parts, self.descriptor = part, parts, descriptor
        check_subtile(part, parts)

    def __repr__(self) -> str:
        return f"Store({self.buffer}, {self.tile}{f', subtile {self.part}' if self.parts > 1 else ''})"

    @property
    def label(self) -> str:
        return str(self.tile)

    def advanced(self, lap: Lap) -> Op:
        return Store(self.buffer.advanced(lap), self.tile, self.part + lap.idx, self.parts, descriptor=self.descriptor)

    def apply(self, machine: Machine, role: Role) -> None:
        require_local(self.buffer, role, "stores from")
        check_descriptor(self.descriptor)
        role.stores_issued += 1
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        tile = through(machine, job, self.descriptor, self.tile)
        machine.store(job, machine.read(job, self.buffer), tile, self.part, self.parts)


class StoreDirect(TimedOp):
    """Stores a sum from registers to an output tile: the whole, or the subtile that `ReadAcc` gave."""

    def __init__(self, value: Sum | ReadAcc, tile: Tile) -> None:
        self.value, self.tile = value, expect(tile, Tile, "StoreDirect's tile")

    def __repr__(self) -> str:
        return f"StoreDirect({self.tile})"

    @property
    def sum(self) -> Sum:
        return expect(self.value, Sum, "what is stored")

    def advanced(self, lap: Lap) -> Op:
        return StoreDirect(self.value, self.tile)

    def resume(self, machine: Machine, role: Role) -> None:
        machine.store(role, self.sum, self.tile, self.sum.part, self.sum.parts)

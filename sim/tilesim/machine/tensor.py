"""The tensor core: wgmma on Hopper, tcgen05 on Blackwell."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from tilesim.machine.launch import MmaShape
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, AsyncOp, Lap, Op, TimedOp, expect
from tilesim.machine.sites import Site
from tilesim.machine.state import Accumulator, Actor, Barrier, Buffer, Job, Role, receivers, require_local
from tilesim.machine.values import UNWRITTEN, Block, Sum
from tilesim.work.tiles import Tile

NOWHERE = Tile(-1, -1, -1)


def product(a: Any, b: Any) -> Sum:
    """One k-step's contribution, which is faulty unless the operands belong together."""
    if a.__class__ is Block is b.__class__ and a[0] == "A" and b[0] == "B" and a[1] == b[1] and a[3] == b[3]:
        return Sum(Tile(a[1], a[2], b[2]), 1 << a[3])
    held = (" mixed with ".join(map(str, x)) if isinstance(x, list) else str(x) for x in (a, b))
    return Sum(NOWHERE, 0, "an MMA multiplied {} by {}".format(*held))


def multiply_add(total: Sum, a: Any, b: Any) -> Sum:
    """`total + product(a, b)`, with a short cut for the next k-step of the same tile."""
    if a.__class__ is Block:
        group, m, n = total.tile
        k = a[3]
        if a == ("A", group, m, k) and b == ("B", group, n, k) and (steps := total.steps | 1 << k) != total.steps:
            return Sum(total.tile, steps, total.fault)
    return total + product(a, b)


def read_sum(machine: Machine, actor: Actor, acc: Accumulator, part: int = 0, parts: int = 1) -> Sum:
    """What an accumulator holds, which is faulty if another one has taken any column of that subtile."""
    total: Sum = machine.read(actor, acc)
    if total is UNWRITTEN:
        return Sum(NOWHERE, 0, f"nothing had written {acc}")
    for columns, begin, end in acc.overlaps:
        is_inside = begin < Fraction(part + 1, parts) and Fraction(part, parts) < end
        if is_inside and (owner := machine.read(actor, columns)) is not acc:
            total = Sum(total.tile, total.steps, f"{owner} overwrote the columns that it shares with {acc}")
    return total


class TensorOp(AsyncOp):
    """Work for the tensor core, which `MmaWait` and `Commit` cover. With `pair` it runs on both CTAs' SMs."""

    lane = group = "mmas"
    pair: bool

    def apply(self, machine: Machine, role: Role) -> Any:
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        pass


class Mma(TensorOp):
    """One k-step: `acc = a x b`, added to `acc` if `accumulate`. On Hopper it is a commit group of its own.

    With `pair`, one role issues it for both CTAs of a pair: each multiplies its own A by both halves of B.
    `scales` are the buffers with A's and B's block scales, where they have any.
    """

    def __init__(
        self,
        acc: Accumulator,
        a: Buffer,
        b: Buffer,
        accumulate: bool = True,
        pair: bool = False,
        scales: Sequence[Buffer | None] = (),
    ) -> None:
        self.acc, self.a, self.b, self.accumulate, self.pair, self.scales = acc, a, b, accumulate, pair, scales

    def __repr__(self) -> str:
        return f"Mma({self.acc}, {self.a}, {self.b})"

    def advanced(self, lap: Lap) -> Op:
        a, b = expect(self.a, Buffer, "Mma's operand"), expect(self.b, Buffer, "Mma's operand")
        scales = self.scales and [x and expect(x, Buffer, "Mma's scales").advanced(lap) for x in self.scales]
        return Mma(self.acc, a.advanced(lap), b.advanced(lap), self.accumulate or lap.idx > 0, self.pair, scales)

    def apply(self, machine: Machine, role: Role) -> None:
        cta = role.cta
        for operand in (self.a, self.b):
            if operand.__class__ is not Buffer or operand.cta is not cta:
                require_local(expect(operand, Buffer, "Mma's operand"), role, "multiplies")
        if self.acc.__class__ is not Accumulator or self.acc.cta is not cta:
            require_local(expect(self.acc, Accumulator, "Mma's accumulator"), role, "accumulates in")
        for scales in filter(None, self.scales):
            require_local(expect(scales, Buffer, "Mma's scales"), role, "scales by")
        if self.pair:
            machine.require_pair(role, "a 2-CTA MMA")
        machine.use_cta_group(role, self, self.pair)
        machine.start(self, [Job(self, role, cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        b = machine.read(job, self.b)
        if self.pair:
            rank = job.cta.rank ^ 1
            machine.reach(job, job.cta.peer(rank))
            if (other_half := machine.read(job, self.b.at(rank))) != b:
                b = [b, other_half]
            self._multiply(machine, job, self.acc.at(rank), self.a.at(rank), b)
        self._multiply(machine, job, self.acc, self.a, b)

    def _multiply(self, machine: Machine, job: Job, acc: Accumulator, a: Buffer, b: object) -> None:
        block = machine.read(job, a)
        total = multiply_add(read_sum(machine, job, acc), block, b) if self.accumulate else product(block, b)
        for scales, data in zip(self.scales, (block, b), strict=False):
            held = scales and machine.read(job, scales.at(acc.cta.rank))
            if scales and not total.fault and held != (f"SF{data[0]}", *data[1:]):  # type: ignore[index]
                total = Sum(total.tile, total.steps, f"an MMA scaled {data} by {held}")
        machine.write(job, acc, total)
        for overlap in acc.overlaps:
            machine.write(job, overlap.columns, acc)


class Multiply(TensorOp):
    """A compiled kernel's multiply. `a` and `b` are the buffers that its operands were loaded into, where known.

    `useful` gives the share of it that lies inside the matrices, from what the loads left in `a` and `b`, and then in
    the same buffers of the pair's other CTA.
    """

    def __init__(
        self, shape: MmaShape, a: Buffer | None, b: Buffer | None, begins_tile: bool, useful: Callable[..., float]
    ) -> None:
        self.shape, self.pair, self.a, self.b = shape, shape.pair, a, b
        self.begins_tile, self.useful = begins_tile, useful

    def __repr__(self) -> str:
        return f"Mma({self.a or 'registers'}, {self.b or 'registers'})"

    def advanced(self, lap: Lap) -> Op:
        a, b = self.a and self.a.advanced(lap), self.b and self.b.advanced(lap)
        return Multiply(self.shape, a, b, self.begins_tile and not lap.idx, self.useful)

    def apply(self, machine: Machine, role: Role) -> Any:
        if self.shape.unit == "async":
            return super().apply(machine, role)
        machine.driver.hold(role, self)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def finish(self, machine: Machine, job: Job) -> None:
        if self.pair:
            machine.reach(job, job.cta.peer(job.cta.rank ^ 1))


class TensorCopy(TensorOp):
    """`tcgen05.cp` of `nbytes`, from shared to tensor memory."""

    is_same_in_every_lap, pair = True, False

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class Commit(AsyncOp):
    """Blackwell: one arrival on `barrier`, or on it in each `multicast` rank, once the role's earlier MMAs are done."""

    lane, trails = "mmas", True

    def __init__(self, barrier: Barrier, multicast: Sequence[int] | None = None) -> None:
        self.barrier, self.multicast = barrier, multicast

    def __repr__(self) -> str:
        return f"Commit({self.barrier})"

    def advanced(self, lap: Lap) -> Op:
        return Commit(expect(self.barrier, Barrier, "Commit's barrier").advanced(lap), self.multicast)

    def apply(self, machine: Machine, role: Role) -> None:
        machine.require_blackwell("Commit")
        cta = expect(self.barrier, Barrier, "Commit's barrier").cta
        targets = receivers(cta, self.multicast) if self.multicast else [cta]
        machine.start(self, [Job(self, role, target) for target in targets])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.signal(job, self.barrier.at(job.cta.rank), 1, 0, 0)


class OrderedCommit(AsyncOp):
    """A compiled kernel's commit, which its role sees out before it exits.

    Triton's kernels rely on commits arriving in order, and on one that `is_multicast` reaching all its `barriers`,
    which are one barrier in several CTAs, as one event.
    """

    lane, group = "mmas", "commits"

    def __init__(self, barriers: Sequence[Barrier], is_multicast: bool, sites: tuple[Site, ...]) -> None:
        self.barrier, self.barriers, self.is_multicast, self.sites = barriers[0], barriers, is_multicast, sites

    def __repr__(self) -> str:
        return f"Commit({self.barrier})"

    def advanced(self, lap: Lap) -> Op:
        return OrderedCommit([barrier.advanced(lap) for barrier in self.barriers], self.is_multicast, self.sites)

    def apply(self, machine: Machine, role: Role) -> None:
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        for barrier in self.barriers:
            if barrier.cta is not job.cta:
                machine.reach(job, barrier.cta)
            machine.signal(job, barrier, 1, 0, 0)


def check_subtile(part: int, parts: int) -> None:
    if not 0 <= part < parts:
        raise ValueError(f"there is no subtile {part} of {parts}")


class ReadAcc(TimedOp):
    """Reads and converts an accumulator, or subtile `part` of `parts` of it, and gives its `Sum`."""

    def __init__(self, acc: Accumulator, part: int = 0, parts: int = 1) -> None:
        self.acc, self.part, self.parts = expect(acc, Accumulator, "ReadAcc's accumulator"), part, parts
        check_subtile(part, parts)

    def __repr__(self) -> str:
        return f"ReadAcc({self.acc}{f', subtile {self.part}' if self.parts > 1 else ''})"

    def advanced(self, lap: Lap) -> Op:
        return ReadAcc(self.acc, self.part + lap.idx, self.parts)

    def resume(self, machine: Machine, role: Role) -> Any:
        require_local(self.acc, role, "reads")
        return read_sum(machine, role, self.acc, self.part, self.parts).subtile(self.part, self.parts)


class Drain(TimedOp):
    """The time that a compiled kernel takes to read and convert so many elements of an accumulator."""

    is_same_in_every_lap = True

    def __init__(self, elements: int) -> None:
        self.elements = elements

    def __repr__(self) -> str:
        return "ReadAcc"

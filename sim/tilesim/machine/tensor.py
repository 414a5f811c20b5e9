"""The tensor core: wgmma on Hopper, tcgen05 on Blackwell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilesim.machine.accesses import read, write
from tilesim.machine.barriers import signal
from tilesim.machine.copies import check_subtile
from tilesim.machine.op import BLOCKED, AsyncOp, Job, Op, TimedOp, expect, require_local
from tilesim.machine.state import Accumulator, Barrier, Buffer, Role
from tilesim.machine.values import UNWRITTEN, Block, Sum
from tilesim.machine.violation import Violation
from tilesim.work.tiles import Tile

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine

_NOWHERE = Tile(-1, -1, -1)


def product(a: Any, b: Any) -> Sum:
    """One k-step's contribution, which is faulty unless the operands belong together."""
    if a.__class__ is Block is b.__class__ and a[0] == "A" and b[0] == "B" and a[1] == b[1] and a[3] == b[3]:
        return Sum(Tile(a[1], a[2], b[2]), 1 << a[3])
    held = (" mixed with ".join(map(str, x)) if isinstance(x, list) else str(x) for x in (a, b))
    return Sum(_NOWHERE, 0, "an MMA multiplied {} by {}".format(*held))


def multiply_add(total: Sum, a: Any, b: Any) -> Sum:
    """`total + product(a, b)`, with a short cut for the next k-step of the same tile."""
    if a.__class__ is Block:
        group, m, n = total.tile
        k = a[3]
        if a == ("A", group, m, k) and b == ("B", group, n, k) and (steps := total.steps | 1 << k) != total.steps:
            return Sum(total.tile, steps, total.fault)
    return total + product(a, b)


class TensorOp(AsyncOp):
    """Work for the tensor core, which `MmaWait` and `Commit` cover. With `pair` it runs on both CTAs' SMs."""

    __slots__ = ("acc", "pair")
    lane = "mmas"
    acc: Accumulator
    pair: bool

    def issue(self, machine: Machine, role: Role) -> None:
        cta = role.cta
        if self.acc.__class__ is not Accumulator or self.acc.cta is not cta:
            require_local(expect(self.acc, Accumulator, "Mma's accumulator"), role, "accumulates in")
        if self.pair:
            machine.require_blackwell("a 2-CTA MMA")
            cta.peer(cta.rank ^ 1)
        job = Job(self, role, cta)
        role.mmas.append(job)
        machine.start(self, [job])

    def retire(self, machine: Machine, job: Job) -> None:
        role = job.role
        role.mmas.popleft()
        if role.op.__class__ is MmaWait and len(role.mmas) == role.op.pending:
            machine.driver.wake(role, job)


class Mma(TensorOp):
    """One k-step: `acc = a x b`, added to `acc` if `accumulate`. On Hopper it is a commit group of its own.

    With `pair`, one role issues it for both CTAs of a pair: each multiplies its own A by both halves of B.
    """

    __slots__ = ("a", "accumulate", "b")

    def __init__(self, acc: Accumulator, a: Buffer, b: Buffer, accumulate: bool = True, pair: bool = False) -> None:
        self.acc, self.a, self.b, self.accumulate, self.pair = acc, a, b, accumulate, pair

    def __repr__(self) -> str:
        return f"Mma({self.acc}, {self.a}, {self.b})"

    def apply(self, machine: Machine, role: Role) -> None:
        for operand in (self.a, self.b):
            if operand.__class__ is not Buffer or operand.cta is not role.cta:
                require_local(expect(operand, Buffer, "Mma's operand"), role, "multiplies")
        self.issue(machine, role)

    def finish(self, machine: Machine, job: Job) -> None:
        acc, a, b = self.acc, self.a.value, self.b.value
        is_plain = not (machine.observer or self.pair or a is UNWRITTEN or b is UNWRITTEN or acc.value is UNWRITTEN)
        if is_plain and self.accumulate:  # most k-steps of a timed run
            acc.value = multiply_add(acc.value, a, b)
        else:
            b = read(machine, job, self.b)
            if self.pair:
                rank = job.cta.rank ^ 1
                machine.reach(job, job.cta.peer(rank))
                if (other_half := read(machine, job, self.b.at(rank))) != b:
                    b = [b, other_half]
                self._multiply(machine, job, acc.at(rank), self.a.at(rank), b)
            self._multiply(machine, job, acc, self.a, b)
        self.retire(machine, job)

    def _multiply(self, machine: Machine, job: Job, acc: Accumulator, a: Buffer, b: object) -> None:
        block = read(machine, job, a)
        total = multiply_add(read(machine, job, acc), block, b) if self.accumulate else product(block, b)
        write(machine, job, acc, total)


class MmaWait(Op):
    """Hopper: blocks until all but the role's newest `pending` MMAs are done."""

    __slots__ = ("pending",)

    def __init__(self, pending: int = 0) -> None:
        self.pending = pending

    def __repr__(self) -> str:
        return f"MmaWait({self.pending})"

    def apply(self, machine: Machine, role: Role) -> Any:
        if machine.launch.is_blackwell:
            raise Violation("undefined", "MmaWait is Hopper's; on Blackwell, Commit to a barrier and Wait on that")
        if len(role.mmas) > self.pending:
            return BLOCKED
        if machine.observer:
            machine.observer.awaited(role, "mmas", self.pending)
        return None

    resume = apply


class Commit(AsyncOp):
    """Blackwell: one arrival on `barrier`, or on it in each `multicast` rank, once the role's earlier MMAs are done."""

    __slots__ = ("barrier", "multicast")
    lane, trails = "mmas", True

    def __init__(self, barrier: Barrier, multicast: Sequence[int] | None = None) -> None:
        self.barrier, self.multicast = barrier, multicast

    def __repr__(self) -> str:
        return f"Commit({self.barrier})"

    def apply(self, machine: Machine, role: Role) -> None:
        machine.require_blackwell("Commit")
        cta = expect(self.barrier, Barrier, "Commit's barrier").cta
        targets = [cta.peer(rank) for rank in self.multicast] if self.multicast else [cta]
        machine.start(self, [Job(self, role, target) for target in targets])

    def finish(self, machine: Machine, job: Job) -> None:
        signal(machine, job, self.barrier.at(job.cta.rank), 1, 0, 0)


class ReadAcc(TimedOp):
    """Reads and converts an accumulator, or subtile `part` of `parts` of it, and gives its `Sum`."""

    __slots__ = ("acc", "part", "parts")

    def __init__(self, acc: Accumulator, part: int = 0, parts: int = 1) -> None:
        self.acc, self.part, self.parts = expect(acc, Accumulator, "ReadAcc's accumulator"), part, parts
        check_subtile(part, parts)

    def __repr__(self) -> str:
        return f"ReadAcc({self.acc}{f', subtile {self.part}' if self.parts > 1 else ''})"

    def resume(self, machine: Machine, role: Role) -> Any:
        require_local(self.acc, role, "reads")
        return read(machine, role, self.acc).subtile(self.part, self.parts)

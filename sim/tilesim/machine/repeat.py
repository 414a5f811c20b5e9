"""A whole loop as one op. Its meaning is its expansion, which SimPy and the checker run."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilesim.machine.accesses import Write
from tilesim.machine.copies import StoreDirect
from tilesim.machine.op import Lap, Op
from tilesim.machine.state import Program, Role
from tilesim.machine.tensor import ReadAcc


class Repeat(Op):
    """Runs the ops of `lap` as given, and then again until they have run `count` times. From one lap to the next:

    - Every barrier and buffer moves on by `slots` in its ring. One that was declared alone is a ring of one.
    - A `Wait` flips its parity each time that its barrier's ring wraps.
    - A `Load` moves on by `k` k-steps, and an `Mma` accumulates. The accumulator and the descriptor stay.
    - A `ReadAcc` or a `Store` moves on to the next subtile.

    A `ReadAcc` that is given as the value of a `Write` or a `StoreDirect` stands for the sum that was last read.
    """

    def __init__(self, lap: Sequence[Op], count: int, *, slots: int = 1, k: int = 1) -> None:
        self.lap, self.count, self.slots, self.k = lap, count, slots, k

    def __repr__(self) -> str:
        return f"Repeat({self.count} x {', '.join(dict.fromkeys(type(op).__name__ for op in self.lap))})"

    def expand(self) -> Program:
        ops, read = tuple(self.lap), None
        count, slots, k = map(operator.index, (self.count, self.slots, self.k))
        if count < 0 or slots < 0:
            raise ValueError(f"a Repeat's count and slots cannot be negative, as in {count} and {slots}")
        if strays := [op for op in ops if not isinstance(op, Op)]:
            raise TypeError(f"a Repeat's lap holds {strays[0]!r}, which is not an op")
        for idx in range(count if ops else 0):
            lap = Lap(idx, idx * slots, idx * k)
            for op in [op.advanced(lap) for op in ops]:
                if isinstance(op, ReadAcc):
                    read = yield op
                    continue
                if isinstance(op, Write | StoreDirect) and isinstance(op.value, ReadAcc):
                    if read is None:
                        raise TypeError(f"{op} takes the sum of a ReadAcc that has not run in this Repeat")
                    op.value = read
                yield op


def expanding(role: Role) -> Callable[[Any], Op]:
    """In the place of `role.send`, it gives the same ops with each `Repeat` spelt out."""

    def ops(send: Callable[[Any], object]) -> Program:
        value = None
        while True:
            try:
                op, value = send(value), None
            except StopIteration:
                return
            if isinstance(op, Repeat):
                yield from op.expand()
            elif isinstance(op, Op):
                value = yield op
            else:
                hint = "; use `yield from` for a helper" if inspect.isgenerator(op) else ""
                raise TypeError(f"{role.name} yields {op!r}, which is not an op{hint}")

    return ops(role.send).send

"""Allocating tensor memory by hand. Accumulators that a design declares need none of this."""

from collections.abc import Sequence
from typing import Any

from tilesim.machine.atomics import CounterOp
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, expect
from tilesim.machine.state import Accumulator, Counter, Cta, Role, Shared, require_local
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Violation

COLUMNS = 512
ALLOCATED: Shared[Counter] = Shared("TMEM", lambda _, cta: Counter(f"TMEM of {cta}"))


class _Allocator(CounterOp):
    """The columns in use are a counter, so that who gets contended TMEM is a choice like any other atomic."""

    spins = False

    def __init__(self, columns: int) -> None:
        if columns not in (32, 64, 128, 256, 512):
            raise ValueError(f"TMEM comes in powers of two from 32 to {COLUMNS} columns, not {columns}")
        self.value, self.relaxed = columns, True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value})"

    def apply(self, machine: Machine, role: Role) -> Any:
        machine.require_blackwell("TMEM")
        self.counter = role.cta[ALLOCATED]
        return super().apply(machine, role)


class AllocTmem(_Allocator):
    """`tcgen05.alloc`: blocks until that many of the CTA's 512 columns are free. They must be freed before it exits."""

    def updated(self, old: int) -> int | None:
        return old + self.value if old + self.value <= COLUMNS else None

    def resume(self, machine: Machine, role: Role) -> Any:
        if self.updated(self.counter.value) is None:
            self.counter.waiters.append(role)
            return BLOCKED
        super().resume(machine, role)
        return None

    def explain(self, role: Role) -> str:
        return f"waits for {self.value} columns of TMEM; {self.counter.value} of {COLUMNS} are allocated"


class FreeTmem(_Allocator):
    """`tcgen05.dealloc`. It spoils the `accumulators` that lay there, so all their uses must come before it."""

    def __init__(self, columns: int, accumulators: Sequence[Accumulator] = ()) -> None:
        super().__init__(columns)
        self.accumulators = [expect(acc, Accumulator, "what is freed") for acc in accumulators]

    def updated(self, old: int) -> int:
        return old - self.value

    def resume(self, machine: Machine, role: Role) -> None:
        if self.value > self.counter.value:
            raise Violation("undefined", f"{role} frees {self.value} TMEM columns, of {self.counter.value} allocated")
        for acc in self.accumulators:
            require_local(acc, role, "frees")
            machine.write(role, acc, UNWRITTEN)
        super().resume(machine, role)


def require_freed(cta: Cta) -> None:
    if (allocated := cta.objects.get(ALLOCATED)) and allocated.value:
        raise Violation("undefined", f"{cta} exits with {allocated.value} columns of TMEM still allocated")

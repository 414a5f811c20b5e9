"""`mbarrier.test_wait`, whose answer depends on when it is asked. To the adversary it is a poll of the phase."""

from typing import Any

from tilesim.machine.atomics import CounterOp
from tilesim.machine.barriers import Wait
from tilesim.machine.machine import Machine, require_initialised
from tilesim.machine.op import Op, expect
from tilesim.machine.state import Barrier, Counter, Role, require_local


class _Phase(Counter):
    """A barrier's phase, as something to poll."""

    def __init__(self, barrier: Barrier) -> None:
        self.barrier, self.name = barrier, f"{barrier} of {barrier.cta}"

    @property
    def value(self) -> int:  # type: ignore[override]
        return self.barrier.phase


class ReadPhase(Op):
    """Gives how many phases a barrier has completed, and orders nothing."""

    def __init__(self, barrier: Barrier) -> None:
        self.barrier = barrier

    def apply(self, machine: Machine, role: Role) -> int:
        require_initialised(self.barrier, role)
        return self.barrier.phase


class TestWait(CounterOp):
    """Gives whether a `Wait` for this parity would pass now, and never blocks. If so, it orders as that `Wait` would.

    A checker may make it `is_early`: asked before a phase ended that nothing orders before it.
    """

    __test__ = spins = is_early = False  # pytest would take the class for a test

    def __init__(self, barrier: Barrier, parity: int) -> None:
        if parity not in (0, 1):
            raise ValueError(f"a parity is 0 or 1, not {parity!r}")
        self.barrier, self.parity = expect(barrier, Barrier, "TestWait's barrier"), parity

    def __repr__(self) -> str:
        return f"TestWait({self.barrier}, {self.parity})"

    @property
    def passes(self) -> bool:
        return self.barrier.phase & 1 != self.parity

    def apply(self, machine: Machine, role: Role) -> Any:
        require_local(self.barrier, role, "tests")
        require_initialised(self.barrier, role)
        self.counter, self.is_early = role.cta.objects.setdefault((_Phase, self.barrier), _Phase(self.barrier)), False
        return super().apply(machine, role)

    def resume(self, machine: Machine, role: Role) -> bool:
        if machine.observer and not self.is_early:
            if self.passes:
                machine.observer.waited(role, self.barrier, self.parity)
            else:
                machine.observer.tested(role, self.barrier)
        return self.passes and not self.is_early

    def explain(self, role: Role) -> str:
        return Wait(self.barrier, self.parity).explain(role).replace("waits on", "keeps testing", 1)

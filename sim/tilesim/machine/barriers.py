"""mbarriers: phases, arrivals and byte counts."""

import operator
from typing import Any

from tilesim.machine.findings import report, warn
from tilesim.machine.machine import MAX_COUNT, Machine, require_initialised
from tilesim.machine.op import BLOCKED, AsyncOp, Lap, Op, expect
from tilesim.machine.sites import Site
from tilesim.machine.state import Barrier, Job, Role, require_local
from tilesim.machine.violation import Violation


class Init(Op):
    """`mbarrier.init`, for a barrier that was declared with no count. Every use must be ordered after it.

    A barrier that is live starts afresh, with a warning: PTX asks for an `mbarrier.inval` first.
    """

    def __init__(self, barrier: Barrier, count: int = 1) -> None:
        self.barrier, self.count = expect(barrier, Barrier, "Init's barrier"), check_count(count)

    def __repr__(self) -> str:
        return f"Init({self.barrier}, {self.count})"

    def apply(self, machine: Machine, role: Role) -> None:
        barrier = self.barrier
        require_local(barrier, role, "initialises")
        if barrier.count:
            self._clear(machine, role)
        if machine.observer:
            machine.observer.initialised(role, barrier)
        machine.set_count(barrier, self.count)

    def _clear(self, machine: Machine, role: Role) -> None:
        barrier = self.barrier
        machine.invalidate(role, barrier)
        warn(Violation("undefined", f"{role} initialises {barrier}, which is live"), role.step(f"runs {self}"))
        if machine.observer:  # like the end of a phase, it must follow the last phase's signals and waits
            machine.observer.joined(role, barrier)
            machine.observer.released(barrier, ())
        barrier.count = barrier.phase = barrier.tx = 0
        waiters, barrier.waiters = barrier.waiters, []
        for waiter in waiters:
            machine.driver.wake(waiter, role)


def check_count(count: int) -> int:
    if not 1 <= operator.index(count) <= MAX_COUNT:
        raise ValueError(f"an mbarrier expects 1 to {MAX_COUNT} arrivals, not {count}")
    return count


class Wait(Op):
    """Blocks until the barrier's phase of this parity is complete. On a fresh barrier 1 passes and 0 blocks."""

    def __init__(self, barrier: Barrier, parity: int) -> None:
        self.barrier, self.parity = barrier, parity

    def __repr__(self) -> str:
        return f"Wait({self.barrier}, {self.parity})"

    def advanced(self, lap: Lap) -> Op:
        barrier = expect(self.barrier, Barrier, "Wait's barrier")
        wraps = ((barrier.idx or 0) + lap.slots) // barrier.shared.stages
        return Wait(barrier.advanced(lap), self.parity ^ wraps & 1)

    def apply(self, machine: Machine, role: Role) -> Any:
        barrier, parity = self.barrier, self.parity
        if barrier.__class__ is not Barrier or barrier.cta is not role.cta:
            require_local(expect(barrier, Barrier, "Wait's barrier"), role, "waits on")
        if not barrier.count:
            require_initialised(barrier, role)
        if barrier.phase & 1 == parity:
            barrier.waiters.append(role)
            return BLOCKED
        if parity not in (0, 1):
            raise ValueError(f"a parity is 0 or 1, not {parity!r}")
        if machine.observer:
            machine.observer.waited(role, barrier, parity)
        return None

    resume = apply

    def explain(self, role: Role) -> str:
        barrier = self.barrier
        lacks = [f"{barrier.pending} of {barrier.count} arrivals"] if barrier.pending else []
        if barrier.tx:
            lacks.append(f"{barrier.tx} bytes" if barrier.tx > 0 else f"an expect for {-barrier.tx} bytes delivered")
        return f"waits on {barrier} for parity {self.parity}; phase {barrier.phase} lacks {' and '.join(lacks)}"


class Arrive(AsyncOp):
    """Expects `tx` more bytes, then makes `count` arrivals. On another CTA's barrier it lands some time later."""

    def __init__(self, barrier: Barrier, count: int = 1, *, tx: int = 0) -> None:
        self.barrier, self.count, self.tx = barrier, count, tx

    def __repr__(self) -> str:
        count = f", {self.count}" if self.count != 1 else ""
        return f"Arrive({self.barrier}{count}{f', tx={self.tx}' if self.tx else ''})"

    def advanced(self, lap: Lap) -> Op:
        later = object.__new__(type(self))
        Arrive.__init__(later, expect(self.barrier, Barrier, "Arrive's barrier").advanced(lap), self.count, tx=self.tx)
        return later

    def apply(self, machine: Machine, role: Role) -> None:
        barrier = self.barrier
        if barrier.__class__ is not Barrier:
            expect(barrier, Barrier, "Arrive's barrier")
        if self.count < 0 or self.tx < 0:
            raise ValueError("arrivals and bytes cannot be negative")
        if barrier.cta is role.cta:
            machine.signal(role, barrier, self.count, self.tx, 0)
        else:
            machine.start(self, [Job(self, role, barrier.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.signal(job, self.barrier, self.count, self.tx, 0)


class Expect(Arrive):
    """Expects `tx` more bytes, with no arrival."""

    def __init__(self, barrier: Barrier, tx: int) -> None:
        super().__init__(barrier, 0, tx=tx)

    def __repr__(self) -> str:
        return f"Expect({self.barrier}, {self.tx})"


class RemoteArrive(Arrive):
    """A compiled kernel's arrival at another CTA, which the role's next cluster barrier comes after."""

    lane = group = "remote"
    sites: tuple[Site, ...]


class ArriveAndWait(Op):
    """One arrival on the role's own CTA's barrier, and a wait for the phase that it is part of."""

    is_same_in_every_lap = True

    def __init__(self, barrier: Barrier) -> None:
        self.barrier = barrier

    def __repr__(self) -> str:
        return f"ArriveAndWait({self.barrier})"

    def apply(self, machine: Machine, role: Role) -> Any:
        phase = self.barrier.phase
        machine.signal(role, self.barrier, 1, 0, 0)
        if self.barrier.phase != phase:
            return None
        self.barrier.waiters.append(role)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def explain(self, role: Role) -> str:
        return f"waits at {self.barrier}, which lacks {self.barrier.pending} of {self.barrier.count} arrivals"


class ArriveDrop(Op):
    """`arrive_drop`: one arrival on the role's own CTA's barrier, which expects one fewer in every later phase."""

    def __init__(self, barrier: Barrier) -> None:
        self.barrier = expect(barrier, Barrier, "ArriveDrop's barrier")

    def __repr__(self) -> str:
        return f"ArriveDrop({self.barrier})"

    def apply(self, machine: Machine, role: Role) -> None:
        barrier = self.barrier
        require_local(barrier, role, "drops out of")
        require_initialised(barrier, role)
        if barrier.count == 1:
            message = f"{role} drops the last arrival that {barrier} expects"
            report(Violation("undefined", message), role.step(f"runs {self}"))
        machine.set_count(barrier, max(1, barrier.count - 1))
        machine.signal(role, barrier, 1, 0, 0)

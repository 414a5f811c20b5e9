"""Atomics and flags in global memory. Each acquires and releases unless it is `relaxed`, which orders nothing."""

import operator
from typing import Any

from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, TimedOp, expect
from tilesim.machine.state import Counter, Role
from tilesim.machine.violation import Step, Violation


class CounterOp(TimedOp):
    """Gives the counter's old value, and stores `updated(old)` unless that is `None`."""

    reads = acquires = releases = True
    takes_no_time = False  # a further lane of the role's last op, or a relaxed one whose result nothing awaits
    spins = True  # whether a role that is stuck here is busy, which makes its hang a livelock

    def __init__(self, counter: Counter, value: int, *, relaxed: bool = False) -> None:
        self.counter = expect(counter, Counter, f"{type(self).__name__}'s counter")
        self.value, self.relaxed = operator.index(value), relaxed

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.counter}, {self.value})"

    def updated(self, old: int) -> int | None:
        return None

    def last_write(self, role: Role) -> Step | None:
        return self.counter.last_write

    def explain(self, role: Role) -> str:
        value = self.counter.value
        verb = "stays at" if self.updated(value) in (None, value) else "is at"
        return f"repeats {self}, and {self.counter} {verb} {value}"

    def resume(self, machine: Machine, role: Role) -> Any:
        counter = self.counter
        if self.reads and not counter.is_set:
            report(Violation("uninitialized", f"{role} reads {counter}, which nothing has set"), role.step("reads it"))
        old, new = counter.value, self.updated(counter.value)
        if machine.observer:
            machine.observer.atomic(
                role,
                counter,
                reads=self.reads,
                writes=new is not None,
                relaxed=self.relaxed,
                acquires=self.acquires,
                releases=self.releases,
            )
        if new is not None:
            counter.value, counter.is_set, counter.last_write = new, True, role.step(f"changes it from {old} to {new}")
            waiters, counter.waiters = counter.waiters, []
            for waiter in waiters:
                assert waiter.op is not None
                machine.driver.hold(waiter, waiter.op)
        return old if self.reads else None


class AtomicAdd(CounterOp):
    """Adds `value` and gives the old value."""

    def __init__(self, counter: Counter, value: int = 1, *, relaxed: bool = False) -> None:
        super().__init__(counter, value, relaxed=relaxed)

    def updated(self, old: int) -> int:
        return old + self.value


class AtomicCas(CounterOp):
    """Stores `value` if the counter equals `expected`, and gives the old value."""

    def __init__(self, counter: Counter, expected: int, value: int, *, relaxed: bool = False) -> None:
        super().__init__(counter, value, relaxed=relaxed)
        self.expected = expected

    def updated(self, old: int) -> int | None:
        return self.value if old == self.expected else None


class SetFlag(CounterOp):
    """Stores `value`."""

    reads = False

    def updated(self, old: int) -> int:
        return self.value


class Poll(CounterOp):
    """Gives the counter's value."""

    def __init__(self, counter: Counter, *, relaxed: bool = False) -> None:
        super().__init__(counter, 0, relaxed=relaxed)

    def __repr__(self) -> str:
        return f"Poll({self.counter})"


class SpinUntil(CounterOp):
    """Spins until the counter is at least `value`, and gives what it saw. Far cheaper than a loop of `Poll`."""

    def resume(self, machine: Machine, role: Role) -> Any:
        if self.counter.value < self.value:
            self.counter.waiters.append(role)
            return BLOCKED
        return super().resume(machine, role)

    def explain(self, role: Role) -> str:
        return f"spins until {self.counter} reaches {self.value}; it stays at {self.counter.value}"

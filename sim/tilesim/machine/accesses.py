"""Ordinary reads and writes of shared memory and global workspace, and the proxy fence."""

from collections.abc import Iterable
from typing import Any, Literal

from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Lap, Op, TimedOp, expect
from tilesim.machine.state import Buffer, GlobalBuffer, Role
from tilesim.machine.values import UNWRITTEN, Response, Sum


class Access(Op):
    """An access takes time unless it is to the role's own shared memory."""

    buffer: Buffer | GlobalBuffer

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.buffer})"

    def apply(self, machine: Machine, role: Role) -> Any:
        buffer = self.buffer
        if isinstance(buffer, GlobalBuffer) or expect(buffer, Buffer, "what is read or written").cta is not role.cta:
            machine.driver.hold(role, self)
            return BLOCKED
        return self.perform(machine, role)

    def resume(self, machine: Machine, role: Role) -> Any:
        if isinstance(self.buffer, Buffer):
            machine.reach(role, self.buffer.cta)
        return self.perform(machine, role)

    def perform(self, machine: Machine, role: Role) -> Any:
        raise NotImplementedError


class Read(Access):
    """Gives the value in a buffer: what was written or sent there, or a `Response`."""

    def __init__(self, buffer: Buffer | GlobalBuffer) -> None:
        self.buffer = buffer

    def advanced(self, lap: Lap) -> Op:
        return Read(_advanced(self.buffer, lap))

    def perform(self, machine: Machine, role: Role) -> Any:
        value = machine.read(role, self.buffer)
        if value.__class__ is Response and not value.granted:
            role.cta.saw_failure = True
        return value


class ReadAll(TimedOp):
    """Gives the values in several pieces of workspace. Their loads are in flight together, in each of `trips`."""

    def __init__(self, buffers: Iterable[GlobalBuffer], trips: int = 1) -> None:
        self.buffers, self.trips = [expect(buffer, GlobalBuffer, "what ReadAll reads") for buffer in buffers], trips

    def __repr__(self) -> str:
        return f"ReadAll({', '.join(map(str, self.buffers))})"

    def resume(self, machine: Machine, role: Role) -> list[Any]:
        return [machine.read(role, buffer) for buffer in self.buffers]


class Write(Access):
    """Puts any value in a buffer."""

    def __init__(self, buffer: Buffer | GlobalBuffer, value: Any) -> None:
        self.buffer, self.value = buffer, value

    def advanced(self, lap: Lap) -> Op:
        return Write(_advanced(self.buffer, lap), self.value)

    def perform(self, machine: Machine, role: Role) -> None:
        machine.write(role, self.buffer, self.value)


class Add(Access):
    """Adds a sum to the one in a piece of workspace, with an atomic for each element. It orders nothing.

    Several need no order among themselves.
    """

    def __init__(self, buffer: GlobalBuffer, value: Sum) -> None:
        self.buffer, self.value = expect(buffer, GlobalBuffer, "Add's buffer"), expect(value, Sum, "what is added")

    def perform(self, machine: Machine, role: Role) -> None:
        machine.update(role, [self.buffer])
        machine.require_written(role, self.buffer)
        self.buffer.value = self.value if self.buffer.value is UNWRITTEN else self.buffer.value + self.value


def _advanced(buffer: Buffer | GlobalBuffer, lap: Lap) -> Buffer | GlobalBuffer:
    return buffer.advanced(lap) if isinstance(buffer, Buffer) else buffer


class Hop(TimedOp):
    """The time that a compiled kernel takes to reach another CTA's shared memory."""


class Fence(Op):
    """`fence.proxy.async`: orders ordinary accesses before later TMA, MMA and `try_cancel` ones.

    It covers shared and global memory, unless it is `only` for one of them.
    """

    is_same_in_every_lap = True

    def __init__(self, only: Literal["shared", "global"] | None = None) -> None:
        if only not in ("shared", "global", None):
            raise ValueError(f"a Fence is for 'shared' or 'global' memory, not {only!r}")
        self.only = only

    def apply(self, machine: Machine, role: Role) -> None:
        if machine.observer:
            machine.observer.fenced(role, self.only != "global", self.only != "shared")

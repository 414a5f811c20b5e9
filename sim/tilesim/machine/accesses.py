"""Ordinary reads and writes of shared memory and global workspace, and the proxy fence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilesim.machine.op import BLOCKED, Actor, Op, expect
from tilesim.machine.state import Buffer, Cell, GlobalBuffer, Role
from tilesim.machine.values import UNWRITTEN, Response
from tilesim.machine.violation import Violation

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine


def read(machine: Machine, actor: Actor, cell: Cell) -> Any:
    """What a cell holds. One whose parts differ gives them as a list."""
    parts = cell.parts
    if machine.observer:
        for part in parts:
            machine.observer.accessed(actor, part, False)
    value = parts[0].value
    for part in parts:
        if part.value is UNWRITTEN:
            raise Violation("uninitialized", f"{actor} reads {part}, which nothing has written")
        if part.value is not value and part.value != value:
            return [part.value for part in parts]
    return value


def write(machine: Machine, actor: Actor, cell: Cell, value: Any) -> None:
    for part in cell.parts:
        if machine.observer:
            machine.observer.accessed(actor, part, True)
        part.value = value


class Access(Op):
    """An access takes time unless it is to the role's own shared memory."""

    __slots__ = ("buffer",)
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

    __slots__ = ()

    def __init__(self, buffer: Buffer | GlobalBuffer) -> None:
        self.buffer = buffer

    def perform(self, machine: Machine, role: Role) -> Any:
        value = read(machine, role, self.buffer)
        if value.__class__ is Response and not value.granted:
            role.cta.saw_failure = True
        return value


class Write(Access):
    """Puts any value in a buffer."""

    __slots__ = ("value",)

    def __init__(self, buffer: Buffer | GlobalBuffer, value: Any) -> None:
        self.buffer, self.value = buffer, value

    def perform(self, machine: Machine, role: Role) -> None:
        write(machine, role, self.buffer, self.value)


class Fence(Op):
    """`fence.proxy.async`: orders ordinary shared-memory accesses before later TMA, MMA and `try_cancel` ones."""

    __slots__ = ()

    def apply(self, machine: Machine, role: Role) -> None:
        if machine.observer:
            machine.observer.fenced(role)

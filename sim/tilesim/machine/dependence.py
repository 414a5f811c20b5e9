"""Dependent launch: a kernel that starts before the one before it has ended, and waits for that itself."""

import functools
from collections.abc import Callable
from typing import Any

from tilesim.machine.accesses import Access, ReadAll
from tilesim.machine.atomics import CounterOp
from tilesim.machine.copies import Load, Store, StoreDirect
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import Op, TimedOp
from tilesim.machine.peeks import TestWait
from tilesim.machine.state import Actor, GlobalBuffer, Program, Role
from tilesim.machine.violation import Violation
from tilesim.machine.workspace import LoadWorkspace, StoreWorkspace

HOW_TO_WAIT = "Under dependent launch each role needs a griddepcontrol.wait of its own, or a barrier behind one."


class GridWait(TimedOp):
    """`griddepcontrol.wait`: holds the role until the kernel before has ended and its writes are visible."""

    def resume(self, machine: Machine, role: Role) -> None:
        if machine.observer:
            machine.observer.grid_waited(role)


class LaunchDependents(TimedOp):
    """`griddepcontrol.launch_dependents`. The next kernel may launch once every CTA has run this or exited."""


def require_grid_wait(machine: Machine, actor: Actor, what: str, is_suspended: bool = True) -> None:
    """The actor does something that conflicts with the kernel before."""
    if machine.observer and not machine.observer.follows_grid_wait(actor):
        message = f"{actor.role} {what} with no wait for the kernel before"
        report(Violation("race", message, (actor.step(what),) * is_suspended, (HOW_TO_WAIT,)))


def _conflict(machine: Machine, op: Op) -> str:
    """A design may load its weights early. All else in global memory may be the other kernel's too."""
    if isinstance(op, Load):
        return f"loads {op.block}" * (op.block[0] in machine.launch.inputs)
    if isinstance(op, Store | StoreDirect):
        return f"stores {op.tile}"
    is_global = isinstance(op, CounterOp | ReadAll | LoadWorkspace | StoreWorkspace) and not isinstance(op, TestWait)
    return f"runs {op}" * (is_global or (isinstance(op, Access) and isinstance(op.buffer, GlobalBuffer)))


def requiring_grid_wait(machine: Machine, role: Role) -> Callable[[Any], Op]:
    """In the place of a design's `role.send`. Decoding a grouped problem's id reads sizes that the device holds."""
    tiles = machine.launch.tiles
    assert tiles
    decoding = functools.partial(require_grid_wait, machine, role, "reads the groups' sizes", False)

    def ops(send: Callable[[Any], Op]) -> Program:
        value = None
        while True:
            tiles.on_decode = decoding if tiles.problem.is_grouped else None
            try:
                op = send(value)
            except StopIteration:
                return
            finally:
                tiles.on_decode = None
            if what := _conflict(machine, op):
                require_grid_wait(machine, role, what)
            value = yield op

    return ops(role.send).send

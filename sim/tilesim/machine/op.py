"""What all ops have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from tilesim.machine.state import Cta, Placed, Role
from tilesim.machine.violation import Violation

if TYPE_CHECKING:
    from tilesim.machine.machine import Machine

BLOCKED: Any = object()
T = TypeVar("T")


class Op:
    """One instruction of a role. `apply` returns what the `yield` evaluates to, or `BLOCKED`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return type(self).__name__

    def apply(self, machine: Machine, role: Role) -> Any:
        raise NotImplementedError

    def resume(self, machine: Machine, role: Role) -> Any:
        """The driver runs the blocked role again. A wait polls: nothing is latched for it in between."""
        return self.apply(machine, role)

    def explain(self, role: Role) -> str:
        """What a role that is blocked here lacks."""
        return f"waits in {self}"


class TimedOp(Op):
    """An op that holds its role until the driver says so, and then takes effect."""

    __slots__ = ()

    def apply(self, machine: Machine, role: Role) -> Any:
        machine.driver.hold(role, self)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> Any:
        return None


class AsyncOp(Op):
    """An op that starts a job for each CTA that it reaches, and lets its role run on."""

    __slots__ = ()
    async_proxy = True  # whether it reaches shared memory through the async proxy
    lane: str | None = None  # a role's jobs in one lane, "mmas" or "stores", finish in order
    trails = False  # whether it only follows its lane, and later jobs may pass it

    def finish(self, machine: Machine, job: Job) -> None:
        raise NotImplementedError


class Job:
    """An async op on its way to one CTA."""

    __slots__ = ("cta", "note", "op", "role", "value")

    def __init__(self, op: AsyncOp, role: Role, cta: Cta, value: Any = None) -> None:
        self.op, self.role, self.cta, self.value = op, role, cta, value
        self.note: Any = None

    def __repr__(self) -> str:
        return f"{self.op} by {self.role}"


Actor = Role | Job


def expect(value: object, kind: type[T], what: str) -> T:
    """`value`, or a `TypeError` in the design's own terms."""
    if not isinstance(value, kind):
        hint = "; index it by stage" if isinstance(value, list) else ""
        if type(value).__name__ == "Shared":
            hint = "; get this CTA's own with cta[...]"
        raise TypeError(f"{what} must be a {kind.__name__}, not a {type(value).__name__}{hint}")
    return value


def require_local(placed: Placed, role: Role, verb: str) -> None:
    if placed.cta is not role.cta:
        raise Violation("undefined", f"{role} {verb} {placed}, which is another CTA's")

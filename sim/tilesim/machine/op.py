"""What all ops have in common. The machine and the role come later, so only the ops themselves name their types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from tilesim.machine.sites import Site

BLOCKED: Any = object()
RUNNING = "is running"
T = TypeVar("T")


class Lap(NamedTuple):
    """How far a lap of a `Repeat` is from the first: in laps, ring slots and k-steps."""

    idx: int
    slots: int
    k: int


class Op:
    """One instruction of a role. `apply` returns what the `yield` evaluates to, or `BLOCKED`."""

    is_same_in_every_lap = False

    def __repr__(self) -> str:
        return type(self).__name__

    def apply(self, machine: Any, role: Any) -> Any:
        raise NotImplementedError

    def resume(self, machine: Any, role: Any) -> Any:
        """The driver runs the blocked role again. A wait polls: nothing is latched for it in between."""
        return self.apply(machine, role)

    def explain(self, role: Any) -> str:
        """What a role that is blocked here lacks."""
        return f"waits in {self}"

    def advanced(self, lap: Lap) -> Op:
        """What stands in its place in that lap of a `Repeat`."""
        if not self.is_same_in_every_lap:
            raise TypeError(f"{type(self).__name__} cannot be in a Repeat; yield it from a loop")
        return self


class TimedOp(Op):
    """An op that holds its role until the driver says so, and then takes effect."""

    origins: Mapping[tuple[Site, ...], float] = {}  # how a profile divides its time among the lines that it stands for

    def apply(self, machine: Any, role: Any) -> Any:
        machine.driver.hold(role, self)
        return BLOCKED

    def resume(self, machine: Any, role: Any) -> Any:
        return None

    def explain(self, role: Any) -> str:
        return RUNNING


class AsyncOp(Op):
    """An op that starts a job for each CTA that it reaches, and lets its role run on."""

    async_proxy = True  # whether it reaches shared memory through the async proxy
    lane: str | None = None  # a role's jobs in one lane finish in order
    trails = False  # whether it only follows its lane, and later jobs may pass it
    group: str | None = None  # the role's count of unfinished jobs that it is in, which an `Await` waits on
    may_outlive = False  # whether a CTA that exits before it has finished gets only a warning
    moves = False  # whether `move` has anything to do

    def move(self, machine: Any, job: Any) -> None:
        """For a compiled kernel's op: moves the real data, just before the job finishes."""

    def finish(self, machine: Any, job: Any) -> None:
        raise NotImplementedError


def expect(value: object, kind: type[T], what: str) -> T:
    """`value`, or a `TypeError` in the design's own terms."""
    if not isinstance(value, kind):
        hint = "; index it by stage" if isinstance(value, list) else ""
        if type(value).__name__ == "Shared":
            hint = "; get this CTA's own with cta[...]"
        raise TypeError(f"{what} must be a {kind.__name__}, not a {type(value).__name__}{hint}")
    return value

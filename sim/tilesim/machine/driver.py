"""What the machine asks of whoever runs it, and what it tells whoever watches."""

from collections.abc import Sequence
from typing import Any, Protocol

from tilesim.machine.op import AsyncOp, Op
from tilesim.machine.state import Actor, Barrier, Cell, Cluster, Counter, Cta, Job, Role


class Driver(Protocol):
    """Decides when things happen, and in which order."""

    def start(self, jobs: Sequence[Job], op: AsyncOp) -> None:
        """An async op begins: call `Executor.finish` for each of its jobs. Those in one lane keep their order."""

    def wake(self, role: Role, by: Actor) -> None:
        """What the role waits for has changed: call `Executor.resume` for it, sooner or later."""

    def hold(self, role: Role, op: Op) -> None:
        """The role began an op that takes time: call `Executor.resume` when that takes effect."""

    def skipped(self, role: Role, idx: int) -> None:
        """A role met this empty tile id for the first time."""

    def exited(self, cta: Cta) -> None:
        """The CTA's last role has returned."""


class WarpAccess(Protocol):
    """How the warps of a compiled kernel's partition make one access. An atomic `is_narrow` if its scope is a CTA."""

    @property
    def writes(self) -> bool: ...

    @property
    def is_atomic(self) -> bool: ...

    @property
    def is_narrow(self) -> bool: ...

    @property
    def is_by_first_warp(self) -> bool: ...

    def conflict(self, later: Any) -> tuple[int, int] | None:
        """Two different warps that make this access and a later one to the same byte, if there are any."""


class Observer(Protocol):
    """Sees each step that can order or conflict with another, just before it takes effect."""

    def launched(self, cluster: Cluster) -> None: ...

    def spread(self, role: Role, warps: int) -> None:
        """From here on the role is that many warps, which drift apart between their barriers."""

    def synced(self, role: Role) -> None:
        """All the role's warps meet at a barrier."""

    def issued(self, job: Job) -> None: ...

    def finishing(self, job: Job) -> None: ...

    def reached(self, actor: Actor, cta: Cta) -> None:
        """An actor touches a CTA, which has to be alive."""

    def initialised(self, role: Role, barrier: Barrier) -> None: ...

    def signalled(self, actor: Actor, barrier: Barrier, arrivals: int, expected: int, delivered: int) -> None:
        """Arrivals, and bytes expected or delivered."""

    def flipped(self, barrier: Barrier) -> None: ...

    def waited(self, role: Role, barrier: Barrier, parity: int) -> None:
        """A wait passes."""

    def tested(self, role: Role, barrier: Barrier) -> None:
        """A test of the running phase fails."""

    def awaited(self, role: Role, what: str, pending: int) -> None:
        """A role knows that all but its newest `pending` jobs in that lane are done."""

    def joined(self, role: Role, place: object) -> None:
        """A role arrives at a named or cluster barrier."""

    def released(self, place: object, waiters: Sequence[Role]) -> None: ...

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None: ...

    def accessed_by(self, actor: Actor, cells: Sequence[Cell], access: WarpAccess) -> None: ...

    def fenced(self, role: Role, of_shared: bool = True, of_global: bool = True) -> None:
        """A proxy fence for those memories."""

    def ordered(self, role: Role, acquires: bool, releases: bool) -> None:
        """A memory fence, which gives the relaxed atomics before and after it that ordering."""

    def atomic(
        self,
        role: Role,
        counter: Counter,
        *,
        reads: bool,
        writes: bool,
        relaxed: bool,
        acquires: bool = True,
        releases: bool = True,
        access: WarpAccess | None = None,
    ) -> None: ...

    def grid_waited(self, role: Role) -> None:
        """The role knows that the kernel before has ended."""

    def follows_grid_wait(self, actor: Actor) -> bool: ...

    def exited(self, role: Role) -> None: ...

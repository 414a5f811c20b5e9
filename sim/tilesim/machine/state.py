"""The state of a running kernel: clusters, CTAs and roles, and the objects in their memory."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from fractions import Fraction
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

from tilesim.machine.findings import report
from tilesim.machine.op import AsyncOp, Lap, Op
from tilesim.machine.sites import suspended_at
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Step, Violation
from tilesim.work.config import ClusterShape
from tilesim.work.tiles import Tile, Work

T = TypeVar("T")
Program = Generator[Op, Any, None]
GARBAGE = 2**31 - 1  # ends any spin, so that the adversary can put a spin before the first store


class Shared(Generic[T]):
    """The declaration of something that every CTA has its own of. A role gets its CTA's with `cta[shared]`."""

    def __init__(self, name: str, make: Callable[[Shared[T], Cta], T], stages: int = 1) -> None:
        self.name, self.make, self.stages = name, make, stages
        self.signallers: set[str] = set()  # names of the roles seen to signal it, for the wait cycle


class Ring(Shared[list[T]]):
    """The declaration of several alike. `cta[ring]` is their list, and `cta[ring, slot]` makes only that one."""

    def __init__(self, name: str, stages: int, make_one: Callable[[Shared[Any], Cta, int], T]) -> None:
        super().__init__(name, lambda _, cta: [cta[self, slot] for slot in range(stages)], stages)
        self.make_one = make_one


class ClusterPhase:
    """One phase of the cluster barrier. Each arrival has a flag, which passes on what its role has done."""

    def __init__(self) -> None:
        self.arrivals: dict[Role, Counter] = {}
        self.waiters: list[Role] = []


class Cluster:
    """`phase` is its barrier's running phase, once a role has arrived in that."""

    __slots__ = ("ctas", "idx", "live_roles", "phase", "shape")

    def __init__(self, idx: int, shape: ClusterShape) -> None:
        self.idx, self.shape = idx, shape
        self.ctas = [Cta(self, rank) for rank in range(shape.m * shape.n)]
        self.live_roles = 0
        self.phase: ClusterPhase | None = None

    def __repr__(self) -> str:
        return f"cluster {self.idx}"


class Cta:
    """One thread block, as its roles see it.

    `cluster_idx` is the id that its cluster was launched with, and `rank` its place in the cluster.
    """

    __slots__ = ("cluster", "cluster_idx", "live_roles", "objects", "rank", "roles", "saw_failure", "shares_tmem")

    def __init__(self, cluster: Cluster, rank: int) -> None:
        self.cluster, self.cluster_idx, self.rank = cluster, cluster.idx, rank
        self.objects: dict[object, Any] = {}
        self.roles: list[Role] = []
        self.live_roles = 0
        self.saw_failure = self.shares_tmem = False

    def __repr__(self) -> str:
        return f"cluster {self.cluster_idx}" + (f" CTA {self.rank}" if self.cluster.shape.size > 1 else "")

    @overload
    def __getitem__(self, key: Shared[T]) -> T: ...

    @overload
    def __getitem__(self, key: tuple[Shared[list[T]], int]) -> T: ...

    def __getitem__(self, key: Any) -> Any:
        if (found := self.objects.get(key)) is not None:
            return found
        if isinstance(key, Shared):  # made on first use, so that a CTA which exits at once is cheap
            found = key.make(key, self)
        elif not isinstance(key, tuple):
            raise TypeError(f"cta[...] takes what kernel.barrier() or kernel.buffer() returned, not {key!r}")
        elif isinstance(ring := key[0], Ring) and 0 <= key[1] < ring.stages:
            found = ring.make_one(ring, self, key[1])
        else:
            return self[ring][key[1]]
        self.objects[key] = found
        return found

    def peer(self, rank: int) -> Cta:
        if not 0 <= rank < len(self.cluster.ctas):
            raise IndexError(f"rank {rank} is outside a cluster of {len(self.cluster.ctas)}")
        return self.cluster.ctas[rank]

    def tile(self, work: Work) -> Tile:
        """This CTA's tile of its cluster's work."""
        n, m = divmod(self.rank, self.cluster.shape.m)
        return tuple.__new__(Tile, (work.group, work.m + m, work.n + n))  # in a third of the time of `Tile(...)`


class Role:
    """One running program. `send` gives its next op, and `op` is the one that it is blocked on.

    `unfinished` counts its async jobs by group, and `copy_groups` has `copies_issued` at each commit of `cp.async`.
    `arrived_in` is the phase of the cluster barrier that it has yet to wait for, and `open_writes` numbers those of
    its stores whose writes to workspace it has yet to wait for.
    """

    op: Op | None = None
    exited = awaits_writes = False
    copies_issued = stores_issued = 0
    copy_groups: tuple[int, ...] = ()
    open_writes: tuple[int, ...] = ()
    arrived_in: ClusterPhase | None = None

    def __init__(self, name: str, cta: Cta, program: Program) -> None:
        self.name, self.cta, self.program = name, cta, program
        self.send: Callable[[Any], Op] = program.send

    @functools.cached_property
    def unfinished(self) -> defaultdict[str, int]:
        return defaultdict(int)

    @property
    def role(self) -> Role:
        """So that a role and an async job both say whose they are."""
        return self

    def __repr__(self) -> str:
        return f"{self.name} of {self.cta}"

    def step(self, what: str) -> Step:
        return Step(str(self), what, suspended_at(self.program))


class Job:
    """An async op on its way to one CTA."""

    __slots__ = ("cta", "op", "role", "value")

    def __init__(self, op: AsyncOp, role: Role, cta: Cta, value: Any = None) -> None:
        self.op, self.role, self.cta, self.value = op, role, cta, value

    def __repr__(self) -> str:
        return f"{self.op} by {self.role}"

    def step(self, what: str) -> Step:
        return Step(str(self.role), f"issued {self.op}, which {what}", getattr(self.op, "sites", ()))


Actor = Role | Job


class Placed:
    """An object at the same address in every CTA of a cluster."""

    __slots__ = ("cta", "idx", "shared")

    def __init__(self, shared: Shared[Any], cta: Cta, idx: int | None) -> None:
        self.shared, self.cta, self.idx = shared, cta, idx

    def __repr__(self) -> str:
        name = self.shared.name if self.idx is None else f"{self.shared.name}[{self.idx}]"
        return f"{name}@{self.cta.rank}" if len(self.cta.cluster.ctas) > 1 else name

    def at(self, rank: int) -> Self:
        """The same object in the CTA of that rank, as PTX's `mapa` gives."""
        if rank == self.cta.rank:
            return self
        peer = self.cta.peer(rank)
        twin: Self = peer[self.shared] if self.idx is None else peer[self.shared, self.idx]
        return twin

    def advanced(self, lap: Lap) -> Self:
        """The one that many slots further round its ring."""
        later: Self = self if self.idx is None else self.cta[self.shared, (self.idx + lap.slots) % self.shared.stages]
        return later


def require_local(placed: Placed, role: Role, verb: str) -> None:
    if placed.cta is not role.cta:
        report(Violation("undefined", f"{role} {verb} {placed}, which is another CTA's"), role.step(f"{verb} it"))


def receivers(cta: Cta, ranks: Sequence[int]) -> list[Cta]:
    """The CTAs in a multicast mask."""
    ctas = [cta.peer(rank) for rank in ranks]
    if len(set(ctas)) < len(ctas):
        raise ValueError(f"a multicast mask has one bit for each CTA, so it cannot name a rank twice: {list(ranks)}")
    return ctas


class Barrier(Placed):
    """An mbarrier. The hardware keeps only the low bit of `phase`, and so does a wait."""

    __slots__ = ("count", "pending", "phase", "tx", "waiters")

    def __init__(self, shared: Shared[Any], cta: Cta, idx: int | None, count: int) -> None:
        self.shared, self.cta, self.idx = shared, cta, idx
        self.count = self.pending = count
        self.phase = self.tx = 0
        self.waiters: list[Role] = []


class Address(NamedTuple):
    """Where a barrier or a buffer lies in every CTA, whether or not that CTA has made one there."""

    shared: Shared[Any]
    idx: int | None

    def find(self, cta: Cta) -> Any:
        return cta[self.shared] if self.idx is None else cta[self.shared, self.idx]

    def advanced(self, lap: Lap) -> Address:
        return self if self.idx is None else Address(self.shared, (self.idx + lap.slots) % self.shared.stages)


class NamedBarrier(Placed):
    """A `bar.sync` barrier that `count` roles of one CTA meet at."""

    __slots__ = ("arrived", "count", "waiters")

    def __init__(self, shared: Shared[Any], cta: Cta, idx: int | None, count: int) -> None:
        super().__init__(shared, cta, idx)
        self.count = count
        self.arrived: list[Role] = []
        self.waiters: list[Role] = []


class _Cell:
    """Something that holds one value, or instead one in each of its `slices`."""

    value: Any = UNWRITTEN
    slices: tuple[Any, ...] = ()

    @property
    def parts(self) -> tuple[Self, ...]:
        return self.slices or (self,)


class Token(_Cell):
    """A cell that no op names. The machine accesses it where the hardware asks for an order."""

    needs_proxy_fence = False

    def __init__(self, name: str, cta: Cta) -> None:
        self.name, self.cta = name, cta

    def __repr__(self) -> str:
        return self.name


class Buffer(Placed, _Cell):
    """Shared memory. Different CTAs may load its `parts`."""

    def __init__(
        self, shared: Shared[Any], cta: Cta, idx: int | None, nbytes: int, parts: int = 1, part: int | None = None
    ) -> None:
        self.shared, self.cta, self.idx, self.nbytes, self.part = shared, cta, idx, nbytes, part
        if parts > 1:
            self.slices = tuple([Buffer(shared, cta, idx, nbytes // parts, 1, i) for i in range(parts)])

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.part is None else f" part {self.part}")

    def at(self, rank: int) -> Any:
        twin = super().at(rank)
        return twin if self.part is None or twin is self else twin.parts[self.part]

    def advanced(self, lap: Lap) -> Any:
        later = super().advanced(lap)
        return later if self.part is None or later is self else later.parts[self.part]


class Overlap(NamedTuple):
    """The part of an accumulator from share `begin` to `end` of its columns, which lies in another one too.

    The value of `columns` is the accumulator that wrote them last.
    """

    columns: Token
    begin: Fraction
    end: Fraction


class Accumulator(Placed, _Cell):
    """One tile's accumulator: a TMEM stage on Blackwell, registers on Hopper."""

    overlaps: Sequence[Overlap] = ()


class GlobalBuffer(_Cell):
    """A piece of global workspace, which starts unwritten."""

    def __init__(self, name: str, nbytes: int) -> None:
        self.name, self.nbytes = name, nbytes

    def __repr__(self) -> str:
        return self.name


class Descriptor(Placed, _Cell):
    """A CTA's own TMA descriptor in global memory. Its value is the group whose matrix it points at."""

    needs_proxy_fence = False  # it has a proxy of its own, whose fences `SetDescriptor` includes

    def __init__(self, shared: Shared[Any], cta: Cta, idx: int | None, group: int | None) -> None:
        super().__init__(shared, cta, idx)
        self.value = UNWRITTEN if group is None else group


class Counter:
    """An integer in global memory, for atomics and flags. With `None`, it holds garbage until it `is_set`."""

    __slots__ = ("__weakref__", "is_set", "last_write", "name", "value", "waiters")

    def __init__(self, name: str, value: int | None = 0) -> None:
        self.name, self.is_set = name, value is not None
        self.value = GARBAGE if value is None else value
        self.last_write: Step | None = None
        self.waiters: list[Role] = []

    def __repr__(self) -> str:
        return self.name


class GlobalArray(dict[Hashable, T]):
    """Global objects under any keys, such as tiles, each made on first use."""

    def __init__(self, name: str, make: Callable[[str], T]) -> None:
        self.name, self.make = name, make

    def __missing__(self, key: Hashable) -> T:
        made = self[key] = self.make(f"{self.name}[{key}]")
        return made


Cell = Buffer | Accumulator | GlobalBuffer | Descriptor | Token

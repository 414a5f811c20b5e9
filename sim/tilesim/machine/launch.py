"""A kernel as the machine gets it, and the queue of its clusters."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tilesim.errors import unknown
from tilesim.gpus import Gpu
from tilesim.machine.resources import Resources
from tilesim.machine.state import Cta, Program
from tilesim.work.config import ClusterShape
from tilesim.work.tiles import TileSpace


class Assumption(enum.Enum):
    """Something that a design relies on and the hardware does not promise."""

    IN_ORDER = "ids are launched and granted in order"
    ALL_RESIDENT = "all CTAs are resident at once"

    @property
    def flag(self) -> str:
        return self.name.lower().replace("_", "-")

    @classmethod
    def named(cls, names: str | Iterable[str | Assumption]) -> frozenset[Assumption]:
        """The assumptions with these flags, or all of them for "all"."""
        known = {assumption.flag: {assumption} for assumption in cls} | {"all": set(cls)}
        found: set[Assumption] = set()
        for name in [names] if isinstance(names, str | Assumption) else names:
            for flag in [name.flag] if isinstance(name, Assumption) else name.split(","):
                if flag not in known:
                    raise unknown("assumption", flag, known)
                found |= known[flag]
        return frozenset(found)


IN_ORDER, ALL_RESIDENT = Assumption.IN_ORDER, Assumption.ALL_RESIDENT


@dataclass(frozen=True)
class RoleSpec:
    """`program` runs in each CTA whose rank is in `ranks`."""

    name: str
    program: Callable[[Cta], Program]
    ranks: Sequence[int]


class MmaShape(NamedTuple):
    """One CTA's share of one multiply, of operands with that many bits. Only the `async` unit lets its role run on.

    `warps` share it, or issue it. On Hopper, warpgroups divide M as far as it goes, and then N. `b_readers` counts the
    multiplies that read one load of B, as where each partition takes a band of a tile's rows. The last `rest_n`
    columns are instructions of their own, which read A again.
    """

    m: int
    n: int
    k: int
    bits: int
    pair: bool = False
    unit: Literal["async", "mma.sync", "fma"] = "async"
    warps: int = 4
    b_readers: int = 1
    rest_n: int = 0

    @property
    def row_bytes(self) -> int:
        return self.k * self.bits // 8

    @property
    def fragment_bytes(self) -> float:
        """The operands that one warp of an `mma.sync` reads. Each takes as square a part of the tile as it can."""
        heights = (2**i for i in range(self.warps.bit_length()))
        return min(max(16, self.m / down) + max(8, self.n * down / self.warps) for down in heights) * self.row_bytes


class Rows(NamedTuple):
    """How a load lies in global memory: in contiguous pieces of `nbytes`, which start at multiples of `alignment`.

    It may be one of several `slices` of a block that its receivers each load a part of.
    """

    nbytes: int
    alignment: int = 128
    by_tma: bool = True
    slices: int | None = None


class Ending(NamedTuple):
    """How long before a kernel's end its last CTA let dependents launch, and each SM was left, earliest first.

    `held` has the shares of an SM's resources that its CTAs took until then.
    """

    triggered_us: float
    vacated_us: tuple[float, ...]
    held: tuple[float, ...]


class Stored(NamedTuple):
    """An earlier kernel's output, and the distinct bytes touched since its first and its last store."""

    start: int
    end: int
    since_first: float
    since_last: float = 0.0


class Before(NamedTuple):
    """What earlier kernels have left for this one to read. A dependent launch has the `ending` of the last."""

    stored: Sequence[Stored] = ()
    ending: Ending | None = None


@dataclass(frozen=True)
class Launch:
    """`grid` clusters that run `roles`, each CTA taking `resources`.

    `mma` is its main multiply, and `footprint` has the bytes of each matrix that it touches. A design has `tiles` and
    each operand's `rows`, and if it `stores_output`, the machine holds it to storing each of them once. With
    `has_workspace`, its flags hand over data, and if it `needs_clearing`, the host zeroes them first. In a launch
    that `spans_chip`, one role stands for a whole grid, and needs neither an SM nor set-up.
    A design's `inputs` are the operands that the kernel `before` makes. If it `is_dependent`, it must wait for them.
    """

    roles: Sequence[RoleSpec]
    grid: int
    cluster: ClusterShape
    resources: Resources
    assumptions: frozenset[Assumption] = frozenset()
    mma: MmaShape | None = None
    footprint: Mapping[str, int] = field(default_factory=dict)
    tiles: TileSpace | None = None
    stores_output: bool = True
    has_workspace: bool = False
    spans_chip: bool = False
    rows: Mapping[str, Rows] = field(default_factory=dict)
    needs_clearing: bool = True
    inputs: Sequence[str] = ()
    before: Before = Before()  # noqa: RUF009
    is_dependent: bool = False
    deadline_us: float = math.inf  # of its own time, after which a timed run launches no more clusters
    is_uniform: bool = False  # whether all its clusters are known to take the same branches

    @property
    def gpu(self) -> Gpu:
        return self.resources.gpu

    @property
    def is_blackwell(self) -> bool:
        return self.resources.gpu.is_blackwell


class LaunchQueue:
    """The cluster ids that are neither launched nor cancelled yet. Each leaves once, in the driver's order."""

    def __init__(self, grid: int) -> None:
        self._grid, self.first, self.left = grid, 0, grid
        self._taken_early: set[int] = set()

    def pending(self) -> list[int]:
        return [idx for idx in range(self.first, self._grid) if idx not in self._taken_early]

    def is_pending(self, idx: int) -> bool:
        return idx >= self.first and idx not in self._taken_early

    def take(self, idx: int) -> None:
        self.left -= 1
        if idx != self.first:
            self._taken_early.add(idx)
            return
        self.first += 1
        while self.first in self._taken_early:
            self._taken_early.remove(self.first)
            self.first += 1

"""A kernel as the machine gets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilesim.machine.state import Cta, Program
from tilesim.work.config import ClusterShape
from tilesim.work.tiles import TileSpace


@dataclass(frozen=True)
class RoleSpec:
    """`program` runs in each CTA whose rank is in `ranks`."""

    name: str
    program: Callable[[Cta], Program]
    ranks: Sequence[int]


@dataclass(frozen=True)
class Launch:
    """`grid` clusters that run `roles`. With `tiles`, the machine holds the kernel to storing each of them once."""

    roles: Sequence[RoleSpec]
    grid: int
    cluster: ClusterShape
    is_blackwell: bool
    tiles: TileSpace | None = None

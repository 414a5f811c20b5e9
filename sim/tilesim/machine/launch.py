"""A kernel as the machine gets it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tilesim.errors import unknown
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


@dataclass(frozen=True)
class Launch:
    """`grid` clusters that run `roles`. With `tiles`, the machine holds the kernel to storing each of them once."""

    roles: Sequence[RoleSpec]
    grid: int
    cluster: ClusterShape
    is_blackwell: bool
    tiles: TileSpace | None = None

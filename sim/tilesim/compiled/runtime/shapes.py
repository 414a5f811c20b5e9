"""Shapes, and how a tensor is divided among the CTAs of a cluster."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Slices = tuple[slice, ...]


class NotModelled(Exception):
    """Something in a kernel that the simulated GPU refuses. Whoever knows the op and its line reports it."""


@dataclass(frozen=True)
class Split:
    """Each CTA holds a box of size `local`, from its entry in `origins`. Ranks that differ only in the bits of
    `copies` hold the same box."""

    shape: Shape
    local: Shape
    origins: tuple[Shape, ...]
    copies: int

    @functools.cached_property
    def is_whole(self) -> bool:
        return self.local == self.shape

    @functools.cached_property
    def elements(self) -> int:
        return math.prod(self.local)

    def box(self, rank: int) -> Slices:
        return tuple(slice(at, at + size) for at, size in zip(self.origins[rank], self.local, strict=True))

    def holders(self, rank: int) -> list[int]:
        return [other for other in range(len(self.origins)) if not (other ^ rank) & ~self.copies]

    def covers(self, other: "Split") -> bool:
        """Whether every CTA's box here contains its box there."""
        ranks = range(len(self.origins))
        pairs = (pair for rank in ranks for pair in zip(self.box(rank), other.box(rank), strict=True))
        return all(mine.start <= theirs.start and theirs.stop <= mine.stop for mine, theirs in pairs)

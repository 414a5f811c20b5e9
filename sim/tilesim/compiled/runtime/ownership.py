"""Which of a partition's warps touch which bytes in one access."""

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint, Lanes
from tilesim.compiled.runtime.numbers import spread
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.views import OnChip, View


class Owners:
    """For each element of a CTA's part of a tensor, a bit for each warp that reads or writes it."""

    def __init__(self, masks: Array) -> None:
        self.masks, self.beyond_first = masks, masks > 1
        self.are_first = not self.beyond_first.any()


class Touch:
    """One access, as the checker takes it. With no `owners`, its warps are taken not to meet each other's bytes."""

    __slots__ = ("_compared", "is_atomic", "is_narrow", "owners", "place", "writes")

    def __init__(
        self,
        place: Footprint | OnChip,
        owners: Owners | None,
        writes: bool,
        is_atomic: bool = False,
        is_narrow: bool = False,
    ) -> None:
        self.place, self.owners, self.writes = place, owners, writes
        self.is_atomic, self.is_narrow = is_atomic, is_narrow
        self._compared: tuple[Touch, tuple[int, int] | None] | None = None

    @property
    def is_by_first_warp(self) -> bool:
        if not self.owners or self.owners.are_first:
            return bool(self.owners)
        mask = self.place.mask if isinstance(self.place, Lanes) else None
        return mask is not None and not (self.owners.beyond_first & mask).any()

    def conflict(self, later: "Touch") -> tuple[int, int] | None:
        if not self._compared or self._compared[0] is not later:  # it is asked again for each region
            self._compared = later, self._find_conflict(later)
        return self._compared[1]

    def _find_conflict(self, later: "Touch") -> tuple[int, int] | None:
        """Warps that write one byte write the same, so each of them may read it back, or write it again."""
        if not self.owners or not later.owners:
            return None
        unit = min(self.place.dtype.itemsize, later.place.dtype.itemsize)
        (here, mine), (there, theirs) = self._warps_by_address(unit), later._warps_by_address(unit)
        if not np.array_equal(here, there):
            _, i, j = np.intersect1d(here, there, assume_unique=True, return_indices=True)
            mine, theirs = mine[i], theirs[j]
        if not self.writes:
            clashes: Array = (both := mine | theirs) & (both - 1)
        else:
            clashes = mine & ~theirs if later.writes else theirs & ~mine
        if not clashes.any():
            return None
        at = int((clashes != 0).argmax())
        return next((a, b) for a in _bits(int(mine[at])) for b in _bits(int(theirs[at])) if a != b)

    def _warps_by_address(self, unit: int) -> tuple[Array, Array]:
        """The addresses in rising order, each once."""
        assert self.owners
        place, masks, size = self.place, self.owners.masks, self.place.dtype.itemsize
        if isinstance(place, View):
            addresses, masks = place.byte_indices()[::size], masks.reshape(-1)
        else:
            assert isinstance(place, Lanes)
            active = spread(masks > 0 if place.mask is None else (masks > 0) & place.mask, place.shape)
            addresses, masks = (spread(array, place.shape)[active] for array in (place.pointers.addresses(), masks))
        if size > unit:
            addresses, masks = (addresses[:, None] + np.arange(0, size, unit)).reshape(-1), masks.repeat(size // unit)
        if (addresses[1:] > addresses[:-1]).all():
            return addresses, masks
        addresses, places = np.unique(addresses, return_inverse=True)
        joined = np.zeros(len(addresses), masks.dtype)
        np.bitwise_or.at(joined, places, masks)
        return addresses, joined


def _bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]

"""Divides each memory into the fewest regions such that every access so far is made of whole ones.

Races are tracked by region. That is exact to the byte, and a tile costs one cell however large it is.
"""

import numpy as np

from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.views import OnChip


class Regions:
    """`labels` has the region of each `unit` bytes, which is the narrowest element so far. `sizes` are in bytes."""

    def __init__(self, nbytes: int, unit: int = 1) -> None:
        self.unit, self.labels = unit, np.zeros(-(-nbytes // unit), np.uint16)
        self.sizes, self.parents = [len(self.labels) * unit], [0]

    def places(self, elements: Array, itemsize: int) -> Array:
        """Where these elements lie in `labels`, in rising order and each once."""
        if itemsize < self.unit:
            self.unit, self.labels = itemsize, self.labels.repeat(self.unit // itemsize)
        elements = np.reshape(elements, -1)
        if (elements[1:] <= elements[:-1]).any():
            elements = np.unique(elements)
        if (each := itemsize // self.unit) == 1:
            return elements
        places: Array = (elements[:, None] * each + np.arange(each)).reshape(-1)
        return places

    def of(self, places: Array) -> list[int]:
        """The labels of the regions that make up these places, of which none may repeat."""
        labels = self.labels[places]
        if labels.min() == labels.max():
            if (label := self._part_of(old := int(labels[0]), len(labels))) != old:
                self.labels[places] = label
            return [label]
        found, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
        parts = [self._part_of(*pair) for pair in zip(found.tolist(), counts.tolist(), strict=True)]
        if parts != found.tolist():
            self.labels[places] = np.array(parts)[inverse]
        return parts

    def _part_of(self, label: int, count: int) -> int:
        """The region itself if that many places are all of it, and otherwise a new one that is split from it."""
        if (nbytes := count * self.unit) == self.sizes[label]:
            return label
        self.sizes[label] -= nbytes
        self.sizes.append(nbytes)
        self.parents.append(label)
        if len(self.sizes) > np.iinfo(self.labels.dtype).max:
            self.labels = self.labels.astype(np.uint32)
        return len(self.sizes) - 1

    def at(self, per_region: Array, elements: Array, itemsize: int) -> Array:
        """What an array by label says of the first byte of each of these elements."""
        values: Array = per_region[self.labels[elements * itemsize // self.unit]]
        return values


class RegionMap:
    """The regions of each memory. The timed run finds them, so the runs after it seldom have to split one."""

    def __init__(self, smem_bytes: int, tmem_bytes: int) -> None:
        self.on_chip = Regions(smem_bytes), Regions(tmem_bytes)
        self.in_global: dict[Allocation, Regions] = {}
        self._of_views: dict[OnChip, list[int]] = {}

    @property
    def size(self) -> int:
        return sum(len(regions.sizes) for regions in (*self.on_chip, *self.in_global.values()))

    def labels(self, view: OnChip) -> list[int]:
        if view not in self._of_views:
            regions = self.on_chip[view.in_tmem]
            before, labels = len(regions.sizes), regions.of(view.byte_indices())
            if len(regions.sizes) > before:
                self._of_views.clear()
            self._of_views[view] = labels
        return self._of_views[view]

    def regions(self, allocation: Allocation, itemsize: int) -> Regions:
        if allocation not in self.in_global:
            self.in_global[allocation] = Regions(len(allocation.bytes), itemsize)
        return self.in_global[allocation]

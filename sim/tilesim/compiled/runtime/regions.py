"""Divides a memory into the fewest regions such that every access so far is made of whole ones.

Races are tracked by region. That is exact to the byte, and a tile costs one cell however large it is.
"""

import numpy as np

from tilesim.compiled.runtime.shapes import Array


class Regions:
    def __init__(self, nbytes: int) -> None:
        self.labels = np.zeros(nbytes, np.int32)
        self.sizes, self.parents = [nbytes], [0]

    def of(self, indices: Array) -> list[int]:
        """The labels of the regions that make up these bytes, of which none may repeat."""
        labels = self.labels[indices]
        if labels.min() == labels.max():
            found = [(int(labels[0]), len(labels))]
        else:
            found = list(zip(*(array.tolist() for array in np.unique(labels, return_counts=True)), strict=True))
        renamed = {label: self._split(label, count) for label, count in found if count < self.sizes[label]}
        if renamed:
            table = np.arange(found[-1][0] + 1, dtype=np.int32)
            table[list(renamed)] = list(renamed.values())
            self.labels[indices] = table[labels]
        return [renamed.get(label, label) for label, _ in found]

    def _split(self, label: int, count: int) -> int:
        self.sizes[label] -= count
        self.sizes.append(count)
        self.parents.append(label)
        return len(self.sizes) - 1

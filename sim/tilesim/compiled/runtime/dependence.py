"""What a dependent launch may not touch before its wait: the bytes that unfinished kernels write, or read."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.shapes import Array
from tilesim.machine.dependence import require_grid_wait
from tilesim.machine.machine import Machine
from tilesim.machine.state import Actor


class Touched(NamedTuple):
    footprint: Footprint
    writes: bool


def _bytes_of(elements: Array, footprint: Footprint) -> Array:
    size = footprint.dtype.itemsize
    return np.asarray(np.reshape(elements, (-1, 1)) * size + np.arange(size))


Masks = dict[tuple[int, bool], Array]  # of bytes, by the index of an allocation and whether they are written


def masks_of(accesses: Iterable[Touched], allocations: Sequence[Allocation]) -> Masks:
    masks: Masks = {}
    for footprint, writes in accesses:
        for allocation, elements, _ in footprint.pieces():
            if (key := (allocations.index(allocation), writes)) not in masks:
                masks[key] = np.zeros(len(allocation.bytes), np.bool_)
            size, mask = footprint.dtype.itemsize, masks[key]
            mask[: len(mask) // size * size].reshape(-1, size)[elements] = True
    return masks


class Unfinished(NamedTuple):
    """A kernel that may still be running. `starts` has the indices of its allocations, by their addresses."""

    name: str
    starts: dict[int, int]
    masks: Callable[[], Masks]

    def conflict(self, allocation: Allocation, places: Array, writes: bool) -> str:
        for its_writes in (True, False)[: 1 + writes]:
            mask = self.masks().get((self.starts.get(allocation.start, -1), its_writes))
            if mask is not None and len(mask) == len(allocation.bytes) and mask[places].any():
                return f"{'writes' if writes else 'reads'} {allocation.name}, which {self.name} " + (
                    "writes," if its_writes else "reads,"
                )
        return ""


class Dependence:
    """One launch's. `early` has the tensors that it touches before its wait, with no conflict that is known."""

    def __init__(self, unfinished: list[Unfinished]) -> None:
        self.unfinished, self.early = unfinished, dict[str, None]()

    def check(self, machine: Machine, actor: Actor, footprint: Footprint, writes: bool) -> None:
        if not machine.observer or machine.observer.follows_grid_wait(actor):
            return
        for allocation, elements, _ in footprint.pieces():
            self.early[allocation.name] = None
            for kernel in self.unfinished:
                if what := kernel.conflict(allocation, _bytes_of(elements, footprint), writes):
                    require_grid_wait(machine, actor, what)

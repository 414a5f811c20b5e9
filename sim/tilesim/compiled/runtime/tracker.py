"""For a checked launch: reports its accesses to the machine as cells, and notes which bytes are its results."""

from typing import Any, Literal

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.views import View
from tilesim.machine.machine import Machine
from tilesim.machine.sites import suspended_at
from tilesim.machine.state import Accumulator, Actor, Buffer, Cta, GlobalBuffer, Job
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Step, Violation

# The state of a byte of global memory. Scratch has been read back since it was written, or holds a clock's reading.
UNTOUCHED, RESULT, SCRATCH, IN_FLIGHT = range(4)
Use = Literal["read", "write", "reduce"]


class Regions:
    """Divides a memory into the fewest regions such that every access so far is made of whole ones.

    Races are tracked by region. That is exact to the byte, and a tile costs one cell however large it is.
    """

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


class RegionMap:
    """The regions of each memory. The timed run finds them, so the runs after it seldom have to split one."""

    def __init__(self, smem_bytes: int, tmem_bytes: int) -> None:
        self.on_chip = Regions(smem_bytes), Regions(tmem_bytes)
        self.in_global: dict[Allocation, Regions] = {}
        self._of_views: dict[View, list[int]] = {}

    @property
    def size(self) -> int:
        return sum(len(regions.sizes) for regions in (*self.on_chip, *self.in_global.values()))

    def labels(self, view: View) -> list[int]:
        if view not in self._of_views:
            regions = self.on_chip[view.in_tmem]
            before, labels = len(regions.sizes), regions.of(view.byte_indices())
            if len(regions.sizes) > before:
                self._of_views.clear()
            self._of_views[view] = labels
        return self._of_views[view]


class AccessTracker:
    """One run's. With `is_gluon` off, the compiler owns shared memory, and only races in it are reported."""

    def __init__(self, region_map: RegionMap, is_gluon: bool) -> None:
        self.region_map, self.is_gluon = region_map, is_gluon
        self.states: dict[Allocation, Array] = {}
        self.dtypes: dict[Allocation, np.dtype[Any]] = {}
        self.summed: set[np.dtype[Any]] = set()  # the types of values that CTAs combine through memory
        self._steps: list[Step] = []
        self._writers: dict[Allocation, Array] = {}  # for each byte, its last writer's place in `_steps`
        self._global_cells: dict[tuple[Allocation, int], GlobalBuffer] = {}

    def cells(self, cta: Cta, known: dict[tuple[bool, int], Any], view: View) -> list[Any]:
        """`known` holds the CTA's cells so far."""
        cells = []
        for label in self.region_map.labels(view):
            if (cell := known.get((view.in_tmem, label))) is None:
                if self.is_gluon and not view.in_tmem:
                    cell = Buffer(view.shared, cta, view.idx, view.nbytes)
                else:
                    cell = Accumulator(view.shared, cta, view.idx)
                parent = known.get((view.in_tmem, self.region_map.on_chip[view.in_tmem].parents[label]))
                cell.value = parent.value if parent else UNWRITTEN if self.is_gluon else None
                known[view.in_tmem, label] = cell
            cell.shared, cell.idx = view.shared, view.idx  # its bytes may have passed to another allocation
            cells.append(cell)
        return cells

    def touch_chip(
        self, machine: Machine, actor: Actor, cta: Cta, known: dict[tuple[bool, int], Any], view: View, writes: bool
    ) -> None:
        if not machine.observer:
            self.region_map.labels(view)
            return
        for cell in self.cells(cta, known, view):
            if writes:
                machine.write(actor, cell, None)
            else:
                machine.read(actor, cell)

    def touch_global(self, machine: Machine, actor: Actor, footprint: Footprint, use: Use, state: int = RESULT) -> None:
        """Reductions are reported as reads, because they conflict with a write and not with each other."""
        dtype, in_global = footprint.dtype, self.region_map.in_global
        for allocation, elements, _ in footprint.pieces():
            if use == "read" and allocation not in in_global:
                continue
            if allocation not in in_global:
                in_global[allocation] = Regions(len(allocation.bytes))
            indices = _bytes_of(elements, dtype.itemsize)
            for label in in_global[allocation].of(indices):
                if machine.observer:
                    cell = self._global_cell(allocation, label, int(indices[0]) // dtype.itemsize)
                    machine.observer.accessed(actor, cell, use == "write")
            if use == "read":
                self._read_back(actor, allocation, indices, dtype, is_judged=machine.observer is not None)
            else:
                self.mark(actor, allocation, indices, dtype, state)
            if use == "reduce":
                self.summed.add(dtype)

    def mark(self, actor: Actor, allocation: Allocation, indices: Any, dtype: np.dtype[Any], state: int) -> None:
        if allocation not in self.states:
            self.states[allocation] = np.zeros(len(allocation.bytes), np.uint8)
            self._writers[allocation] = np.full(len(allocation.bytes), -1, np.int32)
        self.states[allocation][indices], self.dtypes[allocation] = state, dtype
        self._writers[allocation][indices] = len(self._steps)
        sites = getattr(actor.op, "sites", ()) if isinstance(actor, Job) else suspended_at(actor.program)
        self._steps.append(Step(str(actor.role), f"writes {allocation.name}", sites))

    def writer_of(self, allocation: Allocation, byte: int) -> Step | None:
        return self._steps[idx] if (idx := self._writers[allocation][byte]) >= 0 else None

    def publish(self, footprint: Footprint) -> None:
        """A TMA store is known to have reached global memory."""
        for allocation, elements, _ in footprint.pieces():
            if allocation in self.states:
                self.states[allocation][_bytes_of(elements, footprint.dtype.itemsize)] = RESULT

    def _read_back(self, actor: Actor, allocation: Allocation, indices: Array, dtype: Any, is_judged: bool) -> None:
        if allocation not in self.states or not (states := self.states[allocation][indices]).any():
            return
        if is_judged and len(late := indices[states == IN_FLIGHT]):
            raise Violation(
                "race",
                f"{actor} reads {allocation.name} while a TMA store to it may still be on its way",
                (self._steps[self._writers[allocation][late[0]]], actor.role.step("reads it")),
                ("A read-only store wait frees the buffer, but does not wait for the write to global memory.",),
            )
        self.states[allocation][indices[states != UNTOUCHED]] = SCRATCH
        self.summed.add(dtype)

    def _global_cell(self, allocation: Allocation, label: int, element: int) -> GlobalBuffer:
        if (cell := self._global_cells.get((allocation, label))) is None:
            name = f"{allocation.name} from element {element:,}"
            cell = self._global_cells[allocation, label] = GlobalBuffer(name, 0)
            cell.value = None
        return cell


def _bytes_of(elements: Array, itemsize: int) -> Array:
    elements = np.reshape(elements, -1)
    if (elements[1:] <= elements[:-1]).any():
        elements = np.unique(elements)
    indices: Array = (elements[:, None] * itemsize + np.arange(itemsize)).reshape(-1)
    return indices

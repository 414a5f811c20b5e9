"""For a checked launch: reports its accesses to the machine as cells, and notes which bytes are its results."""

from typing import Any, NamedTuple

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.ownership import Owners, Touch
from tilesim.compiled.runtime.records import NEVER_WRITTEN, RESULT, SCRATCH, UNTOUCHED, Act, Record, Region
from tilesim.compiled.runtime.regions import RegionMap
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.views import OnChip
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.state import Accumulator, Actor, Buffer, Cta, GlobalBuffer
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Step, Violation


class WordUse(NamedTuple):
    """An atomic on one integer. It `counts` if it builds on the old value, and `is_used` if the kernel takes that."""

    dtype: np.dtype[Any]
    is_used: bool
    reads: bool
    counts: bool
    changes: bool


class AccessTracker:
    """One run's. With `is_gluon` off, the compiler owns shared memory, and only races in it are reported.

    `garbage_reads` has the first read of what nothing wrote in each allocation, with its type. A launch that
    `has_key`, a huge 64-bit argument, may poll 64-bit flags that were never cleared, and then `trusts_key`.
    """

    def __init__(self, region_map: RegionMap, is_gluon: bool, has_key: bool = False) -> None:
        self.region_map, self.is_gluon, self.has_key, self.trusts_key = region_map, is_gluon, has_key, False
        self.records: dict[Allocation, Record] = {}
        self.summed: set[np.dtype[Any]] = set()  # the types of values that CTAs combine through memory
        self.has_atomics = False
        self.garbage_reads: dict[Allocation, tuple[Step, np.dtype[Any]]] = {}

    def cells(self, cta: Cta, known: dict[tuple[bool, int], Any], view: OnChip) -> list[Any]:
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
        self, machine: Machine, actor: Actor, cta: Cta, known: dict[tuple[bool, int], Any], touch: Touch
    ) -> None:
        assert isinstance(touch.place, OnChip)
        if not machine.observer:
            self.region_map.labels(touch.place)
            return
        cells = self.cells(cta, known, touch.place)
        machine.observer.accessed_by(actor, cells, touch)
        for cell in cells:
            if touch.writes:
                cell.value = None
            else:
                machine.require_written(actor, cell)

    def record(self, allocation: Allocation, itemsize: int) -> Record:
        if allocation not in self.records:
            self.records[allocation] = Record(self.region_map.regions(allocation, itemsize))
        return self.records[allocation]

    def _matters(self, allocation: Allocation, dtype: np.dtype[Any]) -> bool:
        """Whether a read of it does. Most are of inputs, which are whole and which nothing writes."""
        return allocation in self.region_map.in_global or allocation.unwritten(dtype) is not None

    def read(self, machine: Machine, actor: Actor, footprint: Footprint, owners: Owners | None) -> None:
        if (origin := footprint.origin) is None or self._matters(origin, footprint.dtype):
            self.touch_global(machine, actor, Touch(footprint, owners, False))

    def touch_global(self, machine: Machine, actor: Actor, touch: Touch, state: int = RESULT) -> None:
        footprint = touch.place
        assert isinstance(footprint, Footprint)
        dtype = footprint.dtype
        for allocation, elements, _ in footprint.pieces():
            if not touch.writes and not self._matters(allocation, dtype):
                continue
            regions, name = self.record(allocation, dtype.itemsize).holding(elements, dtype.itemsize), allocation.name
            if machine.observer:
                machine.observer.accessed_by(actor, [_cell(region, name, elements) for region in regions], touch)
            if touch.is_atomic or not touch.writes:
                self._look_for_garbage(actor, allocation, regions, np.reshape(elements, -1), touch)
            if touch.is_atomic:
                self.has_atomics = True
                self.summed.add(dtype)
            if touch.writes:
                act = self._mark(machine, actor, allocation, regions, dtype, state)
                for region in regions if act and not touch.is_atomic else ():
                    region.require_no_lost_update(machine, actor, name, counts=False)
                    region.last_store, region.last_count = act, None
                continue
            for region in (region for region in regions if region.state != UNTOUCHED):
                region.require_landed(machine, actor, name)
                region.state = SCRATCH
                self.summed.add(dtype)

    def touch_word(self, machine: Machine, actor: Actor, allocation: Allocation, idx: int, word: WordUse) -> None:
        record, unwritten = self.record(allocation, word.dtype.itemsize), allocation.unwritten(word.dtype)
        [region, *_] = regions = record.holding(np.array([idx]), word.dtype.itemsize)
        self.has_atomics, record.is_polled = True, record.is_polled or word.is_used
        if word.reads and unwritten is not None and unwritten[idx]:
            if self.has_key and word.dtype.itemsize == 8 and not word.changes:
                self.trusts_key = True
            else:
                region.require_set(machine, actor, f"{allocation.name}[{idx}]")
        if word.is_used or word.changes:
            act = self._mark(machine, actor, allocation, regions, word.dtype, SCRATCH if word.is_used else RESULT)
            if word.changes and word.counts:
                region.require_no_lost_update(machine, actor, f"{allocation.name}[{idx}]", counts=True)
                region.last_store, region.last_count = None, act

    def _mark(
        self, machine: Machine, actor: Actor, allocation: Allocation, regions: list[Region], dtype: Any, state: int
    ) -> Act | None:
        record, step = self.records[allocation], actor.step(f"writes {allocation.name}")
        record.dtype, record.is_written = dtype, True
        act = Act.now(machine, actor, step) if dtype.kind == "i" else None
        for region in regions:
            region.state, region.writer, region.wait, region.first_write = state, step, None, region.first_write or act
        return act

    def publish(self, machine: Machine, actor: Actor, footprint: Footprint) -> None:
        """A TMA store is known to have reached global memory."""
        wait = Act.now(machine, actor, actor.step("waits for it"))
        for allocation, elements, _ in footprint.pieces():
            if record := self.records.get(allocation):
                for region in record.holding(elements, footprint.dtype.itemsize):
                    region.state, region.wait = RESULT, wait

    def _look_for_garbage(
        self, actor: Actor, allocation: Allocation, regions: list[Region], elements: Array, touch: Touch
    ) -> None:
        dtype, written = touch.place.dtype, [region.state != UNTOUCHED for region in regions]
        if all(written) or (not touch.writes and allocation in self.garbage_reads):
            return
        elements = elements[:0] if (unwritten := allocation.unwritten(dtype)) is None else elements[unwritten[elements]]
        if len(elements) and any(written):
            elements = elements[self.records[allocation].states_of(elements, dtype.itemsize) == UNTOUCHED]
        if len(elements) and touch.writes:
            message = f"an atomic updates element {int(elements[0]):,} of {allocation.name}, which nothing has written"
            report(Violation("uninitialized", message, (actor.step("updates it"),), (NEVER_WRITTEN,)))
        elif len(elements):
            what = f"reads element {int(elements[0]):,} of {allocation.name}"
            self.garbage_reads[allocation] = actor.step(what), dtype


def _cell(region: Region, name: str, elements: Array) -> GlobalBuffer:
    if region.cell is None:
        region.cell = GlobalBuffer(f"{name} from element {int(elements.min()):,}", 0)
    return region.cell

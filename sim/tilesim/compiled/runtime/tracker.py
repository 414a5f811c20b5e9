"""For a checked launch: reports its accesses to the machine as cells, and notes which bytes are its results."""

from typing import Any

import numpy as np

from tilesim.checking.clocks import Event
from tilesim.checking.happens_before import HappensBefore
from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.ownership import Owners, Touch
from tilesim.compiled.runtime.regions import RegionMap, Regions
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.views import View
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.state import Accumulator, Actor, Buffer, Cta, GlobalBuffer
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Step, Violation

# The state of a region of global memory. Scratch has been read back since it was written, or holds a clock's reading.
UNTOUCHED, RESULT, SCRATCH, IN_FLIGHT = range(4)
NEVER_WRITTEN = "It comes from torch.empty or its like, and neither the host nor an earlier launch has written there."


class Record:
    """What one run has done to one allocation, by region.

    `first_writes` is kept for words that began unwritten, and `waits` has the wait that completed a TMA store.
    """

    def __init__(self, regions: Regions) -> None:
        self.regions, self.dtype = regions, np.dtype[Any](np.uint8)
        self._states, self.writers = [UNTOUCHED], list[Step | None]([None])
        self.first_writes: list[tuple[Event, Step] | None] = [None]
        self.waits: list[Event | None] = [None]
        self.cells: dict[int, GlobalBuffer] = {}
        self.is_written = self.is_polled = False

    @property
    def states(self) -> list[int]:
        """A region that has been split off is as its parent was."""
        for parent in self.regions.parents[len(self._states) :]:
            for known in (self._states, self.writers, self.first_writes, self.waits):
                known.append(known[parent])  # type: ignore[arg-type]
        return self._states

    def states_of(self, elements: Array, itemsize: int) -> Array:
        return self.regions.at(np.array(self.states, np.uint8), elements, itemsize)

    def writer_of(self, byte: int) -> Step | None:
        return self.writers[self.regions.labels[byte // self.regions.unit]] if self.states else None


class AccessTracker:
    """One run's. With `is_gluon` off, the compiler owns shared memory, and only races in it are reported.

    `garbage_reads` has the first read of what nothing wrote in each allocation, with its type.
    """

    def __init__(self, region_map: RegionMap, is_gluon: bool) -> None:
        self.region_map, self.is_gluon = region_map, is_gluon
        self.records: dict[Allocation, Record] = {}
        self.summed: set[np.dtype[Any]] = set()  # the types of values that CTAs combine through memory
        self.has_atomics = False
        self.garbage_reads: dict[Allocation, tuple[Step, np.dtype[Any]]] = {}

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
        self, machine: Machine, actor: Actor, cta: Cta, known: dict[tuple[bool, int], Any], touch: Touch
    ) -> None:
        assert isinstance(touch.place, View)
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
        footprint, observer = touch.place, machine.observer
        assert isinstance(footprint, Footprint)
        dtype = footprint.dtype
        for allocation, elements, _ in footprint.pieces():
            if not touch.writes and not self._matters(allocation, dtype):
                continue
            record = self.record(allocation, dtype.itemsize)
            places = record.regions.places(elements, dtype.itemsize)
            labels = record.regions.of(places)
            if observer:
                first = int(places[0]) * record.regions.unit // dtype.itemsize
                observer.accessed_by(actor, [_cell(allocation, record, label, first) for label in labels], touch)
            if touch.is_atomic or not touch.writes:
                self._look_for_garbage(actor, allocation, labels, np.reshape(elements, -1), touch)
            if touch.writes:
                self.mark(machine, actor, allocation, labels, dtype, state)
            else:
                self._read_back(machine, actor, allocation, labels, dtype)
            if touch.is_atomic:
                self.has_atomics = True
                self.summed.add(dtype)

    def touch_word(
        self, machine: Machine, actor: Actor, allocation: Allocation, idx: int, dtype: Any, reads: bool, state: int
    ) -> None:
        """An atomic on one integer, which `reads` if the old value matters. `state` is `UNTOUCHED` for no change."""
        record, unwritten = self.record(allocation, dtype.itemsize), allocation.unwritten(dtype)
        [label, *_] = labels = record.regions.of(record.regions.places(np.array([idx]), dtype.itemsize))
        self.has_atomics, record.is_polled = True, record.is_polled or state == SCRATCH
        if reads and unwritten is not None and unwritten[idx]:
            _require_set(machine, actor, f"{allocation.name}[{idx}]", record, label)
        if state != UNTOUCHED:
            self.mark(machine, actor, allocation, labels, dtype, state)

    def mark(
        self, machine: Machine, actor: Actor, allocation: Allocation, labels: list[int], dtype: Any, state: int
    ) -> None:
        record, step, observer = self.records[allocation], actor.step(f"writes {allocation.name}"), machine.observer
        record.dtype, record.is_written, states = dtype, True, record.states
        first = None
        if dtype.kind == "i" and isinstance(observer, HappensBefore) and allocation.may_hold_flags:
            first = observer.stamp(actor)[0], step
        for label in labels:
            states[label], record.writers[label], record.waits[label] = state, step, None
            record.first_writes[label] = record.first_writes[label] or first

    def publish(self, machine: Machine, actor: Actor, footprint: Footprint) -> None:
        """A TMA store is known to have reached global memory."""
        wait = observer.stamp(actor)[0] if isinstance(observer := machine.observer, HappensBefore) else None
        for allocation, elements, _ in footprint.pieces():
            if record := self.records.get(allocation):
                for label in record.regions.of(record.regions.places(elements, footprint.dtype.itemsize)):
                    record.states[label], record.waits[label] = RESULT, wait

    def _look_for_garbage(
        self, actor: Actor, allocation: Allocation, labels: list[int], elements: Array, touch: Touch
    ) -> None:
        record, dtype = self.records[allocation], touch.place.dtype
        states = record.states
        if all(states[label] for label in labels) or (unwritten := allocation.unwritten(dtype)) is None:
            return
        if not len(elements := elements[unwritten[elements]]):
            return
        if any(states[label] for label in labels):
            elements = elements[record.states_of(elements, dtype.itemsize) == UNTOUCHED]
        if len(elements) and touch.writes:
            message = f"an atomic updates element {int(elements[0]):,} of {allocation.name}, which nothing has written"
            report(Violation("uninitialized", message, (actor.step("updates it"),), (NEVER_WRITTEN,)))
        elif len(elements) and allocation not in self.garbage_reads:
            what = f"reads element {int(elements[0]):,} of {allocation.name}"
            self.garbage_reads[allocation] = actor.step(what), dtype

    def _read_back(self, machine: Machine, actor: Actor, allocation: Allocation, labels: list[int], dtype: Any) -> None:
        record = self.records[allocation]
        states = record.states
        for label in labels:
            if (machine.observer and states[label] == IN_FLIGHT) or _can_follow(machine, record.waits[label], actor):
                message = f"{actor} reads {allocation.name} while a TMA store to it may still be on its way"
                note = "A read-only store wait frees the buffer, but does not wait for the write to global memory."
                steps = tuple(filter(None, (record.writers[label], actor.step("reads it"))))
                report(Violation("race", message, steps, (note,)))
            if states[label] != UNTOUCHED:
                states[label] = SCRATCH
                self.summed.add(dtype)


def _can_follow(machine: Machine, event: Event | None, actor: Actor) -> bool:
    """Whether an event that has come before what the actor does now need not have."""
    observer = machine.observer
    return event is not None and isinstance(observer, HappensBefore) and not event.is_in(observer.stamp(actor)[1])


def _require_set(machine: Machine, actor: Actor, word: str, record: Record, label: int) -> None:
    """Some write must come before this read of a word that began unwritten, in every interleaving."""
    is_untouched, first = record.states[label] == UNTOUCHED, record.first_writes[label]
    if is_untouched:
        message = f"an atomic or a poll reads {word}, which nothing has written"
        report(Violation("uninitialized", message, (actor.step("reads it"),), (NEVER_WRITTEN,)))
    elif first and _can_follow(machine, first[0], actor):
        message = f"an atomic or a poll can read {word} before anything has written it"
        steps = first[1], actor.step("need not wait for that")
        report(Violation("uninitialized", message, steps, (NEVER_WRITTEN,)))


def _cell(allocation: Allocation, record: Record, label: int, element: int) -> GlobalBuffer:
    if (cell := record.cells.get(label)) is None:
        cell = record.cells[label] = GlobalBuffer(f"{allocation.name} from element {element:,}", 0)
    return cell

"""What a run has left in global memory: against another run's, and against the tensors that it was given."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.memory import Allocation, Extent
from tilesim.compiled.runtime.records import IN_FLIGHT, RESULT, SCRATCH, UNTOUCHED, Record
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.machine.violation import Step, Violation

# How far a float sum may move with its order, against the largest value in its tensor: in units of the last place of
# the narrowest type involved, and of fp32, in which many terms may be added.
NARROW_ULPS, FP32_ULPS = 4, 64
CHUNK = 1 << 20  # elements that are looked at together, which bounds the memory that it takes


class Outcome(NamedTuple):
    tracker: AccessTracker
    memory: dict[Allocation, Array]


class Difference(NamedTuple):
    """So many `elements` differ, of which `first` holds `values` in the two runs."""

    allocation: Allocation
    first: int
    elements: int
    values: tuple[object, object]
    writers: tuple[Step, ...]


def uncovered(expected: AccessTracker, found: AccessTracker) -> Iterator[Difference]:
    """Results of one run that the other does not write. Values alone would miss them where they were there already."""
    for allocation, record in expected.records.items():
        lost = np.isin(record.states, (RESULT, IN_FLIGHT))
        if other := found.records.get(allocation):
            lost &= other.states == UNTOUCHED
        if lost.any():
            regions, size = record.regions, record.dtype.itemsize
            byte, count = int(lost[regions.labels].argmax()) * regions.unit, np.array(regions.sizes)[lost].sum() // size
            writers = tuple(filter(None, [record.writer_of(byte)]))
            yield Difference(allocation, byte // size, int(count), (None, None), writers)


def changed(expected: Outcome, found: AccessTracker, is_exact: bool = False) -> Iterator[Difference]:
    """Results that are otherwise in memory now. What either run read back or took from a clock is workspace."""
    for allocation, record in found.records.items():
        wanted = expected.memory.get(allocation, allocation.initial)
        if wanted is None or not record.is_written:
            continue
        dtype, records = record.dtype, list(filter(None, (expected.tracker.records.get(allocation), record)))
        before, after = wanted[: len(wanted) // dtype.itemsize * dtype.itemsize].view(dtype), allocation.elements(dtype)
        if not len(suspects := _unequal(before, after)):
            continue
        states = np.array([known.states_of(suspects, dtype.itemsize) for known in records])
        suspects = suspects[(states != SCRATCH).all(0) & (states != UNTOUCHED).any(0)]
        if len(suspects) and dtype.kind not in "biu":
            slack = 0 if is_exact else _largest(before, records[0]) * _rounding(dtype, found.summed)
            a, b = before[suspects].astype(np.float64), after[suspects].astype(np.float64)
            suspects = suspects[~np.isclose(a, b, 0, slack, equal_nan=True)]
        if len(suspects):
            first = int(suspects[0])
            writers = dict.fromkeys(filter(None, (known.writer_of(first * dtype.itemsize) for known in records)))
            yield Difference(allocation, first, len(suspects), (before[first], after[first]), tuple(writers))


def _unequal(before: Array, after: Array) -> Array:
    a, b = (array.view(f"u{array.itemsize}") for array in (before, after))
    return np.concatenate(
        [at + np.flatnonzero(a[at : at + CHUNK] != b[at : at + CHUNK]) for at in range(0, len(a), CHUNK)]
    )


def _largest(values: Array, record: Record) -> float:
    written = values[record.states_of(np.arange(len(values)), values.itemsize) != UNTOUCHED].astype(np.float64)
    return float(np.abs(written[np.isfinite(written)]).max(initial=0))


def _rounding(dtype: np.dtype[Any], summed: set[np.dtype[Any]]) -> float:
    floats = [other for other in summed if other.kind not in "biu"]
    if not floats:
        return 0.0
    epsilon = max(float(ml_dtypes.finfo(other).eps) for other in (dtype, *floats))
    return max(NARROW_ULPS * epsilon, FP32_ULPS * min(epsilon, float(np.finfo(np.float32).eps)))


def mark_as_written(tracker: AccessTracker) -> None:
    """For a run that moved no data: its results must not look unwritten to the next launch."""
    for allocation, record in tracker.records.items():
        if record.is_written and (found := unwritten.find(allocation.bytes, record.dtype)) is not None:
            for at in range(0, len(found), CHUNK):
                elements = at + np.flatnonzero(found[at : at + CHUNK])
                stored = elements[record.states_of(elements, record.dtype.itemsize) != UNTOUCHED]
                allocation.elements(np.dtype(f"i{record.dtype.itemsize}"))[stored] = -1  # another NaN


def left_unwritten(tracker: AccessTracker) -> Iterator[Violation]:
    """Each tensor that the run writes only a part of. One that it polls or reads back is workspace."""
    for allocation, record in tracker.records.items():
        is_missing = record.states == UNTOUCHED
        if record.is_polled or SCRATCH in record.states or not is_missing.any():
            continue
        for extent in allocation.extents if record.is_written else ():
            missing = _by_element(is_missing[record.regions.labels], record.regions.unit, extent)
            if 0 < (count := np.count_nonzero(missing)) < missing.size:
                first = [int(at) for at in np.unravel_index(missing.argmax(), missing.shape)]
                message = f"{count:,} of the {missing.size:,} elements of {extent.name} are never written, from {first}"
                writers = tuple(region.writer for region in record.by_label if region.writer)
                yield Violation("lost-tile", message, writers[:1])


def _by_element(by_unit: Array, unit: int, extent: Extent) -> Array:
    if (finer := np.gcd.reduce([unit, extent.offset, *extent.strides])) < unit:
        by_unit, unit = by_unit.repeat(unit // finer), finer
    return np.ndarray(extent.shape, np.bool_, by_unit, extent.offset // unit, [step // unit for step in extent.strides])

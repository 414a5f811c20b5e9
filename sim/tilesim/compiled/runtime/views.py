"""Memory descriptors: strided views of a CTA's shared or tensor memory. One object serves every CTA.

Shared memory has the compiler's addresses, so allocations that take turns in the same bytes do so here too. Inside an
allocation the elements lie in row-major order, without the swizzle. Tensor memory is column-major, as its slices are.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilesim.compiled.runtime.shapes import Array, NotModelled, Shape, Split
from tilesim.machine.state import Address, Buffer, Shared
from tilesim.machine.violation import Violation

BARRIER_BYTES = 8


class _Barriers(dict[Any, Any]):
    def __init__(self, shared: Shared[Any], cta: object) -> None:
        self.shared, self.cta = shared, cta

    def __missing__(self, idx: int) -> Any:
        name = f"{self.shared.name}[{idx}]"
        raise Violation("barrier", f"{name} of {self.cta} is signalled before its init or after its invalidate")


class View:
    """`shape` and `strides` are those of one CTA's part, and `start` is the offset of its allocation.

    `stage` is the ring slot that it lies in, as a buffer of the machine. `word` is its place as an mbarrier.
    A ring that is indexed by `slot * bands + band` is one ring for each band to a `Repeat`, which uses `band_stage`.
    A view that no strides describe, as of block scales, has the `offsets` of all its elements.
    """

    offsets: Array | None = None

    def __init__(self, name: str, in_tmem: bool, dtype: np.dtype[Any], split: Split, offset: int, bands: int) -> None:
        self.in_tmem, self.dtype, self.start, self.bands = in_tmem, dtype, offset, bands
        self.shared: Shared[Any] = Shared(name, _Barriers, max(1, split.elements * dtype.itemsize // BARRIER_BYTES))
        self.stage = self.band_stage = Address(Shared(name, lambda shared, cta: Buffer(shared, cta, None, 0)), None)
        self.idx: int | None = None
        self._place(split, _dense_strides(split.local, dtype.itemsize, in_tmem), offset)

    def _place(self, split: Split, strides: Shape, offset: int) -> None:
        self.split, self.shape, self.strides, self.offset = split, split.local, strides, offset
        self.nbytes, self.slots = split.elements * self.dtype.itemsize, _Slots(self)
        self.word = Address(self.shared, (offset - self.start) // BARRIER_BYTES)

    def __repr__(self) -> str:
        return self.shared.name if self.idx is None else f"{self.shared.name}[{self.idx}]"

    def changed(self, split: Split, strides: Shape, moved_by: int = 0) -> View:
        view = copy.copy(self)
        view._place(split, strides, self.offset + moved_by)
        return view

    def sliced(self, split: Split, starts: Sequence[int]) -> View:
        if any(own < whole != cut for own, whole, cut in zip(self.shape, self.split.shape, split.shape, strict=True)):
            raise NotModelled("a slice along an axis that is split among CTAs")
        if self.offsets is not None:
            box = tuple(slice(at, at + size) for at, size in zip(starts, split.local, strict=True))
            return self._scattered(split, self.offsets[box])
        return self.changed(split, self.strides, int(np.dot(starts, self.strides)))

    def transposed(self, split: Split, order: Sequence[int]) -> View:
        if self.offsets is not None:
            return self._scattered(split, self.offsets.transpose(order))
        return self.changed(split, tuple(self.strides[axis] for axis in order))

    def _scattered(self, split: Split, offsets: Array) -> View:
        view = self.changed(split, (0,) * offsets.ndim)
        view.offsets = offsets
        return view

    def reshaped(self, split: Split) -> View:
        offsets = self.byte_indices()[:: self.dtype.itemsize].reshape(split.local) - self.offset
        strides = tuple(int(offsets.take(min(1, size - 1), axis).flat[0]) for axis, size in enumerate(offsets.shape))
        if not np.array_equal(offsets, np.tensordot(strides, np.indices(offsets.shape), 1)):
            return self._scattered(split, offsets)
        view = self.changed(split, strides)
        view.offsets = None
        return view

    def reinterpreted(self, dtype: np.dtype[Any], split: Split) -> View:
        view = copy.copy(self)
        view.dtype, view.offsets = dtype, None
        view._place(split, _dense_strides(split.local, dtype.itemsize, self.in_tmem), self.offset)
        return view

    def over(self, memory: Array) -> Array:
        """With `offsets`, it is a copy."""
        if self.offsets is not None:
            return np.asarray(memory[self.byte_indices()].view(self.dtype).reshape(self.shape))
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def byte_indices(self) -> Array:
        if self.offsets is not None:
            return np.reshape(self.offsets[..., None] + np.arange(self.dtype.itemsize) + self.offset, -1)
        axes = zip(np.indices((*self.shape, self.dtype.itemsize), sparse=True), (*self.strides, 1), strict=True)
        return sum((index * stride for index, stride in axes), np.array(self.offset)).reshape(-1)


class _Slots(dict[int, Any]):
    """A view by the index along its first axis."""

    def __init__(self, ring: View) -> None:
        self.ring, count = ring, ring.shape[0] if ring.shape else 1
        self.stages, bands = _ring(ring.shared.name, count), 1 if count % ring.bands else ring.bands
        self.bands = [_ring(ring.shared.name, count // bands) for _ in range(bands)]

    def __missing__(self, idx: int) -> Any:
        ring, split = self.ring, self.ring.split
        if not 0 <= idx < ring.shape[0]:
            return _Stray(f"slot {idx} of {ring}, which has {ring.shape[0]}")
        if ring.offsets is not None:
            raise NotModelled("an index into a reshape that merges axes of a transposed or sliced buffer")
        inner = Split(split.shape[1:], split.local[1:], tuple(origin[1:] for origin in split.origins), split.copies)
        slot = self[idx] = ring.changed(inner, ring.strides[1:], idx * ring.strides[0])
        slot.idx, slot.stage = (ring.idx or 0) * ring.shape[0] + idx, Address(self.stages, idx)
        slot.band_stage = Address(self.bands[idx % len(self.bands)], idx // len(self.bands))
        return slot


def _ring(name: str, count: int) -> Shared[list[Buffer]]:
    return Shared(name, lambda shared, cta: [Buffer(shared, cta, i, 0) for i in range(count)], count)


class _Stray:
    """A slot that does not exist. Kernels do name one for an op that is predicated off, so only a use is an error."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __getattr__(self, _: str) -> Any:
        raise Violation("undefined", f"a stray access: the kernel uses {self.what}")


def _dense_strides(shape: Shape, itemsize: int, column_major: bool) -> Shape:
    if column_major and len(shape) > 1:
        *outer, across, down = _dense_strides((*shape[:-2], shape[-1], shape[-2]), itemsize, False)
        return (*outer, down, across)
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


class Span:
    """Any units of shared or tensor memory, for code that has addresses and no types. A view's units are bytes."""

    dtype = np.dtype[Any](np.uint8)

    def __init__(self, name: str, in_tmem: bool, units: Array) -> None:
        self.in_tmem, self.units, self.nbytes, self.offset = in_tmem, units, len(units), int(units[0])
        self.shared, self.idx = Shared[Any](name, lambda *_: None), None

    def __repr__(self) -> str:
        return self.shared.name

    def byte_indices(self) -> Array:
        return self.units


OnChip = View | Span

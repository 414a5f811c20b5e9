"""The elements of global memory that one load or store touches: a descriptor's box, or a tensor of pointers."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilesim.compiled.runtime.memory import Allocation, GlobalMemory
from tilesim.compiled.runtime.numbers import spread, to_tf32
from tilesim.compiled.runtime.pointers import Pointers, advance
from tilesim.compiled.runtime.shapes import Array, Shape
from tilesim.machine.boxes import Box
from tilesim.machine.findings import report
from tilesim.machine.launch import Rows
from tilesim.machine.violation import Violation
from tilesim.timing.costs import LINE_BYTES

TMA_ALIGNMENT = 16
Piece = tuple[Allocation, Array, Any]
shared_rows = functools.cache(Rows)  # the core knows a load's cost by the object


class Footprint:
    """`nbytes` counts what is in bounds, and the rest reads as `fill`. CTAs may share one."""

    __slots__ = ("box", "dtype", "fill", "nbytes", "shape")
    box: Box
    dtype: np.dtype[Any]
    fill: Any
    nbytes: int
    shape: Shape

    @property
    def origin(self) -> Allocation | None:
        """The one allocation that it lies in, where that is known without looking at each address."""
        raise NotImplementedError

    def pieces(self) -> Iterator[Piece]:
        """For each allocation: the indices of the elements in it, and which of the tensor's those are."""
        raise NotImplementedError

    def shares(self) -> Sequence[float]:
        """The part of each axis that is in bounds."""
        raise NotImplementedError

    def describe(self) -> str:
        """Where it starts."""
        for allocation, indices, _ in self.pieces():
            return f"{allocation.name} from element {int(indices.min()):,}"
        return "out of bounds"

    def read(self) -> Array:
        values = np.empty(self.shape, self.dtype)
        values[...] = self.fill
        for allocation, indices, where in self.pieces():
            allocation.is_read = True
            values[where] = allocation.elements(self.dtype)[indices]
        return values

    def write(self, values: Any) -> None:
        values = spread(np.asarray(values, self.dtype), self.shape)
        for allocation, indices, where in self.pieces():
            allocation.will_store().view(f"i{self.dtype.itemsize}")[indices] = -1
            allocation.elements(self.dtype)[indices] = values[where]


class Lanes(Footprint):
    """A tensor of pointers under a mask. One that strays is reported and then masked."""

    __slots__ = ("mask", "memory", "pointers", "verb")

    def __init__(
        self, memory: GlobalMemory, pointers: Pointers, mask: Any, shape: Shape, dtype: np.dtype[Any], verb: str
    ) -> None:
        self.memory, self.pointers, self.shape, self.dtype, self.verb = memory, pointers, shape, dtype, verb
        self.fill = 0
        count = everything = math.prod(shape)
        if mask.__class__ is np.ndarray:
            count = int(np.count_nonzero(mask)) * everything // mask.size
        elif not mask:
            count = 0
        self.mask = None if count == everything else np.asarray(mask, np.bool_)
        self.nbytes = count * dtype.itemsize
        low, high, origin = pointers.base + pointers.offsets.low, pointers.base + pointers.offsets.high, pointers.origin
        self.box = Box(low, high - low + dtype.itemsize, self.nbytes)
        if count and not (origin and origin.start <= low and high + dtype.itemsize <= origin.end):
            try:
                list(self.pieces())
            except Violation as stray:
                report(stray)
                addresses = spread(pointers.addresses(), shape)
                start, end = (origin.start, origin.end) if origin else (0, 0)
                self.mask = (start <= addresses) & (addresses + dtype.itemsize <= end) & np.asarray(mask, np.bool_)
                self.nbytes = int(np.count_nonzero(self.mask)) * dtype.itemsize

    @property
    def origin(self) -> Allocation | None:
        return self.pointers.origin

    def pieces(self) -> Iterator[Piece]:
        if not self.nbytes:
            return
        size, origin = self.dtype.itemsize, self.pointers.origin
        addresses = spread(self.pointers.addresses(), self.shape)
        where: Any = ... if self.mask is None else spread(self.mask, self.shape)
        while (chosen := addresses[where]).size:
            low, high = int(chosen.min()), int(chosen.max())
            allocation = origin or self.memory.holding(low, self.verb)
            if low < allocation.start or low + size > allocation.end or (origin and high + size > allocation.end):
                raise allocation.stray(self.verb, low if low < allocation.start else high, size)
            if int(np.bitwise_or.reduce(chosen, None)) % size:
                raise Violation("undefined", f"the kernel {self.verb} {allocation.name} at a misaligned address")
            if high + size <= allocation.end:
                yield allocation, (chosen - allocation.start) // size, where
                return
            active, inside = True if where is ... else where, addresses + size <= allocation.end
            yield allocation, (addresses[active & inside] - allocation.start) // size, active & inside
            where = active & ~inside

    def rows(self) -> Rows:
        known, key = self.pointers.offsets.rows, (self.shape, self.dtype.itemsize)
        return known.get(key) or known.setdefault(key, self._rows())

    def _rows(self) -> Rows:
        """Judged by the first step along each axis. Elements that lie apart share a line as far as they fit in one."""
        size, offsets = self.dtype.itemsize, self.pointers.offsets
        if self.box.span <= size * math.prod(self.shape):  # it has no gaps, in whatever order
            return shared_rows(LINE_BYTES, LINE_BYTES, False)
        steps = sorted((step, self.shape[axis]) for axis, step in offsets.first_steps().items() if step)
        if not steps or steps[0][0] > LINE_BYTES:
            return shared_rows(size, size, False)
        (step, extent), others = steps[0], (step for step, _ in steps[1:])
        nbytes = size * (extent if step == size else min(extent, LINE_BYTES // step))
        return shared_rows(nbytes, math.gcd(LINE_BYTES, *others), False)

    def shares(self) -> Sequence[float]:
        if (mask := self.mask) is None or mask.ndim != len(self.shape):
            return [1.0] * len(self.shape)
        return _shares(mask.shape, mask.tobytes())


@functools.lru_cache(maxsize=256)
def _shares(shape: Shape, bits: bytes) -> Sequence[float]:
    mask, axes = np.frombuffer(bits, np.bool_).reshape(shape), range(len(shape))
    return [float(mask.any(tuple(other for other in axes if other != axis)).mean()) for axis in axes]


class Descriptor:
    """A tensor map, with its strides in bytes. For im2col, `pixels` has each spatial axis's two corners and step."""

    __slots__ = ("base", "fill", "pixels", "rounds_to_tf32", "shape", "strides")

    def __init__(
        self, base: Pointers, shape: Sequence[int], strides: Sequence[int], pads_with_nan: bool, rounds_to_tf32: bool
    ) -> None:
        self.base, self.shape, self.strides = base, tuple(shape), tuple(strides)
        self.pixels: Sequence[tuple[int, int, int]] = ()
        self.fill, self.rounds_to_tf32 = math.nan if pads_with_nan else 0, rounds_to_tf32

    def require_aligned(self) -> None:
        """A map of an empty tensor may hold anything, as long as nothing goes through it."""
        strides = [stride for stride, size in zip(self.strides[:-1], self.shape, strict=False) if size > 1]
        if all(self.shape) and any(value % TMA_ALIGNMENT for value in (self.base.base, *strides)):
            raise Violation(
                "undefined",
                f"a descriptor's base and strides must be multiples of {TMA_ALIGNMENT} bytes; its base is "
                f"{self.base.base % TMA_ALIGNMENT} past one, and its strides are {self.strides[:-1]}",
            )

    def rows(self, memory: GlobalMemory, rows: Array, column: int, width: int, dtype: Any, verb: str) -> Lanes:
        """The footprint of a gather or a scatter."""
        rows, columns = rows[:, None], column + np.arange(width)[None, :]
        mask = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        pointers = advance(advance(self.base, rows, self.strides[0]), columns, dtype.itemsize)
        lanes = Lanes(memory, pointers, mask, mask.shape, dtype, verb)
        lanes.fill = self.fill
        return lanes

    def column(
        self, memory: GlobalMemory, corner: Sequence[int], offsets: Sequence[int], shape: Shape, dtype: Any
    ) -> Lanes:
        """The footprint of an im2col load: pixel after pixel of the bounding box from `corner`, each moved by
        `offsets`. The last spatial axis runs fastest, and past an image's end comes the next."""
        inside: Any = np.True_
        pointers, carry = self.base, np.arange(shape[0])[:, None]
        for axis, (lower, upper, step) in reversed(list(enumerate(self.pixels, 1))):
            start, end = corner[axis], self.shape[axis] + upper
            if not lower <= start < end:
                raise Violation("undefined", f"an im2col load starts at {start}, outside its box, {lower} to {end - 1}")
            first, whole = len(range(start, end, step)), len(range(lower, end, step))
            laps, place = np.divmod(carry - first, whole)
            at = np.where(carry < first, start + carry * step, lower + place * step) + offsets[axis - 1]
            pointers, carry = advance(pointers, at, self.strides[axis]), np.where(carry < first, 0, laps + 1)
            inside = inside & (at >= 0) & (at < self.shape[axis])
        for axis, at in ((0, corner[0] + carry), (-1, corner[-1] + np.arange(shape[1])[None, :])):
            pointers, inside = advance(pointers, at, self.strides[axis]), inside & (at >= 0) & (at < self.shape[axis])
        lanes = Lanes(memory, pointers, inside, shape, dtype, "reads")
        lanes.fill = self.fill
        return lanes


class Window(Footprint):
    """A box of a descriptor's tensor. What lies outside the tensor is filled in when read, and dropped when written."""

    __slots__ = ("address", "allocation", "corner", "descriptor", "extents")

    def __init__(
        self,
        memory: GlobalMemory,
        descriptor: Descriptor,
        corner: Sequence[int],
        shape: Shape,
        dtype: np.dtype[Any],
        verb: str,
    ) -> None:
        self.descriptor, self.shape, self.dtype = descriptor, shape, dtype
        address, reach, nbytes = descriptor.base.base, dtype.itemsize, dtype.itemsize
        if corner[-1] * nbytes % TMA_ALIGNMENT:
            raise Violation(
                "undefined",
                f"a TMA copy starts at column {corner[-1]}, which at {nbytes} bytes each is not a multiple of "
                f"{TMA_ALIGNMENT} bytes",
            )
        self.corner, self.extents, limits, strides = corner, shape, descriptor.shape, descriptor.strides
        for axis, at in enumerate(corner):
            extent, stride = shape[axis], strides[axis]
            if at < 0 or at + extent > limits[axis]:
                extent, at = max(0, min(at + extent, limits[axis]) - max(at, 0)), max(at, 0)
                self.extents = (*self.extents[:axis], extent, *self.extents[axis + 1 :])
            address += at * stride
            reach += (extent - 1) * stride
            nbytes *= extent
        # Descriptors for ragged batches rely on addresses that wrap around.
        self.address = address = address & 0xFFFF_FFFF_FFFF_FFFF
        self.nbytes, self.box = nbytes, Box(address, reach, nbytes)
        if nbytes:
            allocation = self.allocation = descriptor.base.origin or memory.holding(address, verb)
            if address < allocation.start or address + reach > allocation.end:
                worst = address if address < allocation.start else address + reach - dtype.itemsize
                report(allocation.stray(verb, worst, dtype.itemsize))
                self.nbytes, self.extents = 0, (0,) * len(shape)

    @property
    def origin(self) -> Allocation | None:
        return self.allocation if self.nbytes else None

    def _inside(self) -> tuple[slice, ...]:
        starts = (max(0, -at) for at in self.corner)
        return tuple(slice(start, start + extent) for start, extent in zip(starts, self.extents, strict=True))

    def _array(self, marks: Array | None = None) -> Array:
        allocation = self.allocation
        dtype, content = (
            (self.dtype, allocation.bytes) if marks is None else (np.dtype(f"i{self.dtype.itemsize}"), marks)
        )
        strides = [stride * (extent > 1) for stride, extent in zip(self.descriptor.strides, self.extents, strict=True)]
        return np.ndarray(self.extents, dtype, content, self.address - allocation.start, strides)

    def pieces(self) -> Iterator[Piece]:
        if self.nbytes:
            axes = zip(np.indices(self.extents, sparse=True), self._array().strides, strict=True)
            offsets = sum((index * stride for index, stride in axes), np.array(self.address - self.allocation.start))
            yield self.allocation, offsets // self.dtype.itemsize, self._inside()

    def shares(self) -> Sequence[float]:
        return [extent / size for extent, size in zip(self.extents, self.shape, strict=True)]

    def read(self) -> Array:
        if self.nbytes:
            self.allocation.is_read = True
        if self.extents == self.shape:
            values = self._array()
        else:
            values = np.full(self.shape, self.descriptor.fill, self.dtype)
            if self.nbytes:
                values[self._inside()] = self._array()
        return to_tf32(values, nearest=True) if self.descriptor.rounds_to_tf32 else values

    def write(self, values: Any) -> None:
        if self.nbytes:
            self._array(self.allocation.will_store())[...] = -1
            self._array()[...] = values.reshape(self.shape)[self._inside()]

"""Memory descriptors: strided views of a CTA's shared or tensor memory. One object serves every CTA.

Shared memory has the compiler's addresses, so allocations that take turns in the same bytes do so here too. Inside an
allocation the elements lie in row-major order, without the swizzle. Tensor memory is column-major, as its slices are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.compiled.ttgir.ir import Operation
from tilesim.compiled.ttgir.irtypes import Array, NotModelled, Shape, Split, Type, split_of
from tilesim.machine.state import Shared
from tilesim.machine.violation import Violation

OPS = ("ttng.tmem_subslice", *(f"ttg.memdesc_{name}" for name in ("subslice", "trans", "reshape", "reinterpret")))


class _Barriers(dict[Any, Any]):
    def __init__(self, shared: Shared[Any], cta: object) -> None:
        self.shared, self.cta = shared, cta

    def __missing__(self, idx: int | None) -> Any:
        name = self.shared.name if idx is None else f"{self.shared.name}[{idx}]"
        raise Violation("barrier", f"{name} of {self.cta} is signalled before its init or after its invalidate")


class View:
    """`shape` and `strides` are those of one CTA's part. `stage` is the offset of the ring slot that it lies in."""

    __slots__ = ("dtype", "idx", "in_tmem", "nbytes", "offset", "shape", "shared", "slots", "split", "stage", "strides")

    def __init__(self, shared: Shared[Any], type_: Type, split: Split, offset: int) -> None:
        self.shared, self.in_tmem, self.dtype, self.split = shared, type_.kind == "tmem", type_.dtype, split
        self.offset = self.stage = offset
        self.shape, self.strides = split.local, _dense_strides(split.local, self.dtype.itemsize, self.in_tmem)
        self.nbytes = split.elements * self.dtype.itemsize
        self.idx: int | None = None
        self.slots = _Slots(self)

    def __repr__(self) -> str:
        return self.shared.name if self.idx is None else f"{self.shared.name}[{self.idx}]"

    def changed(self, split: Split, strides: Shape, moved_by: int = 0) -> View:
        view = View.__new__(View)
        view.shared, view.in_tmem, view.dtype, view.idx = self.shared, self.in_tmem, self.dtype, self.idx
        view.split, view.shape, view.strides = split, split.local, strides
        view.nbytes = split.elements * self.dtype.itemsize
        view.offset, view.stage, view.slots = self.offset + moved_by, self.stage, _Slots(view)
        return view

    def over(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def byte_indices(self) -> Array:
        axes = zip(np.indices((*self.shape, self.dtype.itemsize), sparse=True), (*self.strides, 1), strict=True)
        return sum((index * stride for index, stride in axes), np.array(self.offset)).reshape(-1)


class _Slots(dict[int, Any]):
    """A view by the index along its first axis."""

    def __init__(self, ring: View) -> None:
        self.ring = ring

    def __missing__(self, idx: int) -> Any:
        ring, split = self.ring, self.ring.split
        if not 0 <= idx < ring.shape[0]:
            return _Stray(f"slot {idx} of {ring}, which has {ring.shape[0]}")
        inner = Split(split.shape[1:], split.local[1:], tuple(origin[1:] for origin in split.origins), split.copies)
        slot = self[idx] = ring.changed(inner, ring.strides[1:], idx * ring.strides[0])
        slot.idx, slot.stage = (ring.idx or 0) * ring.shape[0] + idx, slot.offset
        return slot


class _Stray:
    """A slot that does not exist. Kernels do name one for an op that is predicated off, so only a use is an error."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __getattr__(self, _: str) -> Any:
        raise Violation("undefined", f"a stray access: the kernel uses {self.what}")


def allocate(name: str, type_: Type, ctas: int, offset: int) -> View:
    return View(Shared(name, _Barriers), type_, split_of(type_, ctas), offset)


class Derived(dict[Any, Any]):
    """What one op makes of each view that it is given."""

    def __init__(self, op: Operation, ctas: int) -> None:
        self.op, self.split = op, split_of(op.type, ctas)
        self.derive: Callable[[View], View] = getattr(self, "_" + op.name.rpartition("_")[2])

    def __missing__(self, view: Any) -> Any:
        return self.setdefault(view, self.derive(view)) if isinstance(view, View) else view

    def _subslice(self, view: View) -> View:
        attributes, rank = self.op.attributes, len(view.shape)
        axis = attributes.get("dim", rank - 1)
        starts = attributes.get("offsets") or [attributes["offset"] * (i == axis) for i in range(rank)]
        sizes = zip(view.shape, view.split.shape, self.split.shape, strict=True)
        if any(own < whole != sliced for own, whole, sliced in sizes):
            raise NotModelled("a slice along an axis that is split among CTAs")
        return view.changed(self.split, view.strides, int(np.dot(starts, view.strides)))

    def _trans(self, view: View) -> View:
        return view.changed(self.split, tuple(view.strides[axis] for axis in self.op.attributes["order"]))

    def _reshape(self, view: View) -> View:
        offsets = view.byte_indices()[:: view.dtype.itemsize].reshape(self.split.local) - view.offset
        strides = tuple(int(offsets.take(min(1, size - 1), axis).flat[0]) for axis, size in enumerate(offsets.shape))
        if not np.array_equal(offsets, np.tensordot(strides, np.indices(offsets.shape), 1)):
            raise NotModelled("a reshape that merges axes of a transposed or sliced buffer")
        return view.changed(self.split, strides)

    def _reinterpret(self, view: View) -> View:
        other = View(view.shared, self.op.type, self.split, view.offset)
        other.idx = view.idx
        return other


def _dense_strides(shape: Shape, itemsize: int, column_major: bool) -> Shape:
    if column_major and len(shape) > 1:
        *outer, across, down = _dense_strides((*shape[:-2], shape[-1], shape[-2]), itemsize, False)
        return (*outer, down, across)
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))

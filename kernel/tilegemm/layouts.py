"""Which tensors TMA can take, and their descriptors."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilegemm.kernels import ragged
from tilegemm.kernels.variant import RAGGED, Variant
from tilegemm.problem import FP8, Problem, ceil_div

ALIGNMENT = 16  # bytes, to which TMA needs a base and strides aligned
_ELEMENTS = {torch.bfloat16: gl.bfloat16, torch.float16: gl.float16, torch.float32: gl.float32, FP8: gl.float8e4nv}
MAX_STRIDE = 2**33  # elements; TMA allows 2**40 bytes, and a group's descriptor has a stride of 2**34 less this one

Maker = Callable[[torch.Tensor], TensorDescriptor]


def _padded(columns: int, dtype: torch.dtype) -> int:
    return ceil_div(columns * dtype.itemsize, ALIGNMENT) * ALIGNMENT // int(dtype.itemsize)


class Strided(NamedTuple):
    """How a tensor lies in memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_aligned: bool
    dtype: torch.dtype

    @classmethod
    def new(cls, shape: tuple[int, ...], dtype: torch.dtype, pads: bool = False) -> "Strided":
        padded = (*shape[:-1], _padded(shape[-1], dtype) if pads else shape[-1])
        return cls(shape, tuple(math.prod(padded[axis + 1 :]) for axis in range(len(shape))), True, dtype)

    def read_as(self, transposed: bool) -> "Strided":
        if not transposed:
            return self
        shape, strides = ((*sizes[:-2], sizes[-1], sizes[-2]) for sizes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def tma_strides(self) -> list[int] | None:
        """The strides for a descriptor, if one can have them. Torch's stride for an axis of size 1 means nothing."""
        if not self.is_aligned or (self.shape[-1] > 1 and self.strides[-1] != 1):
            return None
        least, unit = _padded(self.shape[-1], self.dtype), _padded(1, self.dtype)
        outer = [stride if size > 1 else least for size, stride in zip(self.shape[:-1], self.strides, strict=False)]
        return [*outer, 1] if all(stride % unit == 0 and least <= stride <= MAX_STRIDE for stride in outer) else None


def strided(tensor: torch.Tensor) -> Strided:
    return Strided(tensor.shape, tensor.stride(), tensor.data_ptr() % ALIGNMENT == 0, tensor.dtype)


def forms_of(problem: Problem, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor | None) -> tuple[Strided, ...]:
    """Without `out`, it is a new one. TMA cannot take gathered rows where they lie."""
    of_a = (
        Strided.new((problem.m, problem.k), a.dtype)._replace(is_aligned=False)
        if problem.fusion.gathers
        else strided(a)
    )
    of_out = Strided.new(problem.out_shape, problem.fusion.out_dtype or a.dtype) if out is None else strided(out)
    return of_a, strided(b), of_out


class Layouts(NamedTuple):
    """For A, B and C: whether it is read as its transpose, and whether TMA can take it so."""

    transposed: tuple[bool, ...]
    fit: tuple[bool, ...]


def _orient(form: Strided, forced: bool | None) -> tuple[bool, bool]:
    likely = form.strides[-1] != 1 and form.strides[-2] == 1
    tried = (likely, not likely) if forced is None else (forced,)
    return next(((way, True) for way in tried if form.read_as(way).tma_strides()), (tried[0], False))


def layouts_of(*forms: Strided, axis: str) -> Layouts:
    """A group starts anywhere, which a box cannot along the contiguous axis. So the grouped axis must be strided.

    Hopper multiplies fp8 only where it lies along K.
    """
    ways = {"m": (False, None, False), "k": (True, False, False)}.get(axis, (None, None, False))
    ways = (False, True, False) if forms[0].dtype == FP8 else ways
    transposed, fit = zip(*map(_orient, forms, ways), strict=True)
    # A store is not trusted to stop in the middle of 16 bytes.
    return Layouts(transposed, (*fit[:2], fit[2] and forms[2].shape[-1] * forms[2].dtype.itemsize % ALIGNMENT == 0))


def aligned_copy(tensor: torch.Tensor, transposed: bool) -> torch.Tensor:
    """The same values, where TMA can take them."""
    if transposed:
        return aligned_copy(tensor.mT, False).mT
    *outer, columns = tensor.shape
    padded = tensor.new_empty((*outer, _padded(columns, tensor.dtype)))
    return padded[..., :columns].copy_(tensor)


def descriptor_makers(forms: tuple[Strided, ...], layouts: Layouts, v: Variant) -> list[Maker]:
    """For the MMA's A, B and C, and for B's second width if it has one. Tensors that do not fit are aligned copies.

    Two CTAs halve the rows of A and C, and B's columns unless they are multicast.
    """
    tensors = list(zip(forms, *layouts, strict=True))
    boxes = (v.band_rows, v.tile_k), (v.tile_k, v.widths[0]), (v.band_rows, v.stored_columns), (v.tile_k, v.widths[-1])
    makers = []
    for matrix, box in zip((0, 1, 2, 1)[: 2 + len(v.widths)], boxes, strict=False):
        form, transposed, fits = tensors[(1, 0, 2)[matrix] if v.swaps else matrix]
        form, transposed, halved = form.read_as(transposed), transposed != v.swaps, matrix == 1
        shape = [max(1, size) for size in form.shape]
        strides = (form if fits and all(form.shape) else Strided.new(tuple(shape), form.dtype, pads=True)).tma_strides()
        assert strides
        if v.ranks[matrix] == RAGGED:
            shape, strides = ragged.stretched(shape[1], strides[0])
        split = None if halved and v.multicasts else len(shape) - 2 + (halved ^ transposed)
        halves = [[int(axis == split) for axis in range(len(shape))]] * (v.ctas - 1)
        makers.append(_maker(shape, strides, box[::-1] if transposed else box, halves, form.dtype))
    return makers


def _maker(
    shape: list[int], strides: list[int], box: tuple[int, ...], halves: list[list[int]], dtype: torch.dtype
) -> Maker:
    """Triton's checks of a descriptor are slow, so they run once, on a stand-in for the tensor."""
    block = [1] * (len(shape) - 2) + list(box)
    layout = gl.NVMMASharedLayout.get_default_for(block, _ELEMENTS[dtype], cga_layout=halves)
    fields = vars(TensorDescriptor(SimpleNamespace(dtype=dtype, data_ptr=lambda: 0), shape, strides, block, layout))

    def make(tensor: torch.Tensor) -> TensorDescriptor:
        descriptor = object.__new__(TensorDescriptor)
        vars(descriptor).update(fields, base=tensor)
        return descriptor

    return make

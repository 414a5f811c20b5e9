"""Which tensors TMA can take, and their descriptors."""

import functools
from typing import NamedTuple

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilegemm.kernels import ragged
from tilegemm.kernels.variant import Variant
from tilegemm.problem import ceil_div

ALIGNMENT = 8  # elements in the 16 bytes to which TMA needs a base and strides aligned
MAX_STRIDE = 2**33  # elements; TMA allows 2**40 bytes, and a group's descriptor adds a stride of 2**34 less this one


class Layouts(NamedTuple):
    """Whether A and B are read as their transposes, and which of A, B and C TMA can take as they are."""

    a_transposed: bool
    b_transposed: bool
    fit: tuple[bool, bool, bool]


def _strides(tensor: torch.Tensor, transposed: bool) -> list[int] | None:
    """The strides for a descriptor, if one can have them. Torch's stride for an axis of size 1 means nothing."""
    shape, strides = list(tensor.shape), list(tensor.stride())
    if transposed:
        shape[-2:], strides[-2:] = shape[:-3:-1], strides[:-3:-1]
    if tensor.data_ptr() % 16 or (shape[-1] > 1 and strides[-1] != 1):
        return None
    strides[-1], least = 1, ceil_div(shape[-1], ALIGNMENT) * ALIGNMENT
    for axis in range(len(shape) - 1):
        if shape[axis] == 1:
            strides[axis] = least
        elif strides[axis] % ALIGNMENT or not least <= strides[axis] <= MAX_STRIDE:
            return None
    return strides


def _orient(tensor: torch.Tensor, forced: bool | None) -> tuple[bool, bool]:
    """Whether to read it as its transpose, and whether TMA can."""
    likely = tensor.stride(-1) != 1 and tensor.stride(-2) == 1
    tried = (likely, not likely) if forced is None else (forced,)
    for transposed in tried:
        if _strides(tensor, transposed):
            return transposed, True
    return tried[0], False


def layouts_of(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor | None, axis: str) -> Layouts:
    """A group starts anywhere, which a box cannot along the contiguous axis. So the grouped axis must be strided."""
    c_fits = b.shape[-1] % ALIGNMENT == 0 and (out is None or bool(_strides(out, False)))
    a_transposed, a_fits = _orient(a, axis == "k" if axis else None)
    b_transposed, b_fits = _orient(b, False if axis == "k" else None)
    return Layouts(a_transposed, b_transposed, (a_fits, b_fits, c_fits))


def aligned_copy(tensor: torch.Tensor, transposed: bool) -> torch.Tensor:
    """The same values, where TMA can take them."""
    if transposed:
        return aligned_copy(tensor.mT, False).mT
    *outer, columns = tensor.shape
    padded = tensor.new_empty((*outer, ceil_div(columns, ALIGNMENT) * ALIGNMENT))
    return padded[..., :columns].copy_(tensor)


@functools.cache
def _box(rank: int, rows: int, columns: int, split: int | None, dtype: torch.dtype) -> tuple[list[int], object]:
    """The box and its layout in shared memory. A pair of CTAs halves the axis `split`, counted from the end."""
    box = [1] * (rank - 2) + [rows, columns]
    halves = None if split is None else [[int(axis == split) for axis in range(-rank, 0)]]
    element = gl.bfloat16 if dtype == torch.bfloat16 else gl.float16
    return box, gl.NVMMASharedLayout.get_default_for(box, element, cga_layout=halves)


def _describe(
    tensor: torch.Tensor, rows: int, columns: int, split: int | None, transposed: bool, is_ragged: bool
) -> TensorDescriptor:
    shape, strides = list(tensor.shape), _strides(tensor, transposed)
    assert strides
    if transposed:
        shape[-2:], rows, columns, split = shape[:-3:-1], columns, rows, split and -3 - split
    if is_ragged:
        shape, strides = ragged.stretched(shape[1], strides[0])
    return TensorDescriptor(tensor, shape, strides, *_box(len(shape), rows, columns, split, tensor.dtype))


def descriptors(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, v: Variant) -> tuple[TensorDescriptor, ...]:
    """Of a pair, each CTA has half the rows of A and C, and half the columns of B."""
    by_rows, by_columns = (-2, -1) if v.ctas > 1 else (None, None)
    return (
        _describe(a, v.band_rows, v.tile_k, by_rows, v.a_transposed, bool(v.axis)),
        _describe(b, v.tile_k, v.tile_n, by_columns, v.b_transposed, v.axis == "k"),
        _describe(c, v.band_rows, v.part_columns, by_rows, False, v.axis == "m"),
    )

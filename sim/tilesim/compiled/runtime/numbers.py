"""Arithmetic as the GPU does it.

An integer scalar is a Python `int` in its signed range, and a float scalar is NumPy's. A tensor is an array of its full
rank that may have size 1 along any axis where it does not vary, so that splats and broadcasts cost nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilesim.compiled.runtime.shapes import Array, Shape, Slices, Split

TF32_MASK = -(1 << 13)
_FP4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
_FP4_PAIRS = np.stack([np.tile(_FP4, 16), _FP4.repeat(16)], -1)


def wrap(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return value & 1 if bits == 1 else (value + half & 2 * half - 1) - half


def quotient(a: int, b: int) -> int:
    """Rounds toward zero. Division by zero does not trap on a GPU, and pipelined loops do compute it ahead."""
    if a >= 0 and b > 0:
        return a // b
    return (abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)) if b else 0


def remainder(a: int, b: int) -> int:
    return a % b if a >= 0 and b > 0 else a - quotient(a, b) * b


def unsigned(x: Array) -> Array:
    return x if x.dtype == np.bool_ else x.view(f"u{x.dtype.itemsize}")


def signed(x: Array) -> Array:
    """As signed integers, among which a set `i1` is -1."""
    return -x.astype(np.int8) if x.dtype == np.bool_ else x


def high_product(a: Array, b: Array) -> Array:
    bits = 8 * a.dtype.itemsize
    wide: Any = np.uint64 if bits < 64 else object
    return np.asarray(unsigned(a).astype(wide) * unsigned(b).astype(wide) // (1 << bits)).astype(unsigned(a).dtype)


def to_float(x: Array, dtype: np.dtype[Any], toward_zero: bool = False) -> Array:
    """Conversions to fp8 saturate, as `cvt.satfinite` does."""
    wide = x if x.dtype == np.float64 else x.astype(np.float32)
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        wide = np.asarray(np.clip(wide, -largest, largest))
    result = wide.astype(dtype)
    if toward_zero:
        grew = np.abs(result.astype(wide.dtype)) > np.abs(wide)
        result = np.asarray(unsigned(result) - grew).view(dtype)
    return result


def to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """Truncates and saturates, with NaN as zero."""
    if dtype == np.bool_:
        return np.asarray(np.abs(x) >= 1)
    wide, limits = np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype)
    inside = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(dtype)
    return np.where(wide >= limits.max, dtype.type(limits.max), np.where(wide <= limits.min, limits.min, inside))


def to_tf32(x: Array, nearest: bool = False) -> Array:
    """Tensor cores ignore the low 13 bits of an fp32 operand."""
    bits = np.asarray(x, np.float32).view(np.int32)
    return np.asarray((bits + (1 << 12) if nearest else bits) & TF32_MASK).view(np.float32)


def from_fp4(x: Array, axis: int) -> Array:
    """Each byte holds two e2m1 values along the axis, the first in its low half."""
    pairs = _FP4_PAIRS[unsigned(np.moveaxis(x, axis, -1))]
    return np.moveaxis(pairs.reshape(*pairs.shape[:-2], -1), -1, axis)


def scale_values(scales: Array) -> Array:
    """Bytes are exponents, as in the MX formats."""
    return (scales.view(ml_dtypes.float8_e8m0fnu) if scales.dtype.kind in "iu" else scales).astype(np.float32)


def multiply(a: Array, b: Array, c: Array | None, dtype: np.dtype[Any], is_tf32: bool) -> Array:
    """`a @ b + c`, with exact products and sums in fp32, or wider where the accumulator is."""
    if is_tf32 and a.dtype == np.float32:
        a, b = to_tf32(a), to_tf32(b)
    wide = np.float64 if dtype.kind == "i" or dtype == np.float64 else np.float32
    product: Array = a.astype(wide) @ b.astype(wide)
    if dtype.kind == "i":
        product = product.astype(np.int64)
    return (product if c is None else product + c).astype(dtype, copy=False)


def spread(x: Any, shape: Shape) -> Array:
    """A tensor at its full size."""
    return x if getattr(x, "shape", None) == shape else np.broadcast_to(x, shape)


def cut(x: Array, box: Slices) -> Array:
    return x[tuple(part if size > 1 else slice(None) for part, size in zip(box, x.shape, strict=True))]


def own_part(x: Any, split: Split, rank: int) -> Any:
    """What this CTA holds of a tensor. Outside that box, its copy of the tensor means nothing."""
    return x if x is None or split.is_whole else cut(x, split.box(rank))


def from_own_part(part: Array, split: Split, rank: int) -> Array:
    if split.is_whole:
        return part
    whole = np.zeros(split.shape, part.dtype)
    whole[split.box(rank)] = part
    return whole


Combine = Callable[..., Sequence[Any]]


def _combine(combine: Combine, left: list[Array], right: list[Array]) -> list[Array]:
    return [spread(np.asarray(x, old.dtype), old.shape) for x, old in zip(combine(*left, *right), left, strict=True)]


def reduce(combine: Combine, shape: Shape, axis: int, *tensors: Array) -> list[Any]:
    """Combines neighbours in a tree, which sizes that are powers of two allow. Tensors may have leading axes too."""
    whole = np.broadcast_shapes(shape, *map(np.shape, tensors))
    rows = [np.moveaxis(spread(x, whole), axis - len(shape), 0) for x in tensors]
    while len(rows[0]) > 1:
        rows = _combine(combine, [x[::2] for x in rows], [x[1::2] for x in rows])
    return [x[0] if x.ndim > 1 else as_scalar(x) for x in rows]


def scan(combine: Combine, shape: Shape, axis: int, reverse: bool, *tensors: Array) -> list[Array]:
    direction = -1 if reverse else 1
    rows = [np.moveaxis(spread(x, shape), axis, 0)[::direction].copy() for x in tensors]
    for distance in (1 << i for i in range(shape[axis].bit_length() - 1)):
        sums = _combine(combine, [x[:-distance] for x in rows], [x[distance:] for x in rows])
        rows = [np.concatenate([x[:distance], total]) for x, total in zip(rows, sums, strict=True)]
    return [np.moveaxis(x[::direction], 0, axis) for x in rows]


def as_scalar(x: Array) -> Any:
    element = x.reshape(-1)[0]
    return int(element) if x.dtype.kind in "biu" else element

"""Scales, bias and SwiGLU. Plain Triton, which Gluon can call too."""

from typing import NamedTuple

import triton
import triton.language as tl

SCALE_BLOCK = tl.constexpr(128)


class Matrix(NamedTuple):
    """One for each group, with their strides. Groups of rows share one of A's scales, whose `group` is then 0."""

    base: tl.tensor
    group: tl.tensor
    row: tl.tensor
    column: tl.tensor


class Fused(NamedTuple):
    """`m` and `n` are the problem's. A kernel with no bias and no scales gets an empty tuple in its place.

    These and the strides are doubled: Triton makes a constant of a 1, and 3.6 loses constants in nested tuples.
    """

    bias: Matrix
    a_scales: Matrix
    b_scales: Matrix
    m: tl.tensor
    n: tl.tensor


@triton.jit
def _at(matrix: Matrix, group: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    wide = tl.cast(group, tl.int64) * (matrix.group // 2) + tl.cast(row, tl.int64) * (matrix.row // 2)
    return matrix.base + wide + tl.cast(column, tl.int64) * (matrix.column // 2)


@triton.jit
def bias_of(fused: Fused, group: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return tl.load(_at(fused.bias, group, 0, tl.minimum(columns, fused.n // 2 - 1))).to(tl.float32)


@triton.jit
def scales_at(fused: Fused, group: tl.tensor, rows: tl.tensor, column: tl.tensor, step: tl.tensor) -> tl.tuple:
    """Pointers to a k-step's, for these rows of A and the block of B that has this column."""
    block = tl.minimum(column, fused.n // 2 - 1) // SCALE_BLOCK
    return _at(fused.a_scales, group, rows, step), _at(fused.b_scales, group, step, block)


@triton.jit
def swiglu(sums: tl.tensor) -> tl.tensor:
    gate, up = tl.split(tl.reshape(sums, [sums.shape[0], sums.shape[1] // 2, 2]))
    return gate * up / (1 + tl.exp(-gate))

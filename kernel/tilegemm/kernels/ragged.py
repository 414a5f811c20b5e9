"""Coordinates for a descriptor whose rows end where a group does, so that TMA itself fills or drops the rest.

The method is that of Triton's `tools/ragged_tma.py`. The row axis is given `ROWS` rows and a group is placed at its
end. Two leading axes then move the address back: one by the group's end, and one by -`ROWS` rows, through a stride that
wraps around 64 bits.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilegemm.kernels import variant
from tilegemm.kernels.space import Work

ROWS = gl.constexpr(2**30)
STACKED, RAGGED = gl.constexpr(variant.STACKED), gl.constexpr(variant.RAGGED)


def stretched(columns: int, row_stride: int) -> tuple[list[int], list[int]]:
    """The shape and strides of the descriptor."""
    rows = ROWS.value
    return [rows + 1, rows + 1, rows, columns], [2**64 // rows - row_stride, row_stride, row_stride, 1]


@gluon.jit
def corner(
    descriptor: tma.tensor_descriptor, work: Work, row: gl.tensor, column: gl.tensor, transposed: gl.constexpr
) -> gl.tuple:
    """A descriptor's coordinates for an element of the matrix of the work's group."""
    if transposed:
        row, column = column, row
    if len(descriptor.block_shape) == RAGGED:
        at = gl.to_tensor(ROWS), work.end, ROWS - (work.end - work.begin) + row, column
    elif len(descriptor.block_shape) == STACKED:
        at = work.group, row, column
    else:
        at = row, column
    return at

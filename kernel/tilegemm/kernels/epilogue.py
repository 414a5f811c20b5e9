"""From an accumulator to the output, part by part, through a ring of staging buffers that TMA empties meanwhile."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from tilegemm.kernels import variant
from tilegemm.kernels.dialect import tma_store
from tilegemm.kernels.operands import as_matrix
from tilegemm.kernels.ragged import in_group
from tilegemm.kernels.reduction import partial_pointers
from tilegemm.kernels.space import Work

STAGING_BUFFERS = gl.constexpr(variant.STAGING_BUFFERS)


class Output(NamedTuple):
    c: tma.tensor_descriptor
    partials: gl.tensor
    counters: gl.tensor
    records: gl.tensor


@gluon.jit
def _corner(work: Work, band: gl.constexpr, part: gl.constexpr, V: gl.constexpr) -> gl.tuple:
    row, column = work.m * V.tile_m + band * V.band_rows, work.n * V.tile_n + part * V.part_columns
    if V.axis == "m":
        corner = in_group(work, row, column)
    elif V.axis == "k":
        corner = work.group, row, column
    else:
        corner = row, column
    return corner


@gluon.jit
def _store(
    out: Output, staging: gl.shared_memory_descriptor, turn: gl.tensor, corner: gl.tuple, values: gl.tensor
) -> gl.tensor:
    rounded, buffer = values.to(out.c.dtype), staging.index(turn)
    tma.store_wait(STAGING_BUFFERS - 1)
    as_matrix(buffer, False).store(rounded)
    fence_async_shared()
    tma_store(out.c, corner, buffer)
    return (turn + 1) % STAGING_BUFFERS


@gluon.jit
def finish_part(
    out: Output,
    staging: gl.shared_memory_descriptor,
    turn: gl.tensor,
    work: Work,
    values: gl.tensor,
    band: gl.constexpr,
    part: gl.constexpr,
    V: gl.constexpr,
) -> gl.tensor:
    """A tile's last piece stores the sum, and the others leave it for the next. Gives the next staging buffer."""
    corner = _corner(work, band, part, V)
    if V.reduces:
        partial = partial_pointers(out.partials, work, values, band, part, V)
        if work.k_begin > 0:
            values += gl.load(partial, cache_modifier=".cg")
        if work.k_end < work.k_steps:
            gl.store(partial, values, cache_modifier=".cg")
        else:
            turn = _store(out, staging, turn, corner, values)
    else:
        turn = _store(out, staging, turn, corner, values)
    return turn

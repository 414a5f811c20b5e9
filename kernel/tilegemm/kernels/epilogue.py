"""From sums in registers to the output, part by part, through a ring of staging buffers that TMA empties meanwhile."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from tilegemm.kernels.dialect import tma_store
from tilegemm.kernels.fused import Fused, bias_of, swiglu
from tilegemm.kernels.operands import as_matrix
from tilegemm.kernels.ragged import corner
from tilegemm.kernels.reduction import Workspace, add_peers, leave, loading_runs
from tilegemm.kernels.space import Work


class Output(NamedTuple):
    c: tma.tensor_descriptor
    workspace: Workspace
    records: gl.tensor
    fused: Fused


@gluon.jit
def _part(values: gl.tensor, part: gl.constexpr, parts: gl.constexpr) -> gl.tensor:
    """One of `parts` equal runs of columns. This only renames registers."""
    if parts > 1:
        halves = gl.split(values.reshape([values.shape[0], 2, values.shape[1] // 2]).permute(0, 2, 1))
        values = _part(halves[part // (parts // 2)], part % (parts // 2), parts // 2)
    return values


@gluon.jit
def _along(values: gl.tensor, axis: gl.constexpr) -> gl.tensor:
    return gl.arange(0, values.shape[axis], gl.SliceLayout(1 - axis, values.type.layout))


@gluon.jit
def _finished(
    out: Output, work: Work, sums: gl.tensor, row: gl.tensor, column: gl.tensor, V: gl.constexpr
) -> gl.tensor:
    if V.has_bias:
        if V.swaps:
            sums += bias_of(out.fused, work.group, row + _along(sums, 0))[:, None]
        else:
            sums += bias_of(out.fused, work.group, column + _along(sums, 1))[None, :]
    if V.swiglu:
        sums = swiglu(sums)
    return sums.to(out.c.dtype)


@gluon.jit
def _store(
    out: Output,
    staging: gl.shared_memory_descriptor,
    turn: gl.tensor,
    work: Work,
    sums: gl.tensor,
    band: gl.constexpr,
    first: gl.constexpr,
    V: gl.constexpr,
) -> gl.tensor:
    parts: gl.constexpr = sums.shape[1] // V.part_columns
    row, column = work.m * V.tile_m + band * V.band_rows, work.n * V.tile_n + first
    for part in gl.static_range(parts):
        left, buffer = column + part * V.part_columns, staging.index(turn)
        rounded = _finished(out, work, _part(sums, part, parts), row, left, V)
        tma.store_wait(V.staging_buffers - 1)
        as_matrix(buffer, V.swaps).store(rounded)
        fence_async_shared()
        tma_store(out.c, corner(out.c, work, row, left // 2 if V.swiglu else left, V.swaps), buffer)
        turn = (turn + 1) % V.staging_buffers
    return turn


@gluon.jit
def finish(
    out: Output,
    staging: gl.shared_memory_descriptor,
    turn: gl.tensor,
    work: Work,
    sums: gl.tensor,
    band: gl.constexpr,
    first: gl.constexpr,
    V: gl.constexpr,
) -> gl.tensor:
    """Takes a band's `sums` from column `first` on. A tile's last piece stores them, and the others leave them for it.

    `turn` is the next staging buffer, and the new one is given.
    """
    if V.reduces:
        if work.k_end < work.k_steps:
            leave(out.workspace, work, sums, band, first, V)
        else:
            runs: gl.constexpr = loading_runs(sums.shape, V.ctas, V.held_sums)
            for run in gl.static_range(runs):
                total = add_peers(
                    out.workspace, work, _part(sums, run, runs), band, first + run * sums.shape[1] // runs, V
                )
                turn = _store(out, staging, turn, work, total, band, first + run * sums.shape[1] // runs, V)
    else:
        turn = _store(out, staging, turn, work, sums, band, first, V)
    return turn

"""Adding up the pieces of a tile that was cut along K. They add in a fixed order, so the result is deterministic.

Each place in the workspace has an fp32 partial sum and a flag for each band and CTA. All pieces but a tile's last
leave their sums there at once, and the last adds them to its own.

Nothing clears the flags before a launch. A flag is set when it holds a random 64-bit value, and whoever reads the sum
takes that value away again, so no launch leaves it in memory for another to find.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.dialect import instruction, special_register, sync_warps, vector_layout
from tilegemm.kernels.space import Work

LANES = gl.constexpr(32)
LOADING_ELEMENTS = 64 * 128  # of partial sums that a warpgroup has on their way at once: 64 registers a thread
MANY_HELD = 96 * 128


class Workspace(NamedTuple):
    """A set flag holds `key` plus one more than its place, so no copy of the kernel's arguments looks like one."""

    partials: gl.tensor
    flags: gl.tensor
    key: gl.tensor


@gluon.jit
def _flag(workspace: Workspace, place: gl.tensor, band: gl.constexpr, V: gl.constexpr) -> gl.tensor:
    rank = special_register("cluster_ctarank") if V.ctas > 1 else 0
    return workspace.flags + (place * V.bands + band) * V.ctas + rank


@gluon.jit
def _is_set(workspace: Workspace, place: gl.tensor, band: gl.constexpr, V: gl.constexpr) -> gl.tensor:
    flags = _flag(workspace, place, band, V)
    held = gl.inline_asm_elementwise("ld.global.acquire.gpu.b64 $0, [$1];", "=l,l", [flags], gl.int64, False, 1)
    return held == workspace.key + (place + 1)


@gluon.jit
def _own_lanes(count: gl.constexpr, V: gl.constexpr) -> gl.tensor:
    """Counts up to `count` in each CTA. Triton would leave a store that all CTAs make alike to the first."""
    return gl.arange(0, count * V.ctas, vector_layout(1, gl.num_warps(), V.ctas, True)) % count


@gluon.jit
def wait_for_peers(workspace: Workspace, work: Work, band: gl.constexpr, V: gl.constexpr) -> None:
    """Each lane watches one. Every warp polls for itself, and the barrier passes on what the other lanes acquired."""
    if (work.k_end == work.k_steps) & (work.peers > 0):
        lanes = gl.arange(0, LANES, vector_layout(1, gl.num_warps(), V.ctas))
        for first in range(1, work.peers + 1, LANES):
            places = work.place - gl.minimum(first + lanes, work.peers)
            while gl.min(_is_set(workspace, places, band, V).to(gl.int32), 0) == 0:
                instruction("nanosleep.u32 40")
        sync_warps()


@gluon.jit
def settle_flags(workspace: Workspace, work: Work, band: gl.constexpr, V: gl.constexpr) -> None:
    """Sets that of a sum which was left, or clears those of the peers. One thread releases the stores of all."""
    if work.k_end < work.k_steps:
        sync_warps()
        own = work.place + _own_lanes(1, V)
        gl.atomic_xchg(_flag(workspace, own, band, V), workspace.key + (own + 1), sem="release", scope="gpu")
    else:
        for first in range(1, work.peers + 1, LANES):
            back = first + _own_lanes(LANES, V)
            flags = _flag(workspace, work.place - back, band, V)
            gl.atomic_xchg(flags, (back * 0).to(gl.int64), back <= work.peers, sem="relaxed", scope="gpu")


@gluon.jit
def _own_partial(
    workspace: Workspace, work: Work, like: gl.tensor, band: gl.constexpr, first: gl.constexpr, V: gl.constexpr
) -> gl.tuple:
    """Its start and offsets. Only this code reads it, so it lies in the registers' order, and accesses coalesce."""
    run: gl.constexpr = 4 if V.acc_stages else 8  # a warp's instruction covers so much of a row: TMEM's, or wgmma's
    rows = gl.arange(0, V.band_rows, gl.SliceLayout(1, like.type.layout))[:, None]
    columns = gl.arange(0, like.shape[1], gl.SliceLayout(0, like.type.layout))[None, :]
    start = workspace.partials + ((work.place.to(gl.int64) * V.bands + band) * V.tile_n + first) * V.band_rows
    return start, rows * run + (columns // run * (V.band_rows * run) + columns % run)


@gluon.jit
def leave(
    workspace: Workspace, work: Work, sums: gl.tensor, band: gl.constexpr, first: gl.constexpr, V: gl.constexpr
) -> None:
    start, offsets = _own_partial(workspace, work, sums, band, first, V)
    gl.store(start + offsets, sums, cache_modifier=".cg")


@gluon.constexpr_function
def loading_runs(shape: list[int], ctas: int, held: int) -> int:
    """In how many runs of columns such sums take their peers'. A role that has many `held` in registers loads fewer."""
    return max(1, shape[0] * shape[1] // ctas // (LOADING_ELEMENTS // (2 if held > MANY_HELD else 1)))


@gluon.constexpr_function
def _at_once(shape: list[int], ctas: int, held: int) -> int:
    return 1 if held > MANY_HELD else min(4, LOADING_ELEMENTS * ctas // (shape[0] * shape[1]))


@gluon.jit
def add_peers(
    workspace: Workspace, work: Work, sums: gl.tensor, band: gl.constexpr, first: gl.constexpr, V: gl.constexpr
) -> gl.tensor:
    """Small sums are fetched several at a time, since their latency is all that they cost."""
    start, offsets = _own_partial(workspace, work, sums, band, first, V)
    batch: gl.constexpr = _at_once(sums.shape, V.ctas, V.held_sums)
    for nearest in range(1, work.peers + 1, batch):
        stride: gl.constexpr = V.bands * V.band_rows * V.tile_n
        partials = (gl.load(start - nearest * stride + offsets, cache_modifier=".cg"),)
        for i in gl.static_range(1, batch):
            further = start - (nearest + i) * stride + offsets
            partials += (gl.load(further, nearest + i <= work.peers, 0.0, cache_modifier=".cg"),)
        for i in gl.static_range(batch):
            sums += partials[i]
    return sums

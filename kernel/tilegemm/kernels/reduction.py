"""Adding up the pieces of a tile that was cut along K. They add in order of k, so the result is deterministic.

Each band of each CTA's tile has one fp32 partial sum in global memory, and one counter of the k-steps that it holds.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.dialect import special_register, sync_warps, vector_layout
from tilegemm.kernels.space import Work


@gluon.jit
def wait_for_earlier(counters: gl.tensor, work: Work, band: gl.constexpr, V: gl.constexpr) -> None:
    """Every thread polls, so each has acquired what it goes on to read."""
    if work.k_begin > 0:
        counter = counters + (work.idx * V.bands + band) * V.ctas
        if V.ctas > 1:
            counter += special_register("cluster_ctarank")
        held = 0
        while held != work.k_begin:
            held = gl.inline_asm_elementwise(
                "ld.global.acquire.gpu.b32 $0, [$1];", "=r,l", [counter], gl.int32, is_pure=False, pack=1
            )
        sync_warps()


@gluon.jit
def pass_on(counters: gl.tensor, work: Work, band: gl.constexpr, V: gl.constexpr) -> None:
    if work.k_end < work.k_steps:
        sync_warps()  # one thread releases the stores of all
        ranks = gl.arange(0, V.ctas, vector_layout(1, gl.num_warps(), V.ctas, True))
        counter = counters + (work.idx * V.bands + band) * V.ctas + ranks
        gl.atomic_add(counter, ranks * 0 + work.k_end - work.k_begin, sem="release", scope="gpu")


@gluon.jit
def partial_pointers(
    partials: gl.tensor, work: Work, like: gl.tensor, band: gl.constexpr, first: gl.constexpr, V: gl.constexpr
) -> gl.tensor:
    """Only this code reads a partial sum, so it lies in the order of the registers, where accesses coalesce."""
    run: gl.constexpr = 4 if V.acc_stages else 8  # a warp's instruction covers so much of a row: TMEM's, or wgmma's
    rows = gl.arange(0, V.band_rows, gl.SliceLayout(1, like.type.layout))[:, None]
    columns = gl.arange(0, like.shape[1], gl.SliceLayout(0, like.type.layout))[None, :]
    start = ((work.idx.to(gl.int64) * V.bands + band) * V.tile_n + first) * V.band_rows
    return partials + start + rows * run + (columns // run * (V.band_rows * run) + columns % run)

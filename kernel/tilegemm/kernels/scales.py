"""Block scales on their way through the operand ring.

They are copied by `cp.async`, which unlike TMA takes any strides and a group that starts at any row.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from tilegemm.kernels.dialect import copy_async, vector_layout, words_layout
from tilegemm.kernels.fused import Fused, scales_at
from tilegemm.kernels.space import Work

ARRIVALS = gl.constexpr(32)  # at a stage's full barrier: one for each lane of the loader


@gluon.jit
def scale_slots(V: gl.constexpr) -> gl.tuple:
    """Each stage has a scale for every row of each band, and one for its block of B."""
    of_rows = gl.allocate_shared_memory(gl.float32, [V.stages * V.bands, V.band_rows], words_layout(1))
    return of_rows, gl.allocate_shared_memory(gl.float32, [V.stages, 1], words_layout(1))


@gluon.jit
def copy_scales(
    fused: Fused,
    slots: gl.tuple,
    slot: gl.tensor,
    full: gl.shared_memory_descriptor,
    work: Work,
    step: gl.tensor,
    V: gl.constexpr,
) -> None:
    layout: gl.constexpr = vector_layout(1, 1, 1)
    for band in gl.static_range(V.bands):
        rows = work.begin + work.m * V.tile_m + band * V.band_rows + gl.arange(0, V.band_rows, layout)
        of_rows, of_block = scales_at(fused, work.group, gl.minimum(rows, fused.m // 2 - 1), work.n * V.tile_n, step)
        copy_async(slots[0].index(slot * V.bands + band), of_rows)
    copy_async(slots[1].index(slot), of_block + gl.arange(0, 1, layout))
    async_copy.mbarrier_arrive(full, increment_count=False)


@gluon.jit
def read_scales(slots: gl.tuple, slot: gl.tensor, sums: gl.tensor, band: gl.constexpr, V: gl.constexpr) -> gl.tensor:
    """What each row of a k-step's product is to be multiplied by."""
    layout: gl.constexpr = gl.SliceLayout(1, sums.type.layout)
    return (slots[0].index(slot * V.bands + band).load(layout) * slots[1].index(slot).load(layout))[:, None]

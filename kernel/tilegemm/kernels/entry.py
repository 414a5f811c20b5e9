"""The one Gluon kernel, which joins a mainloop to a scheduler."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from tilegemm.kernels.dialect import instruction
from tilegemm.kernels.epilogue import Output
from tilegemm.kernels.fused import Fused
from tilegemm.kernels.operands import make_ring
from tilegemm.kernels.reduction import Workspace
from tilegemm.kernels.schedulers.common import Shares
from tilegemm.kernels.space import Space

# So that a new size never compiles a new kernel.
SIZES = [*Space._fields, "workers", "splits", "min_k_steps", "key"]


def name_of(specialization: Any) -> str:
    """What a profiler shows."""
    return str(specialization.constants["V"].variant.name)


@gluon.jit(do_not_specialize=SIZES, repr=name_of)
def gemm(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    b_rest: tma.tensor_descriptor,
    partials: gl.tensor,
    counters: gl.tensor,
    key: gl.tensor,
    records: gl.tensor,
    fused: Fused,
    offsets: gl.tensor,
    groups: gl.tensor,
    capacity: gl.tensor,
    rows: gl.tensor,
    columns: gl.tensor,
    k_steps: gl.tensor,
    along_m: gl.tensor,
    swizzle: gl.tensor,
    num_ids: gl.tensor,
    workers: gl.tensor,
    splits: gl.tensor,
    min_k_steps: gl.tensor,
    mainloop: gl.constexpr,
    prepare: gl.constexpr,
    schedule: gl.constexpr,
    V: gl.constexpr,
) -> None:
    if V.axis == "m" or V.axis == "k":  # the first tile waits for these, so their trip from DRAM overlaps the set-up
        gl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [offsets], gl.int32, False, 1)
    space = Space(offsets, groups, capacity, rows, columns, k_steps, along_m, swizzle, num_ids)
    widths = (b, b_rest) if V.widths[0] < V.tile_n else (b,)
    instruction(V.prefetches)
    ring, state = make_ring(a, widths, V), prepare(Shares(counters, workers, splits, min_k_steps), V)
    mainloop(a, widths, ring, Output(c, Workspace(partials, counters, key), records, fused), space, state, schedule, V)

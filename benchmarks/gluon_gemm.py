"""Gluon GEMMs of the kinds that Gluon's tutorials 07 and 12 time: TMA, no warp specialisation, one MMA in flight.

tilesim validate MEASUREMENTS/gluon_persistence.csv --kernel benchmarks/gluon_gemm.py:launch
"""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilegemm.kernels.dialect import barriers, clc, tma_load, tma_store, tmem_registers


@gluon.jit
def corner(idx, rows, columns, GROUP: gl.constexpr):
    """Groups of `GROUP` rows of tiles, each walked column by column."""
    top, place = idx // (GROUP * columns) * GROUP, idx % (GROUP * columns)
    height = gl.minimum(rows - top, GROUP)
    return top + place % height, place // height


@gluon.jit
def load_step(a, b, ring, count, row, column, step):
    a_slots, b_slots, full = ring
    slot, depth = count % full.shape[0], step * a.block_type.shape[1]
    mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
    tma_load(a, [row * a.block_type.shape[0], depth], full.index(slot), a_slots.index(slot))
    tma_load(b, [depth, column * b.block_type.shape[1]], full.index(slot), b_slots.index(slot))


@gluon.jit
def await_sums(acc, done, count, TMEM: gl.constexpr):
    if TMEM:
        mbarrier.wait(done, (count + 1) & 1)
    else:
        acc = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(0, [acc]))
    return acc


@gluon.jit
def multiply_step(ring, acc, done, count, adds, TMEM: gl.constexpr):
    a_slots, b_slots, full = ring
    slot = count % full.shape[0]
    mbarrier.wait(full.index(slot), count // full.shape[0] & 1)
    acc = await_sums(acc, done, count, TMEM)
    if TMEM:
        blackwell.tcgen05_mma(a_slots.index(slot), b_slots.index(slot), acc, use_acc=adds)
        blackwell.tcgen05_commit(done)
    else:
        acc = hopper.warpgroup_mma(a_slots.index(slot), b_slots.index(slot), acc, use_acc=adds, is_async=True)
    return acc


@gluon.jit
def store_tile(c, acc, row, column, BN: gl.constexpr, TMEM: gl.constexpr, OVERLAPS: gl.constexpr):
    """Sums in tensor memory leave in parts, where a whole tile would not fit beside the ring."""
    width: gl.constexpr = c.block_type.shape[1]
    staging = gl.allocate_shared_memory(c.dtype, c.block_type.shape, c.layout)
    for first in gl.static_range(0, BN, width):
        if TMEM:
            part = acc.slice(first, width)
            sums = part.load(tmem_registers(part.type, gl.num_warps()))
        else:
            sums = hopper.warpgroup_mma_wait(0, [acc])
        tma.store_wait(0)
        staging.store(sums.to(c.dtype))
        hopper.fence_async_shared()
        tma_store(c, [row * c.block_type.shape[0], column * BN + first], staging)
    if not OVERLAPS:
        tma.store_wait(0)
    return staging


@gluon.jit
def make_ring(a, b, full):
    a_slots = gl.allocate_shared_memory(a.dtype, [full.shape[0]] + a.block_type.shape, a.layout)  # noqa: RUF005
    return a_slots, gl.allocate_shared_memory(b.dtype, [full.shape[0]] + b.block_type.shape, b.layout), full  # noqa: RUF005


@gluon.jit
def gemm(
    a, b, c, STAGES: gl.constexpr, GROUP: gl.constexpr, NEXT: gl.constexpr, OVERLAPS: gl.constexpr, TMEM: gl.constexpr
):
    """`NEXT` is how a CTA comes by its next tile: `stride`, `chunks` or `clc`. If it `OVERLAPS`, the next tile's first
    loads go before the epilogue, whose store is awaited only when its buffer is needed again."""
    BM: gl.constexpr = a.block_type.shape[0]
    BN: gl.constexpr = b.block_type.shape[1]
    AHEAD: gl.constexpr = STAGES - 2
    rows, columns, steps = gl.cdiv(c.shape[0], BM), gl.cdiv(c.shape[1], BN), gl.cdiv(a.shape[1], a.block_type.shape[1])
    idx, end, stride = gl.program_id(0), rows * columns, gl.num_programs(0)
    if NEXT == "chunks":
        idx, stride = idx * gl.cdiv(end, stride), 1
        end = gl.minimum(end, idx + gl.cdiv(end, gl.num_programs(0)))
    full, done, answered = barriers(STAGES, 1), barriers(1, 1).index(0), barriers(1, 1).index(0)
    response = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    if TMEM:
        acc = blackwell.allocate_tensor_memory(gl.float32, [BM, BN], blackwell.TensorMemoryLayout((BM, BN), 1))
    else:
        layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BN, 16])
        acc = hopper.warpgroup_mma_init(gl.zeros([BM, BN], gl.float32, layout))
    count, tiles = 0, 0
    if OVERLAPS:
        ring = make_ring(a, b, full)
        for early in gl.static_range(AHEAD):
            load_step(a, b, ring, early, *corner(idx, rows, columns, GROUP), early)
    while idx < end:
        row, column = corner(idx, rows, columns, GROUP)
        if NEXT == "clc":
            mbarrier.expect(answered, 16)
            clc.try_cancel(response, answered)
        if not OVERLAPS:
            ring = make_ring(a, b, full)
            for early in gl.static_range(AHEAD):
                load_step(a, b, ring, count + early, row, column, early)
        for step in range(steps - AHEAD):
            load_step(a, b, ring, count + step + AHEAD, row, column, step + AHEAD)
            acc = multiply_step(ring, acc, done, count + step, step > 0, TMEM)
        for last in gl.static_range(AHEAD):
            acc = multiply_step(ring, acc, done, count + steps - AHEAD + last, True, TMEM)
        count, idx = count + steps, idx + stride
        if OVERLAPS and idx < end:
            for early in gl.static_range(AHEAD):
                load_step(a, b, ring, count + early, *corner(idx, rows, columns, GROUP), early)
        acc = await_sums(acc, done, count, TMEM)
        store_tile(c, acc, row, column, BN, TMEM, OVERLAPS)
        if NEXT == "clc":
            mbarrier.wait(answered, tiles & 1)
            answer = clc.load_result(response)
            idx = answer.program_id(0) if answer.is_canceled() else end
        tiles += 1
    tma.store_wait(0)


def launch(m, n, k, tile, stages, num_warps, scheduler, order, kernel, group_m=None):
    """One row of the table. Its `kernel` column says whether the epilogue is overlapped."""
    (bm, bn, bk), overlaps = map(int, tile.split("x")), "pipelined" in str(kernel)
    has_tmem, sms = (
        torch.cuda.get_device_capability()[0] >= 10,
        torch.cuda.get_device_properties(0).multi_processor_count,
    )

    def matrix(shape, block):
        layout = gl.NVMMASharedLayout.get_default_for(block, gl.float16)
        return TensorDescriptor.from_tensor(torch.zeros(shape, dtype=torch.float16, device="cuda"), block, layout)

    operands = matrix((m, k), [bm, bk]), matrix((k, n), [bk, bn])
    c = matrix((m, n), [bm, bn // 2 if has_tmem and overlaps else bn])
    rows = triton.cdiv(m, bm)
    grid = min(sms, rows * triton.cdiv(n, bn)) if scheduler == "static" else rows * triton.cdiv(n, bn)
    how = "clc" if scheduler == "clc" else "chunks" if order == "chunks" else "stride"
    gemm[(grid,)](*operands, c, stages, group_m or rows, how, overlaps, has_tmem, num_warps=num_warps)

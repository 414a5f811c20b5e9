"""Gluon GEMMs for sm_90. `BUG` plants one mistake."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from ttgir.kernels.dialect import copy_async, describe, tma_load, tma_store


@gluon.jit
def barriers(stages: gl.constexpr, count: gl.constexpr):
    made = gl.allocate_shared_memory(gl.int64, [stages, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(stages):
        mbarrier.init(made.index(i), count=count)
    return made


@gluon.jit
def operand_ring(a, b, stages: gl.constexpr):
    a_slots = gl.allocate_shared_memory(a.dtype, [stages, a.block_shape[0], a.block_shape[1]], a.layout)
    b_slots = gl.allocate_shared_memory(b.dtype, [stages, b.block_shape[0], b.block_shape[1]], b.layout)
    full = barriers(stages, 1)
    empty = barriers(stages, 1)
    return a_slots, b_slots, full, empty


@gluon.jit
def corner(tile, c):
    tiles_m = gl.cdiv(c.shape[0], c.block_shape[0])
    return tile % tiles_m * c.block_shape[0], tile // tiles_m * c.block_shape[1]


@gluon.jit
def count_tiles(c):
    return gl.cdiv(c.shape[0], c.block_shape[0]) * gl.cdiv(c.shape[1], c.block_shape[1])


@gluon.jit
def load_tile(a, b, ring, row, col, step, BUG: gl.constexpr):
    a_slots, b_slots, full, empty = ring
    stages: gl.constexpr = full.shape[0]
    nbytes: gl.constexpr = a.block_type.nbytes + b.block_type.nbytes
    for k in range(0, a.shape[1], a.block_shape[1]):
        slot, lap = step % stages, step // stages
        if BUG == "initial phase":
            mbarrier.wait(empty.index(slot), lap & 1)  # planted: initial phase
        elif BUG != "no back-pressure":
            mbarrier.wait(empty.index(slot), (lap & 1) ^ 1)
        if BUG == "too few bytes":
            mbarrier.expect(full.index(slot), a.block_type.nbytes)
        elif BUG == "too many bytes":
            mbarrier.expect(full.index(slot), nbytes + 16)
        else:
            mbarrier.expect(full.index(slot), nbytes)
        tma_load(a, [row, k], full.index(slot), a_slots.index(slot))
        tma_load(b, [k, col], full.index(slot), b_slots.index(slot))
        step += 1
    return step


@gluon.jit
def multiply_tile(a, c, ring, row, col, staging, step, BUG: gl.constexpr):
    a_slots, b_slots, full, empty = ring
    stages: gl.constexpr = full.shape[0]
    rows: gl.constexpr = c.block_shape[0]
    cols: gl.constexpr = c.block_shape[1]
    depth: gl.constexpr = 256 // a.dtype.primitive_bitwidth
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, cols, depth])
    total = gl.zeros([rows, cols], gl.float32, layout)
    total = warpgroup_mma_init(total)
    for k in range(0, a.shape[1], a.block_shape[1]):
        slot = step % stages
        mbarrier.wait(full.index(slot), (step // stages) & 1)
        total = warpgroup_mma(a_slots.index(slot), b_slots.index(slot), total, is_async=True)
        if BUG == "early release":
            mbarrier.arrive(empty.index((step - 1) % stages), pred=k > 0)
        total = warpgroup_mma_init(warpgroup_mma_wait(1, [total]))
        if BUG != "early release":
            mbarrier.arrive(empty.index((step - 1) % stages), pred=k > 0)
        step += 1
    result = warpgroup_mma_wait(1 if BUG == "unfinished sum" else 0, [total])
    mbarrier.arrive(empty.index((step - 1) % stages))
    if BUG != "no store wait":
        tma.store_wait(0)
    staging.store(result.to(c.dtype))  # planted: no store wait, unfinished sum
    if BUG != "no fence":
        fence_async_shared()
    tma_store(c, [row, col], staging)
    return step


@gluon.jit
def loader(a, b, c, ring, BUG: gl.constexpr):
    step = 0
    for tile in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        row, col = corner(tile, c)
        step = load_tile(a, b, ring, row, col, step, BUG)


@gluon.jit
def consumer(a, c, ring, BUG: gl.constexpr):
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    step = 0
    for tile in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        row, col = corner(tile, c)
        step = multiply_tile(a, c, ring, row, col, staging, step, BUG)
    if BUG != "no last store wait":
        tma.store_wait(0)


@gluon.jit
def static_kernel(a, b, c, STAGES: gl.constexpr, BUG: gl.constexpr):
    ring = operand_ring(a, b, STAGES)
    gl.warp_specialize([(consumer, (a, c, ring, BUG)), (loader, (a, b, c, ring, BUG))], [1], [24])


def descriptors(a, b, c, tile):
    m, n, k = tile
    return describe(a, m, k), describe(b, k, n), describe(c, m, n)


def static(a, b, c, bug="", workers=2, tile=(64, 64, 64), stages=2, warps=4):
    static_kernel[(workers,)](*descriptors(a, b, c, tile), stages, bug, num_warps=warps)


@gluon.jit
def claiming_loader(a, b, c, ring, counter, mail):
    box, posted, taken = mail
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [gl.num_warps()], [0])
    step, sent, more = 0, 0, True
    while more:
        tile = gl.atomic_add(counter, 1, sem="relaxed")
        mbarrier.wait(taken.index(0), (sent & 1) ^ 1)
        box.store(gl.full([1], tile, gl.int32, layout))
        mbarrier.arrive(posted.index(0))
        sent += 1
        more = tile < count_tiles(c)
        if more:
            row, col = corner(tile, c)
            step = load_tile(a, b, ring, row, col, step, "")


@gluon.jit
def told_consumer(a, c, ring, mail):
    box, posted, taken = mail
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    step, got, more = 0, 0, True
    while more:
        mbarrier.wait(posted.index(0), got & 1)
        tile = gl.max(box.load(gl.BlockedLayout([1], [32], [gl.num_warps()], [0])), 0)
        mbarrier.arrive(taken.index(0))
        got += 1
        more = tile < count_tiles(c)
        if more:
            row, col = corner(tile, c)
            step = multiply_tile(a, c, ring, row, col, staging, step, "")
    tma.store_wait(0)


@gluon.jit
def atomic_kernel(a, b, c, counter):
    ring = operand_ring(a, b, 3)
    box = gl.allocate_shared_memory(gl.int32, [1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    mail = box, barriers(1, 1), barriers(1, 1)
    gl.warp_specialize(
        [(told_consumer, (a, c, ring, mail)), (claiming_loader, (a, b, c, ring, counter, mail))], [1], [40]
    )


def atomic(a, b, c):
    atomic_kernel[(4,)](*descriptors(a, b, c, (64, 64, 64)), torch.zeros(1, dtype=torch.int32))


@gluon.jit
def copying_kernel(a, b, c, M, N, K, B: gl.constexpr, PENDING: gl.constexpr):
    """cp.async into two slots, A from registers, and a direct store."""
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    mma: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, B, 16])
    shared: gl.constexpr = gl.NVMMASharedLayout(128, 16, 2)
    a_slots = gl.allocate_shared_memory(gl.float16, [2, B, B], shared)
    b_slots = gl.allocate_shared_memory(gl.float16, [2, B, B], shared)
    down = gl.arange(0, B, gl.SliceLayout(1, blocked))[:, None]
    across = gl.arange(0, B, gl.SliceLayout(0, blocked))[None, :]
    rows, cols = gl.program_id(0) * B + down, gl.program_id(1) * B + across
    total = gl.zeros([B, B], gl.float32, mma)
    for step in range(gl.cdiv(K, B) + 1):
        k = step * B
        copy_async(a_slots.index(step % 2), a + rows * K + k + across, (rows < M) & (k + across < K))
        copy_async(b_slots.index(step % 2), b + (k + down) * N + cols, (k + down < K) & (cols < N))
        async_copy.commit_group()
        async_copy.wait_group(PENDING)
        if step > 0:
            x = a_slots.index((step - 1) % 2).load(gl.DotOperandLayout(0, mma, 2))
            fence_async_shared()
            total = warpgroup_mma(x, b_slots.index((step - 1) % 2), total)
    async_copy.wait_group(0)
    gl.store(c + rows * N + cols, gl.convert_layout(total, blocked), (rows < M) & (cols < N))


def copying(a, b, c, pending=1):
    (m, k), n = a.shape, b.shape[1]
    copying_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, c, m, n, k, 64, pending)

"""Gluon GEMMs for sm_100. `BUG` plants one mistake."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.blackwell import (
    TensorMemoryLayout,
    allocate_tensor_memory,
    fence_async_shared,
    mbarrier,
    tcgen05_commit,
    tcgen05_mma,
    tma,
)

from ttgir.kernels.dialect import clc, tma_store, tmem_load
from ttgir.kernels.hopper import barriers, corner, count_tiles, descriptors, load_tile, loader, operand_ring


@gluon.jit
def accumulator_ring(c):
    layout: gl.constexpr = TensorMemoryLayout([128, c.block_shape[1]], col_stride=1)
    sums = allocate_tensor_memory(gl.float32, [2, c.block_shape[0], c.block_shape[1]], layout)
    ready = barriers(2, 1)
    drained = barriers(2, 1)
    return sums, ready, drained


@gluon.jit
def multiply_tile(a, ring, accumulators, step, done, BUG: gl.constexpr):
    a_slots, b_slots, full, empty = ring
    sums, ready, drained = accumulators
    stages: gl.constexpr = full.shape[0]
    mbarrier.wait(drained.index(done % 2), ((done // 2) & 1) ^ 1)
    for k in range(0, a.shape[1], a.block_shape[1]):
        slot = step % stages
        mbarrier.wait(full.index(slot), (step // stages) & 1)
        tcgen05_mma(a_slots.index(slot), b_slots.index(slot), sums.index(done % 2), use_acc=k > 0)
        if BUG == "early release":
            mbarrier.arrive(empty.index(slot))
        else:
            tcgen05_commit(empty.index(slot))
        step += 1
    tcgen05_commit(ready.index(done % 2))
    return step


@gluon.jit
def store_tile(c, accumulators, staging, tile, done, BUG: gl.constexpr):
    sums, ready, drained = accumulators
    mbarrier.wait(ready.index(done % 2), (done // 2) & 1)
    if BUG == "early drain":
        mbarrier.arrive(drained.index(done % 2))
    result = tmem_load(sums.index(done % 2))
    if BUG != "early drain":
        mbarrier.arrive(drained.index(done % 2))
    tma.store_wait(0)
    staging.store(result.to(c.dtype))
    fence_async_shared()
    row, col = corner(tile, c)
    tma_store(c, [row, col], staging)


@gluon.jit
def multiplier(a, c, ring, accumulators, BUG: gl.constexpr):
    step, done = 0, 0
    for _ in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        step = multiply_tile(a, ring, accumulators, step, done, BUG)
        done += 1


@gluon.jit
def epilogue(c, accumulators, BUG: gl.constexpr):
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    done = 0
    for tile in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        store_tile(c, accumulators, staging, tile, done, BUG)
        done += 1
    tma.store_wait(0)


@gluon.jit
def static_kernel(a, b, c, STAGES: gl.constexpr, BUG: gl.constexpr):
    ring, accumulators = operand_ring(a, b, STAGES), accumulator_ring(c)
    gl.warp_specialize(
        [
            (epilogue, (c, accumulators, BUG)),
            (loader, (a, b, c, ring, BUG)),
            (multiplier, (a, c, ring, accumulators, BUG)),
        ],
        [1, 1],
        [24, 24],
    )


def static(a, b, c, bug="", workers=2, tile=(128, 64, 64), stages=2):
    static_kernel[(workers,)](*descriptors(a, b, c, tile), stages, bug)


@gluon.jit
def post(mail, tile, sent):
    box, posted, taken = mail
    mbarrier.wait(taken.index(0), (sent & 1) ^ 1)
    box.store(gl.full([1], tile, gl.int32, gl.BlockedLayout([1], [32], [gl.num_warps()], [0])))
    mbarrier.arrive(posted.index(0))
    return sent + 1


@gluon.jit
def receive(mail, got):
    box, posted, taken = mail
    mbarrier.wait(posted.index(0), got & 1)
    tile = gl.max(box.load(gl.BlockedLayout([1], [32], [gl.num_warps()], [0])), 0)
    mbarrier.arrive(taken.index(0))
    return tile


@gluon.jit
def stealing_loader(a, b, c, ring, mail, BUG: gl.constexpr):
    """Every third id of the grid is padding, which is skipped and not posted."""
    response = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    answered = barriers(1, 1).index(0)
    idx, step, sent, asked, more = gl.program_id(0), 0, 0, 0, True
    while more:
        tile = idx - idx // 3
        if (idx % 3 != 2) & (tile < count_tiles(c)):
            sent = post(mail, tile, sent)
            row, col = corner(tile, c)
            step = load_tile(a, b, ring, row, col, step, BUG)
        mbarrier.expect(answered, 16)
        clc.try_cancel(response, answered)
        asked += 1
        mbarrier.wait(answered, ((sent if BUG == "ring parity" else asked) - 1) & 1)  # planted: ring parity
        result = clc.load_result(response)
        more = result.is_canceled()
        idx = result.program_id(0)
        if BUG == "failed id":
            more |= idx < 0
    if BUG == "cancel after failure":
        mbarrier.expect(answered, 16)
        clc.try_cancel(response, answered)  # planted: cancel after failure
        mbarrier.wait(answered, asked & 1)
    post(mail, -1, sent)


@gluon.jit
def told_multiplier(a, ring, accumulators, mail):
    step, done = 0, 0
    while receive(mail, done) >= 0:
        step = multiply_tile(a, ring, accumulators, step, done, "")
        done += 1


@gluon.jit
def told_epilogue(c, accumulators, mail):
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    done = 0
    tile = receive(mail, done)
    while tile >= 0:
        store_tile(c, accumulators, staging, tile, done, "")
        done += 1
        tile = receive(mail, done)
    tma.store_wait(0)


@gluon.jit
def stealing_kernel(a, b, c, BUG: gl.constexpr):
    ring, accumulators = operand_ring(a, b, 2), accumulator_ring(c)
    box = gl.allocate_shared_memory(gl.int32, [1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    mail = box, barriers(1, 1), barriers(1, 2)
    gl.warp_specialize(
        [
            (told_epilogue, (c, accumulators, mail)),
            (stealing_loader, (a, b, c, ring, mail, BUG)),
            (told_multiplier, (a, ring, accumulators, mail)),
        ],
        [1, 1],
        [40, 24],
    )


def stealing(a, b, c, bug=""):
    tiles = triton.cdiv(c.shape[0], 128) * triton.cdiv(c.shape[1], 64)
    stealing_kernel[(tiles * 3 // 2 + 2,)](*descriptors(a, b, c, (128, 64, 64)), bug)

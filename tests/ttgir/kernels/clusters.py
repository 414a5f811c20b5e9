"""Gluon kernels for several CTAs, which need a Triton later than 3.6."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from ttgir.kernels.dialect import clc, describe
from ttgir.kernels.hopper import corner


@gluon.jit
def multicast_kernel(a, b, c):
    """Two CTAs along M share B."""
    x = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    y = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    row, col = corner(gl.program_id(0), c)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16], cga_layout=[[1, 0]])
    total = gl.zeros(c.block_shape, gl.float32, layout)
    for step in range(gl.cdiv(a.shape[1], 64)):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, step * 64], full, x)
        tma.async_load(b, [step * 64, col], full, y, multicast=True)
        mbarrier.wait(full, step & 1)
        total = hopper.warpgroup_mma(x, y, total)
        hopper.cluster.barrier()
    mbarrier.invalidate(full)
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout, total.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, col], staging)
    tma.store_wait(0)


def multicast(a, b, c):
    tiles = triton.cdiv(c.shape[0], 128) * triton.cdiv(c.shape[1], 64)
    split, shared = {"cga_layout": [[1, 0]]}, {"cga_layout": [[0, 0]]}
    operands = describe(a, 128, 64, **split), describe(b, 64, 64, **shared), describe(c, 128, 64, **split)
    multicast_kernel[(tiles,)](*operands, num_ctas=2)


@gluon.jit
def ring_of(stages: gl.constexpr, count: gl.constexpr, two_ctas: gl.constexpr):
    made = mbarrier.allocate_mbarrier(batch=stages, two_ctas=two_ctas)
    for i in gl.static_range(stages):
        mbarrier.init(made.index(i), count=count)
    return made


@gluon.jit
def next_tile(claims, done):
    """The cluster's next tile, or -1."""
    response, answered, read = claims
    mbarrier.wait(answered.index(0), done & 1)
    result = clc.load_result(response)
    tile = gl.where(result.is_canceled(), result.program_id(0), -1)
    hopper.fence_async_shared()
    mbarrier.arrive(read.index(0))
    return tile


@gluon.jit
def pair_loader(a, b, c, ring, claims):
    a_slots, b_slots, full, empty = ring
    response, answered, read = claims
    tile, step, done = gl.program_id(0), 0, 0
    while tile >= 0:
        mbarrier.wait(read.index(0), (done & 1) ^ 1)
        mbarrier.expect(answered.index(0), 16, from_cta=0)
        clc.try_cancel(response, answered.index(0))
        row, col = corner(tile, c)
        for k in range(0, a.shape[1], 64):
            slot = step % 2
            mbarrier.wait(empty.index(slot), ((step // 2) & 1) ^ 1)
            mbarrier.expect(full.index(slot), a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, k], full.index(slot), a_slots.index(slot))
            tma.async_load(b, [k, col], full.index(slot), b_slots.index(slot), multicast=gl.num_ctas() > 2)
            step += 1
        tile = next_tile(claims, done)
        done += 1


@gluon.jit
def pair_consumer(a, c, ring, claims, ready, drained, SHARED: gl.constexpr):
    a_slots, b_slots, full, empty = ring
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], 1, c.layout.cga_layout, two_ctas=True)
    total = blackwell.allocate_tensor_memory(gl.float32, c.block_shape, layout)
    staging = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    tile, step, done = gl.program_id(0), 0, 0
    while tile >= 0:
        mbarrier.wait(drained, (done & 1) ^ 1)
        for k in range(0, a.shape[1], 64):
            slot = step % 2
            mbarrier.wait(full.index(slot), (step // 2) & 1)
            x, y, freed = a_slots.index(slot), b_slots.index(slot), empty.index(slot)
            blackwell.tcgen05_mma(x, y, total, use_acc=k > 0, multicast=SHARED, mbarriers=[freed])
            step += 1
        blackwell.tcgen05_commit(ready)
        mbarrier.wait(ready, done & 1)
        tma.store_wait(0)
        staging.store(total.load().to(c.dtype))
        mbarrier.arrive(drained)
        hopper.fence_async_shared()
        row, col = corner(tile, c)
        tma.async_store(c, [row, col], staging)
        tile = next_tile(claims, done)
        done += 1
    tma.store_wait(0)


@gluon.jit
def pair_kernel(a, b, c, EVERYWHERE: gl.constexpr, SHARED: gl.constexpr):
    """2-CTA MMAs with CLC. With four CTAs, two pairs along M share B, and both must free its slot."""
    a_slots = gl.allocate_shared_memory(a.dtype, [2, a.block_shape[0], 64], a.layout)
    b_slots = gl.allocate_shared_memory(b.dtype, [2, 64, 128], b.layout)
    ring = a_slots, b_slots, ring_of(2, 1, True), ring_of(2, gl.num_ctas() // 2 if SHARED else 1, False)
    response = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0], EVERYWHERE))
    read = gl.allocate_shared_memory(gl.int64, [1, 1], mbarrier.MBarrierLayout(EVERYWHERE))
    mbarrier.init(read.index(0), count=2)
    claims = response, ring_of(1, 1, False), read
    ready, drained = ring_of(1, 1, False).index(0), ring_of(1, 1, True).index(0)
    gl.warp_specialize(
        [(pair_consumer, (a, c, ring, claims, ready, drained, SHARED)), (pair_loader, (a, b, c, ring, claims))],
        [1],
        [40],
    )


def pairs(a, b, c, ctas=2, bug=""):
    rows, bits = 128 * ctas, ctas // 2
    down, across = {"cga_layout": [[1, 0], [2, 0]][:bits]}, {"cga_layout": [[0, 1], [0, 0]][:bits]}
    operands = describe(a, rows, 64, **down), describe(b, 64, 128, **across), describe(c, rows, 128, **down)
    tiles = triton.cdiv(c.shape[0], rows) * triton.cdiv(c.shape[1], 128)
    pair_kernel[(tiles,)](*operands, ((0,),) * bits, bug != "own pair only", num_ctas=ctas)


@gluon.jit
def normalise_kernel(x, y, N: gl.constexpr):
    """A row is spread over the cluster, so that its sum crosses CTAs."""
    at = gl.program_id(0) * N + gl.arange(0, N, gl.BlockedLayout([1], [32], [4], [0], cga_layout=[[1], [2]]))
    row = gl.load(x + at)
    gl.store(y + at, row / gl.sum(row, 0))


@gluon.jit
def own_word_kernel(words, out):
    """Each of two CTAs reads the word at its rank, with a scalar load in inline PTX."""
    rank = gl.inline_asm_elementwise("mov.u32 $0, %cluster_ctarank;", "=r", [], gl.int32, False, 1)
    word = gl.inline_asm_elementwise("ld.global.acquire.gpu.b32 $0, [$1];", "=r,l", [words + rank], gl.int32, False, 1)
    at = gl.arange(0, 2, gl.BlockedLayout([1], [32], [4], [0], cga_layout=[[1]]))
    gl.store(out + at, at * 0 + word)

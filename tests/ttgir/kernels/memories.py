"""Small Gluon kernels for the ways of moving data on chip."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from ttgir.kernels.dialect import copy_async, tma_load, tma_store, tmem_load
from ttgir.kernels.hopper import barriers


@gluon.jit
def double_twice(x, y, WAITS: gl.constexpr):
    """Each half has a buffer of its own, but the compiler gives both the same bytes."""
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    at = (
        gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    )
    for half in gl.static_range(2):
        staging = gl.allocate_shared_memory(y.dtype, [64, 64], y.layout)
        staging.store(2 * gl.load(x + half * 4096 + at))  # takes over the bytes
        hopper.fence_async_shared()
        tma_store(y, [half * 64, 0], staging)
        if WAITS:
            tma.store_wait(0)
    tma.store_wait(0)


@gluon.jit
def through_shared(x, y, MISTAKE: gl.constexpr):
    """Copies a block, with its left and right halves swapped."""
    tile = gl.allocate_shared_memory(x.dtype, [64, 128], x.layout)
    full = barriers(2, 1)
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    if MISTAKE == "invalidated":
        mbarrier.invalidate(full.index(0))
    mbarrier.expect(full.index(gl.program_id(0) + 2 * (MISTAKE == "no such slot")), x.block_type.nbytes)  # arms
    tma_load(x, [0, 0], full.index(0), tile)  # loads
    if MISTAKE != "leaves early":
        if MISTAKE != "no wait":
            mbarrier.wait(full.index(0), 0)
        left, right = tile.slice(0, 64, dim=1), tile.slice(64, 64, dim=1)
        first, second = left.load(layout), right.load(layout)  # reads both
        left.store(second)
        right.store(first)
        if MISTAKE != "no fence":
            hopper.fence_async_shared()
        tma_store(y, [0, 0], tile)  # stores
        tma.store_wait(0)


@gluon.jit
def copy_with_barrier(x, y, COUNTED: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    at = gl.arange(0, 128, layout)
    buffer = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    landed = barriers(1, 128 if COUNTED else 1).index(0)
    copy_async(buffer, x + at)
    async_copy.mbarrier_arrive(landed, increment_count=not COUNTED)
    if not COUNTED:
        mbarrier.arrive(landed)
    mbarrier.wait(landed, 0)
    gl.store(y + at, buffer.load(layout))


@gluon.jit
def through_tensor_memory(x, y):
    """Shared to tensor memory by tcgen05.cp, and back out of it in two slices."""
    tile = gl.allocate_shared_memory(x.dtype, [128, 128], x.layout)
    staging = gl.allocate_shared_memory(y.dtype, [128, 64], y.layout)
    tmem = blackwell.allocate_tensor_memory(gl.float32, [128, 128], blackwell.TensorMemoryLayout([128, 128], 1))
    done = barriers(2, 1)
    mbarrier.expect(done.index(0), x.block_type.nbytes)
    tma_load(x, [0, 0], done.index(0), tile)
    mbarrier.wait(done.index(0), 0)
    blackwell.tcgen05_copy(tile, tmem)
    blackwell.tcgen05_commit(done.index(1))
    mbarrier.wait(done.index(1), 0)
    for half in gl.static_range(2):
        staging.store(tmem_load(tmem.slice(64 * half, 64)))
        hopper.fence_async_shared()
        tma_store(y, [0, 64 - 64 * half], staging)
        tma.store_wait(0)


@gluon.jit
def publish_by_tma(x, y, flag, out, READ_ONLY: gl.constexpr):
    """Program 0 stores a block and raises a flag, and program 1 reads the block's first row."""
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    if gl.program_id(0) == 0:
        ones = gl.full([64, 64], 1, y.dtype, gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
        staging = gl.allocate_shared_memory(y.dtype, [64, 64], y.layout, ones)
        hopper.fence_async_shared()
        tma_store(y, [0, 0], staging)  # publishes
        tma.store_wait(0, read_only=READ_ONLY)
        gl.atomic_xchg(flag, 1)
        tma.store_wait(0, read_only=False)  # too late for the reader
    else:
        gl.atomic_poll(flag, 1)
        gl.store(out + gl.arange(0, 64, layout), gl.load(x + gl.arange(0, 64, layout)))


@gluon.jit
def across_ctas(x, y):
    """Rows are split between two CTAs on the way in, and columns on the way out."""
    rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0], cga_layout=[[1, 0]])
    cols: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0], cga_layout=[[0, 1]])
    at = gl.arange(0, 8, gl.SliceLayout(1, rows))[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, rows))[None, :]
    buffer = gl.allocate_shared_memory(gl.float32, [8, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [[1, 0]]))
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, count=1)
    mbarrier.expect(landed, 4 * 4 * 64)
    hopper.async_store(buffer, gl.load(x + at), landed)
    mbarrier.wait(landed, 0)
    hopper.cluster.barrier()
    gl.store(y + gl.convert_layout(at, cols), buffer.load(cols))


@gluon.jit
def through_a_reshape(x, y):
    """X's boxes have a leading axis of size 1, which its buffer then loses."""
    box = gl.allocate_shared_memory(x.dtype, x.block_shape, x.layout)
    full = barriers(1, 1).index(0)
    mbarrier.expect(full, x.block_type.nbytes)
    tma_load(x, [1, 0, 0], full, box)
    mbarrier.wait(full, 0)
    tma_store(y, [0, 0], box.reshape([64, 64]))
    tma.store_wait(0)

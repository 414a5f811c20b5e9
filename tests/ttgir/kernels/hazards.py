"""Small kernels that have a fault or not, by a flag, and correct ones that look like them."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from ttgir.kernels.dialect import sync_warps, tma_load, tma_store

STEP_NAMES = "", "barrier", "gpu", "cta"  # the last two are fences of that scope
ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
COLUMNS = gl.constexpr(gl.BlockedLayout([8, 1], [8, 4], [1, 4], [0, 1]))
SHARED = gl.constexpr(gl.NVMMASharedLayout(128, 16, 2))


@triton.jit
def step(STEPS: tl.constexpr, AT: tl.constexpr):
    if STEPS[AT] == 1:
        tl.debug_barrier()
    elif STEPS[AT] == 2:
        tl.inline_asm_elementwise("fence.acq_rel.gpu;", "=r", [], tl.int32, False, 1)
    elif STEPS[AT] == 3:
        tl.inline_asm_elementwise("membar.cta;", "=r", [], tl.int32, False, 1)


@triton.jit
def hand_over(data, flag, out, N: tl.constexpr, STEPS: tl.constexpr, SEM: tl.constexpr, SCOPE: tl.constexpr):
    """The five `STEPS` come twice before the flag is set, after that, before it is polled, and after that."""
    at = tl.arange(0, N)
    if tl.program_id(0) == 1:
        tl.store(data + at, at)  # hands over
        step(STEPS, 0)
        step(STEPS, 1)
        if SEM == "st.release":
            tl.inline_asm_elementwise("st.release.gpu.b32 [$1], $2;", "=r,l,r", [flag, 1], tl.int32, False, 1)
        else:
            tl.atomic_xchg(flag, 1, sem=SEM, scope=SCOPE)
        step(STEPS, 2)
    else:
        step(STEPS, 3)
        while tl.atomic_add(flag, 0, sem="relaxed" if SEM == "relaxed" else "acquire") == 0:
            pass
        step(STEPS, 4)
        tl.store(out + at, tl.load(data + at))  # takes over


@triton.jit
def read_back(data, out, SHIFT: tl.constexpr, SYNCS: tl.constexpr):
    at = tl.arange(0, 512)
    tl.store(data + at, at)
    if SYNCS:
        tl.debug_barrier()
    tl.store(out + at, tl.load(data + (at + SHIFT) % 512, cache_modifier=".cg"))


@triton.jit
def shift_in_place(data, SHIFT: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(data + at, tl.load(data + (at + SHIFT) % 128) + 1)


@triton.jit
def bump(count, out, IS_USED: tl.constexpr, SYNCS: tl.constexpr):
    old = tl.load(count)
    if IS_USED:
        tl.store(out + tl.arange(0, 128), old)
    if SYNCS:
        tl.debug_barrier()
    tl.store(count, old + 1)


@triton.jit
def add_up(total, xs, SCOPE: tl.constexpr):
    at = tl.arange(0, 128)
    tl.atomic_add(total + at, tl.load(xs + tl.program_id(0) * 128 + at), sem="relaxed", scope=SCOPE)


@triton.jit
def count_and_reset(count, WHO: tl.constexpr):
    ticket = tl.atomic_add(count, 1, sem="relaxed")
    if (ticket if WHO == "last to arrive" else tl.program_id(0)) == tl.num_programs(0) - 1:
        tl.store(count, 0)


@triton.jit
def padded_sum(xs, out, n, HOW: tl.constexpr):
    at = tl.arange(0, 128)
    values = tl.load(xs + at, mask=at < n, other=0) if HOW == "mask" else tl.load(xs + at)  # reads padding
    if HOW == "where":
        values = tl.where(at < n, values, 0)
    elif HOW == "times zero":
        values *= (at < n).to(values.dtype)
    tl.store(out, tl.max(values) if HOW == "max" else tl.sum(values))


@triton.jit
def gather(table, indices, out, n, IS_MASKED: tl.constexpr):
    at = tl.arange(0, 128)
    mask = at < (n if IS_MASKED else 128)
    tl.store(out + at, tl.load(table + tl.load(indices + at), mask=mask), mask=at < n)


@triton.jit
def skip_if_done(stamps, out, epoch):
    if tl.load(stamps) != epoch:
        tl.store(out, 1.0)


@triton.jit
def fill(out, n, value):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, value, mask=at < n)


@triton.jit
def two_faults(data, out, total):
    tl.store(data, tl.program_id(0))  # first fault
    tl.store(out + tl.program_id(0), tl.load(out + 100))  # a stray read
    tl.atomic_add(total + tl.arange(0, 128), 1.0)


@triton.jit
def wait_for_count(count, wanted):
    tl.atomic_add(count, 1)  # counts itself
    while tl.atomic_add(count, 0) < wanted:
        pass


@gluon.jit
def places(layout: gl.constexpr):
    return (
        gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    )


@gluon.jit
def barrier():
    made = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(made, count=1)
    return made


@gluon.jit
def slot():
    full = barrier()
    return gl.allocate_shared_memory(gl.float16, [64, 64], SHARED), full


@gluon.jit
def transpose_through_memory(data, out, SYNCS: gl.constexpr):
    gl.store(data + places(ROWS), places(ROWS))
    if SYNCS:
        sync_warps()
    gl.store(out + places(COLUMNS), gl.load(data + places(COLUMNS)))


@gluon.jit
def store_then_tma(data, descriptor, out, FENCE: gl.constexpr):
    tile, full = slot()
    gl.store(data + places(ROWS), gl.full([64, 64], 2.0, gl.float16, ROWS))
    if FENCE == "shared":
        fence_async_shared()
    else:
        gl.inline_asm_elementwise(FENCE, "=r", [], gl.int32, False, 1)
    sync_warps()
    mbarrier.expect(full, 64 * 64 * 2)
    tma_load(descriptor, [0, 0], full, tile)
    mbarrier.wait(full, 0)
    gl.store(out + places(ROWS), tile.load(ROWS))


@gluon.jit
def store_each_group(out, groups, WAITS: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], SHARED, gl.full([64, 64], 3.0, gl.float16, ROWS))
    fence_async_shared()
    for group in range(groups):
        descriptor = tma.make_tensor_descriptor(out + group * 64 * 64, [64, 64], [64, 1], [64, 64], SHARED)  # rewrites
        tma_store(descriptor, [0, 0], tile)
        if WAITS:
            tma.store_wait(0)
    tma.store_wait(0)


@gluon.jit
def leave_early(descriptor, HOW: gl.constexpr):
    tile, full = slot()
    if HOW == "init":
        mbarrier.init(full, count=1)  # inits again
    mbarrier.expect(full, 64 * 64 * 2)
    tma_load(descriptor, [0, 0], full, tile)  # prefetches
    if HOW != "load":
        mbarrier.wait(full, 0)
    if HOW == "store":
        tma_store(descriptor, [0, 0], tile)  # stores last


@gluon.jit
def wait_for_nothing(WHICH: gl.constexpr):
    ready = barrier()
    freed, spare = barrier(), barrier()
    _, landed = slot()
    a_slot = slot()
    ring = WHICH, barrier(), barrier()
    mbarrier.wait((ready, freed, spare, landed, a_slot[1], ring[2])[WHICH], 0)

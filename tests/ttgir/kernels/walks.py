"""Loops whose arguments make them regular or not, so that one compilation serves many cases."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma

from ttgir.kernels.dialect import tma_load
from ttgir.kernels.hopper import barriers

LANES = tl.constexpr(64)


@triton.jit(do_not_specialize=["laps", "stride", "bend", "shift", "hole"])
def walk(x, out, laps, stride, bend, shift, hole):
    """Lap `hole` reads only a quarter of its lanes."""
    lanes = tl.arange(0, LANES)
    total = tl.zeros([LANES], tl.float32)
    for lap in range(laps):
        at = (lap * stride + lap * lap * bend) >> shift
        total += tl.load(x + at + lanes, lanes < tl.where(lap == hole, LANES // 4, LANES), 0.0)  # the walk's load
    tl.store(out + lanes, total)


@triton.jit
def sparse_walk(x, out, flags, laps):
    lanes = tl.arange(0, LANES)
    total = tl.zeros([LANES], tl.float32)
    for lap in range(laps):
        if tl.load(flags + lap) != 0:
            total += tl.load(x + lap * LANES + lanes)
    tl.store(out + lanes, total)


@gluon.jit(do_not_specialize=["laps", "slot_hop", "barrier_hop", "laps_per_phase", "laps_per_tile", "peeks"])
def ring_walk(a, laps, slot_hop, barrier_hop, laps_per_phase, laps_per_tile, peeks):
    """With `peeks` it also waits on barriers that never flip, for the phase that a fresh one passes."""
    slots = gl.allocate_shared_memory(a.dtype, [4, 64, 64], a.layout)
    full, idle = barriers(4, 1), barriers(4, 1)
    total = gl.zeros([64, 64], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    for lap in range(laps):
        slot, barrier = slots.index(lap * slot_hop % 4), full.index(lap * barrier_hop % 4)
        mbarrier.expect(barrier, a.block_type.nbytes)
        tma_load(a, [0, lap * 64], barrier, slot)
        mbarrier.wait(barrier, (lap // laps_per_phase) & 1)
        mbarrier.wait(idle.index(lap % 4), 1, pred=peeks != 0)
        total = warpgroup_mma(slot, slot, total, use_acc=lap % laps_per_tile != 0)
    slots.index(0).store(total.to(a.dtype))


@gluon.jit
def _signaller(made, late, laps):
    for _ in range(laps):
        mbarrier.wait(made.index(0), 0)
        mbarrier.arrive(late)


@gluon.jit
def _maker(made, late):
    mbarrier.init(late, count=1)
    mbarrier.arrive(made.index(0))


@gluon.jit
def late_barrier(laps):
    """The loop's second barrier does not exist until its first wait has passed."""
    made, late = barriers(1, 1), gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    gl.warp_specialize([(_signaller, (made, late, laps)), (_maker, (made, late))], [1], [24])

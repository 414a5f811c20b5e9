"""The sm_90 mainloop. One or two warpgroups each keep a band of the tile's rows in registers.

Each is a partition of its own, because Triton puts a barrier across a whole partition before every arrival.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from tilegemm.kernels.epilogue import STAGING_BUFFERS, Output, finish
from tilegemm.kernels.operands import Ring, advance, loader, operands_in, slots_for
from tilegemm.kernels.queue import Queue, make_queue, receive
from tilegemm.kernels.record import now, record
from tilegemm.kernels.reduction import pass_on, wait_for_earlier
from tilegemm.kernels.schedulers.common import scheduler
from tilegemm.kernels.space import Space, Work

# A thread's registers after setmaxnreg. The three warpgroups start with 168 each, and 224 + 224 + 56 = 3 x 168.
CONSUMER_REGISTERS = gl.constexpr(224)
PRODUCER_REGISTERS = gl.constexpr(56)


@gluon.jit
def _free_last(ring: Ring, slot: gl.tensor, was_used: gl.tensor, V: gl.constexpr) -> None:
    last = gl.where(slot == 0, V.stages, slot) - 1
    mbarrier.arrive(ring.empty.index(last), pred=was_used)
    if V.multicasts:
        mbarrier.arrive(ring.empty_in_all.index(last), pred=was_used)


@gluon.jit
def _multiply(
    ring: Ring, slot: gl.tensor, phase: gl.tensor, work: Work, band: gl.constexpr, V: gl.constexpr
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """One wgmma group stays in flight, so a slot is freed once the next one's is issued."""
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [4, 1], [16, V.tile_n, 16], cga_layout=[[1, 0]] * (V.ctas - 1)
    )
    acc = warpgroup_mma_init(gl.zeros([V.band_rows, V.tile_n], gl.float32, layout))
    for step in range(work.k_begin, work.k_end):
        a, b = operands_in(ring, slot, band, V)
        mbarrier.wait(ring.full.index(slot), phase)
        acc = warpgroup_mma(a, b, acc, is_async=True)
        acc = warpgroup_mma_init(warpgroup_mma_wait(1, [acc]))
        _free_last(ring, slot, step > work.k_begin, V)
        slot, phase = advance(slot, phase, V.stages)
    total = warpgroup_mma_wait(0, [acc])
    _free_last(ring, slot, work.k_end > work.k_begin, V)
    return total, slot, phase


@gluon.jit
def consumer(ring: Ring, queue: Queue, out: Output, band: gl.constexpr, V: gl.constexpr) -> None:
    staging = slots_for(out.c, STAGING_BUFFERS)
    slot, phase, taken, turn = 0, 0, 0, 0
    work = receive(queue, taken, V)
    while work.idx >= 0:
        start = now(V)
        total, slot, phase = _multiply(ring, slot, phase, work, band, V)
        if V.reduces:
            wait_for_earlier(out.counters, work, band, V)
        turn = finish(out, staging, turn, work, total, band, 0, V)
        if V.reduces:
            pass_on(out.counters, work, band, V)
        if band == 0:
            record(out.records, work, start, V)
        taken += 1
        work = receive(queue, taken, V)
    tma.store_wait(0)


@gluon.jit
def cooperative(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    ring: Ring,
    out: Output,
    space: Space,
    state: gl.tuple,
    schedule: gl.constexpr,
    V: gl.constexpr,
) -> None:
    queue = make_queue(1 + V.bands, V)
    if V.bands == 1:
        gl.warp_specialize(
            [
                (consumer, (ring, queue, out, 0, V)),
                (loader, (a, b, ring, queue, V)),
                (scheduler, (schedule, space, queue, state, V)),
            ],
            [1, 1],
            [PRODUCER_REGISTERS, PRODUCER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (consumer, (ring, queue, out, 0, V)),
                (consumer, (ring, queue, out, 1, V)),
                (loader, (a, b, ring, queue, V)),
                (scheduler, (schedule, space, queue, state, V)),
            ],
            [4, 1, 1],
            [CONSUMER_REGISTERS, PRODUCER_REGISTERS, PRODUCER_REGISTERS],
        )

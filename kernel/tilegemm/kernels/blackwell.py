"""The sm_100 mainloop. One warp issues the MMAs into a ring of accumulators in TMEM, which hides the epilogue."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tilegemm.kernels.dialect import barriers, tmem_registers
from tilegemm.kernels.epilogue import Output, finish
from tilegemm.kernels.operands import Ring, advance, loader, operands_in, slots_for
from tilegemm.kernels.queue import Queue, make_queue, receive
from tilegemm.kernels.record import now, record
from tilegemm.kernels.reduction import settle_flags, wait_for_peers
from tilegemm.kernels.scales import read_scales
from tilegemm.kernels.schedulers.common import scheduler
from tilegemm.kernels.space import Space, Work

WORKER_REGISTERS = gl.constexpr(96)  # the epilogue can use no more than 255, so there are plenty


class Accumulators(NamedTuple):
    """A tile with no k-steps takes none: a pair's commit with no MMA before it is reported to miss the second CTA."""

    sums: gl.tuple
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor


@gluon.constexpr_function
def _tmem_layout(rows: int, columns: int, ctas: int) -> blackwell.TensorMemoryLayout:
    pair = {"cga_layout": [[1, 0]], "two_ctas": True} if ctas > 1 else {}
    return blackwell.TensorMemoryLayout((rows, columns), col_stride=1, **pair)


@gluon.jit
def _allocate(columns: gl.constexpr, V: gl.constexpr) -> blackwell.tensor_memory_descriptor:
    layout: gl.constexpr = _tmem_layout(V.tile_m, columns, V.ctas)
    return blackwell.allocate_tensor_memory(gl.float32, [V.acc_stages, V.band_rows, columns], layout)


@gluon.jit
def multiplier(ring: Ring, accumulators: Accumulators, queue: Queue, V: gl.constexpr) -> None:
    slot, phase, acc_slot, acc_phase, taken = 0, 0, 0, 1, 0
    work = receive(queue, taken, V)
    while work.idx >= 0:
        run = 1 if V.is_scaled else gl.maximum(1, work.k_end - work.k_begin)  # of k-steps that share an accumulator
        for first in range(work.k_begin, work.k_end, run):
            mbarrier.wait(accumulators.empty.index(acc_slot), acc_phase)
            for step in range(first, first + run):
                a, b = operands_in(ring, slot, 0, V)
                mbarrier.wait(ring.full.index(slot), phase)
                adds = step > first
                if len(b) > 1:
                    blackwell.tcgen05_mma(a, b[1], accumulators.sums[1].index(acc_slot), use_acc=adds, mbarriers=[])
                acc = accumulators.sums[0].index(acc_slot)
                blackwell.tcgen05_mma(a, b[0], acc, use_acc=adds, mbarriers=[ring.empty.index(slot)])
                slot, phase = advance(slot, phase, V.stages)
            blackwell.tcgen05_commit(accumulators.full.index(acc_slot))
            acc_slot, acc_phase = advance(acc_slot, acc_phase, V.acc_stages)
        taken += 1
        work = receive(queue, taken, V)


@gluon.jit
def _promoted(ring: Ring, accumulators: Accumulators, done: gl.tensor, work: Work, V: gl.constexpr) -> gl.tuple:
    """A tile's sums with scales, which the MMA cannot apply in fp32. Each k-step's product is taken out of TMEM.

    `done` counts the k-steps of earlier tiles.
    """
    layout: gl.constexpr = tmem_registers(accumulators.sums[0].index(0).slice(0, V.part_columns).type, gl.num_warps())
    zeros = gl.zeros([V.band_rows, V.part_columns], gl.float32, layout)
    totals = (zeros,)
    for _ in gl.static_range(V.part_columns, V.tile_n, V.part_columns):
        totals += (zeros,)
    for step in range(done, done + work.k_end - work.k_begin):
        slot, acc_slot, added = step % V.stages, step % V.acc_stages, ()
        mbarrier.wait(ring.full.index(slot), step // V.stages & 1)
        scales = read_scales(ring.scales, slot, totals[0], 0, V)
        mbarrier.arrive(ring.empty.index(slot))
        mbarrier.wait(accumulators.full.index(acc_slot), step // V.acc_stages & 1)
        for i in gl.static_range(len(totals)):
            product = accumulators.sums[0].index(acc_slot).slice(i * V.part_columns, V.part_columns).load(layout)
            added += (totals[i] + product * scales,)
        mbarrier.arrive(accumulators.empty.index(acc_slot))
        totals = added
    return totals


@gluon.jit
def epilogue(ring: Ring, accumulators: Accumulators, queue: Queue, out: Output, V: gl.constexpr) -> None:
    staging = slots_for(out.c, V.staging_buffers)
    slot, phase, done, taken, turn = 0, 0, 0, 0, 0  # deriving the first two from a count makes ptxas spill
    work = receive(queue, taken, V)
    while work.idx >= 0:
        start = now(V)
        has_sum = work.k_end > work.k_begin if V.axis == "k" else True
        if V.is_scaled:
            totals = _promoted(ring, accumulators, done, work, V)
            done = (done + work.k_end - work.k_begin) % (2 * V.stages * V.acc_stages)
        else:
            mbarrier.wait(accumulators.full.index(slot), phase, pred=has_sum)
        if V.reduces:
            wait_for_peers(out.workspace, work, 0, V)
        for first in gl.static_range(0, V.tile_n, V.part_columns):
            if V.is_scaled:
                sums = totals[first // V.part_columns]
            else:
                width = accumulators.sums[first // V.widths[0]].index(slot)
                sums = _read(width.slice(first % V.widths[0], V.part_columns), has_sum, V)
                if first + V.part_columns == V.tile_n:
                    mbarrier.arrive(accumulators.empty.index(slot), pred=has_sum)
            turn = finish(out, staging, turn, work, sums, 0, first, V)
        if V.reduces:
            settle_flags(out.workspace, work, 0, V)
        if has_sum:
            slot, phase = advance(slot, phase, V.acc_stages)
        record(out.records, work, start, V)
        taken += 1
        work = receive(queue, taken, V)
    tma.store_wait(0)


@gluon.jit
def _read(columns: blackwell.tensor_memory_descriptor, has_sum: gl.tensor, V: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = tmem_registers(columns.type, gl.num_warps())
    return columns.load(layout) if has_sum else gl.zeros([V.band_rows, V.part_columns], gl.float32, layout)


@gluon.jit
def tmem(
    a: tma.tensor_descriptor,
    b: gl.tuple,
    ring: Ring,
    out: Output,
    space: Space,
    state: gl.tuple,
    schedule: gl.constexpr,
    V: gl.constexpr,
) -> None:
    queue = make_queue(3, V)
    sums = (_allocate(V.widths[0], V),)
    if len(b) > 1:
        sums += (_allocate(V.widths[1], V),)
    acc_full = barriers(V.acc_stages, 1)
    acc_empty = barriers(V.acc_stages, 1, at_leader=True)
    accumulators = Accumulators(sums, acc_full, acc_empty)
    gl.warp_specialize(
        [
            (epilogue, (ring, accumulators, queue, out, V)),
            (loader, (a, b, out.fused, ring, queue, V)),
            (multiplier, (ring, accumulators, queue, V)),
            (scheduler, (schedule, space, queue, state, V)),
        ],
        [1, 1, 1],
        [WORKER_REGISTERS, WORKER_REGISTERS, WORKER_REGISTERS],
    )

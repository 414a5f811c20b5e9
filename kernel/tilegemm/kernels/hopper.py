"""The sm_90 mainloop. Warpgroups keep the sums in registers: each a band of a tile's rows, or every second tile.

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

from tilegemm.kernels.dialect import barriers
from tilegemm.kernels.epilogue import Output, finish
from tilegemm.kernels.operands import Ring, advance, loader, operands_in, slots_for
from tilegemm.kernels.queue import Queue, make_queue, receive
from tilegemm.kernels.record import now, record
from tilegemm.kernels.reduction import settle_flags, wait_for_peers
from tilegemm.kernels.scales import read_scales
from tilegemm.kernels.schedulers.common import scheduler
from tilegemm.kernels.space import Space, Work

# A thread's registers after setmaxnreg. 224 + 224 + 56 = 3 x 168, and 152 + 152 + 152 + 56 = 4 x 128.
ONE_OF_TWO, ONE_OF_THREE, PRODUCER = gl.constexpr(224), gl.constexpr(152), gl.constexpr(56)


@gluon.jit
def _zeros(columns: gl.constexpr, V: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [4, 1], [16, columns, 32 if V.is_scaled else 16], cga_layout=[[1, 0]] * (V.ctas - 1)
    )
    return gl.zeros([V.band_rows, columns], gl.float32, layout)


@gluon.jit
def _wait(pending: gl.constexpr, accs: gl.tuple) -> gl.tuple:
    """Leaves so many k-steps in flight. Each width's MMA is a commit group."""
    if len(accs) > 1:
        first, second = warpgroup_mma_wait(2 * pending, [accs[0], accs[1]])
        done = first, second
    else:
        done = (warpgroup_mma_wait(pending, [accs[0]]),)
    return done


@gluon.jit
def _free_last(ring: Ring, slot: gl.tensor, was_used: gl.tensor, V: gl.constexpr) -> None:
    last = gl.where(slot == 0, V.stages, slot) - 1
    mbarrier.arrive(ring.empty.index(last), pred=was_used)
    if V.multicasts:
        mbarrier.arrive(ring.empty_in_all.index(last), pred=was_used)


@gluon.jit
def _step(
    ring: Ring,
    slot: gl.tensor,
    phase: gl.tensor,
    accs: gl.tuple,
    adds: gl.constexpr,
    band: gl.constexpr,
    V: gl.constexpr,
) -> gl.tuple:
    a, b = operands_in(ring, slot, band, V)
    issued = ()
    mbarrier.wait(ring.full.index(slot), phase)
    for i in gl.static_range(len(b)):
        issued += (warpgroup_mma(a, b[i], accs[i], use_acc=adds, is_async=True),)
    return issued


@gluon.jit
def _issue(ring: Ring, slot: gl.tensor, phase: gl.tensor, work: Work, band: gl.constexpr, V: gl.constexpr) -> gl.tuple:
    """One k-step stays in flight, so a slot is freed once the next one's is issued.

    The first k-step overwrites the registers, so they need no zeroing, unless a group along K may have none.
    """
    accs, first = (_zeros(V.widths[0], V),), work.k_begin
    if len(ring.b) > 1:
        accs += (_zeros(V.widths[1], V),)
    if V.axis == "k":
        accs = [warpgroup_mma_init(each) for each in accs]
    else:
        accs, first = _step(ring, slot, phase, accs, False, band, V), first + 1
        slot, phase = advance(slot, phase, V.stages)
    for step in range(first, work.k_end):
        accs = [warpgroup_mma_init(each) for each in _wait(1, _step(ring, slot, phase, accs, True, band, V))]
        _free_last(ring, slot, step > work.k_begin if V.axis == "k" else True, V)
        slot, phase = advance(slot, phase, V.stages)
    return accs, slot, phase


@gluon.jit
def _promote(
    ring: Ring, slot: gl.tensor, phase: gl.tensor, work: Work, band: gl.constexpr, V: gl.constexpr
) -> gl.tuple:
    """The mainloop with scales. Each k-step's product is awaited, scaled and added, while the other band's runs."""
    total = _zeros(V.tile_n, V)
    for _ in range(work.k_begin, work.k_end):
        issued = _step(ring, slot, phase, (_zeros(V.tile_n, V),), False, band, V)
        scales = read_scales(ring.scales, slot, total, band, V)
        product = _wait(0, issued)[0]
        mbarrier.arrive(ring.empty.index(slot))
        total += product * scales
        slot, phase = advance(slot, phase, V.stages)
    return (total,), slot, phase


@gluon.jit
def consumer(
    ring: Ring, queue: Queue, turns: gl.shared_memory_descriptor, out: Output, rank: gl.constexpr, V: gl.constexpr
) -> None:
    """Two sides take `turns` at the tensor core, so that the epilogue of one overlaps the MMAs of the other."""
    band: gl.constexpr = rank % V.bands
    staging = slots_for(out.c, V.staging_buffers)
    slot, phase, taken, buffer = 0, 0, 0, 0
    work = receive(queue, taken, V)
    while work.idx >= 0:
        if V.sides == 1 or taken % 2 == rank:
            if V.sides > 1:
                mbarrier.wait(turns.index(rank), (taken // 2 + rank + 1) & 1)
            start = now(V)
            if V.is_scaled:
                sums, slot, phase = _promote(ring, slot, phase, work, band, V)
            else:
                accs, slot, phase = _issue(ring, slot, phase, work, band, V)
                if V.sides > 1:
                    mbarrier.arrive(turns.index(1 - rank))
                sums = _wait(0, accs)
                _free_last(ring, slot, work.k_end > work.k_begin, V)
            if V.reduces:
                wait_for_peers(out.workspace, work, band, V)
            for i in gl.static_range(len(sums)):
                buffer = finish(out, staging, buffer, work, sums[i], band, i * V.widths[0], V)
            if V.reduces:
                settle_flags(out.workspace, work, band, V)
            if band == 0:
                record(out.records, work, start, V)
        else:
            slot += work.k_end - work.k_begin
            slot, phase = slot % V.stages, phase ^ (slot // V.stages & 1)
        taken += 1
        work = receive(queue, taken, V)
    tma.store_wait(0)


@gluon.jit
def warpgroups(
    a: tma.tensor_descriptor,
    b: gl.tuple,
    ring: Ring,
    out: Output,
    space: Space,
    state: gl.tuple,
    schedule: gl.constexpr,
    V: gl.constexpr,
) -> None:
    consumers: gl.constexpr = V.bands * V.sides
    queue = make_queue(1 + consumers, V)
    turns = barriers(2, 1) if V.sides > 1 else ring.full  # a role's arguments cannot leave it out
    if consumers == 1:
        gl.warp_specialize(
            [
                (consumer, (ring, queue, turns, out, 0, V)),
                (loader, (a, b, out.fused, ring, queue, V)),
                (scheduler, (schedule, space, queue, state, V)),
            ],
            [1, 1],
            [PRODUCER, PRODUCER],
        )
    elif consumers == 2:
        gl.warp_specialize(
            [
                (consumer, (ring, queue, turns, out, 0, V)),
                (consumer, (ring, queue, turns, out, 1, V)),
                (loader, (a, b, out.fused, ring, queue, V)),
                (scheduler, (schedule, space, queue, state, V)),
            ],
            [4, 1, 1],
            [ONE_OF_TWO, PRODUCER, PRODUCER],
        )
    else:
        gl.warp_specialize(
            [
                (consumer, (ring, queue, turns, out, 0, V)),
                (consumer, (ring, queue, turns, out, 1, V)),
                (consumer, (ring, queue, turns, out, 2, V)),
                (loader, (a, b, out.fused, ring, queue, V)),
                (scheduler, (schedule, space, queue, state, V)),
            ],
            [4, 4, 1, 1],
            [ONE_OF_THREE, ONE_OF_THREE, PRODUCER, PRODUCER],
        )

"""The ring of shared-memory slots that carries A and B to the tensor core, and the warp that fills it."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from tilegemm.kernels.dialect import barriers, instruction, tma_load, wait_for_earlier_kernel
from tilegemm.kernels.fused import Fused
from tilegemm.kernels.queue import Queue, receive
from tilegemm.kernels.ragged import corner
from tilegemm.kernels.scales import ARRIVALS, copy_scales, scale_slots
from tilegemm.kernels.space import Work


class Ring(NamedTuple):
    """A stage has one slot of `a` for each band, and one in each of `b`, which has the tile's widths.

    The first CTA of a cluster multicasts B, so it also waits until the slot is `empty_in_all` of them.
    """

    a: gl.shared_memory_descriptor
    b: gl.tuple
    scales: gl.tuple
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    empty_in_all: gl.shared_memory_descriptor


@gluon.constexpr_function
def _stacked(count: int, box: list[int]) -> list[int]:
    return [count, *box]


@gluon.jit
def slots_for(descriptor: tma.tensor_descriptor, count: gl.constexpr) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(descriptor.dtype, _stacked(count, descriptor.block_shape), descriptor.layout)


@gluon.jit
def make_ring(a: tma.tensor_descriptor, b: gl.tuple, V: gl.constexpr) -> Ring:
    a_slots = slots_for(a, V.stages * V.bands)
    b_slots = [slots_for(each, V.stages) for each in b]
    scales = scale_slots(V) if V.is_scaled else ()
    operands_full = barriers(V.stages, 1 + ARRIVALS * V.is_scaled, at_leader=not V.multicasts)
    operands_empty = barriers(V.stages, V.readers)
    empty_in_all = barriers(V.stages, V.bands, at_leader=True) if V.multicasts else operands_empty
    fence_async_shared()  # TMA signals these barriers from the async proxy
    return Ring(a_slots, b_slots, scales, operands_full, operands_empty, empty_in_all)


@gluon.jit
def advance(slot: gl.tensor, phase: gl.tensor, stages: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    wraps = slot == stages - 1
    return gl.where(wraps, 0, slot + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def as_matrix(box: gl.shared_memory_descriptor, transposed: gl.constexpr) -> gl.shared_memory_descriptor:
    """Drops the leading axes that a descriptor for groups has."""
    rank: gl.constexpr = len(box.shape)
    if rank > 2:
        box = box.reshape([box.shape[rank - 2], box.shape[rank - 1]])
    if transposed:
        box = box.permute((1, 0))
    return box


@gluon.jit
def operands_in(ring: Ring, slot: gl.tensor, band: gl.constexpr, V: gl.constexpr) -> gl.tuple:
    """A band of A, and each width of B."""
    a = as_matrix(ring.a.index(slot * V.bands + band), V.a_transposed)
    return a, [as_matrix(slots.index(slot), V.b_transposed) for slots in ring.b]


@gluon.jit
def _load_stage(
    a: tma.tensor_descriptor,
    b: gl.tuple,
    fused: Fused,
    ring: Ring,
    slot: gl.tensor,
    phase: gl.tensor,
    work: Work,
    step: gl.tensor,
    V: gl.constexpr,
) -> None:
    full, k = ring.full.index(slot), step * V.tile_k
    mbarrier.wait(ring.empty.index(slot), phase)
    mbarrier.expect(full, V.stage_bytes)
    for band in gl.static_range(V.bands):
        at = corner(a, work, work.m * V.tile_m + band * V.band_rows, k, V.a_transposed)
        tma_load(a, at, full, ring.a.index(slot * V.bands + band))
    if V.multicasts:
        mbarrier.wait(ring.empty_in_all.index(slot), phase)
    for i in gl.static_range(len(b)):
        at = corner(b[i], work, k, work.n * V.tile_n + i * V.widths[0], V.b_transposed)
        if V.multicasts:
            tma_load(b[i], at, full, ring.b[i].index(slot), multicast=True)
        else:
            tma_load(b[i], at, full, ring.b[i].index(slot))
    if V.is_scaled:
        copy_scales(fused, ring.scales, slot, full, work, step, V)


@gluon.jit
def loader(a: tma.tensor_descriptor, b: gl.tuple, fused: Fused, ring: Ring, queue: Queue, V: gl.constexpr) -> None:
    """Other roles touch global memory only after they have been given operands, or by way of the scheduler's wait."""
    slot, phase, taken = 0, 1, 0  # a fresh barrier passes a wait for phase 1
    work = receive(queue, taken, V)
    wait_for_earlier_kernel()
    while work.idx >= 0:
        if V.throttles:
            mbarrier.arrive(queue.credit)
        for step in range(work.k_begin, work.k_end):
            _load_stage(a, b, fused, ring, slot, phase, work, step, V)
            slot, phase = advance(slot, phase, V.stages)
        taken += 1
        work = receive(queue, taken, V)
    instruction("griddepcontrol.launch_dependents")  # sooner, and its CTAs would only keep idle SMs from others

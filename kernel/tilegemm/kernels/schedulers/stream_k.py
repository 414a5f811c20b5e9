"""The last, partial wave and one full wave are shared out evenly by k-steps, as in CUTLASS. Other tiles stay whole.

Each cluster works out its own share, since only the device knows how many tiles the groups have. A piece waits only for
the first piece of clusters launched before its own, so the kernel ends however few SMs it gets.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.dialect import vector_layout
from tilegemm.kernels.queue import Queue, close, publish
from tilegemm.kernels.schedulers.common import Shares, count_work, work_at
from tilegemm.kernels.space import Space, piece_of


@gluon.jit
def _cut(unit: gl.tensor, units: gl.tensor, total: gl.tensor, k_steps: gl.tensor, fewest: gl.tensor) -> gl.tensor:
    """The first of the `total` steps that a unit runs. A sliver of a tile goes to the neighbour."""
    unit = gl.minimum(unit, units)
    cut = total // units * unit + total % units * unit // units  # total * unit may not fit 32 bits
    before = cut % k_steps
    after = k_steps - before
    return gl.where(gl.minimum(before, after) < fewest, gl.where(before <= after, cut - before, cut + after), cut)


@gluon.jit
def _add(x: gl.tensor, y: gl.tensor) -> gl.tensor:
    return x + y


@gluon.jit
def _own_unit(units: gl.tensor, total: gl.tensor, k_steps: gl.tensor, fewest: gl.tensor) -> gl.tensor:
    """A short unit can lose all its steps to its neighbours. Cluster w takes the w-th of those that are left."""
    unit = gl.program_id(0)
    if total < 2 * fewest * units:
        lanes = gl.arange(0, 32, vector_layout(1, 1, gl.num_ctas()))
        unit, kept = gl.to_tensor(0), 0
        for first in range(0, units, 32):
            begins = _cut(first + lanes, units, total, k_steps, fewest)
            keeps = (_cut(first + lanes + 1, units, total, k_steps, fewest) > begins).to(gl.int32)
            unit += gl.sum((kept + gl.associative_scan(keeps, 0, _add) <= gl.program_id(0)).to(gl.int32), 0)
            kept += gl.sum(keeps, 0)
    return unit


@gluon.jit
def _peers(
    unit: gl.tensor, first: gl.tensor, units: gl.tensor, total: gl.tensor, k_steps: gl.tensor, fewest: gl.tensor
) -> gl.tensor:
    """How many units before this one have steps from `first` on."""
    lanes, count, reaches = gl.arange(0, 32, vector_layout(1, 1, gl.num_ctas())), 0, True
    while reaches:
        ends = _cut(gl.maximum(unit - lanes, 0), units, total, k_steps, fewest)
        begins = _cut(gl.maximum(unit - lanes - 1, 0), units, total, k_steps, fewest)
        count += gl.sum(((ends > first) & (ends > begins)).to(gl.int32), 0)
        unit, reaches = unit - 32, gl.min(begins, 0) > first
    return count


@gluon.jit
def stream_k(space: Space, queue: Queue, shares: Shares, V: gl.constexpr) -> None:
    num_work, k_steps, workers, fewest = count_work(space, V), space.k_steps, shares.workers, shares.min_k_steps
    sent, shared = 0, 0
    if (num_work % workers != 0) & (k_steps > fewest):
        shared = gl.minimum(num_work, num_work % workers + workers)
        total = shared * k_steps
        units = gl.minimum(workers, total // fewest)
        unit = _own_unit(units, total, k_steps, fewest)
        begin, end = _cut(unit, units, total, k_steps, fewest), _cut(unit + 1, units, total, k_steps, fewest)
        while end > begin:  # last tile first, so that the piece which another cluster waits for comes early
            idx = (end - 1) // k_steps
            first, peers = idx * k_steps, 0
            if (begin > first) & (end == first + k_steps):
                peers = _peers(unit, first, units, total, k_steps, fewest)
            k_begin, place = gl.maximum(begin - first, 0), gl.program_id(0)  # a unit leaves at most one sum
            piece = piece_of(work_at(space, idx, V), k_begin, end - first, idx + unit, place, peers)
            sent = publish(queue, sent, piece, V)
            end = first
    for whole in range(shared + gl.program_id(0), num_work, gl.num_programs(0)):
        work = work_at(space, whole, V)
        sent = publish(
            queue, sent, piece_of(work, work.k_begin, work.k_end, whole + workers, work.place, work.peers), V
        )
    close(queue, sent, V)

"""What schedulers have in common."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels import space as tiles
from tilegemm.kernels.dialect import vector_layout, wait_for_earlier_kernel
from tilegemm.kernels.queue import Queue
from tilegemm.kernels.space import SEARCH_WIDTH, Space, Work


class Shares(NamedTuple):
    """How the host shares out the work. `workers` is how many clusters fit at once, and `counters` start at zero."""

    counters: gl.tensor
    workers: gl.tensor
    splits: gl.tensor
    min_k_steps: gl.tensor


@gluon.jit
def keep_shares(shares: Shares, V: gl.constexpr) -> Shares:
    return shares


@gluon.jit
def scheduler(schedule: gl.constexpr, space: Space, queue: Queue, state: gl.tuple, V: gl.constexpr) -> None:
    """The role. A partition cannot itself be a function that came as an argument."""
    if V.waits_early:
        wait_for_earlier_kernel()
    schedule(space, queue, state, V)


@gluon.jit
def _lanes() -> gl.tensor:
    return gl.arange(0, SEARCH_WIDTH, vector_layout(SEARCH_WIDTH // 32, 1, gl.num_ctas()))


@gluon.jit
def count_work(space: Space, V: gl.constexpr) -> gl.tensor:
    """The number of real tiles. It reads the groups' ends."""
    return tiles.count_work(space, _lanes(), V)


@gluon.jit
def work_at(space: Space, idx: gl.tensor, V: gl.constexpr) -> Work:
    """The tile with this id, in raster order. It has `group`, `m`, `n` and `k_steps`."""
    return tiles.work_at(space, idx, _lanes(), V)

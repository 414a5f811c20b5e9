"""A persistent grid whose clusters draw their tiles from a counter in global memory.

The first tile is drawn too, so a cluster that launches late holds no tile back.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.dialect import wait_for_earlier_kernel
from tilegemm.kernels.queue import Queue, acquire, close, publish
from tilegemm.kernels.schedulers.common import Shares, count_work, work_at
from tilegemm.kernels.space import Space


@gluon.jit
def atomic(space: Space, queue: Queue, shares: Shares, V: gl.constexpr) -> None:
    wait_for_earlier_kernel()
    idx = gl.atomic_add(shares.counters, 1, sem="relaxed")
    sent, num_work = 0, count_work(space, V)
    while idx < num_work:
        sent = publish(queue, sent, work_at(space, idx, V), V)
        acquire(queue, sent, V)
        idx = gl.atomic_add(shares.counters, 1, sem="relaxed")
    close(queue, sent, V)

"""Cluster w takes tiles w, w + grid, w + 2 grid, and so on. With a cluster for every id, that is `per-tile`."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.queue import Queue, close, publish
from tilegemm.kernels.schedulers.common import Shares, count_work, work_at
from tilegemm.kernels.space import Space


@gluon.jit
def static(space: Space, queue: Queue, shares: Shares, V: gl.constexpr) -> None:
    sent = 0
    for idx in range(gl.program_id(0), count_work(space, V), gl.num_programs(0)):
        sent = publish(queue, sent, work_at(space, idx, V), V)
    close(queue, sent, V)

"""Every tile in `splits` pieces along K, on neighbouring clusters of a persistent grid.

A piece waits only for clusters launched before its own, so the kernel ends however few SMs it gets.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tilegemm.kernels.queue import Queue, close, publish
from tilegemm.kernels.schedulers.common import Shares, count_work, work_at
from tilegemm.kernels.space import Space, piece_of


@gluon.jit
def split_k(space: Space, queue: Queue, shares: Shares, V: gl.constexpr) -> None:
    sent, splits = 0, shares.splits
    split = gl.program_id(0) % splits
    for idx in range(gl.program_id(0) // splits, count_work(space, V), gl.num_programs(0) // splits):
        work = work_at(space, idx, V)
        k_begin, k_end = work.k_steps * split // splits, work.k_steps * (split + 1) // splits
        # An empty split is skipped, but someone has to write the zeros of a tile with no k-steps.
        if (k_end > k_begin) | ((work.k_steps == 0) & (split == 0)):
            peers = gl.minimum(split, k_begin)
            piece = piece_of(work, k_begin, k_end, idx * splits + split, idx * (splits - 1) + peers, peers)
            sent = publish(queue, sent, piece, V)
    close(queue, sent, V)

"""Dao-AILab/quack@58cb592: a retiring worker cancels what is left, also after a cancel has failed.

A failure does not mean that the queue is empty, so real tiles are cancelled. PTX leaves the request itself undefined.
"""

from tilesim.designs import IN_ORDER, Skip
from tilesim.designs.schedulers.clc_drain import ClcDrain


class Fixed(ClcDrain):
    assumes = (IN_ORDER,)

    def steal(self, cta):
        space, out = self.kernel.tiles, self.queue.producer(cta)
        idx, phase = cta.cluster_idx, 0
        yield from out.acquire()
        while idx is not None and space.decode(idx):
            idx, phase = (yield from self.cancel(cta, phase)), phase ^ 1
            if idx is not None and space.decode(idx):
                yield from out.publish(space.decode(idx))
                yield from out.acquire()
        yield from out.close()
        yield from self.retire(cta, idx, phase)
        yield from out.tail()

    def retire(self, cta, last_idx, phase):
        if last_idx is not None:
            yield Skip(last_idx)
            yield from self.drain(cta, phase)


class Broken(Fixed):
    def retire(self, cta, last_idx, phase):
        yield from self.drain(cta, phase)

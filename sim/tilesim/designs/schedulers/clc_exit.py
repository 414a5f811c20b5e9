"""Work stealing with Cluster Launch Control that takes an empty tile for the end.

It is correct, since the hardware launches the remaining ids, but each empty one costs a whole cluster launch.
"""

from tilesim.designs import Cta, Program, Skip, Worker, WorkSharing
from tilesim.designs.schedulers.clc import Clc


class ClcExit(Clc):
    def tiles(self, cta: Cta, worker: Worker) -> Program:
        if (first := self.kernel.tiles.decode(cta.cluster_idx)) is not None:
            yield from self.queue.serve(cta, worker, first)

    def steal(self, cta: Cta) -> Program:
        yield from self.kernel.grid_wait()
        space = self.kernel.tiles
        if space.decode(cta.cluster_idx) is None:
            yield Skip(cta.cluster_idx)
            return
        out, phase = self.queue.producer(cta), 0
        yield from out.acquire()
        while (idx := (yield from self.cancel(cta, phase))) is not None:
            phase ^= 1
            yield self.search_groups()
            if (work := space.decode(idx)) is None:
                yield Skip(idx)
                break
            yield from out.publish(work)
            yield from out.acquire()
        yield from out.close()
        yield from out.tail()

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("steal", on_empty="exit")

"""A persistent grid whose clusters draw their tiles from a counter in global memory.

The first tile is drawn too. That costs one round trip, and a cluster that launches late holds no tile back.
"""

from tilesim.designs import AtomicAdd, Cta, Kernel, Program, Scheduler, TileQueue, Worker, WorkSharing


class Atomic(Scheduler):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.next_tile = kernel.counter("next_tile")
        self.queue = TileQueue(kernel)
        kernel.role("scheduler", self.draw, ranks=[0])

    def grid(self) -> int:
        return min(self.kernel.max_workers, self.kernel.tiles.num_ids)

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        return self.queue.serve(cta, worker, None)

    def draw(self, cta: Cta) -> Program:
        yield from self.kernel.grid_wait()
        space, out = self.kernel.tiles, self.queue.producer(cta)
        while True:
            yield from out.acquire()
            idx = yield AtomicAdd(self.next_tile, 1, relaxed=True)
            if idx >= space.num_work:
                break
            yield self.search_groups()
            yield from out.publish(space.work(idx))
        yield from out.close()
        yield from out.tail()

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("atomic")

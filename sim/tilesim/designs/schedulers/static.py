"""A persistent grid in which cluster w takes tiles w, w + grid, w + 2 grid, and so on."""

from tilesim.designs import Cta, Program, Scheduler, Worker, WorkSharing


class Static(Scheduler):
    def grid(self) -> int:
        return min(self.kernel.max_workers, self.kernel.tiles.num_ids)

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        space = self.kernel.tiles
        for idx in range(cta.cluster_idx, space.num_work, self.grid()):
            yield from worker.run(space.work(idx))
            yield self.search_groups()

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("stride")

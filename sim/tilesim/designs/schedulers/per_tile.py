"""One cluster for each tile id: the hardware's launch queue is the scheduler."""

from tilesim.designs import Cta, Program, Scheduler, Skip, Worker, WorkSharing


class PerTile(Scheduler):
    one_tile_each = True

    def grid(self) -> int:
        return self.kernel.tiles.num_ids

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        work = self.kernel.tiles.decode(cta.cluster_idx)
        if work is None:
            yield Skip(cta.cluster_idx)
        else:
            yield from worker.run(work)

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("launch")

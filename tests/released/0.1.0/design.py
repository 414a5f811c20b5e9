"""A user's scheduler that loses its last tile, once a cluster has more than one."""

from tilesim.designs import Scheduler


class Short(Scheduler):
    def grid(self):
        return min(self.kernel.max_workers, self.kernel.tiles.num_work)

    def tiles(self, cta, worker):
        space, grid = self.kernel.tiles, self.grid()
        for idx in range(cta.cluster_idx, max(grid, space.num_work - 1), grid):
            yield from worker.run(space.work(idx))

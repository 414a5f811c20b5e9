"""NVIDIA/cutlass#3497: the device pads each group's tiles to the swizzle, and the host's total does not."""

from tilesim.designs import Scheduler, Skip, Work


class Fixed(Scheduler):
    def padded(self, count):
        width = self.kernel.tiles.swizzle
        return -(-count // width) * width

    def host_total(self):
        space = self.kernel.tiles
        return sum(self.padded(rows) * self.padded(space.columns) for rows in space.rows)

    def grid(self):
        return min(self.kernel.max_workers, self.host_total())

    def tiles(self, cta, worker):
        for idx in range(cta.cluster_idx, self.host_total(), self.grid()):
            if work := self.decode(idx):
                yield from worker.run(work)
            else:
                yield Skip(idx)

    def decode(self, idx):
        space, cluster = self.kernel.tiles, self.kernel.cluster
        for group, (rows, steps) in enumerate(zip(space.rows, space.k_steps, strict=True)):
            height = self.padded(rows)
            if idx < height * self.padded(space.columns):
                strip, within = divmod(idx, space.swizzle * height)
                row, column = within // space.swizzle, strip * space.swizzle + within % space.swizzle
                is_real = row < rows and column < space.columns
                return Work(group, row * cluster.m, column * cluster.n, 0, steps, steps) if is_real else None
            idx -= height * self.padded(space.columns)
        return None


class Broken(Fixed):
    def host_total(self):
        return self.kernel.tiles.num_work

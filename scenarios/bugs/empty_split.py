"""facebookexperimental/triton#1141: split-K leaves the last split no k-steps, and the MMA role's first is peeled."""

from tilesim.designs.schedulers.split_k import SplitK


class Fixed(SplitK):
    def grid(self):
        return super().grid() // self.splits * self.splits  # each cluster keeps to one split

    def tiles(self, cta, worker):
        space = self.kernel.tiles
        first, split_idx = divmod(cta.cluster_idx, self.splits)
        for idx in range(first, space.num_work, self.grid() // self.splits):
            work = space.work(idx)
            length = -(-work.k_steps // self.splits)
            begin = split_idx * length
            yield from self.run_split(worker, work.piece(begin, min(begin + length, work.k_steps)))

    def run_split(self, worker, piece):
        if piece.num_steps > 0:
            yield from worker.run(piece)


class Broken(Fixed):
    def run_split(self, worker, piece):
        if piece.num_steps > 0:
            yield from worker.run(piece)
        elif not worker.is_loader:  # the peeled step comes before the loop's test
            yield from worker.run(piece.piece(piece.k_begin, piece.k_begin + 1))

"""Every tile in `splits` pieces along K, on neighbouring clusters of a persistent grid."""

from tilesim.designs import (
    ALL_RESIDENT,
    Cta,
    Kernel,
    NotApplicable,
    Program,
    Reduction,
    Scheduler,
    TileResult,
    Work,
    Worker,
    WorkSharing,
    split_range,
)


class SplitK(Scheduler):
    assumes = (ALL_RESIDENT,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        space, workers = kernel.tiles, kernel.max_workers
        filling = min(workers // max(1, space.num_work), max(space.k_steps) // kernel.options.min_k_steps, 8)
        self.splits = kernel.used["splits"] = kernel.options.splits or min(workers, max(2, filling))
        self.reduction = Reduction(kernel, None if self.splits > 1 else 0)
        if self.splits > workers:
            raise NotApplicable(f"{self.splits} splits need as many resident clusters, and {workers} fit")

    def grid(self) -> int:
        # A multiple of `splits`, so that a piece waits only for clusters launched before its own.
        return min(self.kernel.max_workers // self.splits, self.kernel.tiles.num_ids) * self.splits

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        space = self.kernel.tiles
        first, split_idx = divmod(cta.cluster_idx, self.splits)
        for idx in range(first, space.num_work, self.grid() // self.splits):
            work = space.work(idx)
            piece = work.piece(*split_range(work.k_steps, self.splits, split_idx))
            # Every role skips an empty split, but someone has to write the zeros of a tile with no k-steps.
            if piece.num_steps > 0 or (work.k_steps == 0 and split_idx == 0):
                yield from worker.run(piece)
            yield self.search_groups()

    def finish(self, cta: Cta, work: Work, result: TileResult) -> Program:
        return self.reduction.finish(work, result)

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("stride", splits=self.splits)

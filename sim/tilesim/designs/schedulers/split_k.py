"""Every tile in `splits` pieces along K, on a persistent grid.

`by-split` runs the first piece of every tile, and then the second, as CUTLASS does. `by-tile` runs a tile's pieces side
by side, so that each waits only for clusters launched before its own, and none hangs while SMs are held.
"""

from tilesim.designs import (
    ALL_RESIDENT,
    Cta,
    Kernel,
    NotApplicable,
    ParallelReduction,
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
        self.order = kernel.options.split_order or ("by-tile" if kernel.options.busy_sms else "by-split")
        kernel.used["split_order"] = self.order
        self.reduction = (
            ParallelReduction(kernel, space.num_work * (self.splits - 1))
            if kernel.options.reduction == "parallel" and type(self).tiles is SplitK.tiles
            else Reduction(kernel, None if self.splits > 1 else 0, atomic=self.order == "by-split")
        )
        if self.splits > workers:
            raise NotApplicable(f"{self.splits} splits need as many resident clusters, and {workers} fit")

    def grid(self) -> int:
        workers = self.kernel.max_workers
        unused = workers % self.splits if self.order == "by-tile" else 0
        return min(workers - unused, self.kernel.tiles.num_ids * self.splits)

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        space = self.kernel.tiles
        for place in range(cta.cluster_idx, space.num_work * self.splits, self.grid()):
            if self.order == "by-tile":
                idx, split_idx = divmod(place, self.splits)
            else:
                split_idx, idx = divmod(place, space.num_work)
            work = space.work(idx)
            piece = work.piece(*split_range(work.k_steps, self.splits, split_idx))
            # Every role skips an empty split, but someone has to write the zeros of a tile with no k-steps.
            if piece.num_steps > 0 or (work.k_steps == 0 and split_idx == 0):
                yield from worker.run(piece)
            yield self.search_groups()

    def finish(self, cta: Cta, work: Work, result: TileResult) -> Program:
        if isinstance(self.reduction, Reduction):
            return self.reduction.finish(work, result)
        cuts = {split_range(work.k_steps, self.splits, split_idx)[1] for split_idx in range(self.splits)}
        return self.reduction.finish(work, result, sorted(cuts))

    def work_sharing(self) -> WorkSharing:
        is_parallel = isinstance(self.reduction, ParallelReduction)
        return WorkSharing("stride", splits=self.splits, by_split=self.order == "by-split", parallel=is_parallel)

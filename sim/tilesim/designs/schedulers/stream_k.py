"""The last, partial wave and one full wave are shared out evenly by k-steps. The other tiles stay whole."""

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
    plan_stream_k,
)


class StreamK(Scheduler):
    assumes = (ALL_RESIDENT,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        space = kernel.tiles
        if kernel.problem.group_axis == "k":
            raise NotApplicable("it shares out tiles of one length, and groups along k differ in length")
        self.plan = plan_stream_k(space.num_work, space.k_steps[0], kernel.max_workers, kernel.options.min_k_steps)
        self.reduction = (
            ParallelReduction(kernel, self.plan.num_units)
            if kernel.options.reduction == "parallel" and type(self).tiles is StreamK.tiles
            else Reduction(kernel, self.plan.num_tiles)
        )

    def grid(self) -> int:
        return min(self.kernel.max_workers, max(self.kernel.tiles.num_ids, self.plan.num_units))

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        space = self.kernel.tiles
        for idx, k_begin, k_end in self.plan.pieces(cta.cluster_idx):
            yield from worker.run(space.work(idx).piece(k_begin, k_end))
            yield self.search_groups()
        for idx in range(self.plan.num_tiles + cta.cluster_idx, space.num_work, self.grid()):
            yield from worker.run(space.work(idx))
            yield self.search_groups()

    def finish(self, cta: Cta, work: Work, result: TileResult) -> Program:
        if isinstance(self.reduction, Reduction):
            return self.reduction.finish(work, result)
        return self.reduction.finish(work, result, self.plan.cuts_before(cta.cluster_idx))

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("stride", stream_k=self.plan, parallel=isinstance(self.reduction, ParallelReduction))

"""Blackwell's mainloop, after CUTLASS's sm100 kernel: a ring of accumulators in TMEM hides the epilogue."""

from __future__ import annotations

import functools

from tilesim.designs.epilogue import Epilogue, TileResult
from tilesim.designs.kernel import Kernel
from tilesim.designs.operands import OperandConsumer, OperandProducer, OperandRing
from tilesim.designs.parts import Pipeline, Worker
from tilesim.designs.ring import RingState
from tilesim.errors import InputError
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.state import Cta, Program
from tilesim.machine.tensor import Commit
from tilesim.work.tiles import Work

DEFAULT_ACC_STAGES = 4


class Tmem(Pipeline):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        if not kernel.gpu.is_blackwell:
            raise InputError(f"the tmem pipeline needs Blackwell; {kernel.gpu.name} takes cooperative or ping-pong")
        self.ctas_per_mma = 2 if kernel.pair_mma else 1
        self.acc_stages = kernel.used["acc_stages"] = _fit_accumulators(kernel)
        self.acc = kernel.accumulators("acc", self.acc_stages)
        self.acc_full = kernel.barriers("acc_full", self.acc_stages, 1)
        self.acc_empty = kernel.barriers("acc_empty", self.acc_stages, self.ctas_per_mma)
        self.epilogue = Epilogue(kernel)
        self.ring = OperandRing(kernel)
        self.worker("loader", functools.partial(OperandProducer, self.ring))
        self.worker("mma", self.mma_worker, ranks=range(0, kernel.cluster.size, self.ctas_per_mma))
        self.worker("epilogue", self.epilogue_worker, warps=4)

    def mma_worker(self, cta: Cta) -> Worker:
        return MmaWorker(self, cta)

    def epilogue_worker(self, cta: Cta) -> Worker:
        return EpilogueWorker(self, cta)


def _fit_accumulators(kernel: Kernel) -> int:
    gpu, columns = kernel.gpu, kernel.accumulator_columns
    fit, scales = (gpu.tmem_columns - kernel.scale_columns) // columns, kernel.scale_columns
    stages = kernel.options.acc_stages or max(1, min(fit, DEFAULT_ACC_STAGES))
    if stages > fit:
        raise InputError(
            f"{stages} x {columns} columns for tile {kernel.tile}{f' + {scales} for scales' * (scales > 0)} = "
            f"{stages * columns + scales}, over the {gpu.tmem_columns} columns of TMEM on {gpu.name}; "
            + (f"acc_stages = {fit} fits" if fit else "use a smaller tile")
        )
    return stages


class MmaWorker(Worker):
    def __init__(self, pipeline: Tmem, cta: Cta) -> None:
        self.pipeline, self.cta = pipeline, cta
        self.operands = OperandConsumer(pipeline.ring, cta)
        self.state = RingState(pipeline.acc_stages)

    def run(self, work: Work) -> Program:
        if work.num_steps <= 0:
            return
        pipeline, cta, state = self.pipeline, self.cta, self.state
        yield Wait(cta[pipeline.acc_empty, state.slot], state.phase ^ 1)
        yield from self.operands.mma(work, cta[pipeline.acc, state.slot])
        yield Commit(cta[pipeline.acc_full, state.slot], range(cta.rank, cta.rank + pipeline.ctas_per_mma))
        state.advance()

    def tail(self) -> Program:
        """Keeps the leader alive until its peer's releases have landed."""
        pipeline, state = self.pipeline, self.state
        for _ in range(state.stages if state.count and pipeline.ctas_per_mma > 1 else 0):
            yield Wait(self.cta[pipeline.acc_empty, state.slot], state.phase ^ 1)
            state.advance()


class EpilogueWorker(Worker):
    def __init__(self, pipeline: Tmem, cta: Cta) -> None:
        self.pipeline, self.cta = pipeline, cta
        self.state = RingState(pipeline.acc_stages)
        self.staging = pipeline.epilogue.state()

    def run(self, work: Work) -> Program:
        pipeline, cta, state = self.pipeline, self.cta, self.state
        acc, release = None, []
        if work.num_steps > 0:
            yield Wait(cta[pipeline.acc_full, state.slot], state.phase)
            leader = cta.rank - cta.rank % pipeline.ctas_per_mma
            acc, release = cta[pipeline.acc, state.slot], [Arrive(cta[pipeline.acc_empty, state.slot].at(leader))]
            state.advance()
        result = TileResult(pipeline.epilogue, self.staging, cta, cta.tile(work), acc, release)
        yield from pipeline.finish(cta, work, result)

    def tail(self) -> Program:
        return self.pipeline.epilogue.tail()

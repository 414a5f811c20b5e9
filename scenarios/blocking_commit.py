"""The TMEM pipeline, with an MMA role that waits for each tile's MMAs to finish."""

from tilesim.designs import MmaWorker, Tmem, Wait


class BlockingMma(MmaWorker):
    def run(self, work):
        slot, phase = self.state.slot, self.state.phase
        yield from super().run(work)
        if work.num_steps:
            yield Wait(self.cta[self.pipeline.acc_full][slot], phase)


class BlockingCommit(Tmem):
    def mma_worker(self, cta):
        return BlockingMma(self, cta)

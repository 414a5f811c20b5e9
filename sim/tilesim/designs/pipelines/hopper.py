"""Hopper's warp-specialised mainloops, after CUTLASS's sm90 kernels. Accumulators are registers."""

from __future__ import annotations

import functools

from tilesim.designs.epilogue import Epilogue, TileResult
from tilesim.designs.kernel import Kernel
from tilesim.designs.operands import OperandConsumer, OperandProducer, OperandRing
from tilesim.designs.parts import Pipeline, Worker
from tilesim.errors import InputError
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.state import Cta, Program
from tilesim.work.tiles import Work

MAX_ACC_REGISTERS = 208  # of a thread's 255
WARPGROUP_ROWS = 64


class _Hopper(Pipeline):
    def __init__(self, kernel: Kernel, name: str, consumers: int, warpgroups: int) -> None:
        super().__init__(kernel)
        tile, threads = kernel.tile, 128 * warpgroups
        if kernel.gpu.is_blackwell:
            raise InputError(f"the {name} pipeline uses Hopper's wgmma; {kernel.gpu.name} takes pipeline tmem")
        product = kernel.promotes * WARPGROUP_ROWS * tile.n * warpgroups  # each promotes 64 rows at a time
        product += product // 2 * kernel.problem.is_swapped  # and then holds a scale for each of its columns
        if tile.m * tile.n + product > threads * MAX_ACC_REGISTERS:
            promoting = f" and {product // threads} more for a k-step's product" * kernel.promotes
            raise InputError(
                f"a {tile.m}x{tile.n} accumulator over the {threads} threads of a {name} consumer takes "
                f"{tile.m * tile.n // threads} registers each{promoting}, over the {MAX_ACC_REGISTERS} free; "
                "use a smaller tile"
            )
        self.acc = kernel.accumulators("acc", consumers)
        kernel.resources.registers += product * consumers
        # DeepGEMM's measured kernel waits for each tile's store, which holds its warps as a direct store does.
        awaits_stores = kernel.promotes and "epilogue" not in kernel.options.model_fields_set
        self.epilogue = Epilogue(kernel, "direct" if awaits_stores else None)
        self.ring = OperandRing(kernel, warpgroups)
        self.worker("loader", functools.partial(OperandProducer, self.ring), warps=4)


class Cooperative(_Hopper):
    """The consumer warpgroups share each tile, so the tensor core idles while they are in the epilogue."""

    def __init__(self, kernel: Kernel) -> None:
        warpgroups = 2 if kernel.tile.m % 128 == 0 else kernel.tile.m // 64
        super().__init__(kernel, "cooperative", 1, warpgroups)
        self.worker("consumer", self.consumer, warps=4 * warpgroups)

    def consumer(self, cta: Cta) -> Worker:
        return CooperativeConsumer(self, cta)


class CooperativeConsumer(Worker):
    def __init__(self, pipeline: _Hopper, cta: Cta) -> None:
        self.pipeline, self.cta = pipeline, cta
        self.operands = OperandConsumer(pipeline.ring, cta)
        self.staging = pipeline.epilogue.state()

    def run(self, work: Work) -> Program:
        pipeline, cta = self.pipeline, self.cta
        acc = cta[pipeline.acc, 0] if work.num_steps > 0 else None
        if acc:
            yield from self.operands.mma(work, acc)
            yield from self.operands.mma_tail()
        result = TileResult(pipeline.epilogue, self.staging, cta, cta.tile(work), acc)
        yield from pipeline.finish(cta, work, result)

    def tail(self) -> Program:
        return self.pipeline.epilogue.tail()


class PingPong(_Hopper):
    """Two warpgroups take alternate tiles and turns, so that one's epilogue overlaps the other's MMAs."""

    can_reduce = False

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, "ping-pong", 2, 1)
        self.mma_turn = kernel.barriers("mma_turn", 2)
        self.store_turn = kernel.barriers("store_turn", 2)
        for side in range(2):
            self.worker(f"consumer{side}", functools.partial(self.consumer, side), warps=4)

    def consumer(self, side: int, cta: Cta) -> Worker:
        return PingPongConsumer(self, side, cta)


class PingPongConsumer(Worker):
    def __init__(self, pipeline: PingPong, side: int, cta: Cta) -> None:
        self.pipeline, self.side, self.cta = pipeline, side, cta
        self.operands = OperandConsumer(pipeline.ring, cta)
        self.staging = pipeline.epilogue.state()
        self.tiles_seen = 0
        self.phase = side ^ 1  # side 0 has the first turn

    def run(self, work: Work) -> Program:
        pipeline, cta, side = self.pipeline, self.cta, self.side
        self.tiles_seen += 1
        if self.tiles_seen % 2 == side:
            self.operands.skip(work)
            return
        mma_turn, store_turn = cta[pipeline.mma_turn], cta[pipeline.store_turn]
        acc = cta[pipeline.acc, side] if work.num_steps > 0 else None

        yield Wait(mma_turn[side], self.phase)
        if acc:
            yield from self.operands.mma(work, acc)
        yield Arrive(mma_turn[side ^ 1])
        if acc:
            yield from self.operands.mma_tail()

        yield Wait(store_turn[side], self.phase)
        result = TileResult(pipeline.epilogue, self.staging, cta, cta.tile(work), acc)
        yield from pipeline.finish(cta, work, result)
        yield from pipeline.epilogue.tail()
        yield Arrive(store_turn[side ^ 1])
        self.phase ^= 1

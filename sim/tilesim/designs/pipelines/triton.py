"""The mainloop that Triton's compiler makes of a plain `tl.dot` loop: all warps load, multiply and store in turn."""

from __future__ import annotations

import math

from tilesim.designs.epilogue import Epilogue, TileResult
from tilesim.designs.kernel import Kernel
from tilesim.designs.operands import index_fetch, promoted_sums, scales_among
from tilesim.designs.parts import Pipeline, Worker
from tilesim.designs.ring import RingState
from tilesim.errors import InputError
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.copies import Load
from tilesim.machine.groups import MmaWait
from tilesim.machine.instructions import COPY_BYTES, LOOP_INSTRUCTIONS, Instructions, Issue, multiply_instructions
from tilesim.machine.op import Op
from tilesim.machine.repeat import Repeat
from tilesim.machine.resources import KIB, MAX_REGISTERS, kib, registers_of
from tilesim.machine.state import Cta, Program
from tilesim.machine.tensor import Commit, Mma
from tilesim.machine.values import Block
from tilesim.results.run import RingShape
from tilesim.work.problem import ceil_div
from tilesim.work.tiles import Work

DEFAULT_STAGES = 3
MIN_COPY_BYTES = 4  # `cp.async` moves no less
# Counted in the SASS of such kernels, for one warp: a k-step's barriers, and a tile's place and pointers.
LOOP_BARRIERS, TILE_INSTRUCTIONS = 2, 120
SCALE_BARRIERS = 3  # more of them: before each load of scales, and between their copies to TMEM
PROMOTION_INSTRUCTIONS = 2  # for each sum: a product with its row's scale, and an FMA with its column's
# Likewise a thread's registers beside its sums: the fewest; or some, and more for each pointer that it keeps.
MIN_REGISTERS, LOOP_REGISTERS, POINTER_REGISTERS, MAX_FRAGMENT_REGISTERS = 26, 16, 3, 48
MAX_TMEM_READ_REGISTERS = 128


class Triton(Pipeline):
    """A ring of `slots`, of which `lag` hold MMAs that are still in flight while the rest are being loaded.

    A barrier for each slot stands for `cp.async`'s groups. In a persistent kernel, a `staged` epilogue has a buffer of
    its own for the whole tile, so the next tile's first loads go before it, as in a flattened loop.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        options, tile, gpu = kernel.options, kernel.tile, kernel.gpu
        self.warps = kernel.used["num_warps"] = options.num_warps or (8 if tile.m * tile.n > 128 * 128 else 4)
        self.by_tma, kernel.used["loads"] = options.loads == "tma", options.loads
        if self.warps.bit_count() > 1:
            raise InputError(f"num_warps must be a power of two, not {self.warps}")
        if kernel.cluster.size > 1:
            raise InputError(f"the triton pipeline has one CTA in a cluster, not {kernel.cluster}")
        if self.by_tma and kernel.problem.gather:
            raise InputError("the triton pipeline gathers rows through pointers; leave out loads = tma")
        if kernel.scale_columns and self.warps < 4:
            raise InputError(f"a block-scaled MMA needs at least 4 warps, not {self.warps}")
        is_async = tile.m % 64 == 0 and self.warps >= 4
        kernel.mma = kernel.mma._replace(unit="async" if is_async else "mma.sync", warps=self.warps)
        kernel.rows = {name: rows._replace(by_tma=self.by_tma) for name, rows in kernel.rows.items()}

        stages = kernel.used["stages"] = options.stages or DEFAULT_STAGES
        is_aligned = all(rows.alignment >= MIN_COPY_BYTES for rows in kernel.rows.values())
        stages = stages if is_aligned and max(kernel.tiles.k_steps) > 1 else 1  # or else nothing is pipelined
        self.lag = int(is_async and stages > 1 and not kernel.promotes)
        self.slots = max(1, stages - 1 + is_async)
        sizes = {x.name: x.nbytes(getattr(tile, x.axis), tile.k) for x in kernel.problem.operands}
        self.step_bytes = sum(sizes.values())
        self.operands = {name: kernel.buffers(name.lower(), self.slots, size) for name, size in sizes.items()}
        self.scales = scales_among(self.operands)
        kernel.resources.tmem_columns += kernel.scale_columns
        self.full = kernel.barriers("full", self.slots)
        self.done = kernel.barriers("mma_done", self.slots) if gpu.is_blackwell else None
        self.acc = kernel.accumulators("acc")
        kind = options.epilogue if "epilogue" in options.model_fields_set else "staged" if self.by_tma else "direct"
        self.epilogue = Epilogue(kernel, kind)
        self.loads_first = self.epilogue.staged and not kernel.one_tile_each
        self.worker("warps", self.warps_worker, warps=self.warps)

        widths = {name: min(COPY_BYTES, rows.alignment, rows.nbytes) for name, rows in kernel.rows.items()}
        copies = 0 if self.by_tma else sum(ceil_div(sizes[name], 32 * self.warps * widths[name]) for name in sizes)
        self._fit_shared_memory()
        self.spilled_bytes = self._fit_registers(copies)
        if self.spilled_bytes:
            kernel.used["spilled_bytes"] = self.spilled_bytes
        multiply = multiply_instructions(kernel.mma, self.spilled_bytes)
        others = LOOP_INSTRUCTIONS + (kernel.promotes and PROMOTION_INSTRUCTIONS * promoted_sums(kernel, self.warps))
        barriers = LOOP_BARRIERS + SCALE_BARRIERS * bool(kernel.scale_columns)
        self.multiplying = multiply._replace(alu=multiply.alu + others, barriers=barriers)
        self.stepping = self.multiplying._replace(copies=multiply.copies + copies)
        self.starting = Instructions(self.warps, TILE_INSTRUCTIONS, copies=copies * (self.slots - self.lag))
        kernel.ring = RingShape(stages, [(size, 1) for size in sizes.values()], self.stepping)

    def warps_worker(self, cta: Cta) -> Worker:
        return TritonWorker(self, cta)

    def _fit_shared_memory(self) -> None:
        kernel, ring = self.kernel, self.slots * self.step_bytes
        staging = self.epilogue.staged * math.ceil(kernel.tile.m * kernel.tile.n * kernel.problem.out_element_bytes)
        kernel.resources.smem_bytes = taken = ring + staging if self.loads_first else max(ring, staging)
        if taken > kernel.gpu.smem_per_cta_kib * KIB:
            epilogue = f" + {kib(taken - ring)} epilogue" * (taken > ring)
            raise InputError(
                f"{self.slots} slots x {kib(self.step_bytes)}{epilogue} = {kib(taken)}, over the "
                f"{kernel.gpu.smem_per_cta_kib} KiB of {kernel.gpu.name}; use fewer stages or a smaller tile"
            )

    def _fit_registers(self, copies: int) -> int:
        """Gives the bytes that each thread spills."""
        kernel, threads = self.kernel, 32 * self.warps
        mma, resources = kernel.mma, kernel.resources
        sums = ceil_div(mma.m * mma.n, threads)
        needed = max(MIN_REGISTERS, LOOP_REGISTERS + POINTER_REGISTERS * copies)
        if mma.unit == "mma.sync":
            resources.tmem_columns = 0
            needed += min(MAX_FRAGMENT_REGISTERS, math.ceil(mma.fragment_bytes / 256))
        needed += min(sums, MAX_TMEM_READ_REGISTERS) if resources.tmem_columns else sums
        needed += sums * kernel.promotes
        given = min(needed, MAX_REGISTERS, kernel.gpu.registers_per_sm // threads)
        resources.registers = registers_of(given, self.warps)
        return 4 * (needed - given)


class TritonWorker(Worker):
    is_loader = True

    def __init__(self, pipeline: Triton, cta: Cta) -> None:
        self.pipeline, self.cta = pipeline, cta
        self.loading, self.multiplying = RingState(pipeline.slots), RingState(pipeline.slots)
        self.staging = pipeline.epilogue.state()
        self.unstored: Work | None = None

    def run(self, work: Work) -> Program:
        pipeline, steps = self.pipeline, max(0, work.num_steps)
        ahead = min(steps, pipeline.slots - pipeline.lag)
        yield Issue(pipeline.starting)
        yield from index_fetch(pipeline.kernel)
        if ahead:
            yield Repeat(self._load(work, work.k_begin), ahead)
            self.loading.advance(ahead)
        yield from self._store()
        if steady := steps - ahead:
            lap = [*self._multiply(False), Issue(pipeline.stepping), *self._load(work, work.k_begin + ahead)]
            yield Repeat(lap, steady)
            self.loading.advance(steady)
            self.multiplying.advance(steady)
        if ahead:
            yield Repeat([*self._multiply(steady > 0), Issue(pipeline.multiplying)], ahead)
            self.multiplying.advance(ahead)
            if pipeline.lag:
                yield self._await_mmas(0, self.multiplying.count)
        self.unstored = work
        if not pipeline.loads_first:
            yield from self._store()

    def tail(self) -> Program:
        yield from self._store()
        if self.pipeline.epilogue.staged:
            yield from self.pipeline.epilogue.tail()

    def _load(self, work: Work, k: int) -> list[Op]:
        pipeline, cta, slot = self.pipeline, self.cta, self.loading.slot
        (group, m, n), full = cta.tile(work), cta[pipeline.full, slot]
        blocks = {
            slots: Block(name, group, m if name[-1] == "A" else n, k) for name, slots in pipeline.operands.items()
        }
        return [
            Arrive(full, tx=pipeline.step_bytes),
            *(Load(cta[slots, slot], full, block) for slots, block in blocks.items()),
        ]

    def _multiply(self, accumulate: bool) -> list[Op]:
        """A slot is free once these have run: the MMA's own or, with a `lag`, the one before."""
        pipeline, cta, state = self.pipeline, self.cta, self.multiplying
        a, b = (cta[pipeline.operands[name], state.slot] for name in "AB")
        scales = [cta[slots, state.slot] if slots else None for slots in pipeline.scales]
        mma = Mma(cta[pipeline.acc, 0], a, b, accumulate, scales=scales)
        ops = [Wait(cta[pipeline.full, state.slot], state.phase), mma]
        if pipeline.done:
            ops.append(Commit(cta[pipeline.done, state.slot]))
        return [*ops, self._await_mmas(pipeline.lag, state.count + 1)]

    def _await_mmas(self, pending: int, issued: int) -> Op:
        if not self.pipeline.done:
            return MmaWait(pending)
        laps, slot = divmod(issued - pending - 1, self.pipeline.slots)
        return Wait(self.cta[self.pipeline.done, slot], laps & 1)

    def _store(self) -> Program:
        pipeline, cta, work, self.unstored = self.pipeline, self.cta, self.unstored, None
        if work is not None:
            acc = cta[pipeline.acc, 0] if work.num_steps > 0 else None
            yield from pipeline.finish(cta, work, TileResult(pipeline.epilogue, self.staging, cta, cta.tile(work), acc))

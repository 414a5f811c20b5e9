"""The ring of shared-memory slots that carries A and B from the loader to the tensor core."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilesim.designs.kernel import BARRIER_BYTES, Kernel
from tilesim.designs.parts import Worker
from tilesim.designs.ring import RingState
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.control import ReadScalars
from tilesim.machine.copies import Load
from tilesim.machine.groups import MmaWait
from tilesim.machine.instructions import LOOP_INSTRUCTIONS, MMA_SETUP, Instructions, Issue
from tilesim.machine.op import Op, expect
from tilesim.machine.repeat import Repeat
from tilesim.machine.resources import KIB, kib
from tilesim.machine.state import Accumulator, Buffer, Cta, Program, Shared
from tilesim.machine.tensor import Commit, Mma
from tilesim.machine.values import Block
from tilesim.results.run import RingShape
from tilesim.work.dtypes import DTYPES
from tilesim.work.problem import Operand
from tilesim.work.tiles import Work

COLUMN_SCALE_INSTRUCTIONS = 0.75  # swapped, each of a thread's columns has a scale to load and multiply, for two sums
SCHEDULER_BYTES = 896  # kept free for a scheduler's barriers and responses


class _Feed(NamedTuple):
    """What the CTA of one rank loads of one operand: slice `part` of a slot, for the `ranks` that share it."""

    operand: Operand
    slots: Shared[list[Buffer]]
    part: int
    ranks: range | None


class OperandRing:
    """Declares the slots, in the shared memory that is still free. Declare the epilogue's buffers first.

    In a cluster each CTA loads a slice of each operand and multicasts it. `scales` are A's and B's, where they have
    any. On Hopper, `warpgroups` share each MMA, and `promotion` is what their warps do after it with `fp8-block`.
    """

    def __init__(self, kernel: Kernel, warpgroups: int = 1) -> None:
        tile, cluster, operands = kernel.tile, kernel.cluster, kernel.problem.operands
        self.kernel, self.pair = kernel, kernel.pair_mma
        ctas_per_mma = 2 if self.pair else 1
        rows = {x: getattr(tile, x.axis) // (ctas_per_mma if x.name == "B" else 1) for x in operands}
        parts = {x: len(self._sharing(0, x)) for x in operands}
        if any(rows[x] % parts[x] for x in operands):
            raise InputError(f"cluster {cluster} cannot multicast tile {tile}: its rows do not divide among the CTAs")
        if any(parts[x] > 1 and not kernel.rows[x.name].by_tma for x in operands):
            raise InputError(f"cluster {cluster} would multicast the gathered rows, and only TMA can; use another")
        sizes = {x: x.nbytes(rows[x], tile.k) for x in operands}
        kernel.resources.tmem_columns += kernel.scale_columns
        self.warpgroups, self.promotion = warpgroups, _promotion(kernel, 4 * warpgroups) if kernel.promotes else None
        self.stages = kernel.used["stages"] = _fit_stages(kernel, sum(sizes.values()))
        kernel.ring = RingShape(self.stages, [(size // parts[x], parts[x]) for x, size in sizes.items()])
        self.tx = sum(sizes.values()) * ctas_per_mma
        slots = {x: kernel.buffers(x.name.lower(), self.stages, size, parts[x]) for x, size in sizes.items()}
        self.a, self.b = slots[operands[0]], slots[operands[1]]
        self.scales = scales_among({x.name: each for x, each in slots.items()})
        self.full = kernel.barriers("full", self.stages, 1)
        self.empty = kernel.barriers("empty", self.stages, parts[operands[0]] + parts[operands[1]] - 1)
        by_axis = sorted(operands, key=lambda operand: operand.axis)  # scales miss L2 when their operand does
        self.feeds = [[self._feed(rank, x, slots[x]) for x in by_axis] for rank in range(cluster.size)]
        self.released = [self.feeding(rank) for rank in range(cluster.size)]

    def _feed(self, rank: int, operand: Operand, slots: Shared[list[Buffer]]) -> _Feed:
        ranks = self._sharing(rank, operand)
        return _Feed(operand, slots, ranks.index(rank), ranks if len(ranks) > 1 else None)

    def _sharing(self, rank: int, operand: Operand) -> range:
        """Each CTA of a pair needs all of B's scales."""
        if operand.name == "SFB":
            height = self.kernel.cluster.m
            return range(rank - rank % height, rank - rank % height + height)
        return self.sharing_a(rank) if operand.axis == "m" else self.sharing_b(rank)

    def sharing_a(self, rank: int) -> range:
        cluster = self.kernel.cluster
        return range(rank % cluster.m, cluster.size, cluster.m)

    def sharing_b(self, rank: int) -> range:
        """The ranks that hold the same B, or in a pair the same half of it."""
        height = self.kernel.cluster.m
        first = rank - rank % height
        return range(first + rank % 2, first + height, 2) if self.pair else range(first, first + height)

    def feeding(self, rank: int) -> list[int]:
        """The ranks whose loads land in the slots that this CTA's MMA reads."""
        ranks = (rank, rank ^ 1) if self.pair else (rank,)
        return sorted({peer for own in ranks for peer in (*self.sharing_a(own), *self.sharing_b(own))})


def scales_among(slots: dict[str, Shared[list[Buffer]]]) -> list[Shared[list[Buffer]] | None]:
    return [slots.get("SFA"), slots.get("SFB")] * (len(slots) > 2)


def promoted_sums(kernel: Kernel, warps: int) -> float:
    """Those of each thread in a k-step."""
    return math.prod(kernel.tile) / DTYPES[kernel.problem.dtype].block / 32 / warps


def _promotion(kernel: Kernel, warps: int) -> Instructions:
    """An FMA for each sum. With no MMA of their own in flight, the warps hide none of a k-step's other work."""
    per_sum = 1 + COLUMN_SCALE_INSTRUCTIONS * kernel.problem.is_swapped
    return Instructions(warps, per_sum * promoted_sums(kernel, warps) + MMA_SETUP + LOOP_INSTRUCTIONS)


def weight_scales_cycles(gpu: Gpu) -> float:
    """Warps that promote begin a tile by fetching its weights' scales, and meet to share them."""
    return gpu.load_latency_cycles + gpu.dram_extra_cycles + gpu.sync_cycles


def index_fetch(kernel: Kernel) -> list[Op]:
    """A tile's gathered rows cannot be asked for until their indices have arrived."""
    return [ReadScalars(kernel.gpu.load_latency_cycles)] if kernel.problem.gather else []


def _fit_stages(kernel: Kernel, stage_bytes: int) -> int:
    gpu, asked = kernel.gpu, kernel.options.stages
    fewest = 1 if gpu.is_blackwell else 2
    if asked is not None and asked < fewest:
        raise InputError("Hopper frees a slot only once the next MMA is issued, so it needs at least 2 stages")
    taken = kernel.resources.smem_bytes
    fit = max(0, (gpu.smem_per_cta_kib * KIB - taken - SCHEDULER_BYTES) // (stage_bytes + 2 * BARRIER_BYTES))
    stages = asked or max(fit, fewest)
    if stages > fit:
        epilogue = taken // KIB * KIB
        barriers = -(-(taken - epilogue + SCHEDULER_BYTES + stages * 2 * BARRIER_BYTES) // KIB) * KIB
        raise InputError(
            f"{stages} stages x {kib(stage_bytes)} + {kib(epilogue)} epilogue + {kib(barriers)} barriers = "
            f"{kib(stages * stage_bytes + epilogue + barriers)}, over the {gpu.smem_per_cta_kib} KiB of {gpu.name}; "
            + (f"{fit} stages fit" if fit >= fewest else "use a smaller tile")
        )
    return stages


class OperandProducer(Worker):
    """The loader."""

    is_loader = True

    def __init__(self, ring: OperandRing, cta: Cta) -> None:
        self.ring, self.cta, self.state = ring, cta, RingState(ring.stages)

    def run(self, work: Work) -> Program:
        ring, cta, state = self.ring, self.cta, self.state
        group, m, n = cta.tile(expect(work, Work, "a worker's work"))
        if (steps := work.num_steps) <= 0:
            return
        yield from index_fetch(ring.kernel)
        full = cta[ring.full, state.slot]
        lap: list[Op] = [Wait(cta[ring.empty, state.slot], state.phase ^ 1)]
        if not (ring.pair and cta.rank & 1):  # a pair's leader counts both CTAs' bytes
            lap.append(Arrive(full, tx=ring.tx))
        for operand, slots, part, ranks in ring.feeds[cta.rank]:
            block = Block(operand.name, group, m if operand.axis == "m" else n, work.k_begin)
            lap.append(Load(cta[slots, state.slot].parts[part], full, block, ranks, ring.pair))
        yield Repeat(lap, steps)
        state.advance(steps)

    def tail(self) -> Program:
        """Keeps the CTA alive until every release has landed."""
        ring, state = self.ring, self.state
        if state.count:
            yield Repeat([Wait(self.cta[ring.empty, state.slot], state.phase ^ 1)], ring.stages)
            state.advance(ring.stages)


class OperandConsumer:
    """The side of the ring that issues MMAs. Of a pair, only the leader has one."""

    def __init__(self, ring: OperandRing, cta: Cta) -> None:
        self.ring, self.cta, self.state = ring, cta, RingState(ring.stages)

    def skip(self, work: Work) -> None:
        """Passes over the slots of a tile that another consumer takes."""
        self.state.advance(work.num_steps)

    def mma(self, work: Work, acc: Accumulator) -> Program:
        """Multiplies `work`, which has at least one k-step, into `acc`. The last MMA is still in flight on return.

        A warpgroup that promotes waits for each of its MMAs. Where there are several, one's runs meanwhile.
        """
        ring, cta, state, steps = self.ring, self.cta, self.state, work.num_steps
        if ring.kernel.gpu.is_blackwell:
            release = Commit(cta[ring.empty, state.slot], ring.released[cta.rank])
            yield Repeat([*self._multiplying(acc, False), release], steps)
            state.advance(steps)
            return
        promoting = [Issue(ring.promotion)] if ring.promotion else []
        yield from [ReadScalars(weight_scales_cycles(ring.kernel.gpu))] * len(promoting)
        if promoting and ring.warpgroups == 1:
            freeing = [Arrive(cta[ring.empty, state.slot].at(rank)) for rank in ring.released[cta.rank]]
            yield Repeat([*self._multiplying(acc, False), MmaWait(0), *freeing, *promoting], steps)
            state.advance(steps)
            return
        yield from self._multiplying(acc, False)
        state.advance()
        if steps > 1:  # one wgmma stays in flight, and the slot before it is free
            yield Repeat([*self._multiplying(acc, True), MmaWait(1), *self._releasing(), *promoting], steps - 1)
            state.advance(steps - 1)

    def mma_tail(self) -> Program:
        """Hopper: waits for the tile's last MMA and frees its slot."""
        promotion = self.ring.promotion
        if not promotion or self.ring.warpgroups > 1:
            yield MmaWait(0)
            yield from self._releasing()
            yield from [Issue(promotion)] if promotion else ()

    def _multiplying(self, acc: Accumulator, accumulate: bool) -> list[Op]:
        ring, cta, slot = self.ring, self.cta, self.state.slot
        scales = [cta[slots, slot] if slots else None for slots in ring.scales]
        mma = Mma(acc, cta[ring.a, slot], cta[ring.b, slot], accumulate, ring.pair, scales)
        return [Wait(cta[ring.full, slot], self.state.phase), mma]

    def _releasing(self) -> list[Op]:
        """Frees the slot before the current one."""
        empty = self.cta[self.ring.empty, (self.state.slot - 1) % self.ring.stages]
        return [Arrive(empty.at(rank)) for rank in self.ring.released[self.cta.rank]]

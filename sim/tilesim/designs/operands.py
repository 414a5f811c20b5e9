"""The ring of shared-memory slots that carries A and B from the loader to the tensor core."""

from __future__ import annotations

from tilesim.designs.kernel import BARRIER_BYTES, Kernel
from tilesim.designs.parts import Worker
from tilesim.designs.resources import KIB, kib
from tilesim.designs.ring import RingState
from tilesim.errors import InputError
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.copies import Load
from tilesim.machine.op import Op, expect
from tilesim.machine.spans import LoadSpan, MmaSpan, RingShape, TailSpan
from tilesim.machine.state import Accumulator, Barrier, Buffer, Cta, Program
from tilesim.machine.tensor import Commit, Mma, MmaWait
from tilesim.machine.values import Block
from tilesim.work.tiles import Work

SCHEDULER_BYTES = 896  # kept free for a scheduler's barriers and responses

_ProducerSlot = tuple[list[Wait], Arrive, Buffer, Buffer, Barrier]
_ConsumerSlot = tuple[list[Wait], Buffer, Buffer, list[Op]]


class OperandRing:
    """Declares the slots, in the shared memory that is still free. Declare the epilogue's buffers first.

    In a cluster each CTA loads a slice of each operand and multicasts it. At `tile` detail a tile's loads and MMAs
    are each one op; otherwise they are spelt out k-step by k-step.
    """

    def __init__(self, kernel: Kernel) -> None:
        tile, cluster, element = kernel.tile, kernel.cluster, kernel.problem.element_bytes
        self.kernel, self.pair = kernel, kernel.pair_mma
        self.coarse = kernel.options.detail == "tile"
        ctas_per_mma = 2 if self.pair else 1
        a_parts, b_parts = cluster.n, cluster.m // ctas_per_mma
        a_bytes, b_bytes = tile.m * tile.k * element, tile.n // ctas_per_mma * tile.k * element
        if tile.m % a_parts or tile.n // ctas_per_mma % b_parts:
            raise InputError(f"cluster {cluster} cannot multicast tile {tile}: its rows do not divide among the CTAs")
        self.stages = kernel.used["stages"] = _fit_stages(kernel, a_bytes + b_bytes)
        self.shape = kernel.ring = RingShape(self.stages, a_bytes, b_bytes, a_parts, b_parts)
        self.tx = (a_bytes + b_bytes) * ctas_per_mma
        self.a = kernel.buffers("a", self.stages, a_bytes, a_parts)
        self.b = kernel.buffers("b", self.stages, b_bytes, b_parts)
        self.full = kernel.barriers("full", self.stages, 1)
        self.empty = kernel.barriers("empty", self.stages, a_parts + b_parts - 1)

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
        self.slots: list[_ProducerSlot] = []

    def run(self, work: Work) -> Program:
        ring, cta, state = self.ring, self.cta, self.state
        if ring.coarse:
            if expect(work, Work, "a worker's work").num_steps > 0:
                yield LoadSpan(ring.shape, state.count, work)
                state.advance(work.num_steps)
            return
        group, m, n = cta.tile(expect(work, Work, "a worker's work"))
        slots = self.slots = self.slots or [self._slot(i) for i in range(ring.stages)]
        to_a, to_b = (
            ranks if len(ranks) > 1 else None for ranks in (ring.sharing_a(cta.rank), ring.sharing_b(cta.rank))
        )
        arms = not (ring.pair and cta.rank & 1)  # a pair's leader counts both CTAs' bytes
        for k in range(work.k_begin, work.k_end):
            wait_empty, arm, a, b, full = slots[state.slot]
            yield wait_empty[state.phase]
            if arms:
                yield arm
            yield Load(a, full, Block("A", group, m, k), to_a, ring.pair)
            yield Load(b, full, Block("B", group, n, k), to_b, ring.pair)
            state.advance()

    def _slot(self, i: int) -> _ProducerSlot:
        """What is the same on every lap is made once, since making ops is much of a k-step's cost."""
        ring, cta = self.ring, self.cta
        a = cta[ring.a][i].parts[ring.sharing_a(cta.rank).index(cta.rank)]
        b = cta[ring.b][i].parts[ring.sharing_b(cta.rank).index(cta.rank)]
        full, empty = cta[ring.full][i], cta[ring.empty][i]
        return [Wait(empty, phase ^ 1) for phase in (0, 1)], Arrive(full, tx=ring.tx), a, b, full

    def tail(self) -> Program:
        """Keeps the CTA alive until every release has landed."""
        ring, state = self.ring, self.state
        if ring.coarse:
            if state.count:
                yield TailSpan(ring.shape, state.count)
            return
        for _ in range(ring.stages if state.count else 0):
            yield Wait(self.cta[ring.empty][state.slot], state.phase ^ 1)
            state.advance()


class OperandConsumer:
    """The side of the ring that issues MMAs. Of a pair, only the leader has one."""

    def __init__(self, ring: OperandRing, cta: Cta) -> None:
        self.ring, self.cta, self.state = ring, cta, RingState(ring.stages)
        self.slots: list[_ConsumerSlot] = []

    def skip(self, work: Work) -> None:
        """Passes over the slots of a tile that another consumer takes."""
        self.state.advance(work.num_steps)

    def mma(self, work: Work, acc: Accumulator) -> Program:
        """Multiplies `work`, which has at least one k-step, into `acc`. The last MMA is still in flight on return."""
        ring, state = self.ring, self.state
        if ring.coarse:
            yield MmaSpan(ring.shape, state.count, work, acc, ring.pair)
            state.advance(work.num_steps)
            return
        slots = self.slots = self.slots or [self._slot(i) for i in range(ring.stages)]
        commits, all_but_one = ring.kernel.gpu.is_blackwell, MmaWait(1)
        for k in range(work.k_begin, work.k_end):
            wait_full, a, b, release = slots[state.slot]
            yield wait_full[state.phase]
            yield Mma(acc, a, b, k > work.k_begin, ring.pair)
            if commits:
                yield from release
            elif k > work.k_begin:  # one wgmma stays in flight, and the slot before it is free
                yield all_but_one
                yield from slots[state.slot - 1][3]
            state.advance()

    def _slot(self, i: int) -> _ConsumerSlot:
        ring, cta = self.ring, self.cta
        full, empty, ranks = cta[ring.full][i], cta[ring.empty][i], ring.feeding(cta.rank)
        is_blackwell = ring.kernel.gpu.is_blackwell
        release: list[Op] = [Commit(empty, ranks)] if is_blackwell else [Arrive(empty.at(rank)) for rank in ranks]
        return [Wait(full, phase) for phase in (0, 1)], cta[ring.a][i], cta[ring.b][i], release

    def mma_tail(self) -> Program:
        """Hopper: waits for the tile's last MMA and frees its slot."""
        yield MmaWait(0)
        if not self.ring.coarse:
            yield from self.slots[self.state.slot - 1][3]

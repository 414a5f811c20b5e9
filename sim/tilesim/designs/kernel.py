"""The kernel that a design declares itself in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, Protocol

from tilesim.errors import InputError, NotApplicable
from tilesim.gpus import Gpu
from tilesim.machine.barriers import check_count
from tilesim.machine.dependence import GridWait
from tilesim.machine.launch import Assumption, Before, Launch, MmaShape, RoleSpec, Rows
from tilesim.machine.resources import BASE_REGISTERS, Resources
from tilesim.machine.state import (
    Accumulator,
    Barrier,
    Buffer,
    Counter,
    Cta,
    Descriptor,
    GlobalArray,
    GlobalBuffer,
    NamedBarrier,
    Overlap,
    Program,
    Ring,
    Shared,
    Token,
)
from tilesim.results.run import RingShape
from tilesim.work.config import cluster_of, rest_n_of, tile_of
from tilesim.work.dtypes import DTYPES, require_supported
from tilesim.work.options import Options
from tilesim.work.problem import Operand, ceil_div, problem_of
from tilesim.work.tiles import TileSpace, TransposedSpace

BARRIER_BYTES = 8
TMEM_LANES = 128


class PipelineTraits(Protocol):
    """What a scheduler may ask of the pipeline."""

    num_workers: int
    can_reduce: bool


class Kernel:
    """One launch of a design. It holds the problem and the configuration, and collects what the design declares.

    `grid` is the number of clusters to launch. `used` holds the choices that the design made for itself, such as its
    stage count, for the output to show. `ring` is the shape of its `OperandRing`, if it has one. A protocol that
    multiplies nothing sets `stores_output` to false.
    """

    pipeline: PipelineTraits
    scheduler: object  # a `Scheduler`, which `scheduler_of` gives as one

    def __init__(self, gpu: Gpu, options: Options) -> None:
        self.gpu, self.options = gpu, options
        self.problem = problem_of(options)
        require_supported(options.dtype, gpu)
        self.tile = tile_of(options, self.problem, gpu.is_blackwell)
        self.cluster = cluster_of(options, gpu)
        self.pair_mma = options.pair_mma
        bits, rest_n = DTYPES[self.problem.dtype].bits, rest_n_of(options, self.tile)
        self.mma = MmaShape(*self.tile, bits, self.pair_mma, rest_n=rest_n)
        space = TransposedSpace if self.problem.is_transposed else TileSpace
        self.tiles: TileSpace = space(
            self.problem, self.tile, self.cluster, options.raster, options.swizzle, options.group_m
        )
        self.rows = {operand.name: self._rows_of(operand) for operand in self.problem.operands}
        self.grid: int | None = None
        self.one_tile_each = False
        self.used: dict[str, object] = {}
        self.resources = Resources(gpu)
        self.roles: list[RoleSpec] = []
        self.assumptions: set[Assumption] = set()
        self.invariants: list[Callable[[Any], object]] = []
        self.ring: RingShape | None = None
        self.has_workspace = False
        self.needs_clearing = True  # whether the host zeroes the flags of that workspace before a launch
        self.workspace_bytes = 0  # as far as the design knows them beforehand; they compete for L2
        self.stores_output = True

    def _rows_of(self, operand: Operand) -> Rows:
        problem, tile, layout = self.problem, self.tile, self.options.layout
        if operand.is_scale:  # libraries lay a k-step's out side by side
            return Rows(128)
        if layout[not operand.is_input] == "k":
            extent, sizes = tile.k, problem.ks
        else:
            extent, sizes = getattr(tile, operand.axis), problem.sizes_along(operand.axis)
        alignment = math.gcd(128, operand.nbytes(1, math.gcd(*sizes)))
        return Rows(operand.nbytes(1, extent), alignment, not (problem.gather and operand.is_input))

    @property
    def max_workers(self) -> int:
        """The clusters of a persistent grid: what the GPCs hold at one CTA per SM, capped by `num_sms`."""
        size, cap = self.cluster.size, self.options.num_sms
        if cap is None:
            return self.gpu.max_clusters(size)
        if cap < size:
            raise InputError(f"num_sms = {cap} leaves no room for a cluster of {size}")
        self.used["num_sms"] = cap
        return min(self.gpu.max_clusters(size), cap // size)

    def require_clc(self) -> None:
        if not self.gpu.is_blackwell:
            raise NotApplicable(f"Cluster Launch Control needs Blackwell, and {self.gpu.name} is a Hopper GPU")

    def grid_wait(self) -> Program:
        """With `pdl`, waits for the kernel before. A role needs that before it decodes a group or touches global
        memory other than weights. A pipeline's workers begin with it."""
        if self.options.pdl:
            yield GridWait()

    def role(
        self, name: str, program: Callable[[Cta], Program], *, warps: int = 1, ranks: Iterable[int] | None = None
    ) -> None:
        """Runs the generator `program(cta)` in every CTA, or in those of `ranks`."""
        if any(spec.name == name for spec in self.roles):
            raise ValueError(f"there is a role named {name!r} already")
        chosen = sorted(set(range(self.cluster.size) if ranks is None else ranks))
        if chosen and not 0 <= chosen[0] <= chosen[-1] < self.cluster.size:
            raise ValueError(f"ranks {chosen} do not fit a cluster of {self.cluster.size}")
        self.resources.warps += _positive(warps, "a role's warps")
        self.resources.registers += 32 * warps * BASE_REGISTERS
        self.roles.append(RoleSpec(name, program, chosen))

    def assume(self, *assumptions: Assumption) -> None:
        self.assumptions.update(map(Assumption, assumptions))

    def invariant(self, holds: Callable[[Any], object]) -> None:
        """A function of a finished run's `History`, which `check` holds the design to."""
        self.invariants.append(holds)

    def barrier(self, name: str, count: int | None = 1) -> Shared[Barrier]:
        """An mbarrier that expects `count` arrivals a phase. With `None`, a role has to `Init` it."""
        expected = self._reserve_barriers(1, count)
        return Shared(name, lambda shared, cta: Barrier(shared, cta, None, expected))

    def barriers(self, name: str, stages: int, count: int | None = 1) -> Shared[list[Barrier]]:
        expected = self._reserve_barriers(stages, count)
        return Ring(name, stages, lambda shared, cta, i: Barrier(shared, cta, i, expected))

    def _reserve_barriers(self, stages: int, count: int | None) -> int:
        self.resources.smem_bytes += _positive(stages, "stages") * BARRIER_BYTES
        return 0 if count is None else check_count(count)

    def named_barrier(self, name: str, count: int) -> Shared[NamedBarrier]:
        """A named barrier that `count` roles meet at."""
        _positive(count, "a named barrier's count")
        self.resources.named_barriers += 1
        return Shared(name, lambda shared, cta: NamedBarrier(shared, cta, None, count))

    def buffer(self, name: str, nbytes: int) -> Shared[Buffer]:
        """Shared memory for one value."""
        self.resources.smem_bytes += _positive(nbytes, "a buffer's bytes")
        return Shared(name, lambda shared, cta: Buffer(shared, cta, None, nbytes))

    def buffers(self, name: str, stages: int, nbytes: int, parts: int = 1) -> Shared[list[Buffer]]:
        """A ring of buffers, each in `parts` slices for multicast."""
        self.resources.smem_bytes += _positive(stages, "stages") * _positive(nbytes, "a buffer's bytes")
        if nbytes % _positive(parts, "parts"):
            raise ValueError(f"{nbytes} bytes do not divide into {parts} parts")
        return Ring(name, stages, lambda shared, cta, i: Buffer(shared, cta, i, nbytes, parts))

    @property
    def accumulator_columns(self) -> int:
        """TMEM columns of one accumulator."""
        return ceil_div(self.tile.m, TMEM_LANES) * self.tile.n

    @property
    def scale_columns(self) -> int:
        """TMEM columns of a k-step's scales. A word of each of 128 rows takes 4, since each warp has a copy."""
        dtype, tile = DTYPES[self.problem.dtype], self.tile
        if not dtype.block or self.promotes:
            return 0
        return 4 * (ceil_div(tile.m, TMEM_LANES) + ceil_div(tile.n, TMEM_LANES)) * (tile.k // dtype.least_depth)

    @property
    def promotes(self) -> bool:
        """Whether each k-step's product is scaled in registers, and added to a second accumulator there."""
        return self.problem.dtype == "fp8-block" and (not self.gpu.is_blackwell or self.options.pipeline == "triton")

    def accumulators(self, name: str, stages: int = 1, overlap: int = 0) -> Shared[list[Accumulator]]:
        """One tile's accumulator for each stage: in TMEM on Blackwell, in registers on Hopper.

        In TMEM, the last `overlap` columns of each stage are also the first of the next.
        """
        if self.gpu.is_blackwell:
            self.resources.tmem_columns += _positive(stages, "stages") * self.accumulator_columns
        else:
            self.resources.registers += _positive(stages, "stages") * self.tile.m * self.tile.n
        if overlap and stages > 1:
            return self._overlapping(name, stages, overlap)
        return Ring(name, stages, lambda shared, cta, i: Accumulator(shared, cta, i))

    def _overlapping(self, name: str, stages: int, overlap: int) -> Shared[list[Accumulator]]:
        columns = self.accumulator_columns
        if not self.gpu.is_blackwell:
            raise NotApplicable(f"accumulators can overlap only in TMEM, and {self.gpu.name} is a Hopper GPU")
        if 2 * _positive(overlap, "an overlap") > columns:
            raise NotApplicable(f"an overlap of {overlap} is over half of the {columns} columns of tile {self.tile}")
        self.resources.tmem_columns -= (stages - 1) * overlap
        self.resources.overlapping_columns += (stages - 1) * overlap
        share = Fraction(overlap, columns)
        seams = Ring(name, stages - 1, lambda _, cta, i: Token(f"the overlap of {name}[{i}] and {name}[{i + 1}]", cta))

        def make(shared: Shared[Any], cta: Cta, i: int) -> Accumulator:
            acc = Accumulator(shared, cta, i)
            ends = (i - 1, Fraction(0), share), (i, 1 - share, Fraction(1))
            acc.overlaps = [
                Overlap(cta[seams, seam], begin, end) for seam, begin, end in ends if 0 <= seam < stages - 1
            ]
            return acc

        return Ring(name, stages, make)

    def descriptor(self, name: str, group: int | None = None) -> Shared[Descriptor]:
        """A TMA descriptor for each CTA, which points at `group`. With `None`, a role has to `SetDescriptor` first."""
        first = _index_or_none(group)
        return Shared(name, lambda shared, cta: Descriptor(shared, cta, None, first))

    def descriptors(self, name: str, stages: int, group: int | None = None) -> Shared[list[Descriptor]]:
        first = _index_or_none(group)
        _positive(stages, "stages")
        return Ring(name, stages, lambda shared, cta, i: Descriptor(shared, cta, i, first))

    def counter(self, name: str, value: int | None = 0) -> Counter:
        """One integer in global memory, which starts at `value`. With `None`, a `SetFlag` must come before any read."""
        return Counter(name, _index_or_none(value))

    def counters(self, name: str, value: int | None = 0) -> GlobalArray[Counter]:
        """Such integers under any keys."""
        first = _index_or_none(value)
        return GlobalArray(name, lambda key: Counter(key, first))

    @property
    def partial_bytes(self) -> int:
        """One tile's sum in fp32."""
        return 4 * self.tile.m * self.tile.n

    def workspace(self, name: str, nbytes: int | None = None) -> GlobalArray[GlobalBuffer]:
        """Global buffers under any keys, by default of one tile's fp32 partial sum."""
        size = self.partial_bytes if nbytes is None else _positive(nbytes, "a buffer's bytes")
        self.has_workspace = True
        return GlobalArray(name, lambda key: GlobalBuffer(key, size))

    def launch(self, before: Before | None = None) -> Launch:
        """What the design has declared, checked and ready for the machine."""
        if self.grid is None or operator.index(self.grid) < 0:
            raise ValueError(f"the grid must be a number of clusters, not {self.grid}")
        for rank in range(self.cluster.size):
            if not any(rank in spec.ranks for spec in self.roles):
                raise ValueError(f"the design gives CTA {rank} no role")
        self.resources.check()
        problem = self.problem
        footprint = {operand.name: problem.bytes_read(operand) for operand in problem.operands}
        return Launch(
            self.roles,
            int(self.grid),
            self.cluster,
            self.resources,
            frozenset(self.assumptions),
            self.mma,
            footprint | {"C": problem.out_bytes, "workspace": self.workspace_bytes},
            self.tiles,
            self.stores_output,
            self.has_workspace,
            rows=self.rows,
            needs_clearing=self.needs_clearing,
            inputs=[operand.name for operand in problem.operands if operand.is_input],
            before=before or Before(),
            is_dependent=self.options.pdl,
        )


def _index_or_none(value: int | None) -> int | None:
    return None if value is None else operator.index(value)


def _positive(value: int, what: str) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{what} must be at least 1, not {value}")
    return value

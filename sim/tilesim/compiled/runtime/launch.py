"""A translated kernel, and one call of it as the machine takes that."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.compiled.runtime.memo import Sharing
from tilesim.compiled.runtime.memory import GlobalMemory
from tilesim.compiled.runtime.partitions import Crew
from tilesim.compiled.runtime.regions import RegionMap
from tilesim.compiled.runtime.shapes import Shape
from tilesim.compiled.runtime.state import Body, Run, Steps, Warps
from tilesim.compiled.runtime.tensor import Dot
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.launch import ALL_RESIDENT, IN_ORDER, Assumption, Launch, RoleSpec
from tilesim.machine.resources import Resources, registers_of
from tilesim.machine.sites import Site
from tilesim.work.config import ClusterShape, check_cluster

MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_CTAS = 1_000_000


@dataclass(frozen=True, eq=False)
class Binary:
    """A compiled kernel's name, and what one CTA of it takes from an SM. `registers` are a thread's."""

    name: str
    is_gluon: bool
    ctas: int
    warps: int
    registers: int
    spilled_bytes: int
    smem_bytes: int
    tmem_columns: int
    is_cooperative: bool


@dataclass(frozen=True)
class Code:
    """What a front end makes of a kernel. Each of `parameters` turns an argument into what `kernel` takes.

    `arithmetic` is on if it was asked for, or if the kernel steers by its own results.
    """

    compiled: Binary
    kernel: Body
    parameters: Sequence[Callable[[GlobalMemory, str, Any], Any]]
    lines: list[tuple[Site, ...]]
    crew: Crew
    roles: list[str]
    dots: list[Dot]
    tmem_bytes: int
    arithmetic: bool
    spins: bool
    reads_clock: bool
    multipliers: int  # the partitions that share a tile's MMAs
    compared: tuple[int, ...] = ()  # the constants that it compares loaded integers with

    @property
    def main_dot(self) -> Dot | None:
        return max(self.dots, key=lambda dot: math.prod(dot.shape[:3]), default=None)


class Call:
    """Each `start` gives a fresh run of it from its initial memory. The GPU holds `seats` of its clusters at once."""

    def __init__(self, code: Code, grid: Shape, arguments: Iterable[tuple[str, Any]], gpu: Gpu, is_checked: bool):
        compiled = code.compiled
        if not all(0 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
            raise InputError(f"{compiled.name} has the grid {grid}; a GPU takes from 0 up to {MAX_GRID}")
        self.code, self.grid, self.clusters = code, grid, math.prod(grid)
        if (ctas := self.clusters * compiled.ctas) > MAX_CTAS:
            raise InputError(f"{compiled.name} launches {ctas:,} CTAs, over the limit of {MAX_CTAS:,}")
        self.cluster = check_cluster(ClusterShape(compiled.ctas, 1), gpu)
        registers = registers_of(compiled.registers, compiled.warps)
        self.resources = Resources(gpu, compiled.smem_bytes, compiled.tmem_columns, registers, compiled.warps)
        self.seats = gpu.max_clusters(compiled.ctas) * self.resources.occupancy
        if compiled.is_cooperative and self.clusters > self.seats:
            raise InputError(
                f"a cooperative grid of {self.clusters} does not fit: {gpu.name} holds {self.seats} at once"
            )
        self.memory = GlobalMemory()
        self.arguments = [take(self.memory, *given) for given, take in zip(arguments, code.parameters, strict=True)]
        self.sizes = compiled.smem_bytes, code.tmem_bytes
        self.region_map = RegionMap(*self.sizes) if is_checked else None
        self._sharing, self._has_run = Sharing(), False
        self.decodes_garbage = False

    @property
    def assumptions(self) -> frozenset[Assumption]:
        """A grid that spins needs to be resident whole or, if it does not fit, to launch in order."""
        if not self.code.spins or self.code.compiled.is_cooperative:
            return frozenset()
        return frozenset([ALL_RESIDENT if self.clusters <= self.seats else IN_ORDER])

    def start(self, repeats: bool = False) -> tuple[Run, Launch]:
        code, crew = self.code, self.code.crew
        self.memory.restore()
        tracker = AccessTracker(self.region_map, code.compiled.is_gluon) if self.region_map else None
        run = Run(self.grid, self.memory, self.sizes, tracker, self._sharing)
        run.prints, run.repeats, self._has_run = not self._has_run, repeats and not tracker, True
        run.decodes_garbage = self.decodes_garbage
        lives: list[Callable[[Warps], Steps]] = [lambda w: crew.lead(w, code.kernel, self.arguments)]
        lives += [functools.partial(crew.serve, idx=idx) for idx in range(crew.workers)]
        programs: list[Any] = [functools.partial(Warps, run, lines=code.lines, life=life) for life in lives]
        roles = [RoleSpec(*named, range(self.cluster.size)) for named in zip(code.roles, programs, strict=True)]
        return run, self.launch(roles)

    def launch(self, roles: Sequence[RoleSpec]) -> Launch:
        dot, nbytes = self.code.main_dot, sum(len(allocation.bytes) for allocation in self.memory.allocations.values())
        shape = self.clusters, self.cluster, self.resources, self.assumptions, dot.shape if dot else None
        return Launch(roles, *shape, {"C": nbytes}, has_workspace=self.code.spins)

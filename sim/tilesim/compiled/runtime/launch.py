"""A translated kernel, and one call of it as the machine takes that."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilesim.compiled.runtime.dependence import Dependence
from tilesim.compiled.runtime.memo import Sharing
from tilesim.compiled.runtime.memory import GlobalMemory
from tilesim.compiled.runtime.profiler import Profiler
from tilesim.compiled.runtime.regions import RegionMap
from tilesim.compiled.runtime.shapes import Shape
from tilesim.compiled.runtime.state import Run
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.launch import ALL_RESIDENT, IN_ORDER, Assumption, Before, Launch, MmaShape, RoleSpec
from tilesim.machine.resources import Resources, registers_of
from tilesim.machine.state import Cta
from tilesim.results.run import RingShape
from tilesim.work.config import ClusterShape, check_cluster

MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_CTAS = 1_000_000
LEAST_KEY = 2**56  # above any address or size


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


class MainMma(NamedTuple):
    """`element` is its operands' type, as Triton names it."""

    shape: MmaShape
    element: str


@dataclass(frozen=True)
class Code:
    """What a front end makes of a kernel. `programs` gives each role's by name, for a run and its arguments.

    `arithmetic` is on if it was asked for, or if the kernel steers by its own results.
    """

    compiled: Binary
    programs: Callable[[Run, Sequence[Any]], dict[str, Callable[[Cta], Any]]]
    main_mma: MainMma | None
    tmem_bytes: int
    arithmetic: bool
    spins: bool
    reads_clock: bool
    multipliers: int  # the roles that share a tile's MMAs
    compared: tuple[int, ...] = ()  # the constants that it compares loaded integers with
    assumes: frozenset[Assumption] = frozenset()
    sharers: int = 1  # those among them that share `main_mma`
    smem_start: int = 0  # the address of its shared memory
    ring: RingShape | None = None
    is_uniform: bool = False  # as in a `Launch`


class Call:
    """Each `start` gives a fresh run of it from its initial memory. The GPU holds `seats` of its clusters at once.

    It has what earlier launches left `before` it and, if it is a dependent launch, its `dependence` on them.
    """

    def __init__(
        self, code: Code, grid: Shape, memory: GlobalMemory, arguments: Sequence[Any], gpu: Gpu, is_checked: bool
    ):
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
        self.memory, self.arguments = memory, arguments
        self.sizes = code.smem_start + compiled.smem_bytes, code.tmem_bytes
        self.region_map = RegionMap(*self.sizes) if is_checked else None
        self._sharing, self._has_run = Sharing(), False
        self.decodes_garbage = self.is_reversed = False
        self.profiler: Profiler | None = None
        self.before, self.deadline_us = Before(), math.inf
        self.dependence: Dependence | None = None
        self.latest: Run | None = None

    @property
    def assumptions(self) -> frozenset[Assumption]:
        """A grid that spins needs to be resident whole or, if it does not fit, to launch in order."""
        if not self.code.spins or self.code.compiled.is_cooperative:
            return self.code.assumes
        return self.code.assumes | {ALL_RESIDENT if self.clusters <= self.seats else IN_ORDER}

    def start(self, repeats: bool = False) -> tuple[Run, Launch]:
        code = self.code
        self.memory.restore()
        has_key = any(
            isinstance(value, int) and LEAST_KEY <= abs(value) < 2**63 - LEAST_KEY for value in self.arguments
        )
        tracker = AccessTracker(self.region_map, code.compiled.is_gluon, has_key) if self.region_map else None
        run = self.latest = Run(self.grid, self.memory, self.sizes, tracker, self._sharing)
        run.prints, run.repeats, self._has_run = not self._has_run, repeats and not tracker, True
        run.decodes_garbage, run.dependence = self.decodes_garbage, self.dependence
        run.is_reversed, programs = self.is_reversed, code.programs(run, self.arguments)
        if self.profiler:
            run.profiled, programs = self.profiler.clusters, self.profiler.following(programs)
        return run, self.launch([RoleSpec(*named, range(self.cluster.size)) for named in programs.items()])

    def again(self, code: Code, gpu: Gpu) -> "Call":
        """The same call of other code or on another GPU, which is not checked and prints nothing."""
        call = Call(code, self.grid, self.memory, self.arguments, gpu, False)
        call.before, call.dependence, call._has_run = self.before, self.dependence, True
        call.decodes_garbage = self.decodes_garbage
        return call

    def launch(self, roles: Sequence[RoleSpec]) -> Launch:
        dot, nbytes = self.code.main_mma, sum(len(allocation.bytes) for allocation in self.memory.allocations.values())
        shape = self.clusters, self.cluster, self.resources, self.assumptions, dot.shape if dot else None
        launch = Launch(roles, *shape, {"C": nbytes}, has_workspace=self.code.spins, is_uniform=self.code.is_uniform)
        return dataclasses.replace(
            launch, before=self.before, is_dependent=bool(self.dependence), deadline_us=self.deadline_us
        )

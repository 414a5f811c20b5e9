"""One small kernel on one small machine, with the adversary's choices."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilesim.checking.adversary import Adversary
from tilesim.checking.cases.invariants import Invariant, check_invariants
from tilesim.checking.choices import AlreadySeen, Chooser, Scripted
from tilesim.checking.explain import explain
from tilesim.checking.log import Log
from tilesim.designs.build import Recipe, resolve
from tilesim.designs.kernel import Kernel
from tilesim.errors import InputError
from tilesim.machine.findings import report
from tilesim.machine.launch import Assumption, Launch
from tilesim.machine.violation import Violation
from tilesim.results.check import Coverage, Finding
from tilesim.work.config import cluster_of
from tilesim.work.options import parse_options

MAX_GRID = 2000
TIMING_MODES = ("launch", "l2")
BASE_STEPS, STEPS_PER_K_STEP, STEPS_PER_TILE = 20_000, 200, 1000  # many times what a design that ends takes


@dataclass(frozen=True)
class Case:
    """`parameters` on a machine with room for `seats` clusters, less the `dropped` assumptions.

    The adversary takes option `choices[i]` at its i-th choice. After those it chooses at random if it has a `seed`.
    """

    parameters: dict[str, object]
    seats: int
    choices: Sequence[int] = ()
    seed: int | None = None
    dropped: frozenset[Assumption] = frozenset()
    invariants: Sequence[Invariant] = field(default=(), repr=False)

    @functools.cached_property
    def recipe(self) -> Recipe:
        recipe = resolve(parse_options({"split_order": "by-tile", **self.parameters}))  # as in the oldest replays
        sms = self.seats * cluster_of(recipe.options, recipe.gpu).size
        return dataclasses.replace(recipe, gpu=recipe.gpu.model_copy(update={"gpc_sms": (sms,)}))

    def with_choices(self, choices: Sequence[int]) -> "Case":
        needed = max((i + 1 for i, choice in enumerate(choices) if choice), default=0)  # the rest default to 0
        return dataclasses.replace(self, choices=tuple(choices[:needed]), seed=None)

    def check(self) -> None:
        """Runs the case, and raises a `Violation` with a full report if it fails."""
        __tracebackhide__ = True
        if finding := finding_of(self):
            raise finding.as_violation()


class Run:
    """One run of a case. `adversary` holds what happened, also after a violation."""

    def __init__(self, case: Case, chooser: Chooser | None = None, *, logged: bool = False) -> None:
        self.case = case
        self.kernel, launch = case.recipe.build()
        if launch.grid > MAX_GRID:
            raise InputError(f"a grid of {launch.grid:,} clusters is over the limit of {MAX_GRID:,} for a check")
        self.assumptions = self.kernel.assumptions - case.dropped
        self.invariants = [*self.kernel.invariants, *case.invariants]
        launches = itertools.chain([launch], (case.recipe.build()[1] for _ in itertools.count()))
        self.adversary = Adversary(
            launches.__next__,
            case.seats,
            self.assumptions,
            chooser or Scripted(case.choices, case.seed),
            max_steps=_step_limit(self.kernel, launch),
            log=Log() if logged or self.invariants else None,
        )

    def finish(self, coverage: Coverage | None = None) -> None:
        try:
            self.adversary.run()
            if self.invariants:
                check_invariants(self.invariants, self.kernel, self.adversary)
        except AlreadySeen:
            pass
        except Violation as violation:  # one that leaves no way on ends this run, and only this one if it is allowed
            report(violation)
        finally:
            if coverage:
                self._count(coverage)

    def _count(self, coverage: Coverage) -> None:
        adversary, machine = self.adversary, self.adversary.machine
        ids = [option.idx for option in adversary.taken if option.idx >= 0]
        coverage.runs += 1
        coverage.steals += machine.steals
        coverage.early_failures += sum(option.kind == "fail" for option in adversary.taken)
        coverage.out_of_order_runs += ids != sorted(ids)
        coverage.empty_tiles += len(machine.empty_ids)
        coverage.relaunches += max(0, machine.clusters_launched - self.case.seats)
        coverage.max_clusters = max(coverage.max_clusters, self.case.seats)
        coverage.max_tiles = max(coverage.max_tiles, self.kernel.tiles.num_ids)
        recipe = self.case.recipe
        coverage.targets.add(recipe.gpu.name + ("" if recipe.is_whole_design else f" {recipe.pipeline_name}"))
        coverage.cluster_sizes.add(self.kernel.cluster.size)
        coverage.hardware_assumptions |= adversary.hardware_assumptions
        if observer := adversary.observer:
            coverage.most_pieces = max(coverage.most_pieces, observer.most_pieces)
            for ring, wrapped in observer.rings():
                coverage.rings[ring] = wrapped or coverage.rings.get(ring, False)


def finding_of(case: Case) -> Finding | None:
    """Runs the case with a log, and reports on it if it fails."""
    run = Run(case, logged=True)
    try:
        run.finish()
    except Violation as violation:
        used = {key: value for key, value in case.recipe.parameters(run.kernel).items() if key not in TIMING_MODES}
        sizes = case.seats, run.kernel.tiles.num_ids, run.kernel.tiles.num_work
        found = Finding(violation, used, *sizes, case=case.with_choices(run.adversary.script))
        return explain(found, run.adversary)
    return None


def _step_limit(kernel: Kernel, launch: Launch) -> int:
    work = STEPS_PER_K_STEP * kernel.tiles.total_k_steps + STEPS_PER_TILE * max(launch.grid, kernel.tiles.num_ids)
    return BASE_STEPS + work * kernel.cluster.size

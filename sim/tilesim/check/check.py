"""Checking every design that a scenario names, and replaying a failure."""

import os
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tilesim.check.replay import read_replay
from tilesim.checking.cases.case import Case, Run, finding_of
from tilesim.checking.cases.invariants import Invariant
from tilesim.checking.cases.search import OutOfTime, Search
from tilesim.checking.cases.space import Space
from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS, find
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.machine.launch import Assumption
from tilesim.machine.violation import Violation
from tilesim.results.check import CheckResult, Coverage, Finding
from tilesim.run.simulate import check_size, simulate
from tilesim.tables.scenario import Scenario
from tilesim.work.options import parse_options

MAX_BOUND = 8
MAX_TIMED_TILES, MAX_TIMED_STEPS, MAX_TIMED_SLOT_STEPS = 10_000, 2_000_000, 50_000


@dataclass(frozen=True)
class Budget:
    """`cases` are generated for each design, unless `exhaustive`. `seconds` is for all designs together."""

    exhaustive: bool
    cases: int
    seconds: float
    seed: int
    max_clusters: int
    max_tiles: int

    def __post_init__(self) -> None:
        if self.cases < 1 or not self.seconds > 0:
            raise InputError(f"cases and seconds must be above zero, not {self.cases} and {self.seconds:g}")
        for name, bound in (("max_clusters", self.max_clusters), ("max_tiles", self.max_tiles)):
            if not 1 <= bound <= MAX_BOUND:
                raise InputError(f"{name}, a bound for an exhaustive check, must be from 1 to {MAX_BOUND}, not {bound}")


def check(
    scenario: Scenario,
    budget: Budget,
    dropped: frozenset[Assumption],
    invariants: Sequence[Invariant],
    progress: Callable[[str], object] | None,
) -> CheckResult:
    """Checks the schedulers that each case names, or all eight, and stops at the first violation."""
    spaces, refused = [], {}
    for case in scenario.cases:
        for scheduler in case.schedulers or SCHEDULERS:
            name = find("scheduler", scheduler)[0]
            try:
                spaces.append((name, Space({**case.parameters, "scheduler": scheduler}, dropped, invariants)))
            except NotApplicable as reason:
                refused[name] = str(reason)
    if not spaces:
        raise NotApplicable("\n".join(f"{name} does not apply: {reason}" for name, reason in refused.items()))

    search = Search(time.monotonic() + budget.seconds)
    names: dict[str, None] = {}
    verdict: Literal["pass", "violation", "incomplete"] = "pass"
    for name, space in spaces:
        names[name] = None
        if progress:
            search.progress = lambda covered, name=name: progress(f"{name}: {covered.runs:,} runs")  # type: ignore[misc]
        try:
            if budget.exhaustive:
                search.enumerate(space, budget.max_clusters, budget.max_tiles)
            else:
                search.generate(space, budget.cases, budget.seed)
        except OutOfTime:
            verdict = "incomplete"
        if search.failing or verdict == "incomplete":
            break

    finding = None
    if search.failing:
        verdict, finding, names = "violation", _explain(search.failing), {name: None}
        if finding is None:
            raise DesignError("the design failed once and not again: it must do the same given the same choices")
    timed = False
    for name, space in spaces if verdict == "pass" else ():
        if recipe := _as_given(space):
            timed = True
            if finding := _timed_finding(recipe):
                verdict, names = "violation", {name: None}
                break
    return CheckResult(
        verdict=verdict,
        schedulers=tuple(names),
        method="exhaustive" if budget.exhaustive else "generated",
        coverage=search.coverage,
        assumptions=_in_words(search.assumptions - dropped),
        dropped=_in_words(search.assumptions & dropped),
        shrunk=tuple(sorted({size for _, space in spaces for size in space.shrunk})),
        timed=timed,
        not_applicable=refused,
        finding=finding,
    )


def _as_given(space: Space) -> Recipe | None:
    """The user's own problem with a run's defaults, if that is whole and quick to time."""
    if not space.is_whole_problem:
        return None
    gpu = space.options.gpu if "gpu" in space.pinned else space.targets[0]["gpu"]
    recipe = resolve(parse_options({**space.pinned, **space.sizes, "gpu": gpu}))
    try:
        kernel, launch = recipe.build()
    except NotApplicable:
        return None
    size = kernel.cluster.size
    is_quick = kernel.tiles.total_k_steps * size <= (MAX_TIMED_STEPS if kernel.ring else MAX_TIMED_SLOT_STEPS)
    return recipe if is_quick and max(launch.grid, kernel.tiles.num_work) * size <= MAX_TIMED_TILES else None


def _timed_finding(recipe: Recipe) -> Finding | None:
    try:
        simulate(recipe)
    except Violation as violation:
        kernel, _ = recipe.build()
        sizes = kernel.max_workers, kernel.tiles.num_ids, kernel.tiles.num_work
        return Finding(violation, None, None, recipe.parameters(kernel), *sizes, choices=(), trace=(), case=None)
    return None


def replay(path: str | os.PathLike[str]) -> CheckResult:
    """Runs a saved case on the design as it is now."""
    case, coverage = read_replay(path), Coverage(cases=1)
    run, finding = Run(case), None
    check_size(run.kernel, "slot")
    try:
        run.finish(coverage)
    except (Violation, DesignError):
        finding = _explain(case)
    return CheckResult(
        verdict="violation" if finding else "pass",
        schedulers=(case.recipe.scheduler_name,),
        method="replay",
        coverage=coverage,
        assumptions=_in_words(run.assumptions),
        dropped=_in_words(run.kernel.assumptions & case.dropped),
        finding=finding,
    )


def _explain(case: Case) -> Finding | None:
    try:
        return finding_of(case)
    except DesignError as error:
        given = {key: value for key, value in case.parameters.items() if key != "scheduler" and value}
        shown = (f"{k} {'x'.join(map(str, v)) if k in ('tile', 'cluster') else v}" for k, v in given.items())  # type: ignore[call-overload]
        text = textwrap.fill(f"The case has room for {case.seats} of its clusters, and {', '.join(shown)}.", 110)
        raise DesignError(f"{error}\n{text}") from error.__cause__


def _in_words(assumptions: set[Assumption]) -> tuple[str, ...]:
    return tuple(sorted(assumption.value for assumption in assumptions))

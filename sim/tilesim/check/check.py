"""Checking every design that a scenario names, and replaying a failure."""

import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tilesim.check.replay import read_replay
from tilesim.checking.cases.case import Case, Run, finding_of
from tilesim.checking.cases.invariants import Invariant
from tilesim.checking.cases.search import OutOfTime, Search
from tilesim.checking.cases.space import Space
from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS, find, find_function
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.files import PathLike
from tilesim.machine.findings import allowing, is_allowed, kinds_named, warn
from tilesim.machine.launch import Assumption
from tilesim.machine.violation import Violation
from tilesim.results.check import CheckResult, Coverage, Finding, Verdict
from tilesim.run.simulate import check_size, simulate
from tilesim.tables.scenario import Scenario, read_scenario
from tilesim.work.options import parse_options

DEFAULT_CASES, DEFAULT_MAX_CLUSTERS, DEFAULT_MAX_TILES, DEFAULT_SECONDS = 300, 3, 4, 600.0
MAX_BOUND = 8
MAX_TIMED_TILES, MAX_TIMED_STEPS, MAX_TIMED_SLOT_STEPS = 10_000, 2_000_000, 50_000


def check(
    scenario: PathLike | Scenario | None = None,
    *,
    cases: int = DEFAULT_CASES,
    seed: int = 0,
    exhaustive: bool = False,
    max_clusters: int = DEFAULT_MAX_CLUSTERS,
    max_tiles: int = DEFAULT_MAX_TILES,
    seconds: float = DEFAULT_SECONDS,
    drop: str | Iterable[str | Assumption] = (),
    invariants: Iterable[Invariant | str] = (),
    allow: str | Iterable[str] = (),
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> CheckResult:
    """Looks for hangs, races and lost work in each scheduler named, by default all eight.

    It generates `cases` small cases of each or, if `exhaustive`, tries every choice in cases of up to `max_clusters`
    and `max_tiles`. After `seconds` it gives up as incomplete. `drop` names assumptions not to honour: "in-order",
    "all-resident" or "all". Findings of the kinds in `allow` become warnings. Other keywords pin what the search would
    vary. The result is true only for a pass.
    """
    if cases < 1 or not seconds > 0:
        raise InputError(f"cases and seconds must be above zero, not {cases} and {seconds:g}")
    for name, bound in (("max_clusters", max_clusters), ("max_tiles", max_tiles)):
        if not 1 <= bound <= MAX_BOUND:
            raise InputError(f"{name}, a bound for an exhaustive check, must be from 1 to {MAX_BOUND}, not {bound}")
    functions = [find_function("invariant", invariant) for invariant in invariants]
    dropped, allowed = Assumption.named(drop), kinds_named(allow)
    spaces, refused = _spaces(read_scenario(scenario).changed(parameters), dropped, functions)

    search = Search(time.monotonic() + seconds)

    def explore(name: str, space: Space) -> None:
        if progress:
            search.progress = lambda covered: progress(f"{name}: {covered.runs:,} runs")
        if exhaustive:
            search.enumerate(space, max_clusters, max_tiles)
        else:
            search.generate(space, cases, seed)

    with allowing(allowed) as warnings:
        verdict, names, finding, timed = _decide(search, spaces, explore)
    return CheckResult(
        verdict=verdict,
        schedulers=names,
        method="exhaustive" if exhaustive else "generated",
        coverage=search.coverage,
        assumptions=_in_words(search.assumptions - dropped),
        dropped=_in_words(search.assumptions & dropped),
        shrunk=tuple(sorted({size for _, space in spaces for size in space.shrunk})),
        timed=timed,
        not_applicable=refused,
        finding=finding,
        warnings=warnings.listed(),
        allowed=tuple(sorted(allowed)),
    )


def _decide(
    search: Search, spaces: list[tuple[str, Space]], explore: Callable[[str, Space], None]
) -> tuple[Verdict, tuple[str, ...], Finding | None, bool]:
    """The verdict, the schedulers that it is about, the finding, and whether a problem was also timed as given."""
    names: dict[str, None] = {}
    verdict: Verdict = "pass"
    for name, space in spaces:
        names[name] = None
        try:
            explore(name, space)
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
    return verdict, tuple(names), finding, timed


def _spaces(
    scenario: Scenario, dropped: frozenset[Assumption], invariants: Sequence[Invariant]
) -> tuple[list[tuple[str, Space]], dict[str, str]]:
    """What to search for each scheduler of each case, and why the other schedulers do not apply."""
    spaces, refused = [], {}
    for case in (kernel for each in scenario.cases for kernel in each.sequence):
        for scheduler in case.schedulers or SCHEDULERS:
            name = find("scheduler", scheduler)[0]
            try:
                spaces.append((name, Space({**case.parameters, "scheduler": scheduler}, dropped, invariants)))
            except NotApplicable as reason:
                refused[name] = str(reason)
    if not spaces:
        raise NotApplicable("\n".join(f"{name} does not apply: {reason}" for name, reason in refused.items()))
    return spaces, refused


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
        if is_allowed(violation.kind):
            warn(violation)
            return None
        kernel, _ = recipe.build()
        sizes = kernel.max_workers, kernel.tiles.num_ids, kernel.tiles.num_work
        return Finding(violation, recipe.parameters(kernel), *sizes)
    return None


def replay(path: PathLike, allow: str | Iterable[str] = ()) -> CheckResult:
    """Runs the case in a replay file again, with the same choices, on the design as it is now."""
    (case, allowed), coverage = read_replay(path), Coverage(cases=1)
    run, finding = Run(case, logged=True), None
    check_size(run.kernel, "simpy")  # the checker goes op by op too
    with allowing(allowed | kinds_named(allow)) as warnings:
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
        warnings=warnings.listed(),
        allowed=tuple(sorted(warnings.allowed)),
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

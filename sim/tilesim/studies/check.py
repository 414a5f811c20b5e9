"""Checking every design that a scenario names, and replaying a failure."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tilesim.checking.case import Case, Run
from tilesim.checking.explain import explain
from tilesim.checking.invariants import Invariant
from tilesim.checking.search import OutOfTime, Search
from tilesim.checking.space import Space
from tilesim.designs.catalogue import SCHEDULERS, find
from tilesim.designs.kernel import Assumption
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.formats.replay import read_replay
from tilesim.formats.scenario import Scenario
from tilesim.machine.violation import Violation
from tilesim.results.check import CheckResult, Coverage, Finding
from tilesim.timing.simulate import check_size

MAX_BOUND = 8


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
        if not (1 <= self.max_clusters <= MAX_BOUND and 1 <= self.max_tiles <= MAX_BOUND):
            raise InputError(f"max_clusters and max_tiles must be from 1 to {MAX_BOUND}")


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
    return CheckResult(
        verdict=verdict,
        schedulers=tuple(names),
        method="exhaustive" if budget.exhaustive else "generated",
        coverage=search.coverage,
        assumptions=_in_words(search.assumptions - dropped),
        dropped=_in_words(search.assumptions & dropped),
        shrunk=tuple(sorted({size for _, space in spaces for size in space.shrunk})),
        not_applicable=refused,
        finding=finding,
    )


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
        return explain(case)
    except DesignError as error:
        shown = ", ".join(f"{key} {value}" for key, value in case.parameters.items() if key != "scheduler" and value)
        raise DesignError(f"{error}\nwith room for {case.seats} clusters, and {shown}") from error.__cause__


def _in_words(assumptions: set[Assumption]) -> tuple[str, ...]:
    return tuple(sorted(assumption.value for assumption in assumptions))

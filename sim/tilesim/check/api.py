"""Checking. Keyword parameters of the vocabulary pin what the search would otherwise vary."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tilesim.check import check as checking
from tilesim.check.replay import write_replay
from tilesim.checking.cases.invariants import Invariant
from tilesim.designs.catalogue import find_function
from tilesim.errors import InputError
from tilesim.machine.launch import Assumption
from tilesim.plotting.figures import finish_figure
from tilesim.results.check import CheckResult, Finding
from tilesim.tables.scenario import Scenario, read_scenario

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
DEFAULT_CASES, DEFAULT_MAX_CLUSTERS, DEFAULT_MAX_TILES, DEFAULT_SECONDS = 300, 3, 4, 600.0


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
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> CheckResult:
    """Looks for hangs, races and lost work in each scheduler named, by default all eight.

    It generates `cases` small cases of each or, if `exhaustive`, tries every choice in cases of up to `max_clusters`
    and `max_tiles`. After `seconds` it gives up as incomplete. `drop` names assumptions not to honour: "in-order",
    "all-resident" or "all". The result is true only for a pass.
    """
    budget = checking.Budget(exhaustive, cases, seconds, seed, max_clusters, max_tiles)
    functions = [find_function("invariant", invariant) for invariant in invariants]
    study = read_scenario(scenario).changed(parameters)
    return checking.check(study, budget, Assumption.named(drop), functions, progress)


def replay(path: PathLike) -> CheckResult:
    """Runs the case in a replay file again, with the same choices, on the design as it is now."""
    return checking.replay(path)


def save_replay(result: CheckResult, path: PathLike) -> None:
    """Writes a violation's case and choices to a file, for `replay`."""
    finding = _finding(result)
    if finding.case is None:
        raise InputError("this violation has no replay: it comes from a timed run, which `tilesim run` repeats")
    write_replay(finding.case, finding.violation.kind, path)


def _finding(result: CheckResult) -> Finding:
    if result.finding is None:
        raise InputError(f"there is no violation: the verdict is {result.verdict}")
    return result.finding


def plot_violation(result: CheckResult, path: PathLike | None = None) -> "Figure":
    """Draws the steps that led to a violation, role by role, and saves them if given a path."""
    from tilesim.check.plot import steps_figure

    return finish_figure(steps_figure(_finding(result)), path)

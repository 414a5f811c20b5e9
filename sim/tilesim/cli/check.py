"""`tilesim check`."""

import dataclasses
import functools
import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import tilesim
from tilesim.check.check import DEFAULT_CASES, DEFAULT_MAX_CLUSTERS, DEFAULT_MAX_TILES, DEFAULT_SECONDS
from tilesim.check.tables import show_verdict
from tilesim.checking.cases.space import TIMING_ONLY
from tilesim.cli.flags import AllowFlag, JsonFlag, ScenarioArgument, option, with_parameters
from tilesim.cli.output import INCOMPLETE, VIOLATION, print_result, progress, tell, tell_written
from tilesim.cli.report import ReportFlag, check_report, reporting
from tilesim.errors import InputError
from tilesim.files import check_image_path
from tilesim.plotting.terminal import say
from tilesim.results.check import CheckResult

_search = functools.partial(option, panel="Search")


@dataclasses.dataclass
class SearchFlags:
    cases: Annotated[int, _search("Cases to generate for each scheduler.", "N")] = DEFAULT_CASES
    seed: Annotated[int, _search("Seed of the generated cases.", "N")] = 0
    exhaustive: Annotated[bool, _search("Try every choice in the smallest cases.", None, "--exhaustive")] = False
    max_clusters: Annotated[int, _search("Its bound on resident clusters.", "N")] = DEFAULT_MAX_CLUSTERS
    max_tiles: Annotated[int, _search("Its bound on tile ids.", "N")] = DEFAULT_MAX_TILES
    seconds: Annotated[float, _search("Give up as incomplete after this long.", "N")] = DEFAULT_SECONDS


@with_parameters()
def check(
    scenario: ScenarioArgument = None,
    json: JsonFlag = False,
    plot: Annotated[Path | None, option("Draw the steps that lead to a violation.", "FILE")] = None,
    save: Annotated[Path | None, option("Where to write a violation's replay.", "FILE")] = None,
    replay: Annotated[Path | None, option("Run a saved replay, not a search.", "FILE")] = None,
    report: ReportFlag = None,
    *,
    search: SearchFlags,
    drop_assumptions: Annotated[
        bool, _search("Honour none of the design's assumptions.", None, "--drop-assumptions")
    ] = False,
    drop: Annotated[list[str] | None, _search("Drop one: in-order or all-resident.", "NAME")] = None,
    invariant: Annotated[list[str] | None, _search("An invariant of your own.", "FILE.py:NAME")] = None,
    allow: AllowFlag = None,
    **parameters: Any,
) -> None:
    """Look for hangs, races and lost work, by default in all eight schedulers. What you give stays pinned."""
    check_image_path(plot)
    check_report(report)
    if replay is None and scenario and scenario.suffix == ".json":
        replay, scenario = scenario, None
    if ignored := [name for name in TIMING_ONLY if name in parameters]:
        tell(
            f"A check has no clock, and its adversary holds SMs as it likes, so it ignores {', '.join(ignored)}.", "dim"
        )
    if replay:
        if scenario or parameters or search.exhaustive or drop or drop_assumptions or invariant:
            raise InputError("a replay holds its whole case, so it takes no scenario or other parameters")
        result = tilesim.replay(replay, allow or ())
    else:
        parameters |= {"drop": "all" if drop_assumptions else drop or (), "invariants": invariant or ()}
        with tempfile.TemporaryDirectory() as scratch, progress("Checking") as update:
            os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", scratch)  # or it leaves a folder where it runs
            result = tilesim.check(scenario, allow=allow or (), progress=update, **vars(search), **parameters)
        if result.finding and result.finding.case:
            result = _saved(result, save or _free_name(scenario))
    print_result(result, show_verdict, json)
    if plot and result.finding:
        tilesim.plot_violation(result, plot)
        tell_written(plot)
    elif plot:
        tell("There is no violation to plot.", "dim")
    if report:
        with reporting(report, f"A check: {result.verdict}") as page:
            say(page, "It searched small cases on a model of the GPU, so a pass is evidence and not a proof.", "dim")
            show_verdict(page, result)
            if result.finding:
                page.figure(tilesim.plot_violation(result), "The steps that lead to the violation")
    raise typer.Exit({"pass": 0, "violation": VIOLATION, "incomplete": INCOMPLETE}[result.verdict])


def _saved(result: CheckResult, path: Path) -> CheckResult:
    """The verdict stands even where its replay cannot be written."""
    try:
        tilesim.save_replay(result, path)
    except InputError as error:
        tell(f"warning: {error}", "yellow")
        return result
    return dataclasses.replace(result, replay=str(path))


def _free_name(scenario: Path | None) -> Path:
    """A replay file in the working folder that replaces no earlier one."""
    stem, number = scenario.stem if scenario else "check", 1
    while (path := Path(f"{stem}{f'-{number}' * (number > 1)}.replay.json")).exists():
        number += 1
    return path

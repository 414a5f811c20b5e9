"""`tilesim check`."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.check import api as api
from tilesim.check.tables import show_verdict
from tilesim.checking.cases.space import TIMING_ONLY
from tilesim.cli.flags import JsonFlag, ScenarioArgument, with_parameters
from tilesim.cli.output import INCOMPLETE, VIOLATION, print_json, progress, stdout, tell
from tilesim.errors import InputError
from tilesim.plotting.figures import check_image_path
from tilesim.results.check import CheckResult


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Search")


@with_parameters()
def check(
    scenario: ScenarioArgument = None,
    json: JsonFlag = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the steps that lead to a violation.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write a violation's replay.")] = None,
    replay: Annotated[Path | None, typer.Option(metavar="FILE", help="Run a saved replay, not a search.")] = None,
    cases: Annotated[int, _option("Cases to generate for each scheduler.", metavar="N")] = api.DEFAULT_CASES,
    seed: Annotated[int, _option("Seed of the generated cases.", metavar="N")] = 0,
    exhaustive: Annotated[bool, _option("Try every choice in the smallest cases.", "--exhaustive")] = False,
    max_clusters: Annotated[int, _option("Its bound on resident clusters.", metavar="N")] = api.DEFAULT_MAX_CLUSTERS,
    max_tiles: Annotated[int, _option("Its bound on tile ids.", metavar="N")] = api.DEFAULT_MAX_TILES,
    seconds: Annotated[float, _option("Give up as incomplete after this long.", metavar="N")] = api.DEFAULT_SECONDS,
    drop_assumptions: Annotated[
        bool, _option("Honour none of the design's assumptions.", "--drop-assumptions")
    ] = False,
    drop: Annotated[list[str] | None, _option("Drop one: in-order or all-resident.", metavar="NAME")] = None,
    invariant: Annotated[list[str] | None, _option("An invariant of your own.", metavar="FILE.py:NAME")] = None,
    **parameters: Any,
) -> None:
    """Look for hangs, races and lost work, by default in all eight schedulers. What you give stays pinned."""
    if plot:
        check_image_path(plot)
    if replay is None and scenario and scenario.suffix == ".json":
        replay, scenario = scenario, None
    if ignored := [name for name in TIMING_ONLY if name in parameters]:
        tell(
            f"A check has no clock, and its adversary holds SMs as it likes, so it ignores {', '.join(ignored)}.", "dim"
        )
    if replay:
        if scenario or parameters or exhaustive or drop or drop_assumptions or invariant:
            raise InputError("a replay holds its whole case, so it takes no scenario or other parameters")
        result = api.replay(replay)
    else:
        with tempfile.TemporaryDirectory() as scratch, progress("Checking") as update:
            os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", scratch)  # or it leaves a folder where it runs
            result = api.check(
                scenario,
                cases=cases,
                seed=seed,
                exhaustive=exhaustive,
                max_clusters=max_clusters,
                max_tiles=max_tiles,
                seconds=seconds,
                drop="all" if drop_assumptions else drop or (),
                invariants=invariant or (),
                progress=update,
                **parameters,
            )
        if result.finding and result.finding.case:
            result = _saved(result, save or _free_name(scenario))
    if json:
        print_json(result.to_dict())
    else:
        show_verdict(stdout(), result)
    if plot and result.finding:
        api.plot_violation(result, plot)
        tell(f"Wrote {plot}")
    elif plot:
        tell("There is no violation to plot.", "dim")
    raise typer.Exit({"pass": 0, "violation": VIOLATION, "incomplete": INCOMPLETE}[result.verdict])


def _saved(result: CheckResult, path: Path) -> CheckResult:
    """The verdict stands even where its replay cannot be written."""
    try:
        api.save_replay(result, path)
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

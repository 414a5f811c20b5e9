"""`tilesim run` and `tilesim compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.cli.flags import JsonFlag, ScenarioArgument, with_parameters
from tilesim.cli.output import VIOLATION, print_json, progress, stdout, tell
from tilesim.errors import InputError
from tilesim.machine.violation import Violation
from tilesim.plotting.figures import check_image_path
from tilesim.results.run import Result
from tilesim.run import api as api
from tilesim.run.tables import say, show_comparison, show_result
from tilesim.tables.scenario import read_scenario

PlotFlag = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the per-SM timeline: .png, .svg or .pdf.")]
TraceFlag = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace for Perfetto.")]
SmFlag = Annotated[int | None, typer.Option(metavar="N", help="Zoom to this SM's slots and roles, at slot detail.")]
WindowFlag = Annotated[str | None, typer.Option(metavar="FROM:TO", help="The microseconds to plot.")]


class TimelineFiles:
    """The plot and trace asked for. Their flags are checked before the simulation, which may take a while."""

    def __init__(self, plot: Path | None, trace: Path | None, sm: int | None, window: str | None) -> None:
        self.plot, self.trace, self.window = plot, trace, _parse_window(window) if window else None
        if plot:
            check_image_path(plot)
        if window and not plot:
            raise InputError("--window needs --plot FILE")
        if sm is not None and not (plot or trace):
            raise InputError("--sm needs --plot FILE or --trace FILE")
        self.recording: dict[str, Any] = {"timeline": bool(plot), "roles": bool(trace), "sm": sm}

    def write(self, results: Sequence[Result]) -> None:
        if results and self.plot:
            api.plot(results, self.plot, window=self.window)
            tell(f"Wrote {self.plot}")
        if results and self.trace:
            api.write_trace(results, self.trace)
            tell(f"Wrote {self.trace}; open it in Perfetto")


def _parse_window(text: str) -> tuple[float, float]:
    try:
        begin, end = map(float, text.split(":"))
        if 0 <= begin < end < 1e15:
            return begin, end
    except ValueError:
        pass
    raise InputError(f"--window takes two rising times in microseconds, such as 10:25, not {text!r}")


@with_parameters()
def run(
    scenario: ScenarioArgument = None,
    json: JsonFlag = False,
    plot: PlotFlag = None,
    trace: TraceFlag = None,
    sm: SmFlag = None,
    window: WindowFlag = None,
    **parameters: Any,
) -> None:
    """Simulate one kernel, by default with the static scheduler."""
    files, study = TimelineFiles(plot, trace, sm, window), read_scenario(scenario)
    if len(study.cases) > 1 or (len(study.cases[0].schedulers) > 1 and "scheduler" not in parameters):
        tell("This runs the scenario's first kernel; `tilesim compare` runs them all.", "dim")
    try:
        with progress("Simulating"):
            result = api.simulate(study, **files.recording, **parameters)
    except Violation as violation:
        if json:
            print_json(violation.to_dict())
        else:
            say(stdout(), violation)
        raise typer.Exit(VIOLATION) from None
    if json:
        print_json(result.to_dict())
    else:
        show_result(stdout(), result)
    files.write([result])


@with_parameters()
def compare(
    scenario: ScenarioArgument = None,
    json: JsonFlag = False,
    plot: PlotFlag = None,
    trace: TraceFlag = None,
    sm: SmFlag = None,
    window: WindowFlag = None,
    **parameters: Any,
) -> None:
    """Simulate several schedulers side by side: all eight, or those in --scheduler A,B."""
    files, study = TimelineFiles(plot, trace, sm, window), read_scenario(scenario)
    with progress("Simulating") as update:
        comparison = api.compare(study, progress=update, **files.recording, **parameters)
    if json:
        print_json([entry.to_dict() for entry in (*comparison, *comparison.violations)])
        for entry in comparison.untimed:
            tell(f"{entry.name}: {entry.violation or f'not applicable: {entry.reason}'}")
    else:
        if study.about:
            say(stdout(), study.about + "\n")
        show_comparison(stdout(), comparison)
    files.write(comparison)
    if comparison.violations:
        raise typer.Exit(VIOLATION)

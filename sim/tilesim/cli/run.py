"""`tilesim run`, `compare` and `timeline`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilesim
from tilesim.cli.flags import JsonFlag, ScenarioArgument, option, with_parameters
from tilesim.cli.output import VIOLATION, exiting_on_violation, print_json, print_result, progress, stdout, tell
from tilesim.errors import InputError
from tilesim.files import check_image_path
from tilesim.plotting.terminal import say
from tilesim.results.run import Result
from tilesim.run.tables import show_comparison, show_measured, show_result
from tilesim.tables.scenario import read_scenario

PROBLEM = ("shape", "m", "n", "k", "batch", "groups", "group_axis", "capacity", "padding")  # a trace's to say
WindowFlag = Annotated[str | None, option("The microseconds to plot.", "FROM:TO")]


@dataclass
class TimelineFiles:
    """The plot and trace asked for. Their flags are checked before the simulation, which may take a while."""

    plot: Annotated[Path | None, option("Draw the per-SM timeline: .png, .svg or .pdf.", "FILE")] = None
    trace: Annotated[Path | None, option("Write a trace for Perfetto.", "FILE")] = None
    sm: Annotated[int | None, option("Zoom to this SM's slots and roles, at slot detail.", "N")] = None
    window: WindowFlag = None

    def __post_init__(self) -> None:
        self.window_us = _parse_window(self.window) if self.window else None
        check_image_path(self.plot)
        if self.window and not self.plot:
            raise InputError("--window needs --plot FILE")
        if self.sm is not None and not (self.plot or self.trace):
            raise InputError("--sm needs --plot FILE or --trace FILE")
        self.recording: dict[str, Any] = {"timeline": bool(self.plot), "roles": bool(self.trace), "sm": self.sm}

    def write(self, results: Sequence[Result]) -> None:
        if results and self.plot:
            tilesim.plot(results, self.plot, window=self.window_us)
            tell(f"Wrote {self.plot}")
        if results and self.trace:
            tilesim.write_trace(results, self.trace)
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
def run(scenario: ScenarioArgument = None, json: JsonFlag = False, *, files: TimelineFiles, **parameters: Any) -> None:
    """Simulate one kernel, by default with the static scheduler."""
    study = read_scenario(scenario)
    if len(study.cases) > 1 or (len(study.cases[0].schedulers) > 1 and "scheduler" not in parameters):
        tell("This runs the scenario's first kernel; `tilesim compare` runs them all.", "dim")
    with exiting_on_violation(json), progress("Simulating"):
        result = tilesim.simulate(study, **files.recording, **parameters)
    print_result(result, show_result, json)
    files.write([result])


@with_parameters()
def compare(
    scenario: ScenarioArgument = None, json: JsonFlag = False, *, files: TimelineFiles, **parameters: Any
) -> None:
    """Simulate several schedulers side by side: all eight, or those in --scheduler A,B."""
    study = read_scenario(scenario)
    with progress("Simulating") as update:
        comparison = tilesim.compare(study, progress=update, **files.recording, **parameters)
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


@with_parameters(omit=PROBLEM)
def timeline(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="traces.json from `tilegemm bench`.")],
    case: Annotated[str | None, option("Only this trace, or this case's traces.", "NAME")] = None,
    plot: Annotated[Path | None, option("Draw the first: .png, .svg or .pdf.", "FILE")] = None,
    window: WindowFlag = None,
    pin_clock: Annotated[bool, option("Simulate at the SM clock of the trace.")] = True,
    json: JsonFlag = False,
    **parameters: Any,
) -> None:
    """Set the tile timelines that a real GPU recorded beside the simulated ones."""
    files = TimelineFiles(plot, window=window)
    with exiting_on_violation(json), progress("Simulating") as update:
        pairs = tilesim.compare_measured(file, case=case, pin_clock=pin_clock, progress=update, **parameters)
    if json:
        print_json([pair.to_dict() for pair in pairs])
    else:
        show_measured(stdout(), pairs)
    first = pairs[0]
    if (simulated_sms := first.simulated.recorded().num_sms) != first.trace.num_sms:
        tell(f"The card has {first.trace.num_sms} SMs and the simulation {simulated_sms}; give its gpu.toml to --gpu.")
    if plot:
        tilesim.plot_measured(first, plot, window=files.window_us)
        tell(f"Wrote {plot} for {first.trace.name}" + "; --case chooses another" * (len(pairs) > 1))

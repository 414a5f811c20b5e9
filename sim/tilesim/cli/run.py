"""`tilesim run`, `compare` and `timeline`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilesim
from tilesim.cli.flags import JsonFlag, ScenarioArgument, option, with_parameters
from tilesim.cli.output import (
    VIOLATION,
    exiting_on_violation,
    print_json,
    print_result,
    progress,
    stdout,
    tell,
    tell_written,
)
from tilesim.cli.report import ReportFlag, check_report, reporting
from tilesim.errors import InputError, unknown
from tilesim.files import check_image_path
from tilesim.machine.violation import Violation
from tilesim.plotting.page import Page
from tilesim.plotting.terminal import say
from tilesim.plotting.text import describe_problem, shared_config
from tilesim.results.run import Result
from tilesim.run.tables import show_comparison, show_measured, show_result
from tilesim.tables.scenario import Scenario, read_scenario

PROBLEM = ("shape", "m", "n", "k", "batch", "groups", "group_axis", "capacity", "padding")  # a trace's to say
PANELS_OF_A_FIGURE = 8
WhatIfFlag = Annotated[
    bool | None,
    option("Test the limit by further runs. By default on, unless with --json.", None, "--what-if/--no-what-if"),
]
WindowFlag = Annotated[str | None, option("The microseconds to plot.", "FROM:TO")]


@dataclass
class TimelineFiles:
    """The plot, trace and report asked for. Their flags are checked before the simulation, which may take a while."""

    plot: Annotated[Path | None, option("Draw the per-SM timeline: .png, .svg or .pdf.", "FILE")] = None
    trace: Annotated[Path | None, option("Write a trace for Perfetto.", "FILE")] = None
    sm: Annotated[int | None, option("Zoom to this SM's slots and roles, at slot detail.", "N")] = None
    window: WindowFlag = None
    colour_by: Annotated[
        str, option("Colour the plot's tiles by cause or by group.", "NAME", "--colour-by", "--color-by")
    ] = "cause"
    report: ReportFlag = None

    def __post_init__(self) -> None:
        self.window_us = _parse_window(self.window) if self.window else None
        check_image_path(self.plot)
        check_report(self.report)
        if self.colour_by not in ("cause", "group"):
            raise unknown("colouring", self.colour_by, ("cause", "group"))
        is_drawn = bool(self.plot or self.report)
        if self.window and not is_drawn:
            raise InputError("--window needs --plot FILE")
        if self.sm is not None and not (is_drawn or self.trace):
            raise InputError("--sm needs --plot FILE or --trace FILE")
        self.recording: dict[str, Any] = {"timeline": is_drawn, "roles": bool(self.trace), "sm": self.sm}

    def recording_of(self, study: Scenario, parameters: dict[str, Any]) -> dict[str, Any]:
        """An estimate has no timeline, so its report has no plot."""
        details = {case.parameters.get("detail") for case in study.changed(parameters).cases}
        return self.recording | ({"timeline": bool(self.plot)} if "estimate" in details else {})

    def draw(self, page: Page, results: Sequence[Result]) -> None:
        recorded = [result for result in results if result.timeline]
        for at in range(0, len(recorded), PANELS_OF_A_FIGURE):
            figure = tilesim.plot(
                recorded[at : at + PANELS_OF_A_FIGURE], window=self.window_us, colour_by=self.colour_by
            )
            page.figure(figure, "What each SM's tensor core did")

    def write(self, results: Sequence[Result]) -> None:
        if results and self.plot:
            tilesim.plot(results, self.plot, window=self.window_us, colour_by=self.colour_by)
            tell_written(self.plot)
        if results and self.trace:
            tilesim.write_trace(results, self.trace)
            tell_written(self.trace, hint="; open it in Perfetto")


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
    what_if: WhatIfFlag = None,
    *,
    files: TimelineFiles,
    **parameters: Any,
) -> None:
    """Simulate one kernel, by default with the static scheduler."""
    study = read_scenario(scenario)
    if len(study.cases) > 1 or (len(study.cases[0].schedulers) > 1 and "scheduler" not in parameters):
        tell("This runs the scenario's first kernel; `tilesim compare` runs them all.", "dim")
    with exiting_on_violation(json), progress("Simulating"):
        try:
            ways: dict[str, Any] = files.recording_of(study, parameters) | {
                "what_if": bool(what_if) if json else what_if
            }
            result = tilesim.simulate(study, **ways, **parameters)
        except Violation as violation:
            if files.report:
                with reporting(files.report, f"A violation: {violation.kind}") as page:
                    say(page, violation)
            raise
    print_result(result, show_result, json)
    files.write([result])
    if files.report:
        with reporting(
            files.report, f"{result.name} on {describe_problem(result.config)}", [result.config["gpu"]]
        ) as page:
            say(page, study.about)
            show_result(page, result)
            files.draw(page, [result])


@with_parameters()
def compare(
    scenario: ScenarioArgument = None, json: JsonFlag = False, *, files: TimelineFiles, **parameters: Any
) -> None:
    """Simulate several schedulers side by side: all eight, or those in --scheduler A,B."""
    study = read_scenario(scenario)
    with progress("Simulating") as update:
        comparison = tilesim.compare(study, progress=update, **files.recording_of(study, parameters), **parameters)
    if json:
        print_json([entry.to_dict() for entry in (*comparison, *comparison.violations)])
        for entry in comparison.untimed:
            tell(f"{entry.name}: {entry.violation or f'not applicable: {entry.reason}'}")
    else:
        if study.about:
            say(stdout(), study.about + "\n")
        show_comparison(stdout(), comparison)
    files.write(comparison)
    if files.report:
        title = f"A comparison on {describe_problem(shared_config(comparison))}" if comparison else "A comparison"
        with reporting(files.report, title, (result.config["gpu"] for result in comparison)) as page:
            say(page, study.about)
            show_comparison(page, comparison)
            files.draw(page, comparison)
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
        tell_written(plot, hint=f" for {first.trace.name}" + "; --case chooses another" * (len(pairs) > 1))

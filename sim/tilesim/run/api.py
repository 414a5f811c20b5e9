"""Timing. The keyword parameters are those of the flags and of scenario files: see `Options`."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilesim.errors import InputError
from tilesim.plotting import figures
from tilesim.results.run import Comparison, Result
from tilesim.run import compare as comparing
from tilesim.run import simulate as timing
from tilesim.run import trace
from tilesim.tables.scenario import Scenario, read_scenario

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]


def _recording(timeline: bool, roles: bool, sm: int | None) -> timing.Recording | None:
    return timing.Recording(sm, roles) if timeline or roles or sm is not None else None


def simulate(
    scenario: PathLike | Scenario | None = None,
    *,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    **parameters: Any,
) -> Result:
    """Times one kernel: the scenario's first case and scheduler, with `parameters` on top.

    `timeline` records every SM for `plot` and `write_trace`. `roles` adds what each role waits for, and `sm` adds
    that SM's slots, which takes `slot` detail. Raises `Violation` if the design hangs or loses, repeats or spoils a
    tile, and `InputError` for bad input.
    """
    case = read_scenario(scenario).changed(parameters).cases[0]
    if parameters.get("scheduler") is not None and len(case.schedulers) != 1:
        raise InputError(f"a run takes one scheduler, not {len(case.schedulers)}; compare takes several")
    recipe = comparing.recipe_of(case, next(iter(case.schedulers), None))
    return dataclasses.replace(timing.simulate(recipe, _recording(timeline, roles, sm)), case=case.label)


def compare(
    scenario: PathLike | Scenario | None = None,
    *,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> Comparison:
    """Times every case under each scheduler in `scheduler`, by default all eight, and gives the list of results.

    Schedulers that do not apply, or that run into a violation, are in its `untimed` with the reason.
    """
    cases = read_scenario(scenario).changed(parameters)
    return comparing.compare(cases, _recording(timeline, roles, sm), progress)


def plot(
    results: Result | Sequence[Result], path: PathLike | None = None, *, window: tuple[float, float] | None = None
) -> "Figure":
    """Draws the timelines, between the two times of `window` in microseconds, and saves them if given a path."""
    from tilesim.run.timeline_plot import timeline_figure

    return figures.finish_figure(timeline_figure([results] if isinstance(results, Result) else results, window), path)


def write_trace(results: Result | Sequence[Result], path: PathLike) -> None:
    """Writes the timelines as Chrome trace JSON, which Perfetto opens."""
    trace.write_trace([results] if isinstance(results, Result) else results, path)

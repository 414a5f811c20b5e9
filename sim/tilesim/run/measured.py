"""Measured timelines beside simulated ones."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilesim.errors import InputError, unknown
from tilesim.plotting import figures
from tilesim.run.api import PathLike, simulate
from tilesim.run.measured_file import read_traces
from tilesim.run.measured_results import MeasuredPair, MeasuredTrace
from tilesim.work.options import overlay

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["MeasuredPair", "compare_measured", "plot_measured"]


def _chosen(file: PathLike, case: str | None) -> list[MeasuredTrace]:
    traces = read_traces(file)
    found = [trace for trace in traces if case in (None, trace.name, trace.name.partition("/")[0])]
    if not found:
        raise unknown("case", str(case), [trace.name for trace in traces])
    return found


def _pair(trace: MeasuredTrace, pin_clock: bool, parameters: dict[str, Any]) -> MeasuredPair:
    try:
        own = overlay(trace.parameters, {"clock_mhz": trace.sm_mhz if pin_clock else None})
        return MeasuredPair(trace, simulate(timeline=True, **overlay(own, parameters)))  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"{trace.name}: {error}") from None


def compare_measured(
    file: PathLike,
    *,
    case: str | None = None,
    pin_clock: bool = True,
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> list[MeasuredPair]:
    """Simulates each launch in a trace file, or those that `case` names, with `parameters` on top of its own.

    With `pin_clock`, the simulation runs at the SM clock of the trace, which leaves the cycles to be compared.
    """
    pairs = []
    for trace in _chosen(file, case):
        if progress:
            progress(trace.name)
        pairs.append(_pair(trace, pin_clock, parameters))
    return pairs


def plot_measured(
    source: PathLike | MeasuredPair,
    path: PathLike | None = None,
    *,
    case: str | None = None,
    pin_clock: bool = True,
    window: tuple[float, float] | None = None,
    **parameters: Any,
) -> "Figure":
    """Draws a measured timeline above the simulated one on one time axis, and saves it if given a path.

    `source` is a pair from `compare_measured`, or a trace file, whose first launch that `case` names is simulated.
    """
    from tilesim.run.measured_plot import measured_figure

    if not isinstance(source, MeasuredPair):
        source = _pair(_chosen(source, case)[0], pin_clock, parameters)
    elif case is not None or parameters or not pin_clock:
        raise InputError("a pair is simulated already; give case, pin_clock and parameters to compare_measured")
    figure = measured_figure(source, window)
    return figures.finish_figure(figure, path)

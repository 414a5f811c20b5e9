"""A measured timeline above the simulated one, and below both how many SMs each has at work."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tilesim.errors import InputError
from tilesim.files import PathLike
from tilesim.plotting.figures import finish_figure, label
from tilesim.plotting.text import describe_problem, microseconds, shared_config
from tilesim.run.measured import ON_A_TILE, MeasuredPair, pair_of
from tilesim.run.measured_file import read_traces
from tilesim.run.timeline_plot import COLOURS, COLUMNS, Window, add_legend, box, draw_sms

WHOLE_TILE, PART_OF_A_TILE = "#1f4e79", "#b497d6"

Interval = tuple[int, float, float]  # an SM, and from when to when it had a tile


def plot_measured(
    source: PathLike | MeasuredPair,
    path: PathLike | None = None,
    *,
    case: str | None = None,
    pin_clock: bool = True,
    window: Window | None = None,
    **parameters: Any,
) -> Figure:
    """Draws a measured timeline above the simulated one on one time axis, and saves it if given a path.

    `source` is a pair from `compare_measured`, or a trace file, whose first launch that `case` names is simulated.
    """
    if isinstance(source, MeasuredPair) and (case is not None or parameters or not pin_clock):
        raise InputError("a pair is simulated already; give case, pin_clock and parameters to compare_measured")
    pair = source if isinstance(source, MeasuredPair) else pair_of(read_traces(source, case)[0], pin_clock, parameters)
    trace, result = pair.trace, pair.simulated
    timeline = result.recorded()
    first_ns, first_us = trace.first_ns, pair.first_tile_us
    measured = [
        (piece.sm, first_us + (piece.start_ns - first_ns) / 1000, first_us + (piece.end_ns - first_ns) / 1000)
        for piece in trace.pieces
    ]
    simulated = [(s.sm, timeline.us(s.begin), timeline.us(s.end)) for s in timeline.spans if s.kind in ON_A_TILE]
    window = window or (0.0, 1.01 * max(result.time_us, first_us + trace.span_us))

    figure = Figure(figsize=(12, 9), layout="constrained")
    top, middle, bottom = figure.subplots(3, 1, sharex=True, height_ratios=(3, 3.5, 1.3))
    _draw_pieces(top, pair, measured, window)
    draw_sms(middle, result, window)
    headline = f"simulated: {_span(pair.simulated_span_us, result.clock_mhz)} ({pair.error_percent:+.1f}%)"
    middle.set_title(label(textwrap.fill(f"{headline}.  {result.limit}", 165)), loc="left", fontsize=9)
    for name, intervals, colour in ((trace.origin, measured, WHOLE_TILE), ("simulated", simulated, COLOURS["mma"])):
        bottom.step(*sms_at_work(intervals), where="post", color=colour, linewidth=1.2, label=label(name))
    bottom.set_ylim(0, 1.08 * max(trace.num_sms, timeline.num_sms))
    bottom.set_ylabel("SMs on a tile", fontsize=9)
    bottom.set_xlabel("time (us); the first traced tile is set to start with the first simulated one")
    bottom.legend(frameon=False, fontsize=8, loc="best")
    for axes in (top, middle, bottom):
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(label(f"{trace.name}: {describe_problem(shared_config([result]))}"), fontsize=11)
    add_legend(figure, [result])
    return finish_figure(figure, path)


def _span(us: float, clock_mhz: float | None) -> str:
    return f"{microseconds(us)} us from first tile to last" + (f", at {clock_mhz:,.0f} MHz" if clock_mhz else "")


def _draw_pieces(axes: Axes, pair: MeasuredPair, intervals: list[Interval], window: Window) -> None:
    trace, pixel = pair.trace, (window[1] - window[0]) / COLUMNS
    pieces_of = Counter(piece.tile for piece in trace.pieces)
    colours = [WHOLE_TILE if pieces_of[piece.tile] == 1 else PART_OF_A_TILE for piece in trace.pieces]
    boxes = [box(begin, end, sm) for sm, begin, end in intervals]
    edges = [[(begin, sm - 0.5), (begin, sm + 0.5)] for sm, begin, end in intervals if end - begin > 6 * pixel]
    axes.set_facecolor(COLOURS["tail"])
    axes.add_collection(PolyCollection(boxes, facecolors=colours, linewidths=0, antialiaseds=False, rasterized=True))
    axes.add_collection(LineCollection(edges, colors="white", linewidths=0.5, rasterized=True))
    axes.set_ylim(trace.num_sms - 0.5, -0.5)
    axes.set_yticks([0, trace.num_sms // 2, trace.num_sms - 1])
    axes.set_ylabel("SM", fontsize=9)
    axes.set_title(label(f"{trace.origin}: {_span(trace.span_us, trace.sm_mhz)}"), loc="left", fontsize=9)
    names = {WHOLE_TILE: "a tile, with its loads and epilogue", PART_OF_A_TILE: "part of a tile's K"}
    handles = [Patch(color=colour, label=name) for colour, name in names.items() if colour in colours]
    axes.legend(
        handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize=8, borderpad=0
    )


def sms_at_work(intervals: Iterable[Interval]) -> tuple[list[float], list[int]]:
    """The times at which the count changes, and the count from each. An SM with two tiles at once counts once."""
    changes: defaultdict[float, list[tuple[int, int]]] = defaultdict(list)
    for sm, begin, end in intervals:
        changes[begin].append((sm, 1))
        changes[end].append((sm, -1))
    tiles_on, working, times, counts = Counter[int](), 0, [0.0], [0]
    for at in sorted(changes):
        for sm, change in changes[at]:
            working += (tiles_on[sm] + change > 0) - (tiles_on[sm] > 0)
            tiles_on[sm] += change
        if working != counts[-1]:
            times.append(at)
            counts.append(working)
    return times, counts

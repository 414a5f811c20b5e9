"""A sweep's plots: curves, heat maps, who wins where, and a ranking."""

import functools
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tilesim.errors import InputError
from tilesim.files import PathLike
from tilesim.plotting.figures import COLOURS, finish_figure, label
from tilesim.sweep.crossovers import TIE_PERCENT
from tilesim.sweep.ranking import Sweep
from tilesim.sweep.tables import describe, headline
from tilesim.sweep.views import Dimension, Point, Views, check_plot_kind

PANEL_INCHES = (7.2, 4.8)
SCHEDULER_ORDER = ("static", "clc", "stream-k", "split-k", "clc-exit", "atomic", "per-tile", "clc-drain")  # as COLOURS
MARKERS = "os^Dv<>P"
MAX_TICKS, MAX_CONFIGS, MAX_NUMBERS = 24, 14, 200
MAX_REGRET_SHOWN = 50  # percent, at the dark end of a heat map
TIE = 1 + TIE_PERCENT / 100
PALE = 0.35

Panel = Callable[[Axes], None]


def plot_sweep(
    results: Sweep,
    path: PathLike | None = None,
    *,
    kind: str | None = None,
    x: str | None = None,
    y: str | None = None,
    by: str | None = None,
) -> Figure:
    """Draws `curves`, a `heatmap`, the `winners` or a `ranking`; by default all that suit the sweep.

    `x` and `y` name the swept parameters to draw along, and `by` the one whose values compete.
    """
    check_plot_kind(kind)
    views = Views(results)
    panels = _panels(views, *(views.named(name) if name else None for name in (x, y, by)))
    if kind and kind not in panels:
        raise InputError(f"this sweep varies too little for a {kind} plot; it has {', '.join(panels)}")
    chosen = panels[kind] if kind else [panel for each in panels.values() for panel in each]
    columns = min(2, len(chosen))
    rows = math.ceil(len(chosen) / columns)
    figure = Figure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.4), layout="constrained")
    for row, strip in enumerate(figure.subfigures(rows, squeeze=False).flat):
        own = chosen[row * columns : (row + 1) * columns]
        for draw, place in zip(own, strip.subfigures(1, len(own), squeeze=False).flat, strict=True):
            draw(place.add_subplot())
    made = "Estimated" if results.fixed.get("detail") == "estimate" else "Simulated"
    made += f", unfinished at {len(results):,} of {results.size:,} cases" * (not results.is_complete)
    only = describe(next(results.contests(1)).problem, results.varying) * (results.num_problems == 1)
    title = f"{made}: {', '.join(filter(None, (only, *headline(results))))}"
    figure.suptitle(label(textwrap.fill(title, 75 * columns, max_lines=3)), weight="bold", fontsize=11)
    return finish_figure(figure, path)


def _panels(views: Views, x: Dimension | None, y: Dimension | None, by: Dimension | None) -> dict[str, list[Panel]]:
    """`by` is what competes: one line or colour for each of its values. `x` and `y` are what it competes over."""
    asked = [each for each in (x, y, by) if each]
    if len({each.names for each in asked}) < len(asked):
        raise InputError("x, y and by must name different parameters")
    free = [each for each in (*views.problems, *views.choices) if all(each.names != o.names for o in asked)]

    def take(candidates: Sequence[Dimension]) -> Dimension | None:
        found = next((each for each in candidates if each in free), None)
        return found and free.pop(free.index(found))

    by = by or take([each for each in views.choices if each.names == ("scheduler",)])
    x = x or take(list(free))
    by = by or take(views.choices[::-1])
    y = y or take(list(free))
    competes, panels = by in views.choices, dict[str, list[Panel]]()
    if not views.problems:
        panels["ranking"] = [functools.partial(_draw_ranking, views)]
    if x:
        panels["curves"] = [functools.partial(_draw_curves, views, x, by or y, False)]
        if competes and x not in views.choices and views.sweep.is_complete:
            panels["curves"].append(functools.partial(_draw_curves, views, x, by, True))
    if x and y and (y in asked or y not in views.choices or x in views.choices):
        panels["heatmap"] = [functools.partial(_draw_rates, views, x, y)]
    elif x and views.choices and x not in views.choices:
        panels["heatmap"] = [functools.partial(_draw_regrets, views, x)]
    elif x and by:
        panels["heatmap"] = [functools.partial(_draw_rates, views, x, by)]
    if x and by and competes and views.sweep.is_complete:
        panels["winners"] = [functools.partial(_draw_winners, views, x, y, by)]
    return panels


def _title(axes: Axes, text: str, hidden: str = "") -> None:
    axes.set_title(label(textwrap.fill(text + f" ({hidden})" * bool(hidden), 80)), fontsize=10, loc="left")


def _tick(axis: Axis, dimension: Dimension, places: Sequence[float] | None = None) -> None:
    every = math.ceil(len(dimension.points) / MAX_TICKS)
    texts = [label(dimension.text(point)) for point in dimension.points[::every]]
    is_crowded = axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > 60
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(list(places or range(len(dimension.points)))[::every], texts, fontsize=8, **slant)
    axis.set_ticks([], minor=True)
    axis.set_label_text(label(dimension.title))


def _colour(dimension: Dimension, point: Point) -> str:
    """A built-in scheduler has the same one in every plot."""
    if dimension.names != ("scheduler",) or len(dimension.points) > len(COLOURS):
        return COLOURS[dimension.points.index(point) % len(COLOURS)]
    usual = dict(zip(SCHEDULER_ORDER, COLOURS, strict=True))
    spare = iter(colour for name, colour in usual.items() if (name,) not in dimension.points)
    return {each: usual.get(each[0]) or next(spare) for each in dimension.points}[point]


def _draw_curves(views: Views, x: Dimension, by: Dimension | None, is_relative: bool, axes: Axes) -> None:
    along = (x, by) if by else (x,)
    cells = views.cells(*along)
    places = [point[0] for point in x.points] if x.is_numeric else list(range(len(x.points)))
    lines = {point: [cells.get((at, point)[: len(along)]) for at in x.points] for point in (by.points if by else [()])}
    ran = [point for point, line in lines.items() if any(line)]
    fastest = sorted(ran, key=lambda point: -sum(cell.tflops for cell in lines[point] if cell))[: len(COLOURS)]
    for i, point in enumerate(each for each in ran if each in fastest):
        values = [np.nan if not c else 100 * (c.slowdown - 1) if is_relative else c.tflops for c in lines[point]]
        axes.plot(
            np.add(places, 0 if x.is_numeric else 0.06 * (i - len(fastest) / 2 + 0.5)),
            values,
            color=_colour(by, point) if by and len(by.points) <= len(COLOURS) else COLOURS[i],
            marker=MARKERS[i],
            markersize=5 if len(places) < 50 else 2,
            markerfacecolor="none",
            linewidth=1.3 if x.is_numeric else 0,
            label=label(by.legend(point)) if by else None,
        )
    is_geometric = x.is_numeric and places[0] > 0 and places[len(places) // 2] < 0.4 * (places[0] + places[-1])
    if is_geometric:
        axes.set_xscale("log")
    elif not x.is_numeric:
        axes.set_xlim(-0.5, len(places) - 0.5)
    if not x.is_numeric or len(places) <= MAX_TICKS:
        _tick(axes.xaxis, x, places)
    axes.set(xlabel=label(x.title), ylabel="% longer than the best" if is_relative else "TFLOP/s")
    if not is_relative:
        axes.set_ylim(0, 1.05 * max((cell.tflops for cell in cells.values()), default=1))
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    if by and ran:
        some = f"the fastest {len(fastest)} of {len(ran)}" if len(ran) > len(fastest) else None
        axes.legend(fontsize=8, title=some, title_fontsize=8, framealpha=0.7)
    _title(axes, "Distance from the best" if is_relative else "Throughput", views.hidden(*along))


def _heat(axes: Axes, values: np.ndarray, unit: str, colours: str, most: float | None = None) -> None:
    image = axes.imshow(values, colours, aspect="auto", interpolation="nearest", vmin=0 if most else None, vmax=most)
    axes.figure.colorbar(image, ax=axes, label=unit, pad=0.02)
    for (row, column), value in np.ndenumerate(values) if values.size <= MAX_NUMBERS else ():
        if not np.isnan(value):
            is_dark = np.mean(image.to_rgba(np.array([value]))[0, :3]) < 0.5
            text = f"{value:.0f}" if value >= 10 else f"{round(value, 1) if most else value:.2g}"
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color="white" if is_dark else "black")


def _draw_rates(views: Views, x: Dimension, y: Dimension, axes: Axes) -> None:
    cells = views.cells(x, y)
    values = np.array([[cells[a, b].tflops if (a, b) in cells else np.nan for a in x.points] for b in y.points])
    _heat(axes, values, "TFLOP/s", "viridis")
    _tick(axes.xaxis, x)
    _tick(axes.yaxis, y)
    axes.invert_yaxis()
    _title(axes, "Throughput", views.hidden(x, y))


def _draw_regrets(views: Views, x: Dimension, axes: Axes) -> None:
    names = tuple(views.sweep.choices)
    configs = Dimension(names, [tuple(s.config[name] for name in names) for s in views.sweep.standings(MAX_CONFIGS)])
    cells = views.cells(x, configs)
    values = [
        [100 * (cells[a, b].slowdown - 1) if (a, b) in cells else np.nan for a in x.points] for b in configs.points
    ]
    most = min(MAX_REGRET_SHOWN, np.nanmax([1, *np.ravel(values)]))
    _heat(axes, np.array(values), "% longer than the best", "YlOrRd", most)
    _tick(axes.xaxis, x)
    axes.set_yticks(range(len(values)), [label(configs.legend(point)) for point in configs.points], fontsize=7)
    _title(axes, "Regret of the best single configurations", views.hidden(x, configs))


def _draw_winners(views: Views, x: Dimension, y: Dimension | None, by: Dimension, axes: Axes) -> None:
    """Each cell has the colour of its winner, and says by how much it leads the next. In a tie it is pale, and
    the lead is over the first that is not in the tie.
    """
    along = (x, y) if y else (x,)
    cells, rows = views.cells(*along, by), y.points if y else [()]
    winners = np.full((len(rows), len(x.points)), np.nan)
    strength = np.ones(winners.shape)
    for row, column in np.ndindex(winners.shape):
        place = (x.points[column], rows[row])[: len(along)]
        times = {i: cells[key].slowdown for i, point in enumerate(by.points) if (key := (*place, point)) in cells}
        if times:
            best, *others = sorted(times.values())
            winners[row, column], is_tie = min(times, key=times.__getitem__), bool(others) and others[0] <= TIE * best
            strength[row, column] = PALE if is_tie else 1
            if others and winners.size <= MAX_NUMBERS:
                behind = [time / best - 1 for time in others if time > TIE * best]
                lines = [f"{len(times) - len(behind)} tie"] * is_tie + [f"{x:.{int(x < 0.1)}%}" for x in behind[:1]]
                text = "\n".join(lines)
                axes.text(column, row, text, ha="center", va="center", fontsize=7, color="black" if is_tie else "white")
    palette = ListedColormap([_colour(by, point) for point in by.points])
    axes.imshow(
        winners, palette, alpha=strength, aspect="auto", interpolation="nearest", vmin=-0.5, vmax=len(by.points) - 0.5
    )
    _tick(axes.xaxis, x)
    if y:
        _tick(axes.yaxis, y)
        axes.invert_yaxis()
    else:
        axes.set(yticks=[], ylim=(-1.5, 1.5))
        axes.spines[["left", "right", "top"]].set_visible(False)
    won = [point for i, point in enumerate(by.points) if i in winners]
    patches = [Patch(color=_colour(by, point), label=label(by.legend(point))) for point in won]
    axes.legend(handles=patches, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _title(axes, f"Which {by.names[0]} wins, and its lead; pale within {TIE_PERCENT}%", views.hidden(*along, by))


def _draw_ranking(views: Views, axes: Axes) -> None:
    """A layer's bars are its GEMMs' mean times."""
    sweep = views.sweep
    entries = next(sweep.contests(MAX_CONFIGS)).entries
    places, left = np.arange(len(entries)), np.zeros(len(entries))
    for i, gemm in enumerate(sweep.gemms or [""]):
        parts = next(sweep.contests(gemm=gemm)).entries if gemm else entries
        widths = np.array([next(part.time_us for part in parts if part.config == entry.config) for entry in entries])
        axes.barh(places, widths, 0.7, left, color=COLOURS[i], label=gemm)
        left += widths
    if sweep.is_layer:
        axes.plot([entry.p95_us for entry in entries], places, "k|", markersize=11, mew=2, label="95th percentile")
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_yticks(places, [label(describe(entry.config, sweep.choices)) for entry in entries], fontsize=7)
    axes.invert_yaxis()
    axes.set_xlabel(f"us, mean over {sweep.num_routings:,} routings" if sweep.is_layer else "us")
    axes.spines[["top", "right"]].set_visible(False)
    _title(axes, "Fastest first")

"""Predicted against measured: every row, the error by size, and both curves along each column that varies."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tilesim.accuracy.results import Group, Point, Validation
from tilesim.accuracy.tables import describe_row, headline, varying_keys
from tilesim.errors import InputError
from tilesim.files import PathLike
from tilesim.plotting.figures import COLOURS, finish_figure, label
from tilesim.tables.columns import key_of
from tilesim.work.options import canonical_key

PANEL_INCHES = (5.4, 4.4)
MAX_CURVES, MAX_PANELS, MAX_TICKS = 4, 7, 10
BAND = 10  # percent
_FIRST = ("k", "stages", "capacity", "scheduler", "m", "n")  # the order of the panels; other columns follow
_DEPENDENT = {
    "scheduler": {"splits"},
    "tile": {"stages"},
}  # what changes with a column, and is no part of a curve's key

Curve = list[Point]


def plot_validation(
    validation: Validation, path: PathLike | None = None, *, along: Sequence[str] | None = None
) -> Figure:
    """Draws predicted against measured, with curves along the columns of `along`, or along all that vary."""
    curves = _panels(validation, [along] if isinstance(along, str) else along)
    count = 2 + len(curves)
    columns = 2 if count in (2, 4) else 3
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    _draw_scatter(axes[0], validation)
    _draw_errors(axes[1], validation)
    for panel, (key, chosen) in zip(axes[2:], curves.items(), strict=True):
        _draw_curves(panel, key, chosen, varying_keys(validation))
    for panel in axes:
        panel.grid(alpha=0.25, linewidth=0.5)
        panel.spines[["top", "right"]].set_visible(False)
    roofline = validation.overall.roofline
    title = f"{validation.table.rpartition('/')[2]}: {headline(validation)}"
    figure.suptitle(label(title + (f"; a fitted roofline has {roofline.mape:.1f}%" if roofline else "")), weight="bold")
    return finish_figure(figure, path)


def _series(validation: Validation) -> list[tuple[str, Group, list[Point], str]]:
    """The rows by GPU, or else by scheduler, or else by regime, each with its colour."""
    choices = (("gpu", validation.by_gpu), ("scheduler", validation.by_scheduler), ("regime", validation.by_regime))
    field, groups = next((choice for choice in choices if len(choice[1]) > 1), choices[0])
    return [
        (
            name,
            group,
            [point for point in validation.points if getattr(point, field) == name],
            COLOURS[i % len(COLOURS)],
        )
        for i, (name, group) in enumerate(groups.items())
    ]


def _dots(validation: Validation) -> dict[str, Any]:
    is_crowded = validation.rows > 300
    return {
        "s": 7 if is_crowded else 22,
        "alpha": 0.55 if is_crowded else 0.8,
        "linewidths": 0,
        "rasterized": is_crowded,
    }


def _log_ticks(axis: Any, values: Sequence[float]) -> None:
    span = max(values) / min(values)
    axis.set_major_locator(LogLocator(subs=(1,) if span > 100 else (1, 2, 5) if span > 5 else range(1, 10)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}" if value < 1e6 else f"{value:,.0f}"))
    axis.set_minor_formatter(NullFormatter())


def _draw_scatter(axes: Axes, validation: Validation) -> None:
    times = [time for point in validation.points for time in (point.measured_us, point.predicted_us)]
    ends = np.array([min(times) / 1.3, max(times) * 1.3])
    axes.fill_between(ends, ends * (1 - BAND / 100), ends * (1 + BAND / 100), color="0.87", label=f"within {BAND}%")
    for name, group, points, colour in _series(validation):
        measured, predicted = [point.measured_us for point in points], [point.predicted_us for point in points]
        axes.scatter(
            measured, predicted, color=colour, label=label(f"{name}: {group.errors.mape:.1f}%"), **_dots(validation)
        )
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, xlabel="measured, us", ylabel="predicted, us")
    axes.set_title("Predicted against measured")
    for axis in (axes.xaxis, axes.yaxis):
        _log_ticks(axis, list(ends))
    axes.legend(frameon=False, loc="upper left", fontsize=9, markerscale=2 if validation.rows > 300 else 1)


def _draw_errors(axes: Axes, validation: Validation) -> None:
    axes.axhspan(-BAND, BAND, color="0.92", zorder=0)
    axes.axhline(0, color="0.4", linewidth=0.8)
    for _, _, points, colour in _series(validation):
        axes.scatter([p.measured_us for p in points], [p.error for p in points], color=colour, **_dots(validation))
    ordered = sorted(validation.points, key=lambda point: point.measured_us)
    if (bins := min(20, len(ordered) // 25)) > 2:
        parts = np.array_split(np.array([(point.measured_us, point.error) for point in ordered]), bins)
        middles = [np.median(part[:, 0]) for part in parts]
        for percentile, style, name in ((50, "-", "median"), (10, ":", "10th and 90th percentile"), (90, ":", None)):
            errors = [np.percentile(part[:, 1], percentile) for part in parts]
            axes.plot(middles, errors, style, color="black", linewidth=1.3, label=name)
        axes.legend(frameon=False, loc="upper right", fontsize=9)
    reach = 1.1 * max(BAND, *(abs(point.error) for point in ordered))
    ends = [ordered[0].measured_us / 1.3, ordered[-1].measured_us * 1.3]
    axes.set(xscale="log", xlim=ends, ylim=(-min(100, reach), reach), xlabel="measured, us", title="Error by size")
    axes.set_ylabel("error, % (above zero: predicted too slow)")
    _log_ticks(axes.xaxis, ends)


def _panels(validation: Validation, along: Sequence[str] | None) -> dict[str, list[Curve]]:
    varying = varying_keys(validation)
    if along is None:
        keys = sorted(
            set(varying) - {"gpu"}, key=lambda key: (_FIRST.index(key) if key in _FIRST else len(_FIRST), key)
        )
        return dict([(key, curves) for key in keys if (curves := _curves(validation.points, key))][:MAX_PANELS])
    keys = [key_of(key) if key_of(key) in varying else canonical_key(key) for key in along]
    panels = {key: _curves(validation.points, key) for key in keys}
    for key in (key for key, curves in panels.items() if not curves):
        raise InputError(f"no two rows differ in {key} alone; the columns that vary are {', '.join(varying) or 'none'}")
    return panels


def _curves(points: Sequence[Point], key: str) -> list[Curve]:
    """Rows that differ in `key` alone. Of the longest such curves, a few from fast to slow, whatever their error."""
    ignored, found = {key, *_DEPENDENT.get(key, ())}, dict[str, dict[object, Point]]()
    for point in points:
        if key in point.given:
            rest = repr([item for item in point.given.items() if item[0] not in ignored])
            found.setdefault(rest, {}).setdefault(point.given[key], point)
    ranked = sorted((list(curve.values()) for curve in found.values() if len(curve) > 1), key=len, reverse=True)
    long = [curve for curve in ranked if len(curve) >= 0.7 * len(ranked[:MAX_CURVES][-1])]
    long.sort(key=lambda curve: math.prod(point.measured_us ** (1 / len(curve)) for point in curve))
    return [long[i] for i in sorted({round(x) for x in np.linspace(0, len(long) - 1, MAX_CURVES)})] if long else []


def _draw_curves(axes: Axes, key: str, curves: list[Curve], varying: list[str]) -> None:
    values = list(dict.fromkeys(point.given[key] for curve in curves for point in curve))
    is_numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    places = {value: value if is_numeric else i for i, value in enumerate(values)}
    others = [other for other in varying if other != key and other not in _DEPENDENT.get(key, ())]
    for curve, colour in zip(curves, COLOURS, strict=False):
        points = sorted(curve, key=lambda point: places[point.given[key]])
        xs = [places[point.given[key]] for point in points]
        name = label(textwrap.shorten(describe_row(points[0].given, others), 64, placeholder=" ...")) or None
        axes.plot(xs, [point.measured_us for point in points], "o", color=colour, markersize=5, label=name)
        axes.plot(
            xs, [point.predicted_us for point in points], "-" if is_numeric else "_--", color=colour, linewidth=1.2
        )
    if is_numeric and min(values) > 0 and max(values) >= 8 * min(values):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    elif len(values) <= MAX_TICKS or not is_numeric:
        shown = values[:: math.ceil(len(values) / MAX_TICKS)]
        names = [label(textwrap.shorten(str(value), 24, placeholder=" ...")) for value in shown]
        axes.set_xticks([places[value] for value in shown], names, rotation=30 * (sum(map(len, names)) > 45))
    times = [time for curve in curves for point in curve for time in (point.measured_us, point.predicted_us)]
    headroom = max(1.5, max(times) / min(times)) ** (0.08 + 0.1 * len(curves))  # for the legend
    ends = [min(times) / 1.15, max(times) * headroom]
    axes.set(yscale="log", ylim=ends, xlabel=key, ylabel="us", title=f"Along {key}: dots measured, lines predicted")
    _log_ticks(axes.yaxis, ends)
    if axes.get_legend_handles_labels()[1]:
        axes.legend(frameon=False, loc="upper left", fontsize=8)

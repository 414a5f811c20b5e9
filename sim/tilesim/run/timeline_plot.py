"""The timeline: what each SM's tensor core did, and one SM's slots and roles close up."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tilesim.errors import InputError, unknown
from tilesim.files import PathLike
from tilesim.plotting.figures import finish_figure, label
from tilesim.plotting.text import describe_problem, microseconds, shared_config
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.results.timeline import Span, Timeline

# The Okabe-Ito palette, which readers with colour blindness can tell apart.
COLOURS = {
    "mma": "#009e73",
    "launch": "#8c8c8c",
    "loads": "#e69f00",
    "epilogue": "#56b4e9",
    "scheduler": "#cc79a7",
    "empty_tiles": "#d55e00",
    "tail": "#ececec",
    "held": "#33334d",
}
TRACK_COLOURS = {"load": COLOURS["loads"], "mma": COLOURS["mma"], "store": COLOURS["epilogue"], "role": "#c9c9d6"}
GROUP_COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i not in (14, 15)]  # no greys
SHADES, PALEST = 20, 0.9
TILE_START = "#10281f"
MARKS = {
    "launch": ("cluster launch", "#222222", ">"),
    "steal": ("steal", "#0072b2", "d"),
    "empty": ("empty tile", "#8a2a00", "x"),
}
MAX_PANELS = 32
MAX_MARKS_ON_ROWS = 700
COLUMNS = 1500  # about the plot's width in pixels: finer detail is merged
ZOOM_STEPS = 40

Window = tuple[float, float]
Box = list[tuple[float, float]]


def plot(
    results: Result | Sequence[Result],
    path: PathLike | None = None,
    *,
    window: Window | None = None,
    colour_by: str = "cause",
) -> Figure:
    """Draws the timelines, between the two times of `window` in microseconds, and saves them if given a path.

    Each result has a panel on a common time axis, and below it its close-up, if it recorded one. `colour_by` is the
    "cause" of each SM's time, or the "group" of its tiles.
    """
    results = [results] if isinstance(results, Result) else results
    if not 0 < len(results) <= MAX_PANELS:
        raise InputError(f"a plot takes 1 to {MAX_PANELS} results, not {len(results)}")
    if colour_by not in ("cause", "group"):
        raise unknown("colouring", colour_by, ("cause", "group"))
    groups = (colour_by == "group") * max(len(x.config.get("groups", ())) or x.config.get("batch", 0) for x in results)
    if colour_by == "group" and groups < 2:
        raise InputError("colouring by group needs a design's run with groups or a batch")
    panels = [
        (result, zoom) for result in results for zoom in (False, True)[: 1 + (result.recorded().zoom_sm is not None)]
    ]
    height = 4.2 if len(results) == 1 else 1.9
    heights = [0.9 + 0.2 * len(_track_names(result.recorded())) if zoom else height for result, zoom in panels]
    figure = Figure(figsize=(12, sum(heights) + 1.2), layout="constrained")
    whole = window or (0.0, max(result.time_us for result in results))
    grid = figure.subplots(len(panels), 1, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (result, zoom) in zip(grid, panels, strict=True):
        if zoom:
            _draw_tracks(axes, result, window)
        else:
            draw_sms(axes, result, whole, bool(groups))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    grid[-1].set_xlabel("simulated time (us)")
    figure.suptitle(label(describe_problem(shared_config(results))), fontsize=11)
    add_legend(figure, results, groups)
    return finish_figure(figure, path)


def add_legend(figure: Figure, results: Sequence[Result], groups: int = 0) -> None:
    names = {"mma": "MMA", **IDLE_CAUSES}
    handles: list[Patch | Line2D] = [
        Patch(color=colour, label=names[kind])
        for kind, colour in COLOURS.items()
        if kind != "held" or any(result.idle_us["held"] for result in results)
    ]
    handles.insert(1, Patch(color=_shade(0.5), label="MMA, half stalled"))
    if groups:
        more = [", ..." * (i + len(GROUP_COLOURS) < groups) for i in range(groups)]
        handles = [
            Patch(color=c, label=f"{'group ' * (not i)}{i}{more[i]}") for i, c in enumerate(GROUP_COLOURS[:groups])
        ]
    handles.append(Line2D([], [], color=TILE_START, marker="|", linestyle="", markersize=8, label="tile start"))
    handles += [
        Line2D([], [], color=c, marker=m, linestyle="", markersize=5, label=name) for name, c, m in MARKS.values()
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(len(handles), 14),
        frameon=False,
        fontsize=8,
        columnspacing=1,
        handlelength=1.2,
    )


def box(begin: float, end: float, row: float, height: float = 1.0) -> Box:
    top, bottom = row - height / 2, row + height / 2
    return [(begin, top), (end, top), (end, bottom), (begin, bottom)]


def _shade(stalls: float) -> Any:
    """Paler with more stalls."""
    return tuple(own + (1 - own) * stalls * PALEST for own in to_rgb(COLOURS["mma"]))


def _group_of(span: Span) -> str:
    found = re.search(r"group (\d+)", span.label)
    return f"group {int(found[1]) % len(GROUP_COLOURS)}" if found else "group 0"


def draw_sms(axes: Axes, result: Result, window: Window, by_group: bool = False) -> None:
    """A tile is one block that begins at a dark line. Its shade shows how much of it is stalls."""
    timeline, colours = (
        result.recorded(),
        dict[str, Any](COLOURS) | {f"stalls {i}": _shade(i / SHADES) for i in range(SHADES + 1)},
    )
    if by_group:
        colours = dict.fromkeys(COLOURS, COLOURS["tail"]) | {f"group {i}": c for i, c in enumerate(GROUP_COLOURS)}
    runs: dict[str, list[list[float]]] = {kind: [] for kind in colours}
    last: dict[tuple[str, int], list[float]] = {}
    edges, pixel = [], (window[1] - window[0]) / COLUMNS
    for span in timeline.spans:
        kind, begin, end = span.kind, timeline.us(span.begin), timeline.us(span.end)
        if span.kind == "mma":
            stalls = round(SHADES * (1 - span.busy / (span.end - span.begin)))
            kind = _group_of(span) if by_group else f"stalls {stalls}"
            if end - begin > 6 * pixel:
                edges.append([(begin, span.sm - 0.5), (begin, span.sm + 0.5)])
        run = last.get((kind, span.sm))
        if run and 0 <= begin - run[1] + 1e-9 < 1e-6:
            run[1] = end
        elif end > begin:
            runs[kind].append([begin, end, span.sm])
            last[kind, span.sm] = runs[kind][-1]
    axes.fill_between([0, timeline.launch_us], -0.5, timeline.num_sms - 0.5, color=colours["launch"], linewidth=0)
    for kind in reversed(colours):
        boxes = [box(*run) for run in runs[kind] if run[1] > window[0] and run[0] < window[1]]
        axes.add_collection(
            PolyCollection(boxes, facecolors=colours[kind], linewidths=0, antialiaseds=False, rasterized=True)
        )
    axes.add_collection(LineCollection(edges, colors=TILE_START, linewidths=0.8, rasterized=True))
    _draw_marks(axes, timeline, window)

    axes.set_xlim(*window)
    axes.set_yticks([0, timeline.num_sms // 2, timeline.num_sms - 1])
    axes.set_ylabel("SM", fontsize=9)
    title = f"{result.name}: {microseconds(result.time_us)} us, {result.tflops:,.0f} TFLOP/s.  {result.limit}"
    axes.set_title(label(textwrap.fill(title, 165)), loc="left", fontsize=9)


def _draw_marks(axes: Axes, timeline: Timeline, window: Window) -> None:
    """Each kind has a strip above the SMs. Where they are few, they are marked on their SM's row as well."""
    pitch, spacing = timeline.num_sms * 0.055, (window[1] - window[0]) / 400
    visible = [(mark, at) for mark in timeline.marks if window[0] <= (at := timeline.us(mark.at)) <= window[1]]
    for strip, (kind, (_, colour, marker)) in enumerate(MARKS.items()):
        own = [(at, mark.sm) for mark, at in visible if mark.kind == kind]
        times = list({round(at / spacing): at for at, _ in own}.values())
        axes.scatter(times, [(strip - 2.8) * pitch] * len(times), s=9, color=colour, marker=marker, linewidths=0.6)
        if 0 < len(own) <= MAX_MARKS_ON_ROWS:
            axes.scatter([at for at, _ in own], [sm for _, sm in own], s=3, color=colour, marker=marker, linewidths=0.4)
    axes.set_ylim(timeline.num_sms - 0.5, -3.5 * pitch)


def _track_names(timeline: Timeline) -> list[str]:
    kinds = {span.track: span.kind == "role" for span in timeline.tracks if span.sm == timeline.zoom_sm}
    return sorted(kinds, key=lambda name: (kinds[name], name.partition("[")[0], len(name), name))


def _draw_tracks(axes: Axes, result: Result, window: Window | None) -> None:
    timeline = result.recorded()
    names = _track_names(timeline)
    spans = [span for span in timeline.tracks if span.sm == timeline.zoom_sm]
    if window is None:
        ends = sorted({span.end for span in spans if span.kind == "mma"})
        window = (0.0, timeline.us(ends[ZOOM_STEPS]) if len(ends) > 2 * ZOOM_STEPS else result.time_us)
    boxes, colours = [], []
    for span in spans:
        begin, end, row = timeline.us(span.begin), timeline.us(span.end), names.index(span.track)
        if end > window[0] and begin < window[1]:
            boxes.append(box(begin, end, row, 0.8))
            colours.append(TRACK_COLOURS[span.kind])
            left, right = max(begin, window[0]), min(end, window[1])
            if span.kind == "role" and (right - left) / (window[1] - window[0]) > 0.0052 * len(span.label):
                axes.text((left + right) / 2, row, label(span.label), ha="center", va="center", fontsize=6)
    axes.add_collection(
        PolyCollection(boxes, facecolors=colours, edgecolors="white", linewidths=0.4 * (len(boxes) < 3000))
    )
    axes.set_xlim(*window)
    axes.set_ylim(max(1, len(names)) - 0.5, -0.5)
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    key = "a slot is being loaded (orange), multiplied (green) or stored (blue); a role is in a blocking op (grey)"
    axes.set_title(
        label(f"{result.name}, SM {timeline.zoom_sm}: {key if names else 'nothing ran here'}"), loc="left", fontsize=9
    )

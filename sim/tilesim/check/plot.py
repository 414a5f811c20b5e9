"""A violation as a sequence chart: a column for each role, and its last steps down the page."""

import textwrap

from matplotlib.figure import Figure

from tilesim.files import PathLike
from tilesim.plotting.figures import finish_figure, label
from tilesim.results.check import CheckResult, Finding, TraceStep

MAX_ROWS = 44
STYLES = {"matters": ("#0072b2", "bold"), "stuck": ("#d55e00", "bold")}
ORDINARY = ("#777777", "normal")
LEGEND = "Time runs down. Circle: a role's op. Diamond: async work lands. Blue: bears on the violation."


def _rows(finding: Finding) -> list[TraceStep | None]:
    """The steps that matter, and as many of their roles' latest as fit. `None` marks steps left out."""
    trace = finding.trace
    chosen = [i for i, step in enumerate(trace) if step.kind in STYLES][:MAX_ROWS]
    clusters = {trace[i].cluster_idx for i in chosen} or {step.cluster_idx for step in trace}
    own = [i for i, step in enumerate(trace) if step.cluster_idx in clusters]
    roles = {trace[i].step.role for i in chosen if trace[i].kind == "matters"}
    others = [i for i in reversed(own) if i not in chosen and (trace[i].step.role in roles or not roles)]
    shown = {*chosen, *others[: MAX_ROWS - len(chosen)]}
    rows: list[TraceStep | None] = []
    for i in own:
        if i in shown:
            rows.append(trace[i])
        elif (trace[i].step.role in roles or not roles) and (not rows or rows[-1] is not None):
            rows.append(None)
    return rows


def plot_violation(result: CheckResult, path: PathLike | None = None) -> Figure:
    """Draws the steps that led to a violation, role by role, and saves them if given a path."""
    finding = result.found()
    rows = _rows(finding)
    roles = sorted({row.step.role for row in rows if row}, key=lambda name: name.split(" of ")[::-1])
    text_at = len(roles) - 0.3
    figure = Figure(figsize=(8.5 + 0.45 * len(roles), 2.9 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for x in range(len(roles)):
        axes.axvline(x, color="#dddddd", linewidth=1, zorder=0)
    for y, row in enumerate(rows):
        if row is None:
            axes.text(text_at, y, "...", color=ORDINARY[0], va="center", fontsize=8)
            continue
        x, (colour, weight) = roles.index(row.step.role), STYLES.get(row.kind, ORDINARY)
        marker = "X" if row.kind == "stuck" else "D" if row.is_async else "o"
        axes.plot([x, text_at - 0.1], [y, y], color=colour, linewidth=0.5, linestyle=":")
        axes.scatter([x], [y], color=colour, marker=marker, s=70 if row.kind == "stuck" else 24)
        site = f"   {str(row.step.site).rpartition('/')[2]}" if row.step.site else ""
        what = textwrap.shorten(("stuck in " if row.kind == "stuck" else "") + row.step.what, 95, placeholder="...")
        axes.text(text_at, y, label(what + site), color=colour, weight=weight, va="center", fontsize=8)
    axes.set_xlim(-0.5, len(roles) + 18)
    axes.set_ylim(max(1, len(rows)) - 0.3, -1)
    axes.set_xticks(range(len(roles)), [label(role) for role in roles], rotation=35, ha="left", fontsize=8)
    axes.set_yticks([])
    axes.xaxis.tick_top()
    axes.spines[:].set_visible(False)
    axes.set_xlabel(LEGEND, fontsize=8)
    found = {"": finding.violation, "cause, ": finding.cause, "harm, ": finding.harm}
    title = [textwrap.fill(f"{name}{v.kind}: {v.message}", 115) for name, v in found.items() if v]
    figure.suptitle(label("\n".join([*title, finding.size])), x=0.01, ha="left", fontsize=10)
    return finish_figure(figure, path)

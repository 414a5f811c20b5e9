"""`tilesim sweep`."""

import functools
import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import tilesim
from tilesim.cli.flags import JsonFlag, TableFlags, option, with_parameters
from tilesim.cli.output import INCOMPLETE, VIOLATION, print_result, progress_bar, tell, tell_notes, tell_written
from tilesim.cli.report import ReportFlag, check_report, reporting
from tilesim.errors import InputError
from tilesim.files import check_image_path
from tilesim.plotting.terminal import say
from tilesim.sweep.journal import is_sweep_file
from tilesim.sweep.names import canonical_name
from tilesim.sweep.sweep import CASE_SECONDS, Interrupted, Unfinished
from tilesim.sweep.tables import TOP, show_sweep
from tilesim.sweep.views import PLOT_KINDS, check_plot_kind
from tilesim.work.options import Options

_SWITCHES = {"--" + name.replace("_", "-") for name, field in Options.model_fields.items() if field.annotation is bool}
_ON_OR_OFF = re.compile(r"both|((on|off|true|false|yes|no|0|1)(,|$))+", re.IGNORECASE)
_report = functools.partial(option, panel="Report")


class SweepCommand(TyperCommand):
    """Lets a switch take values, as in `--pair-mma off,on`, and still stand alone."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            flag, _, values = word.partition("=")
            if words and words[-1] in _SWITCHES and _ON_OR_OFF.fullmatch(word):
                flag, values = words.pop(), word
            is_varied = flag in _SWITCHES and values
            words += ["--vary", f"{flag[2:]}={values.lower().replace('both', 'off,on')}"] if is_varied else [word]
        return list(super().parse_args(ctx, words))


@with_parameters(is_swept=True)
def sweep(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[SCENARIO | TABLE]", help="A TOML scenario, or a table of shapes.", show_default=False),
    ] = None,
    vary: Annotated[
        list[str] | None,
        option("Sweep a GPU figure, or several names together: m+n=1024,2048.", "NAME=VALUES"),
    ] = None,
    out: Annotated[Path | None, option("Where rows go, and resume from. By default sweep-ID.csv.", "CSV")] = None,
    restart: Annotated[bool, option("Drop the rows that the file holds.", None, "--restart")] = False,
    show: Annotated[Path | None, option("Report on a sweep's file; run nothing.", "CSV")] = None,
    dask: Annotated[str | None, option("Run on this Dask scheduler's cluster.", "ADDRESS")] = None,
    case_seconds: Annotated[float, option("How long a design of your own may take on one case.", "N")] = CASE_SECONDS,
    json: JsonFlag = False,
    top: Annotated[int, _report("Configurations to list, and a quarter of the problems.", "N")] = TOP,
    rank_by: Annotated[str, _report("Rank an MoE layer by its mean or p95 time.", "NAME")] = "mean",
    plot: Annotated[Path | None, _report("Draw the plots: .png, .svg or .pdf.", "FILE")] = None,
    report: ReportFlag = None,
    plot_kind: Annotated[str | None, _report(f"Only one: {', '.join(PLOT_KINDS)}.", "NAME")] = None,
    x: Annotated[str | None, _report("The parameter to plot along.", "NAME", "--x")] = None,
    y: Annotated[str | None, _report("The second axis of the maps.", "NAME", "--y")] = None,
    by: Annotated[str | None, _report("The parameter whose values compete.", "NAME")] = None,
    table: Annotated[str | None, option("Shapes, or tokens per expert, to sweep over.", "FILE", panel="Table")] = None,
    *,
    flags: TableFlags,
    **parameters: Any,
) -> None:
    """Simulate every combination of values, and say which is best.

    Any parameter takes a list (2,3,5) or a range (2:6, 256:4096:256, 256:16384:x2). `--scheduler all` and
    `--tile common` are lists too. Run the same command again to go on after an interruption.
    """
    check_image_path(plot)
    if (plot_kind or x or y or by) and not (plot or report):
        raise InputError("--plot-kind, --x, --y and --by need --plot FILE")
    check_plot_kind(plot_kind)
    check_report(report)
    for name in filter(None, (x, y, by)):
        if name != "name":
            canonical_name(name)
    if source and re.fullmatch(r"[\d,x:]+", source) and not Path(source).exists():
        raise InputError(f"{source} is no file; write a flag's values with no spaces between them, as in --m 1024,2048")
    if dask:  # Dask would log the traceback of what is reported here in a line
        logging.disable(logging.CRITICAL)
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}")
    if show is None and source and is_sweep_file(source):
        show, source = Path(source), None
    if show:
        if source or table or vary or out or restart or parameters:
            raise InputError(f"{show} holds a whole sweep, so it takes no parameters; to go on with it, use --out")
        results = tilesim.load_sweep(show, rank_by=rank_by)
    else:
        running: dict[str, Any] = {"table": table, "dask": dask, "case_seconds": case_seconds, "restart": restart}
        running |= {"out": out or "sweep-{id}.csv", "rank_by": rank_by, **flags.keywords()}
        try:
            with progress_bar() as progress:
                results = tilesim.sweep(source, progress=progress, **running, **_with_varied(parameters, vary or []))
        except Interrupted as interruption:
            tell(f"Interrupted: {interruption}.", "yellow")
            raise typer.Exit(INCOMPLETE) from None
        except Unfinished as error:
            tell(f"error: {error}", "red")
            raise typer.Exit(INCOMPLETE) from None
    tell_notes(results.notes)
    print_result(results, functools.partial(show_sweep, top=top), json)
    if results.path and not show:
        tell_written(results.path, f"{len(results):,} rows")
    if plot:
        tilesim.plot_sweep(results, plot, kind=plot_kind, x=x, y=y, by=by)
        tell_written(plot)
    if report:
        named = (results.fixed | each.problem | each.winner.config for each in results.best)
        gpus = [str(each["gpu"]) for each in named if "gpu" in each]
        with reporting(report, f"A sweep of {len(results):,} cases", gpus) as page:
            show_sweep(page, results, top=top)
            for note in results.notes:
                say(page, f"Note: {note}", "dim")
            try:
                page.figure(tilesim.plot_sweep(results, kind=plot_kind, x=x, y=y, by=by), "The sweep's plots")
            except InputError as error:
                say(page, f"There is no plot: {error}.", "dim")
    is_whole = results.is_complete and not results.counts["failed"]
    raise typer.Exit(VIOLATION if results.counts["violation"] else 0 if is_whole else INCOMPLETE)


def _with_varied(parameters: dict[str, Any], vary: list[str]) -> dict[str, Any]:
    found = parameters | {"passes": " ".join(parameters.get("passes", ())) or None}
    for text in vary:
        key, _, values = text.partition("=")
        if not values:
            raise InputError(f"--vary takes NAME=VALUES, such as clc_latency_cycles=x0.5,x1, not {text!r}")
        key = "+".join(map(canonical_name, key.split("+")))
        found[key] = [found[key], values] if found.get(key) is not None else values
    return found

"""`tilesim predict`, `validate` and `calibrate`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import tilesim
from tilesim.accuracy.tables import predictions_text, show_calibration, show_validation
from tilesim.cli.flags import JsonFlag, LibraryFlag, TableFlags, one_scheduler, option, with_parameters
from tilesim.cli.output import (
    VIOLATION,
    print_json,
    print_result,
    progress_bar,
    results_stream,
    stdout,
    tell,
    tell_notes,
    tell_written,
)
from tilesim.cli.report import command_line
from tilesim.errors import InputError
from tilesim.files import check_image_path, write_text
from tilesim.machine.violation import Violation
from tilesim.plotting.text import printable
from tilesim.work.options import canonical_key

_TABLE = "A table or log, - for stdin, or aiconfigurator:GPU for NVIDIA's library timings."
TableArgument = Annotated[str, typer.Argument(metavar="TABLE", help=_TABLE, show_default=False)]
KernelFlag = Annotated[
    str | None, option("Time the Triton kernel that this function launches, given a row's columns.", "FILE.py:FUNC")
]


@dataclass
class MeasuredFlags(TableFlags):
    seed: Annotated[int, option("The seed of the sample.", "N")] = 0
    time_column: Annotated[
        str | None, option("The column of measured times, where its name is not a known one.", "NAME", panel="Table")
    ] = None
    time_unit: Annotated[
        str | None, option("ns, us, ms, s, gflops or tflops, if its name does not say.", "UNIT", panel="Table")
    ] = None


@contextlib.contextmanager
def _working(flags: TableFlags, parameters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The keywords for a call, with a progress bar. A row that hangs or loses a tile ends the command."""
    try:
        with progress_bar() as update:
            yield one_scheduler(parameters) | flags.keywords() | {"progress": update}
    except Violation as violation:
        tell(f"{', '.join(getattr(violation, '__notes__', ()))} has no time.\n{violation}")
        raise typer.Exit(VIOLATION) from None


@with_parameters()
def predict(
    table: TableArgument,
    out: Annotated[Path | None, option("Write here, and not to stdout.", "CSV")] = None,
    json: JsonFlag = False,
    kernel: KernelFlag = None,
    library: LibraryFlag = None,
    *,
    flags: TableFlags,
    **parameters: Any,
) -> None:
    """Add a simulated time to each row of a table. Flags go on top of every row; a row with no tile gets the best."""
    with _working(flags, parameters) as keywords:
        predictions = tilesim.predict(table, out, kernel=kernel, library=library, **keywords)
    tell_notes(predictions.notes)
    if json:
        print_json([prediction.to_dict() for prediction in predictions])
    elif out is None:
        text = predictions_text(predictions)
        results_stream().buffer.write((printable(text) if stdout().is_terminal else text).encode())
    if out is not None:
        tell_written(out, f"{len(predictions):,} rows")


@with_parameters()
def validate(
    table: TableArgument,
    json: JsonFlag = False,
    plot: Annotated[Path | None, option("Draw the plots: .png, .svg or .pdf.", "FILE")] = None,
    report: Annotated[Path | None, option("Write tables and plots as one page.", "HTML")] = None,
    out: Annotated[Path | None, option("Write the rows with their predictions.", "CSV")] = None,
    along: Annotated[
        str | None, option("Draw curves along these, or none. By default all that vary.", "COLUMNS")
    ] = None,
    held_out: Annotated[bool, option("Only the rows that calibrate does not fit.", None, "--held-out")] = False,
    sample: Annotated[int | None, option("Only this many rows, chosen at random.", "N")] = None,
    kernel: KernelFlag = None,
    *,
    flags: MeasuredFlags,
    **parameters: Any,
) -> None:
    """Compare predicted with measured times: errors, the worst rows and plots."""
    check_image_path(plot)
    if along and not (plot or report):
        raise InputError("--along needs --plot FILE or --report FILE")
    columns = None if along is None else [key for key in along.split(",") if key not in ("none", "")]
    for key in columns if columns and not kernel else ():
        canonical_key(key)
    with _working(flags, parameters) as keywords:
        validation = tilesim.validate(table, kernel=kernel, held_out=held_out, sample=sample, **keywords)
    tell_notes(validation.notes)
    print_result(validation, show_validation, json)
    if out:
        write_text(out, predictions_text(validation.predictions))
    if plot:
        tilesim.plot_validation(validation, plot, along=columns)
    if report:
        tilesim.write_report(validation, report, along=columns, command=command_line())
    for path in filter(None, (out, plot, report)):
        tell_written(path)


@with_parameters(omit={"gpu"})
def calibrate(
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...", help=_TABLE, show_default=False)],
    gpu: Annotated[str, option("The description to start from: a name or a TOML file.", "BASE")],
    out: Annotated[Path | None, option("Write the description, for --gpu.", "TOML")] = None,
    json: JsonFlag = False,
    fit: Annotated[str | None, option("Let only these constants move.", "NAMES")] = None,
    hold_out: Annotated[bool, option("Keep a quarter of the shapes out of the fit, to score it.")] = True,
    sample: Annotated[int, option("Rows of each table to simulate in each pass.", "N")] = 200,
    *,
    flags: MeasuredFlags,
    **parameters: Any,
) -> None:
    """Refit a GPU description to measured times. What they cannot determine stays as in the base."""
    with _working(flags, parameters) as keywords:
        calibration = tilesim.calibrate(
            *tables, gpu=gpu, out=out, fit=fit, hold_out=hold_out, sample=sample, **keywords
        )
    tell_notes(calibration.notes)
    print_result(calibration, show_calibration, json)
    if out:
        tell_written(out, hint=f"; use it with --gpu {out}")
    else:
        tell("Nothing was written; --out FILE.toml keeps the result.")

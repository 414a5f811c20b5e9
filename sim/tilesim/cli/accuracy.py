"""`tilesim predict`, `validate` and `calibrate`."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.accuracy import api as api
from tilesim.accuracy.predictions_file import predictions_text
from tilesim.accuracy.tables import show_calibration, show_validation
from tilesim.cli.flags import JsonFlag, with_parameters
from tilesim.cli.output import VIOLATION, print_json, stdout, tell
from tilesim.cli.tables import Decimal, Jobs, SkipBad, Where, conditions, progress_bar, table_option, tell_notes
from tilesim.errors import InputError
from tilesim.files import check_output, write_text
from tilesim.machine.violation import Violation
from tilesim.plotting.figures import check_image_path
from tilesim.plotting.text import printable
from tilesim.work.options import canonical_key

_TABLE = "A CSV or Parquet file, or aiconfigurator:GPU for NVIDIA's library timings."


TableArgument = Annotated[str, typer.Argument(metavar="TABLE", help=_TABLE, show_default=False)]
Command = Callable[..., None]


def _flag(name: str, annotation: Any, default: object = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


TimeColumn = Annotated[str | None, table_option("The column of measured times, if not latency_us.", "NAME")]
TimeUnit = Annotated[str | None, table_option("ns, us, ms, s, gflops or tflops, if its name does not say.", "UNIT")]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of the sample.")]
_ROW_FLAGS = [_flag("jobs", Jobs), _flag("where", Where), _flag("decimal", Decimal), _flag("skip_bad", SkipBad, False)]
_MEASURED_FLAGS = [_flag("seed", Seed, 0), *_ROW_FLAGS, _flag("time_column", TimeColumn), _flag("time_unit", TimeUnit)]


def _with_flags(flags: Sequence[inspect.Parameter]) -> Callable[[Command], Command]:
    """Flags that several commands have. They arrive in `**parameters`, which `_keywords` makes ready for the API."""

    def decorate(command: Command) -> Command:
        *own, parameters = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *flags, parameters])  # type: ignore[attr-defined]
        return command

    return decorate


@contextlib.contextmanager
def _working() -> Iterator[api.Progress]:
    """A row that hangs or loses a tile ends the command."""
    try:
        with progress_bar() as update:
            yield update
    except Violation as violation:
        tell(f"{', '.join(getattr(violation, '__notes__', ()))} has no time.\n{violation}")
        raise typer.Exit(VIOLATION) from None


def _keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    if len(names := parameters.get("scheduler") or []) > 1:  # the flag can be given several times, for `compare`
        raise InputError(f"a row takes one scheduler, not {len(names)}")
    return parameters | {"where": conditions(parameters.get("where")), "scheduler": names[0] if names else None}


@with_parameters()
@_with_flags(_ROW_FLAGS)
def predict(
    table: TableArgument,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write here, and not to stdout.")] = None,
    json: JsonFlag = False,
    **parameters: Any,
) -> None:
    """Add a simulated time to each row of a table. Flags go on top of every row; a row with no tile gets the best."""
    with _working() as progress:
        predictions = api.predict(table, out, progress=progress, **_keywords(parameters))
    tell_notes(predictions.notes)
    if json:
        print_json([prediction.to_dict() for prediction in predictions])
    elif out is None:
        text = predictions_text(predictions)
        sys.stdout.buffer.write((printable(text) if stdout().is_terminal else text).encode())
    if out is not None:
        tell(f"Wrote {len(predictions):,} rows to {out}")


@with_parameters()
@_with_flags(_MEASURED_FLAGS)
def validate(
    table: TableArgument,
    json: JsonFlag = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the plots: .png, .svg or .pdf.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="HTML", help="Write tables and plots as one page.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write the rows with their predictions.")] = None,
    along: Annotated[
        str | None, typer.Option(metavar="COLUMNS", help="Draw curves along these, or none. By default all that vary.")
    ] = None,
    held_out: Annotated[bool, typer.Option("--held-out", help="Only the rows that calibrate does not fit.")] = False,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Only this many rows, chosen at random.")] = None,
    **parameters: Any,
) -> None:
    """Compare predicted with measured times: errors, the worst rows and plots."""
    if plot:
        check_image_path(plot)
    if along and not (plot or report):
        raise InputError("--along needs --plot FILE or --report FILE")
    for path in (plot, report, out):
        check_output(path, table)
    columns = None if along is None else [canonical_key(key) for key in along.split(",") if key not in ("none", "")]
    with _working() as progress:
        validation = api.validate(table, held_out=held_out, sample=sample, progress=progress, **_keywords(parameters))
    tell_notes(validation.notes)
    if json:
        print_json(validation.to_dict())
    else:
        show_validation(stdout(), validation)
    if out:
        write_text(out, predictions_text(validation.predictions))
    if plot:
        api.plot_validation(validation, plot, along=columns)
    if report:
        api.write_report(validation, report, along=columns)
    for path in filter(None, (out, plot, report)):
        tell(f"Wrote {path}")


@with_parameters(omit={"gpu"})
@_with_flags(_MEASURED_FLAGS)
def calibrate(
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...", help=_TABLE, show_default=False)],
    gpu: Annotated[str, typer.Option(metavar="BASE", help="The description to start from: a name or a TOML file.")],
    out: Annotated[Path | None, typer.Option(metavar="TOML", help="Write the description, for --gpu.")] = None,
    json: JsonFlag = False,
    fit: Annotated[str | None, typer.Option(metavar="NAMES", help="Let only these constants move.")] = None,
    hold_out: Annotated[bool, typer.Option(help="Keep a quarter of the shapes out of the fit, to score it.")] = True,
    sample: Annotated[int, typer.Option(metavar="N", help="Rows of each table to simulate in each pass.")] = 200,
    **parameters: Any,
) -> None:
    """Refit a GPU description to measured times. What they cannot determine stays as in the base."""
    keywords = _keywords(parameters)
    with _working() as progress:
        calibration = api.calibrate(
            *tables, gpu=gpu, out=out, fit=fit, hold_out=hold_out, sample=sample, progress=progress, **keywords
        )
    tell_notes(calibration.notes)
    if json:
        print_json(calibration.to_dict())
    else:
        show_calibration(stdout(), calibration)
    tell(f"Wrote {out}; use it with --gpu {out}" if out else "Nothing was written; --out FILE.toml keeps the result.")

"""Predicting, validating and calibrating. Other keywords are parameters, which go on top of every row of the table.

A table is the path of a CSV or Parquet file, `aiconfigurator:GPU`, a DataFrame or a list of dicts. The studies need
NumPy and SciPy, so they are imported when they are first used.
"""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesim.accuracy.predictions_file import predictions_text
from tilesim.accuracy.results import Calibration, Predictions, Validation
from tilesim.errors import InputError
from tilesim.files import check_output, write_text
from tilesim.gpus import Gpu, load_gpu
from tilesim.gpus.files import description_text
from tilesim.plotting.figures import finish_figure
from tilesim.tables.table import Table, TableSource, read_table
from tilesim.work.options import canonical_key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "Calibration",
    "Predictions",
    "Validation",
    "calibrate",
    "plot_validation",
    "predict",
    "validate",
    "write_report",
]

PathLike = str | os.PathLike[str]
Progress = Callable[[str, int, int], object]


def _table(
    source: TableSource,
    where: Mapping[str, object] | None,
    decimal: str | None,
    parameters: Mapping[str, Any],
    one_gpu: bool,
) -> Table:
    from tilesim.accuracy.measured import rows_of_gpu
    from tilesim.accuracy.predict import with_parameters

    given = {canonical_key(key): value for key, value in parameters.items() if value is not None}
    table = read_table(source, decimal, lists_groups={"n", "k"} <= set(given)).where(where or {})
    if "gpu" in given:
        given["gpu"] = load_gpu(given["gpu"])
        table = rows_of_gpu(table, given["gpu"]) if one_gpu else table
    return with_parameters(table, given)


def predict(
    table: TableSource,
    out: PathLike | None = None,
    *,
    where: Mapping[str, object] | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> Predictions:
    """Simulates each row, and writes the table with `predicted_us` to `out`. Measured times play no part.

    A row that gives no tile gets the fastest of a library's kernels. With `skip_bad`, one that cannot run gets a
    reason in place of a result. `jobs` caps the cores used.
    """
    from tilesim.accuracy import predict as predicting

    check_output(out, table)
    predictions = predicting.predict(_table(table, where, decimal, parameters, False), skip_bad, jobs, progress)
    if out is not None:
        write_text(out, predictions_text(predictions))
    return predictions


def validate(
    table: TableSource,
    *,
    held_out: bool = False,
    sample: int | None = None,
    seed: int = 0,
    where: Mapping[str, object] | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> Validation:
    """Predicts each row that has a measured time, and gives the errors.

    `held_out` keeps the rows that `calibrate` leaves out of its fit, and `sample` a seeded choice of that many.
    Given `gpu`, a table with several GPUs gives only its rows for that one, or for the one that it is based on.
    """
    from tilesim.accuracy import measured
    from tilesim.accuracy import validate as validating

    read = _table(table, where, decimal, parameters, True)
    rows, notes = measured.measured_rows(read, time_column, time_unit, skip_bad)
    if held_out:
        count, rows = len(rows), measured.split(rows)[1]
        if not rows:
            raise InputError(f"{read.name} has under four shapes, so none is held out")
        notes.append(f"took the {len(rows):,} of {count:,} rows that calibrate holds out")
    if len(chosen := measured.sample(rows, sample, seed)) < len(rows):
        notes.append(f"took a sample of {len(chosen):,} of {len(rows):,} rows, with seed {seed}")
    return validating.validate(read.name, read.header, chosen, notes, jobs, progress)


def calibrate(
    *tables: TableSource,
    gpu: PathLike | Gpu,
    out: PathLike | None = None,
    fit: str | Sequence[str] | None = None,
    hold_out: bool = True,
    sample: int = 200,
    seed: int = 0,
    where: Mapping[str, object] | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> Calibration:
    """Refits the description `gpu` to the tables' times, and writes it to `out`.

    `fit` names the constants that may move. Of those, the ones that the rows cannot determine stay as they are. With
    `hold_out`, a quarter of the shapes only score the result. `sample` rows of each table are simulated in each pass.
    """
    from tilesim.accuracy import calibrate as calibrating
    from tilesim.accuracy import measured

    constants = fit.replace(",", " ").replace("-", "_").split() if isinstance(fit, str) else fit
    if constants is not None:
        calibrating.check_constants(constants)
    if not tables:
        raise InputError("calibrate needs at least one table")
    if out is not None and Path(out).suffix.lower() != ".toml":
        raise InputError(f"cannot write {out}: a description's name must end in .toml")
    check_output(out, *tables)
    base, notes, rows = load_gpu(gpu), list[str](), dict[str, list[measured.Measured]]()
    for source in tables:
        table = _table(source, where, decimal, {**parameters, "gpu": base}, True)
        found, said = measured.measured_rows(table, time_column, time_unit, skip_bad)
        rows.setdefault(table.name, []).extend(found)
        notes += said
    settings = calibrating.Settings(constants, hold_out, sample, seed, jobs, progress)
    calibration = calibrating.calibrate(base, rows, settings, notes)
    name = f"{base.name}-calibrated" if out is None else Path(out).stem
    named = calibration.gpu.model_copy(update={"name": name, "bases": (base.name, *base.bases)})
    if out is not None:
        write_text(out, description_text(named))
    return dataclasses.replace(calibration, gpu=named)


def plot_validation(
    validation: Validation, path: PathLike | None = None, *, along: Sequence[str] | None = None
) -> "Figure":
    """Draws predicted against measured, with curves along the columns of `along`, or along all that vary."""
    from tilesim.accuracy.plot import validation_figure

    return finish_figure(validation_figure(validation, [along] if isinstance(along, str) else along), path)


def write_report(validation: Validation, path: PathLike, *, along: Sequence[str] | None = None) -> None:
    """Writes the tables and plots as one HTML page that needs no other file."""
    from tilesim.accuracy.page import validation_page

    write_text(path, validation_page(validation, plot_validation(validation, along=along)))

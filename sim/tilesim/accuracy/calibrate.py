"""A GPU description refitted to measured times: on the closed form, then corrected by a simulated sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesim.accuracy.errors import errors_of
from tilesim.accuracy.fit import spreads
from tilesim.accuracy.fitting import MAX_ROWS, Fitting, Settings, simulated_us
from tilesim.accuracy.measured import Measured, measured_rows, sample_of, split
from tilesim.accuracy.predict import read_rows
from tilesim.accuracy.results import Calibration, Fitted, Score
from tilesim.designs.build import resolve
from tilesim.errors import InputError, unknown
from tilesim.estimate.scope import why_no_estimate
from tilesim.files import PathLike, check_output, is_dash, write_text
from tilesim.gpus import Gpu, Source, load_gpu
from tilesim.gpus.bounds import ALL_BOUNDS, DATASHEET_BOUNDS, MAX_FITTED
from tilesim.gpus.files import description_text
from tilesim.tables.sources import TableSource
from tilesim.workers import Progress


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
    A fit that is worse than `gpu` on those shapes is dropped.
    """
    constants = fit.replace(",", " ").replace("-", "_").split() if isinstance(fit, str) else fit
    if constants is not None:
        _check_constants(constants)
    if not tables:
        raise InputError("calibrate needs at least one table")
    if out is not None and not is_dash(out) and Path(out).suffix.lower() != ".toml":
        raise InputError(f"cannot write {out}: a description's name must end in .toml")
    check_output(out, *tables)
    base, notes, rows = load_gpu(gpu), list[str](), dict[str, list[Measured]]()
    for source in tables:
        table = read_rows(source, where, decimal, {**parameters, "gpu": base}, one_gpu=True)
        found, said = measured_rows(table, time_column, time_unit, skip_bad)
        rows.setdefault(table.name, []).extend(found)
        notes += said
    name = f"{base.name}-calibrated" if out is None or is_dash(out) else Path(out).stem
    calibration = _calibration(name, base, rows, Settings(constants, hold_out, sample, seed, jobs, progress), notes)
    if out is not None:
        write_text(out, description_text(calibration.gpu))
    return calibration


def _check_constants(names: Sequence[str]) -> None:
    for name in names:
        if name not in ALL_BOUNDS:
            raise unknown("constant to fit", name, ALL_BOUNDS)
    if not 0 < len(names) <= MAX_FITTED:
        raise InputError(f"fit takes 1 to {MAX_FITTED} constants, not {len(names)}")


def _calibration(
    new_name: str, base: Gpu, tables: Mapping[str, list[Measured]], settings: Settings, notes: list[str]
) -> Calibration:
    for task in (row.task for rows in tables.values() for row in rows):
        if reason := why_no_estimate(resolve(task.options)):
            raise InputError(f"{task.row.place}: calibrate fits estimates, and there is none since {reason}")
    parts = {name: split(rows) if settings.holds_out else (rows, []) for name, rows in tables.items()}
    fitting = Fitting(base, [sample_of(fitted, MAX_ROWS, settings.seed) for fitted, _ in parts.values()], settings)
    values = fitting.run()

    source = Source(kind="fitted", source=", ".join(Path(name).name for name in tables))
    labels = {"name": new_name, "bases": (base.name, *base.bases)}
    gpu = base.replace(**values).model_copy(update=labels | {"sources": base.sources | dict.fromkeys(values, source)})
    scores = []
    for (name, (fitted, held)), used in zip(parts.items(), fitting.tables, strict=True):
        rows = sample_of(held or fitted, settings.sample, settings.seed)
        measured_us = [row.time_us for row in rows]
        before, after = (errors_of(simulated_us(rows, each, settings, "Scoring"), measured_us) for each in (base, gpu))
        scores.append(Score(name, len(used), bool(held), before, after))
    held_out = [score for score in scores if score.is_held_out]
    if is_worse := sum(score.after.mape - score.before.mape for score in held_out) > 0:
        gpu, values = base.model_copy(update=labels), {}
        notes.append(f"the fit is worse than {base.name} on the held-out rows, so {base.name}'s figures are kept")
    if held_out:
        error = round(max((score.before if is_worse else score.after).mape for score in held_out), 1)
        stated = Source(kind="measured", source="held-out rows of " + source.source)
        gpu = gpu.model_copy(update={"error_percent": error, "sources": gpu.sources | {"error_percent": stated}})

    objective, spread = fitting.objective, spreads(fitting.objective, values)
    constants = [
        Fitted(name, getattr(base, name), value, spread[name], not 1.01 * low < value < high / 1.01)
        for name, (low, high) in ((name, objective.bounds(name)) for name in ALL_BOUNDS)
        if (value := values.get(name))
    ]
    undetermined = [name for name in fitting.candidates if name not in values and not is_worse]
    warnings = [] if is_worse else _warnings(base, constants, scores, settings)
    return Calibration(gpu, constants, undetermined, scores, notes + warnings)


def _warnings(base: Gpu, constants: Sequence[Fitted], scores: Sequence[Score], settings: Settings) -> list[str]:
    notes = [] if constants else [f"the rows determine no constant, so the description is that of {base.name}"]
    if not settings.constants and (moved := [each.name for each in constants if each.name in DATASHEET_BOUNDS]):
        notes.append(f"the times do not fit {base.name}'s {' and '.join(moved)}: another card, or locked clocks?")
    for score in scores:
        if not score.is_held_out and settings.holds_out:
            notes.append(f"{score.table} has under four shapes, so none is held out and its error is in-sample")
        elif score.after.mape > score.before.mape:
            notes.append(f"on the scored rows of {score.table}, {base.name} did better than the fit")
    return notes

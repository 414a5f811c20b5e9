"""A GPU description refitted to measured times: on the closed form, then corrected by a simulated sample."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilesim.accuracy.errors import errors_of
from tilesim.accuracy.fit import Objective, determined, likeliest, spreads
from tilesim.accuracy.measured import Measured, measured_rows, sample_of, split
from tilesim.accuracy.predict import Task, rank, read_rows, run_tasks
from tilesim.accuracy.results import Calibration, Fitted, Score
from tilesim.errors import InputError, unknown
from tilesim.estimate.plan import Plan
from tilesim.estimate.scope import why_no_estimate
from tilesim.files import PathLike, check_output, write_text
from tilesim.gpus import Gpu, Source, load_gpu
from tilesim.gpus.bounds import ALL_BOUNDS, BOUNDS, DATASHEET_BOUNDS, MAX_FITTED
from tilesim.gpus.files import description_text
from tilesim.tables.table import TableSource
from tilesim.workers import Progress, map_rows

MAX_ROWS = 3000  # of each table, in the fit
KERNELS = 12  # that a row keeps between one ranking and the next
INDEPENDENT_ROWS = 1500  # the model's own errors repeat from row to row, so more rows count as this many
ROWS_PER_CONSTANT = 2
MIN_EVIDENCE, MIN_EVIDENCE_IF_NAMED = 3.0, 1.0  # how many times the rows must narrow a constant's range
NEIGHBOURS = 25
MUCH_BETTER = 0.75  # the share of the misfit that may remain, for a datasheet figure to be doubted
DIGITS = 4


@dataclass(frozen=True)
class Settings:
    """`constants` are those that may move, if not the usual ones. `sample` rows of each table are simulated."""

    constants: Sequence[str] | None
    holds_out: bool
    sample: int
    seed: int
    jobs: int | None
    progress: Progress | None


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
    constants = fit.replace(",", " ").replace("-", "_").split() if isinstance(fit, str) else fit
    if constants is not None:
        _check_constants(constants)
    if not tables:
        raise InputError("calibrate needs at least one table")
    if out is not None and Path(out).suffix.lower() != ".toml":
        raise InputError(f"cannot write {out}: a description's name must end in .toml")
    check_output(out, *tables)
    base, notes, rows = load_gpu(gpu), list[str](), dict[str, list[Measured]]()
    for source in tables:
        table = read_rows(source, where, decimal, {**parameters, "gpu": base}, one_gpu=True)
        found, said = measured_rows(table, time_column, time_unit, skip_bad)
        rows.setdefault(table.name, []).extend(found)
        notes += said
    name = f"{base.name}-calibrated" if out is None else Path(out).stem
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
        if reason := why_no_estimate(task.recipe({})):
            raise InputError(f"{task.row.place}: calibrate fits estimates, and there is none since {reason}")
    parts = {name: split(rows) if settings.holds_out else (rows, []) for name, rows in tables.items()}
    fitting = _Fitting(base, [sample_of(fitted, MAX_ROWS, settings.seed) for fitted, _ in parts.values()], settings)
    values = fitting.run()

    source = Source(kind="fitted", source=", ".join(Path(name).name for name in tables))
    labels = {"name": new_name, "bases": (base.name, *base.bases)}
    gpu = base.replace(**values).model_copy(update=labels | {"sources": base.sources | dict.fromkeys(values, source)})
    scores = []
    for (name, (fitted, held)), used in zip(parts.items(), fitting.tables, strict=True):
        rows = sample_of(held or fitted, settings.sample, settings.seed)
        measured_us = [row.time_us for row in rows]
        before, after = (errors_of(_simulate(rows, each, settings, "Scoring"), measured_us) for each in (base, gpu))
        scores.append(Score(name, len(used), bool(held), before, after))
    if held_out := [score.after for score in scores if score.is_held_out]:
        error = round(max(errors.mape for errors in held_out), 1)
        stated = Source(kind="measured", source="held-out rows of " + source.source)
        gpu = gpu.model_copy(update={"error_percent": error, "sources": gpu.sources | {"error_percent": stated}})

    objective, spread = fitting.objective, spreads(fitting.objective, values)
    constants = [
        Fitted(name, getattr(base, name), value, spread[name], not 1.01 * low < value < high / 1.01)
        for name, (low, high) in ((name, objective.bounds(name)) for name in ALL_BOUNDS)
        if (value := values.get(name))
    ]
    undetermined = [name for name in fitting.candidates if name not in values]
    return Calibration(gpu, constants, undetermined, scores, notes + _warnings(base, constants, scores, settings))


def _simulate(rows: Sequence[Measured], gpu: Gpu, settings: Settings, what: str) -> list[float]:
    predictions = run_tasks([row.task.on(gpu) for row in rows], settings.jobs, settings.progress, what)
    return [prediction.result.time_us for prediction in predictions if prediction.result]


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


def _kernels(gpu: Gpu, task: Task) -> np.ndarray:
    """The fields of the row's best plans, repeated where it has too few."""
    fields = np.array(rank(task.on(gpu), KERNELS).plan, float)
    return fields[:, np.arange(KERNELS) % fields.shape[1]]


class _Fitting:
    def __init__(self, base: Gpu, tables: list[list[Measured]], settings: Settings) -> None:
        self.base, self.tables, self.settings = base, tables, settings
        self.rows = [row for rows in tables for row in rows]
        usual = [name for name in BOUNDS if base.is_blackwell or not name.startswith("clc_")]
        self.candidates = list(dict.fromkeys(settings.constants or usual))
        self.limit = min(MAX_FITTED, max(1, len(self.rows) // ROWS_PER_CONSTANT))
        # A table weighs as the root of its rows, so that a small one of another kind is heard.
        weights = np.concatenate([np.full(len(rows), len(rows) ** -0.5) for rows in tables])
        weights *= min(len(self.rows), INDEPENDENT_ROWS) / weights.sum()
        measured_us = np.array([row.time_us for row in self.rows])
        self.objective = Objective(base, self._rank({}), measured_us, weights, np.ones(len(self.rows)))

    def run(self) -> dict[str, float]:
        values = self._refit({})
        if not self.settings.constants:
            values = self._refit_datasheet(values)
        self.objective.plans = self._rank(values)
        values = self._refit(values)
        self.objective.plans = self._rank(values)
        for _ in range(2):
            self.objective.corrections = self._corrections(values)
            values = likeliest(self.objective, list(values), values)
        return {name: float(f"{value:.{DIGITS}g}") for name, value in values.items()}

    def _rank(self, values: Mapping[str, float]) -> Plan:
        kernels, settings = functools.partial(_kernels, self.base.replace(**values)), self.settings
        found = map_rows(kernels, [row.task for row in self.rows], settings.jobs, settings.progress, "Ranking kernels")
        return Plan(*np.ascontiguousarray(np.stack(found, axis=1)))

    def _refit(self, values: Mapping[str, float], first: Sequence[str] = ()) -> dict[str, float]:
        if self.settings.progress:
            self.settings.progress("Fitting", 0, 1)
        first = [*first, *(name for name in values if name in DATASHEET_BOUNDS)]
        least = MIN_EVIDENCE_IF_NAMED if self.settings.constants else MIN_EVIDENCE
        names = determined(
            self.objective, list(dict.fromkeys([*first, *self.candidates])), values, self.limit, least, first
        )
        return likeliest(self.objective, names, values)

    def _refit_datasheet(self, values: dict[str, float]) -> dict[str, float]:
        """Frees the clock, then DRAM's peak, and keeps each only if it explains much that nothing else could."""

        def misfit(tried: Mapping[str, float]) -> float:
            return float(np.square(self.objective.misfit(tried)).sum())

        for name in DATASHEET_BOUNDS:
            kept = {key: value for key, value in values.items() if key in DATASHEET_BOUNDS}
            if misfit(tried := self._refit(kept, [name])) < MUCH_BETTER * misfit(values):
                values = tried
        return values

    def _corrections(self, values: Mapping[str, float]) -> np.ndarray:
        """A row that is not simulated takes the median of its table's simulated rows that are nearest in time."""
        gpu, settings, closed_us = self.base.replace(**values), self.settings, self.objective.times_us(values)
        corrections, first = np.ones(len(self.rows)), 0
        for rows in self.tables:
            own = range(first, first := first + len(rows))
            chosen = np.array(sample_of(own, settings.sample, settings.seed))
            ratios = _simulate([self.rows[i] for i in chosen], gpu, settings, "Refining") / closed_us[chosen]
            distances = np.abs(np.log(closed_us[own, None] / closed_us[chosen]))
            corrections[own] = np.median(ratios[np.argsort(distances, kind="stable")[:, :NEIGHBOURS]], axis=1)
            corrections[chosen] = ratios
        return corrections

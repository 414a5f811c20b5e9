"""The course of one fit: ranking each row's kernels, choosing the constants, and correcting by simulated rows."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.accuracy.fit import Objective, determined, likeliest
from tilesim.accuracy.measured import Measured, sample_of
from tilesim.accuracy.predict import Task, run_tasks
from tilesim.estimate.plan import Plan
from tilesim.gpus import Gpu
from tilesim.gpus.bounds import BOUNDS, DATASHEET_BOUNDS, MAX_FITTED
from tilesim.picks.pick import rank
from tilesim.workers import Progress, map_rows

MAX_ROWS = 3000  # of each table, in the fit
KERNELS = 12  # that a row keeps between one ranking and the next
INDEPENDENT_ROWS = 1500  # the model's own errors repeat from row to row, so more rows count as this many
ROWS_PER_CONSTANT = 2
MIN_EVIDENCE, MIN_EVIDENCE_IF_NAMED = 3.0, 1.0  # how many times the rows must narrow a constant's range
MAX_WAVE_STEPS = 100_000  # a row with more k-steps in one wave takes seconds to simulate, and is left to its neighbours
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


def simulated_us(rows: Sequence[Measured], gpu: Gpu, settings: Settings, what: str) -> list[float]:
    predictions = run_tasks([row.task.on(gpu) for row in rows], settings.jobs, settings.progress, what)
    return [prediction.result.time_us for prediction in predictions if prediction.result]


def rounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.{DIGITS}g}") for name, value in values.items()}


def _kernels(gpu: Gpu, task: Task) -> np.ndarray:
    """The fields of the row's best plans, repeated where it has too few."""
    fields = np.array(rank(task.on(gpu).options, KERNELS).plan, float)
    return fields[:, np.arange(KERNELS) % fields.shape[1]]


class Fitting:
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
        self.objective = Objective(base, self.rank({}), measured_us, weights, np.ones(len(self.rows)))

    def run(self) -> dict[str, float]:
        values = self._refit({})
        if not self.settings.constants:
            values = self._refit_datasheet(values)
        self.objective.plans = self.rank(values)
        values = self._refit(values)
        self.objective.plans = self.rank(values)
        for _ in range(2):
            self.objective.corrections = self.corrections(values)
            values = likeliest(self.objective, list(values), values)
        return rounded(values)

    def rank(self, values: Mapping[str, float]) -> Plan:
        kernels, settings = functools.partial(_kernels, self.base.replace(**values)), self.settings
        found = map_rows(kernels, [row.task for row in self.rows], settings.jobs, settings.progress, "Ranking kernels")
        width = 1 if all(row.task.options.tile for row in self.rows) else KERNELS
        return Plan(*np.ascontiguousarray(np.stack(found, axis=1)[:, :, :width]))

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

    def corrections(self, values: Mapping[str, float]) -> np.ndarray:
        """A row that is not simulated takes the median of its table's simulated rows that are nearest in time."""
        gpu, settings, closed_us = self.base.replace(**values), self.settings, self.objective.times_us(values)
        corrections, first = np.ones(len(self.rows)), 0
        plans = self.objective.plans
        is_quick = (plans.occupancy * plans.workers * plans.steps / plans.pieces)[:, 0] < MAX_WAVE_STEPS
        for rows in self.tables:
            own = range(first, first := first + len(rows))
            quick = [i for i in own if is_quick[i]] or own
            chosen = np.array(sample_of(quick, settings.sample, settings.seed))
            ratios = simulated_us([self.rows[i] for i in chosen], gpu, settings, "Refining") / closed_us[chosen]
            distances = np.abs(np.log(closed_us[own, None] / closed_us[chosen]))
            corrections[own] = np.median(ratios[np.argsort(distances, kind="stable")[:, :NEIGHBOURS]], axis=1)
            corrections[chosen] = ratios
        return corrections

"""A simulated time for each row of a table. A row that gives no tile gets the fastest kernel of a shortlist."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.accuracy.candidates import Shortlist, catalogue_for, is_static, shortlist
from tilesim.accuracy.results import Prediction, Predictions
from tilesim.accuracy.tables import predictions_text
from tilesim.designs.build import Recipe, resolve
from tilesim.errors import InputError, prefixed
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan
from tilesim.estimate.scope import why_unknown
from tilesim.estimate.uneven import plan_of
from tilesim.files import PathLike, check_output, write_text
from tilesim.gpus import Gpu, load_gpu
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.run.simulate import check_recipe, simulate
from tilesim.tables.table import Row, Table, TableSource, read_table
from tilesim.work.options import Options, canonical_key, parse_options
from tilesim.work.problem import problem_of
from tilesim.workers import Progress, map_rows

FINALISTS = 3
CLOSE_ENOUGH = 1.02  # a finalist's estimate, against the best one
TILES_TO_SIMULATE = 450  # of the finalists together; the first always runs
WIDER = 8  # how many more kernels are ranked, where the scheduler may refuse or reorder them


@dataclass(frozen=True)
class Task:
    """A row that can run. `given` has its parameters as written, and `options` has them parsed."""

    row: Row
    given: dict[str, Any]
    options: Options

    def on(self, gpu: Gpu) -> "Task":
        return dataclasses.replace(self, options=self.options.model_copy(update={"gpu": gpu}))

    def recipe(self, picked: Mapping[str, Any]) -> Recipe:
        parsed = parse_options(picked)
        return resolve(self.options.model_copy(update={key: getattr(parsed, key) for key in picked}))


def read_rows(
    source: TableSource,
    where: Mapping[str, object] | None,
    decimal: str | None,
    parameters: Mapping[str, Any],
    one_gpu: bool,
) -> Table:
    """The rows that `where` keeps, with `parameters` on top. With `one_gpu`, only those of the GPU given."""
    given = {canonical_key(key): value for key, value in parameters.items() if value is not None}
    table = read_table(source, decimal, lists_groups={"n", "k"} <= set(given)).where(where or {})
    if "gpu" in given:
        given["gpu"] = load_gpu(given["gpu"])
        table = table.of_gpu(given["gpu"]) if one_gpu else table
    return table.changed(given)


def prepare(rows: Sequence[Row], skip_bad: bool) -> list[Task | Prediction]:
    """Refuses bad rows before any runs. One that is passed over comes back as a prediction with no result."""
    load, prepared = functools.cache(load_gpu), list[Task | Prediction]()
    for row in rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            options = parse_options({"extrapolate": True, **row.parameters})
            gpu = options.gpu if isinstance(options.gpu, Gpu) else load(options.gpu)
            given = {key: _plain(value) for key, value in row.parameters.items()} | {"gpu": gpu.name}
            prepared.append(_launchable(Task(row, given, options).on(gpu)))
        except InputError as error:
            if not skip_bad and not row.failure:
                way_out = "\n--skip-bad passes over such rows" * (len(rows) > 1 and bool(prepared))
                raise InputError(f"{row.place}: {error}{way_out}") from None
            prepared.append(Prediction(row.place, row.cells, reason=str(error)))
    return prepared


def _plain(value: object) -> object:
    return value if isinstance(value, str | int | float) else getattr(value, "__name__", None) or str(value)


def _launchable(task: Task) -> Task:
    options = task.options
    if options.tile is None:
        problem_of(options)
        if is_static(options) and not options.busy_sms:
            catalogue_for(load_gpu(options.gpu), options)
        else:
            rank(task, 1)
        return task
    try:
        check_recipe(resolve(options))
    except InputError:
        if not task.row.stages_may_not_fit or not options.stages:
            raise
        return _launchable(dataclasses.replace(task, options=options.model_copy(update={"stages": None})))
    return task


def rank(task: Task, count: int) -> Shortlist:
    """The kernels that the row allows, fastest first by the closed form. With a tile given, that is its own."""
    options, gpu = task.options, load_gpu(task.options.gpu)
    if options.tile is None and is_static(options) and not (options.groups or options.busy_sms):
        return shortlist(gpu, options, count)
    choices = [{}] if options.tile else shortlist(gpu, options, WIDER * max(count, FINALISTS)).parameters
    plans: dict[int, Plan] = {}
    refusals = []
    for i, picked in enumerate(choices):
        try:
            recipe = task.recipe(picked)
            kernel = check_recipe(recipe)
        except InputError as error:
            refusals.append(error)
            continue
        if why_unknown(recipe):  # then the static scheduler's order stands
            recipe = task.recipe({**picked, "scheduler": "static", "pipeline": None})
            kernel = recipe.build()[0]
        plans[i] = plan_of(kernel)
    if not plans:
        raise refusals[0]
    fields = np.array(list(plans.values()), float)
    times_us = solve(gpu, Plan(*fields.T), np).time_us
    best = np.argsort(times_us, kind="stable")[:count]
    return Shortlist([choices[list(plans)[i]] for i in best], Plan(*fields[best].T), times_us[best])


def predict_row(task: Task) -> Prediction:
    try:
        with prefixed(task.row.place):
            runs = [(simulate(task.recipe(picked)), picked) for picked in _finalists(task)]
    except Violation as violation:
        violation.add_note(task.row.place)
        raise
    result, picked = min(runs, key=lambda run: run[0].time_us)
    return Prediction(task.row.place, task.row.cells, task.given, picked and _as_used(result), result)


def _finalists(task: Task) -> list[dict[str, Any]]:
    if task.options.tile:
        return [{}]
    parameters, plan, times_us = rank(task, FINALISTS)
    is_final = (times_us <= CLOSE_ENOUGH * times_us[0]) & (np.cumsum(plan.tiles) <= TILES_TO_SIMULATE)
    return parameters[: max(1, is_final.sum())]


def _as_used(result: Result) -> dict[str, Any]:
    keys = ("tile", "stages", "cluster", "pair_mma", "pipeline", "scheduler", "swap_ab", "k_slices")
    return {key: ({"swap_ab": False, "k_slices": 1} | result.config).get(key) for key in keys}


def run_tasks(tasks: Sequence[Task], jobs: int | None, progress: Progress | None, what: str) -> list[Prediction]:
    """Rows that ask for the same thing are simulated once."""
    keys = [(id(task.options.gpu), repr(task.given), task.options.stages) for task in tasks]
    distinct = dict(zip(reversed(keys), reversed(tasks), strict=True))
    order = list(dict.fromkeys(keys))
    done = dict(zip(order, map_rows(predict_row, [distinct[key] for key in order], jobs, progress, what), strict=True))
    return [
        dataclasses.replace(done[key], place=task.row.place, cells=task.row.cells)
        for key, task in zip(keys, tasks, strict=True)
    ]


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

    A table is the path of a CSV or Parquet file, `aiconfigurator:GPU`, a DataFrame or a list of dicts. Other keywords
    are parameters, which go on top of every row. A row that gives no tile gets the fastest of a library's kernels.
    With `skip_bad`, one that cannot run gets a reason in place of a result. `jobs` caps the cores used.
    """
    check_output(out, table)
    read = read_rows(table, where, decimal, parameters, one_gpu=False)
    prepared = prepare(read.rows, skip_bad)
    tasks = [entry for entry in prepared if isinstance(entry, Task)]
    done = iter(run_tasks(tasks, jobs, progress, "Simulating"))
    rows = [next(done) if isinstance(entry, Task) else entry for entry in prepared]
    predictions = Predictions(read.header, rows, read.notes + notes_on(prepared))
    if out is not None:
        write_text(out, predictions_text(predictions))
    return predictions


def notes_on(prepared: Sequence[Task | Prediction]) -> list[str]:
    """What was passed over or assumed. It is an error if nothing is left."""
    skipped, notes = [entry for entry in prepared if isinstance(entry, Prediction)], []
    if len(skipped) == len(prepared):
        raise InputError(f"no row can run; {skipped[0].place}: {skipped[0].reason}")
    if skipped:
        notes.append(f"passed over {len(skipped):,} rows that cannot run; {skipped[0].place}: {skipped[0].reason}")
    tasks = [entry for entry in prepared if isinstance(entry, Task)]
    if any("gpu" not in task.row.parameters for task in tasks):
        notes.append(f"rows that name no gpu ran on {parse_options({}).gpu}; --gpu chooses another")
    if lowered := sum("stages" in task.given and not task.options.stages for task in tasks):
        notes.append(f"{lowered:,} rows have more stages than fit beside this epilogue, and ran with as many as do")
    return notes

"""A simulated time for each row of a table. A row that gives no tile gets the fastest kernel of a shortlist."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.accuracy.results import Prediction, Predictions
from tilesim.accuracy.tables import predictions_text, rows_text
from tilesim.accuracy.user_kernel import KernelSource, UserKernel
from tilesim.compiled.device.session import CONDITIONS
from tilesim.designs.build import resolve
from tilesim.errors import InputError, prefixed
from tilesim.files import PathLike, check_output, write_text
from tilesim.gpus import Gpu, load_gpu
from tilesim.machine.violation import Violation
from tilesim.picks.libraries import ANY, Library, library_named
from tilesim.picks.pick import fastest, require_kernel, suited
from tilesim.results.run import Result
from tilesim.run.simulate import check_recipe
from tilesim.tables.columns import key_of
from tilesim.tables.sources import TableSource
from tilesim.tables.table import Row, Table, read_table, unused_note
from tilesim.work.options import Options, canonical_key, parse_options
from tilesim.workers import Progress, map_rows

SHOWN_REASONS = 5


@dataclass(frozen=True)
class Task:
    """A row that can run. `given` has its parameters as written, and `options` has them parsed.

    With a `kernel`, `given` has the row's other columns too, and one that fails to run is passed over if `skips_bad`.
    """

    row: Row
    given: dict[str, Any]
    options: Options
    kernel: UserKernel | None = None
    skips_bad: bool = False
    library: Library = ANY

    def on(self, gpu: Gpu) -> "Task":
        return dataclasses.replace(self, options=self.options.model_copy(update={"gpu": gpu}))


def read_rows(
    source: TableSource,
    where: Mapping[str, object] | None,
    decimal: str | None,
    parameters: Mapping[str, Any],
    one_gpu: bool,
    any_names: bool = False,
) -> Table:
    """The rows that `where` keeps, with `parameters` on top. With `one_gpu`, only those of the GPU given."""
    given = {canonical_key(key): value for key, value in parameters.items() if value is not None}
    table = read_table(source, decimal, {"n", "k"} <= set(given), any_names).where(where or {})
    if "gpu" in given:
        given["gpu"] = load_gpu(given["gpu"])
        table = table.of_gpu(given["gpu"]) if one_gpu else table
    return table.changed(given)


def prepare(
    table: Table,
    skip_bad: bool,
    kernel: KernelSource | None = None,
    time_column: str | None = None,
    library: Library = ANY,
) -> tuple[list[Task | Prediction], list[str]]:
    """Refuses bad rows before any runs, and gives notes. One that is passed over is a prediction with no result."""
    load, prepared, rows = functools.cache(load_gpu), list[Task | Prediction](), table.rows
    first = next((row.parameters for row in rows if not row.fault), {})
    own = None if kernel is None else UserKernel(kernel, load_gpu(parse_options({"gpu": first.get("gpu")}).gpu))
    for row in rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            options = _for_kernel(row) if own else parse_options({"extrapolate": True, **row.parameters})
            gpu = options.gpu if isinstance(options.gpu, Gpu) else load(options.gpu)
            given = {key: _plain(value) for key, value in row.parameters.items()} | {"gpu": gpu.name}
            if own:
                own.keywords(given := given | table.others(row, time_column))
            task = Task(row, given, options, own, skip_bad, library).on(gpu)
            prepared.append(task if own else _launchable(task))
        except InputError as error:
            if not skip_bad and not row.failure:
                way_out = "\n--skip-bad passes over such rows" * (len(rows) > 1 and bool(prepared))
                raise InputError(f"{row.place}: {error}{way_out}") from None
            prepared.append(Prediction(row.place, row.cells, reason=str(error)))
    notes = table.notes
    if own:
        notes = [note for note in notes if note not in unused_note(table.unused)]
        ignored = [key for row in rows for key in row.parameters if key not in ("gpu", *CONDITIONS)]
        if ignored := [key for key in dict.fromkeys([*ignored, *table.unused]) if not own.takes(key_of(key))]:
            notes.append(f"{own.name} does not take these columns, which change no prediction: {', '.join(ignored)}")
    return prepared, notes


def _for_kernel(row: Row) -> Options:
    """Only the conditions have to be valid. Sizes serve to group rows, and the rest is the kernel's own business."""
    valid = {key: value for key, value in row.parameters.items() if key in ("gpu", *CONDITIONS)}
    for key in ("m", "n", "k", "batch", "groups", "group_axis", "dtype", "out_dtype", "tile"):
        with contextlib.suppress(InputError):
            valid[key] = getattr(parse_options({key: row.parameters.get(key)}), key)
    return parse_options(valid)


def _plain(value: object) -> object:
    return value if isinstance(value, str | int | float) else getattr(value, "__name__", None) or str(value)


def _launchable(task: Task) -> Task:
    options = suited(task.options, task.library)
    if options.tile is None:
        require_kernel(options, task.library)
        return dataclasses.replace(task, options=options)
    try:
        check_recipe(resolve(options))
    except InputError:
        if not task.row.stages_may_not_fit or not options.stages:
            raise
        return _launchable(dataclasses.replace(task, options=options.model_copy(update={"stages": None})))
    return task


def predict_row(task: Task) -> Prediction:
    try:
        with prefixed(task.row.place):
            if task.kernel:
                return _predict_kernel(task, task.kernel)
            result, picked = fastest(task.options, task.library)
    except Violation as violation:
        violation.add_note(task.row.place)
        raise
    return Prediction(task.row.place, task.row.cells, task.given, picked and _as_used(result, task), result)


def _predict_kernel(task: Task, kernel: UserKernel) -> Prediction:
    try:
        return Prediction(task.row.place, task.row.cells, task.given, result=kernel.time(task.given, task.options))
    except InputError as error:
        if not task.skips_bad:
            raise
        return Prediction(task.row.place, task.row.cells, reason=" ".join(str(error).split()))


def _as_used(result: Result, task: Task) -> dict[str, Any]:
    keys = ("tile", "stages", "cluster", "pair_mma", "pipeline", "scheduler", "swap_ab", "k_slices")
    used = {key: ({"swap_ab": False, "k_slices": 1} | result.config).get(key) for key in keys}
    if task.library is not ANY:
        used["kernel"] = task.library.describe(result.config, load_gpu(task.options.gpu))
    return used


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
    kernel: KernelSource | None = None,
    library: str | None = None,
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
    `library` limits the picks to what "tilegemm", "triton", "cutlass" or "deepgemm" can build.

    `kernel` is a function, or `FILE.py:FUNC`, that takes a row's columns as keywords and launches Triton kernels.
    Their time on the simulated GPU then takes the place of a built-in design's.
    """
    check_output(out, table)
    if library and kernel:
        raise InputError("give a library to pick from or a kernel of your own, not both")
    chosen = library_named(library)
    read = read_rows(table, where, decimal, parameters, one_gpu=False, any_names=kernel is not None)
    prepared, notes = prepare(read, skip_bad, kernel, library=chosen)
    tasks = [entry for entry in prepared if isinstance(entry, Task)]
    done = iter(ran := run_tasks(tasks, jobs, progress, "Simulating"))
    rows = [next(done) if isinstance(entry, Task) else entry for entry in prepared]
    predictions = Predictions(read.header, rows, notes + notes_on(prepared) + notes_on_runs(ran))
    if out is not None:
        write_text(out, predictions_text(predictions))
    return predictions


def notes_on(prepared: Sequence[Task | Prediction]) -> list[str]:
    """What was passed over or assumed. It is an error if nothing is left."""
    notes = _passed_over([entry for entry in prepared if isinstance(entry, Prediction)], len(prepared))
    tasks = [entry for entry in prepared if isinstance(entry, Task)]
    if any("gpu" not in task.row.parameters for task in tasks):
        notes.append(f"rows that name no gpu ran on {parse_options({}).gpu}; --gpu chooses another")
    if lowered := sum("stages" in task.given and not (task.options.stages or task.kernel) for task in tasks):
        notes.append(f"{lowered:,} rows have more stages than fit beside this epilogue, and ran with as many as do")
    return notes


def notes_on_runs(predictions: Sequence[Prediction]) -> list[str]:
    return _passed_over([each for each in predictions if not each.result], len(predictions))


def _passed_over(skipped: Sequence[Prediction], total: int) -> list[str]:
    reasons = by_reason((row.place, row.reason) for row in skipped)
    if len(skipped) == total:
        raise InputError("no row can run:\n" + "\n".join(reasons))
    return [f"passed over {line}" for line in reasons]


def by_reason(rows: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each of the first few reasons, from each row's place and reason."""
    places: dict[str, list[str]] = {}
    for place, reason in rows:
        places.setdefault(reason, []).append(place)
    lines = [
        f"{each[0]}{f' and {len(each) - 1:,} more' * (len(each) > 1)}: {reason}" for reason, each in places.items()
    ]
    rest = sum(map(len, list(places.values())[SHOWN_REASONS:]))
    return lines[:SHOWN_REASONS] + [f"{rows_text(rest)} for other reasons"] * bool(rest)

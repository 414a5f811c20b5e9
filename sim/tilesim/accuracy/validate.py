"""Predicted against measured times."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tilesim.accuracy.errors import errors_of, fit_roofline
from tilesim.accuracy.measured import Measured, measured_rows, sample_of, split
from tilesim.accuracy.predict import read_rows, run_tasks
from tilesim.accuracy.results import Group, Point, Predictions, Validation
from tilesim.errors import InputError
from tilesim.results.run import Result
from tilesim.tables.table import TableSource
from tilesim.timing.costs import launch_cost_us
from tilesim.work.problem import Problem, problem_of
from tilesim.workers import Progress

K = TypeVar("K", bound=Hashable)
CONDITIONS = ("gpu", "launch", "l2", "clock_mhz", "busy_sms", "busy_from_us", "busy_for_us")


def regime_of(result: Result, launch_us: float) -> str:
    """What the SMs that have work spend most of the simulated time on."""
    idle, on_chip = result.idle_us, result.time_us - launch_us
    working = max(1e-9, on_chip - idle["tail"] - idle["held"]) / max(1e-9, on_chip)
    shares = {
        "compute-bound": result.tensor_busy_us,
        "load-bound": idle["loads"],
        "epilogue-bound": idle["epilogue"],
        "scheduler-bound": idle["scheduler"] + idle["empty_tiles"],
        "launch-bound": idle["launch"] - launch_us * (1 - working),
    }
    return max(shares, key=shares.__getitem__)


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
    """Predicts each row that has a measured time, and gives the errors. The table and parameters are as for `predict`.

    `held_out` keeps the rows that `calibrate` leaves out of its fit, and `sample` a seeded choice of that many.
    Given `gpu`, a table with several GPUs gives only its rows for that one, or for the one that it is based on.
    """
    read = read_rows(table, where, decimal, parameters, one_gpu=True)
    rows, notes = measured_rows(read, time_column, time_unit, skip_bad)
    if held_out:
        count, rows = len(rows), split(rows)[1]
        if not rows:
            raise InputError(f"{read.name} has under four shapes, so none is held out")
        notes.append(f"took the {len(rows):,} of {count:,} rows that calibrate holds out")
    if len(chosen := sample_of(rows, sample, seed)) < len(rows):
        notes.append(f"took a sample of {len(chosen):,} of {len(rows):,} rows, with seed {seed}")
    predictions = run_tasks([row.task for row in chosen], jobs, progress, "Simulating")
    return _validation(read.name, chosen, Predictions(read.header, predictions, notes))


def _validation(name: str, rows: Sequence[Measured], predictions: Predictions) -> Validation:
    problems = [(problem := problem_of(row.task.options)).asked or problem for row in rows]
    points = []
    rooflines = _rooflines(rows, problems)
    for row, problem, prediction, roofline_us in zip(rows, problems, predictions, rooflines, strict=True):
        result, task = prediction.result, row.task
        assert result
        gpu, rotated_bytes = task.recipe({}).gpu, problem.b_bytes * (task.options.l2 == "rotating-b")
        regime = regime_of(result, launch_cost_us(gpu, task.options.launch == "graph", rotated_bytes))
        scheduler = "picked" if prediction.picked and "scheduler" not in task.given else result.scheduler
        points.append(
            Point(task.row.place, task.given, row.time_us, result.time_us, roofline_us, gpu.name, regime, scheduler)
        )

    def by(key: Callable[[Point], str]) -> dict[str, Group]:
        return {name: _group([points[i] for i in idx]) for name, idx in sorted(_indices(map(key, points)).items())}

    return Validation(
        table=name,
        overall=_group(points),
        by_gpu=by(lambda point: point.gpu),
        by_regime=by(lambda point: point.regime),
        by_scheduler=by(lambda point: point.scheduler),
        regrets=_regrets(points, problems),
        points=points,
        predictions=predictions,
        notes=predictions.notes,
    )


def _indices(keys: Iterable[K]) -> dict[K, list[int]]:
    found: dict[K, list[int]] = {}
    for i, key in enumerate(keys):
        found.setdefault(key, []).append(i)
    return found


def _rooflines(rows: Sequence[Measured], problems: Sequence[Problem]) -> list[float | None]:
    """Each GPU has a roofline of its own."""
    times: dict[int, float] = {}
    for idx in _indices([row.task.given["gpu"] for row in rows]).values():
        flops = [problems[i].bf16_flops for i in idx]
        nbytes = [problems[i].a_bytes + problems[i].b_bytes + problems[i].out_bytes for i in idx]
        times.update(zip(idx, fit_roofline(flops, nbytes, [rows[i].time_us for i in idx]) or (), strict=False))
    return [times.get(i) for i in range(len(rows))]


def _group(points: Sequence[Point]) -> Group:
    measured = [point.measured_us for point in points]
    rooflines = [point.roofline_us for point in points if point.roofline_us]
    roofline = errors_of(rooflines, measured) if len(rooflines) == len(points) else None
    return Group(errors_of([point.predicted_us for point in points], measured), roofline)


def _regrets(points: Sequence[Point], problems: Sequence[Problem]) -> list[float]:
    keys = [(problem, *map(point.given.get, CONDITIONS)) for point, problem in zip(points, problems, strict=True)]
    regrets = []
    for idx in _indices(keys).values():
        rivals = [points[i] for i in idx]
        if len({repr(point.given) for point in rivals}) > 1:
            pick = min(rivals, key=lambda point: point.predicted_us)
            regrets.append(100 * (pick.measured_us / min(point.measured_us for point in rivals) - 1))
    return regrets

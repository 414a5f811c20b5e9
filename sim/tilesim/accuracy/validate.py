"""Predicted against measured times."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tilesim.accuracy.errors import errors_of, fit_roofline
from tilesim.accuracy.measured import Measured, asked_problem, measured_rows, sample_of, split
from tilesim.accuracy.predict import notes_on_runs, read_rows, run_tasks
from tilesim.accuracy.results import Group, Point, Predictions, Validation
from tilesim.accuracy.user_kernel import KernelSource
from tilesim.errors import InputError
from tilesim.gpus import load_gpu
from tilesim.results.run import Result
from tilesim.tables.sources import TableSource
from tilesim.timing.costs import launch_cost_us
from tilesim.timing.limits import SATURATED
from tilesim.work.problem import Problem
from tilesim.workers import Progress

K = TypeVar("K", bound=Hashable)
CONDITIONS = ("gpu", "layout", "launch", "l2", "clock_mhz", "sm_spread", "busy_sms", "busy_from_us", "busy_for_us")


def regime_of(result: Result, launch_us: float, dram_us: float = 0.0) -> str:
    """DRAM if it is nearly always busy, and otherwise what the SMs that have work spend most of the time on."""
    idle, on_chip = result.idle_us, result.time_us - launch_us
    if dram_us > SATURATED * on_chip:
        return "dram-bound"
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
    kernel: KernelSource | None = None,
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
    """Predicts each row that has a measured time, and gives the errors. What it shares with `predict` is as there.

    `held_out` keeps the rows that `calibrate` leaves out of its fit, and `sample` a seeded choice of that many.
    Given `gpu`, a table with several GPUs gives only its rows for that one, or for the one that it is based on.
    """
    read = read_rows(table, where, decimal, parameters, one_gpu=True, any_names=kernel is not None)
    rows, notes = measured_rows(read, time_column, time_unit, skip_bad, kernel)
    if held_out:
        count, rows = len(rows), split(rows)[1]
        if not rows:
            raise InputError(f"{read.name} has under four shapes, so none is held out")
        notes.append(f"took the {len(rows):,} of {count:,} rows that calibrate holds out")
    if len(chosen := sample_of(rows, sample, seed)) < len(rows):
        notes.append(f"took a sample of {len(chosen):,} of {len(rows):,} rows, with seed {seed}")
    predictions = run_tasks([row.task for row in chosen], jobs, progress, "Simulating")
    notes += notes_on_runs(predictions)
    chosen = [row for row, prediction in zip(chosen, predictions, strict=True) if prediction.result]
    return _validation(
        read.name, chosen, Predictions(read.header, [each for each in predictions if each.result], notes)
    )


def _validation(name: str, rows: Sequence[Measured], predictions: Predictions) -> Validation:
    problems = [asked_problem(row.task) for row in rows]
    points = []
    rooflines = _rooflines(rows, problems)
    for row, problem, prediction, roofline_us in zip(rows, problems, predictions, rooflines, strict=True):
        result, task = prediction.result, row.task
        assert result
        gpu, launch = load_gpu(task.options.gpu), task.options.launch
        rotated_bytes = problem.b_bytes if problem and task.options.l2 == "rotating-b" else 0
        launch_us = (launch != "none") * launch_cost_us(gpu, launch == "graph", rotated_bytes)
        regime = regime_of(result, launch_us, result.dram_bytes / gpu.dram_bytes_per_us)
        scheduler = "picked" if prediction.picked and "scheduler" not in task.given else result.scheduler
        times, dtype = (row.time_us, result.time_us, roofline_us), result.config.get("dtype", task.options.dtype)
        points.append(Point(task.row.place, task.given, *times, gpu.name, regime, scheduler, dtype))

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


def _rooflines(rows: Sequence[Measured], known: Sequence[Problem | None]) -> list[float | None]:
    """Each GPU has a roofline of its own."""
    times, problems = dict[int, float](), [problem for problem in known if problem]
    for idx in _indices([row.task.given["gpu"] for row in rows if len(problems) == len(rows)]).values():
        flops = [problems[i].bf16_flops for i in idx]
        nbytes = [problems[i].a_bytes + problems[i].b_bytes + problems[i].out_bytes for i in idx]
        times.update(zip(idx, fit_roofline(flops, nbytes, [rows[i].time_us for i in idx]) or (), strict=False))
    return [times.get(i) for i in range(len(rows))]


def _group(points: Sequence[Point]) -> Group:
    measured = [point.measured_us for point in points]
    rooflines = [point.roofline_us for point in points if point.roofline_us]
    roofline = errors_of(rooflines, measured) if len(rooflines) == len(points) else None
    return Group(errors_of([point.predicted_us for point in points], measured), roofline)


def _regrets(points: Sequence[Point], problems: Sequence[Problem | None]) -> list[float]:
    keys = [
        (problem or id(point), *map(point.given.get, CONDITIONS))
        for point, problem in zip(points, problems, strict=True)
    ]
    regrets = []
    for idx in _indices(keys).values():
        rivals = [points[i] for i in idx]
        if len({repr(point.given) for point in rivals}) > 1:
            pick = min(rivals, key=lambda point: point.predicted_us)
            regrets.append(100 * (pick.measured_us / min(point.measured_us for point in rivals) - 1))
    return regrets

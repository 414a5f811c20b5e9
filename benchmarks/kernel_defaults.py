"""Fits the model by which tilegemm chooses its defaults, and scores those defaults. Neither needs a GPU.

kernel_defaults.py fit h100|b200 [TABLE.csv ...]   writes that architecture's part of tilegemm/rates.json
kernel_defaults.py score h100|b200                 the default's speed over that of `tilesim predict`'s best kernel

The fit is to simulated twins on drawn shapes, or to the tables of `tilegemm bench` where they are given. The score is
of the real kernel on the simulated GPU, over the campaign's dense shapes.
"""

import csv
import functools
import itertools
import json
import math
import random
import statistics
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import tilegemm
import tilesim
from tilegemm import cost, defaults
from tilegemm.bench.cases import HOPPER_SCHEDULERS, plan_jobs
from tilegemm.cost import Choice, Kernel, Rates, Table
from tilegemm.problem import Problem
from tilegemm.target import current_target

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from products import Case

SHAPES, CHOICES = 150, 24  # drawn for a fit, and simulated for each
MAX_FLOPS = 1.2e12  # of a shape that is simulated
PULL = 0.3  # of each kernel's factor towards 1, and a tenth of it of each rate towards its start
CONDITIONS = {"launch": "graph", "l2": "cold"}
# Each kernel is compiled the first time that it is chosen, so there are few.
TILES = {
    "cooperative": [
        *("128x256x64", "256x128x64", "192x192x64", "192x128x64", "128x192x64", "128x160x64", "128x128x64"),
        *("128x96x64", "128x64x64", "64x128x128", "64x64x128", "64x32x128", "64x128x64", "64x96x64", "64x64x64"),
    ],
    "ping-pong": ["128x128x64", "64x256x64"],
    "tmem": [
        *("128x256x64", "128x192x64", "128x160x64", "128x128x64", "128x96x64", "128x64x64", "128x48x128"),
        *("128x32x128", "64x128x64", "64x64x128", "64x32x128"),
    ],
}
SWAPPED = {
    "cooperative": ["192x128x64", "128x64x64", "64x64x128", "128x32x128", "64x32x128", "128x16x128", "64x16x128"],
    "tmem": ["128x192x64", "128x128x64", "128x64x64", "128x32x128", "128x16x128", "64x32x128", "64x16x128"],
}
START = Rates(8e6, 1.3e5, 1e7, 3e6, 3e7, 0.2, 3, 0.3, 5e4, 3e4, 2e6, 1.5, 3e4, 3e4, 0.5, 0.8, 0.4, 0.1)


def kernels_of(arch: str) -> list[Kernel]:
    pipelines = ("tmem",) if arch == "tmem" else ("cooperative", "ping-pong")
    return [
        cost.parse_kernel(f"{pipeline} {tile} {ctas}{word}")
        for pipeline in pipelines
        for tiles, word in ((TILES, ""), (SWAPPED, " swapped"))
        for tile, ctas in itertools.product(tiles.get(pipeline, ()), (1, 2))
    ]


def config_of(choice: Choice) -> tilegemm.Config:
    (pipeline, tile, ctas, swaps), scheduler, splits = choice
    return tilegemm.Config(scheduler, tile, cluster=(ctas, 1), pipeline=pipeline, swap_ab=swaps, splits=splits)


def simulated_rows(gpu: str, seed: int) -> list[tuple[Problem, Choice, int, float]]:
    """One drawn shape: the choices that the present table likes best, and some of the next ones."""
    rng, flops = random.Random(seed), math.inf
    while flops > MAX_FLOPS / 4:
        m, n, k = (unit * round(2 ** rng.uniform(low, 14) / unit) for unit, low in ((8, 3), (64, 8), (64, 7)))
        if seed % 5 == 0:  # many short tiles, which the draw above seldom gives
            m, n, k = max(m, 1024), max(n, 1024), 64 * rng.randint(1, 6)
        flops = 2 * max(m, 128) * n * k
    problem, case, asked = Problem("", 1, m, n, k), Case(m, n, k, layout="nt"), tilegemm.Config()
    with tilesim.simulated_gpu(gpu):
        target = current_target(None)
        ranked = defaults.ranked(problem, target, asked, kernels_of(target.pipeline))
        rest = ranked[CHOICES // 2 : 3 * CHOICES]
        chosen = ranked[: CHOICES // 2] + rng.sample(rest, min(len(rest), CHOICES // 2))
        plans = [tilegemm.plan(*case.unfilled(), config=config_of(choice)) for choice in chosen]
    times = (tilesim.simulate(gpu=gpu, **case.twin(), **plan.columns(), **CONDITIONS).time_us for plan in plans)
    return [(problem, c, target.num_sms // c.kernel.ctas, us) for c, us in zip(chosen, times, strict=True)]


def measured_rows(path: str, num_sms: int) -> list[tuple[Problem, Choice, int, float]]:
    """Dense rows with nothing changed that the model does not know."""
    rows = []
    for row in csv.DictReader(Path(path).read_text().splitlines()):
        is_usual = row["layout"] == "kk" and row["l2"] == "cold" and row["suite"] not in ("held", "stages", "order")
        if row["latency_us"] and row["tile"] and is_usual and not row["groups"] and row["scheduler"] in SCHEDULERS:
            words = row["pipeline"], row["tile"], row["cluster"][0], *["swapped"] * (row.get("swap_ab") == "true")
            choice = Choice(cost.parse_kernel(" ".join(words)), row["scheduler"], int(row.get("splits") or 1))
            problem = Problem("", 1, int(row["m"]), int(row["n"]), int(row["k"]))
            rows.append((problem, choice, num_sms // choice.kernel.ctas, float(row["latency_us"])))
    return rows


SCHEDULERS = ("static", "clc", "split-k", "stream-k")


def fitted(rows: list[tuple[Problem, Choice, int, float]], kernels: list[Kernel]) -> Table:
    """Only the order within a shape matters, so an error that all of a shape's rows share counts for a quarter."""
    shapes = np.unique([row[0][2:5] for row in rows], axis=0, return_inverse=True)[1]

    def table_of(x: np.ndarray) -> Table:
        scales = np.exp(x).tolist()
        rates = Rates(*(start * scale for start, scale in zip(START, scales, strict=False)))
        return Table(rates, dict(zip(kernels, scales[len(START) :], strict=True)))

    def residuals(x: np.ndarray) -> np.ndarray:
        table = table_of(x)
        errors = np.log([cost.time_us(table, *row[:3]) / row[3] for row in rows])
        errors -= 0.75 * (np.bincount(shapes, errors) / np.bincount(shapes))[shapes]
        return np.concatenate([errors, PULL / 10 * x[: len(START)], PULL * x[len(START) :]])

    result = least_squares(residuals, np.zeros(len(START) + len(kernels)), loss="soft_l1", f_scale=0.05, max_nfev=40)
    print(f"{len(rows)} rows of {shapes.max() + 1} shapes: {100 * np.abs(result.fun[: len(rows)]).mean():.1f}% off")
    return table_of(result.x)


def fit(gpu: str, *tables: str) -> None:
    description = tilesim.load_gpu(gpu)
    arch = "tmem" if description.is_blackwell else "cooperative"
    if tables:
        rows = [row for path in tables for row in measured_rows(path, description.num_sms)]
    else:
        with ProcessPoolExecutor() as pool:
            rows = list(itertools.chain(*pool.map(functools.partial(simulated_rows, gpu), range(SHAPES))))
    rates, factors = fitted(rows, kernels_of(arch))
    stored = json.loads(cost.RATES_FILE.read_text())
    stored[arch] = {
        "source": f"measured on {gpu}" if tables else f"simulated on {gpu}",
        "rates": {name: float(f"{value:.4g}") for name, value in rates._asdict().items()},
        "kernels": {str(kernel): round(factor, 3) for kernel, factor in factors.items()},
    }
    cost.RATES_FILE.write_text(json.dumps(stored, indent=2) + "\n")


def speed(gpu: str, sizes: tuple[int, int, int]) -> float:
    case = Case(*sizes, layout="nt")
    with tilesim.simulated_gpu(gpu, arithmetic=False, **CONDITIONS) as device:
        config = tilegemm.plan(*case.unfilled())
        tilegemm.matmul(*case.unfilled()[:2])
    [best] = tilesim.predict([case.twin() | {"dtype": "bf16"}], gpu=gpu, **CONDITIONS).records()
    own_us, best_us = device.launches[0].time_us, best["predicted_us"]
    shown = f"{config.pipeline} {config.tile} x {config.cluster[0]}{' swapped' * bool(config.swap_ab)}"
    print(
        f"{best_us / own_us:.3f} {sizes}: {own_us:.1f} us, {shown} {config.scheduler} {config.splits or ''}", flush=True
    )
    return best_us / own_us


def score(gpu: str) -> None:
    jobs = plan_jobs(tilesim.load_gpu(gpu).num_sms, HOPPER_SCHEDULERS)
    problems = {job.problem for job in jobs if job.suite in ("squares", "llm", "cliffs", "short-k")}
    shapes = sorted(problem.used for problem in problems if problem.flops <= MAX_FLOPS)
    with ProcessPoolExecutor() as pool:
        speeds = list(pool.map(functools.partial(speed, gpu), shapes))
    print(
        f"{gpu}, {len(speeds)} shapes: {statistics.geometric_mean(speeds):.3f} in the mean, {min(speeds):.3f} at worst"
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "no kernel was launched")
    {"fit": fit, "score": score}[sys.argv[1]](*sys.argv[2:])

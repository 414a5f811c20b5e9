"""The `perf_model`: its CPU time for one configuration, and its regret on tables of known configurations.

A problem's regret is how much slower the best measured of the model's first few is than the best of all.
Ties in the model are broken at random, and the figures are means over that. Of the Triton table, only the shapes
that no fit saw count.
Usage: python benchmarks/autotune.py MEASUREMENTS
"""

import collections
import functools
import itertools
import random
import statistics
import sys
import time
import timeit
from pathlib import Path

import tilesim
from tilesim.accuracy.measured import measured_rows, split
from tilesim.sweep.names import CHOICES
from tilesim.tables.table import read_table

TABLES = ("h100_triton", "b200_mainloop", "h100_schedulers", "gb300_clc_padding", "gluon_tutorials")
SHUFFLES = 200


def regret(rows: list[tuple[float, float]], top: int, rng: random.Random) -> float:
    """`rows` are the modelled and the measured times."""
    orders = (sorted(rng.sample(rows, len(rows)), key=lambda row: row[0]) for _ in range(SHUFFLES))
    return 100 * (statistics.mean(min(us for _, us in order[:top]) for order in orders) / min(us for _, us in rows) - 1)


def score(path: Path) -> str:
    table, rng = read_table(path), random.Random(0)
    problems = collections.defaultdict(list)
    rows = measured_rows(table, None, None, False)[0]
    for task, us in split(rows)[1] if path.stem == "h100_triton" else rows:
        row = task.row
        problem = tuple(value for name, value in row.parameters.items() if name not in CHOICES)
        problems[problem].append((tilesim.perf_model(**row.parameters)(), us))
    counts = f"{min(map(len, problems.values()))} to {max(map(len, problems.values()))} configurations"
    contested = [rows for rows in problems.values() if len(rows) > 1]
    errors = [abs(1000 * ms / us - 1) for rows in problems.values() for ms, us in rows]
    figures = [f"mean error {statistics.mean(errors):.1%} on {len(errors)} rows"]
    for name, top, is_blind in (("top 3", 3, False), ("top 1", 1, False), ("3 at random", 3, True)):
        found = [regret([(0 if is_blind else ms, us) for ms, us in rows], top, rng) for rows in contested]
        figures += [f"{name} {statistics.mean(found):.1f}% mean, {max(found):.1f}% worst"] if found else []
    return f"{path.stem}: {len(problems)} problems of {counts}; {'; '.join(figures) or 'nothing to choose'}"


def milliseconds_each(gpu: str) -> list[float]:
    model, times = tilesim.perf_model(gpu), []
    sizes = [(16, 4096, 4096), (4096, 4096, 4096), (65536, 65536, 16384)]
    blocks = itertools.product((16, 64, 128, 256), (32, 128, 256), (32, 64, 128), (2, 3, 5))
    for (m, n, k), (bm, bn, bk, stages) in itertools.product(sizes, blocks):
        block = {"BLOCK_M": bm, "BLOCK_N": bn, "BLOCK_K": bk, "GROUP_M": 8, "num_stages": stages, "num_warps": 8}
        call = functools.partial(model, M=m, N=n, K=k, **block)
        times.append(1000 * statistics.median(timeit.repeat(call, timer=time.process_time, repeat=5, number=1)))
    return times


if __name__ == "__main__":
    for gpu in ("h100", "b200"):
        times = milliseconds_each(gpu)
        print(f"{gpu}: {statistics.mean(times):.2f} ms a configuration, and {max(times):.2f} for the slowest")
    for name in TABLES if sys.argv[1:] else ():
        print(score(Path(sys.argv[1], f"{name}.csv")))

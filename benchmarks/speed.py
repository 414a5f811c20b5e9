"""Simulator speed in CPU time, as multiples of the yardstick taken just before and after each run, and peak memory.

Start-up is left out. Usage: python benchmarks/speed.py [ROUNDS]
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yardstick

import tilesim

GEMM = {"gpu": "h100", "shape": "8192x8192x8192", "tile": "128x256x64"}
SCHEDULERS = "per-tile,static,atomic,split-k,stream-k,clc,clc-exit,clc-drain"
PADDED = Path(__file__).parents[1] / "scenarios/padded-grid.toml"
MODEL = PADDED.with_name("models") / "deepseek-v3.json"
SHORT_RUN_REPEATS = 5


def cpu_seconds(run: Callable[[], object], repeats: int = 1) -> float:
    began = time.process_time()
    for _ in range(repeats):
        run()
    return (time.process_time() - began) / repeats


def simulation(repeats: int = SHORT_RUN_REPEATS, **parameters: object) -> Callable[[], float]:
    return functools.partial(cpu_seconds, lambda: tilesim.simulate(**GEMM | parameters), repeats)


def plot_padded() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tilesim.plot(tilesim.compare(PADDED, scheduler=SCHEDULERS, timeline=True), Path(folder, "plot.png"))


def peak_mb(shape: str) -> float:
    process = subprocess.Popen([sys.executable, "-m", "tilesim", "run", "--shape", shape], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"tilesim run --shape {shape} failed")
    return usage.ru_maxrss / 1024


RUNS = {
    "8192^3, h100, static": simulation(),
    "8192^3, h100, atomic": simulation(scheduler="atomic"),
    "8192^3, b200, pair_mma, clc": simulation(gpu="b200", pair_mma=True, scheduler="clc"),
    "ten times the tiles, h100, static": simulation(1, shape="81920x8192x8192"),
    "8192^3, h100, static, on SimPy": simulation(1, engine="simpy"),
    "padded grid, eight schedulers": lambda: cpu_seconds(lambda: tilesim.compare(PADDED, scheduler=SCHEDULERS)),
    "the same with its plot": lambda: cpu_seconds(plot_padded),
    "a DeepSeek-V3 layer, twice": lambda: cpu_seconds(
        lambda: tilesim.layer(MODEL, (1024, 32768), expert_parallel=8, jobs=1)
    ),
}


def main(rounds: int = 3) -> None:
    peaks = {shape: peak_mb(shape) for shape in ("8192x8192x8192", "81920x8192x8192")}  # while this process is small
    tilesim.plot(tilesim.simulate(shape="256x256x256", timeline=True))
    ratios: dict[str, list[float]] = {name: [] for name in RUNS}
    units = [yardstick.cpu_seconds()]
    for _ in range(rounds):
        for name, run in RUNS.items():
            seconds = run()
            units.append(yardstick.cpu_seconds())
            ratios[name].append(seconds / statistics.mean(units[-2:]))
    print(f"the yardstick takes {statistics.median(units):.2f} s")
    for name, found in ratios.items():
        print(f"{name:36} {statistics.median(found):6.3f} x  ({min(found):.3f} to {max(found):.3f})")
    for shape, peak in peaks.items():
        print(f"{shape + ' peaks at':36} {peak:6.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

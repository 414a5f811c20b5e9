"""Simulator speed in CPU time, as multiples of the yardstick taken just before and after each run, and peak memory.

Usage: python benchmarks/speed.py [ROUNDS]
"""

import functools
import os
import resource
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
PADDED = (
    "compare --gpu gb300 --dtype fp8 --groups 4096,4096,4096,4096 --capacity 1048576 --padding tail --n 4096 --k 7168 "
    "--tile 128x256x128 --cluster 2x1 --pair-mma"
)


def simulation(**parameters: object) -> float:
    began = time.process_time()
    tilesim.simulate(**{**GEMM, **parameters})  # type: ignore[arg-type]
    return time.process_time() - began


def command(words: str) -> resource.struct_rusage:
    process = subprocess.Popen([sys.executable, "-m", "tilesim", *words.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"tilesim {words} failed")
    return usage


def padded_comparison() -> float:
    with tempfile.TemporaryDirectory() as folder:
        usage = command(f"{PADDED} --plot {Path(folder, 'plot.png')}")
    print(f"  (the padded comparison peaked at {usage.ru_maxrss / 1024:.0f} MB)", file=sys.stderr)
    return usage.ru_utime + usage.ru_stime


def main(rounds: int = 5) -> None:
    runs: dict[str, Callable[[], float]] = {
        f"8192^3, {scheduler}, {detail}": functools.partial(simulation, scheduler=scheduler, detail=detail)
        for detail in ("tile", "slot")
        for scheduler in ("static", "atomic")
    }
    runs["ten times the tiles, static, tile"] = functools.partial(simulation, shape="81920x8192x8192")
    runs["padded comparison, with its plot"] = padded_comparison
    ratios: dict[str, list[float]] = {name: [] for name in runs}
    before = yardstick.cpu_seconds()
    for _ in range(rounds):
        for name, run in runs.items():
            seconds, after = run(), yardstick.cpu_seconds()
            ratios[name].append(seconds / statistics.mean([before, after]))
            before = after
    for name, found in ratios.items():
        print(f"{name:36} {statistics.median(found):6.2f} x  ({min(found):.2f} to {max(found):.2f})")
    peak = command("run --gpu h100 --shape 8192x8192x8192 --detail slot").ru_maxrss / 1024
    print(f"{'8192^3 at slot detail peaks at':36} {peak:6.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

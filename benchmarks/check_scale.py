"""How a check's CPU time and memory grow with the grid. Each case runs in a process of its own, after a small launch
that compiles it. Memory is the rise of the process's peak over what it had then, its tensors included.

Usage: python benchmarks/check_scale.py
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import triton
import triton.language as tl
from yardstick import cpu_seconds

import tilesim

BLOCK, TILE, K = 1024, 128, 256
Launch = Callable[[], object]


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@triton.jit
def add_by_ticket(x, y, out, tickets, BLOCK: tl.constexpr):
    at = tl.atomic_add(tickets, 1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


@triton.jit
def softmax(x, out, rows, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=4):
        values = tl.load(x + row * columns + at, mask=at < columns, other=-float("inf"))
        powers = tl.exp(values - tl.max(values, 0))
        tl.store(out + row * columns + at, powers / tl.sum(powers, 0), mask=at < columns)


def vector_add(ctas: int) -> Launch:
    x, y, out = torch.rand(ctas * BLOCK), torch.rand(ctas * BLOCK), torch.empty(ctas * BLOCK)
    return lambda: add[(ctas,)](x, y, out, len(x), BLOCK)


def ticketed_add(ctas: int) -> Launch:
    x, y = torch.rand(ctas * BLOCK), torch.rand(ctas * BLOCK)
    return lambda: add_by_ticket[(ctas,)](x, y, torch.empty_like(x), torch.zeros(1, dtype=torch.int32), BLOCK)


def persistent_softmax(rows: int) -> Launch:
    x = torch.randn(rows, 781)
    return lambda: softmax[(min(rows, 528),)](x, torch.empty_like(x), rows, 781, BLOCK, num_warps=8)


def gemm(tiles: int, scheduler: str) -> Launch:
    import tilegemm

    a, b = torch.randn(tiles // 8 * TILE, K).half(), torch.randn(8 * TILE, K).half().T
    return lambda: tilegemm.matmul(a, b, tile=f"{TILE}x{TILE}x64", cluster="1x1", scheduler=scheduler)


CASES: dict[str, tuple[str, Callable[[int], Launch], tuple[int, ...]]] = {
    "vector add, CTAs": ("h100", vector_add, (256, 2560, 25_600)),
    "the same with an atomic ticket": ("h100", ticketed_add, (256, 2560)),
    "persistent softmax, rows": ("h100", persistent_softmax, (1824, 18_240)),
    "tilegemm static on h100, tiles": ("h100", lambda tiles: gemm(tiles, "static"), (104, 1024)),
    "tilegemm clc on b200, tiles": ("b200", lambda tiles: gemm(tiles, "clc"), (104, 1024)),
}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str, size: int) -> tuple[float, float]:
    gpu, prepare, _ = CASES[name]
    with tilesim.simulated_gpu(gpu, check=True):
        prepare(16)()
        before, launch, yardstick = peak_mb(), prepare(size), cpu_seconds()
        began = time.process_time()
        launch()
        seconds = time.process_time() - began
    return seconds / ((yardstick + cpu_seconds()) / 2), peak_mb() - before


if __name__ == "__main__":
    for name, (_, _, sizes) in CASES.items():
        for size in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print("{:32} {:7,} {:7.2f} x {:6.0f} MB".format(name, size, *pool.submit(measure, name, size).result()))

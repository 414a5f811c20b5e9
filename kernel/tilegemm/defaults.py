"""A good tile, scheduler and tile order for a shape: the cheapest of a few by a small model of their cycles.

The model's figures are rounded from the simulator's h100 and b200, and `benchmarks/kernel_defaults.py` holds its
choices to the simulator's best. None has been tuned on a GPU.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tilegemm.config import Config
from tilegemm.grid import Tile, grid_of
from tilegemm.problem import Problem, ceil_div
from tilegemm.target import Target

MIN_K_STEPS = 8  # in a stream-K piece, as in CUTLASS
PAIR_CYCLES = 800  # for a pair to meet at its start and end
SPLITS = (2, 3, 4, 6, 8)
SWIZZLES = (8, 4, 2, 1)


class Choice(NamedTuple):
    tile: Tile
    ctas: int
    scheduler: str
    splits: int


class Rates(NamedTuple):
    """For each cycle: an SM's flops and bytes loaded, and the chip's bytes from L2 and DRAM. The rest are cycles."""

    flops: int
    intake: int
    l2: int
    dram: int
    flag: int  # to set a counter and see it from another SM
    clearing: int  # of the counters
    cached: float  # bytes that L2 keeps
    tiles: tuple[Tile, ...]


_SMALL = (64, 128, 64), (64, 64, 128), (64, 32, 128)
_RATES = {
    "cooperative": Rates(
        4096, 71, 5000, 1500, 3000, 2800, 26e6, ((128, 256, 64), (128, 128, 64), (128, 64, 64), *_SMALL)
    ),
    "tmem": Rates(
        8192, 120, 13600, 3700, 2500, 3500, 50e6, ((128, 256, 64), (128, 128, 64), (128, 64, 64), (128, 32, 64))
    ),
}


def workers_of(target: Target, asked: Config, ctas: int) -> int:
    """The clusters of a persistent grid."""
    return min(target.num_sms, asked.num_sms or target.num_sms) // ctas


def choose(problem: Problem, target: Target, pipeline: str, asked: Config, ctas: int | None) -> Choice:
    """Keeps what was asked for. `ctas` is None if a pair is possible and left open."""
    if pipeline == "plain":
        side = 128 if ceil_div(problem.m, 128) * ceil_div(problem.n, 128) >= target.num_sms else 64
        return Choice(asked.tile or (16 if problem.m <= 16 else side, side, 32), 1, "per-tile", 1)
    options = list(_options(problem, target, pipeline, asked, ctas))
    return min(options, key=lambda choice: _cycles(problem, pipeline, choice, workers_of(target, asked, choice.ctas)))


def _options(problem: Problem, target: Target, pipeline: str, asked: Config, ctas: int | None) -> Iterator[Choice]:
    """The usual ones come first, and win a tie."""
    for size in (ctas,) if ctas else (2, 1) if workers_of(target, asked, 2) >= (asked.splits or 1) else (1,):
        workers = workers_of(target, asked, size)
        splits = [asked.splits] if asked.splits else [count for count in SPLITS if count <= workers] or [1]
        for tile in (asked.tile,) if asked.tile else _RATES[pipeline].tiles:
            schedulers = [_whole_tiles(problem, target, asked, grid_of(problem, tile, size).num_ids / workers)]
            # How full the last wave of groups is, only the device knows.
            schedulers += {"": ["stream-k", "split-k"], "k": ["split-k"], "m": []}[problem.axis]
            for name in [asked.scheduler] if asked.scheduler else ["split-k"] if asked.splits else schedulers:
                yield from (Choice(tile, size, name, count) for count in (splits if name == "split-k" else [1]))


def _whole_tiles(problem: Problem, target: Target, asked: Config, waves: float) -> str:
    """Stealing costs next to nothing where no id is empty, and does not wait for SMs that another kernel holds.

    Groups along K differ in length, but a static order is even if it gives every cluster tiles of most groups.
    """
    if waves <= 1 or problem.axis == "m" or (problem.axis == "k" and waves > 0.75 * problem.groups):
        return "static"
    if not asked.num_sms and not target.why_not("clc"):
        return "clc"
    return "atomic" if problem.axis else "static"


def _cycles(problem: Problem, pipeline: str, choice: Choice, workers: int) -> float:
    """Groups are taken to fill their capacity, each with a last tile row that is half empty."""
    rates, (tile_m, tile_n, tile_k), ctas, splits = _RATES[pipeline], choice.tile, choice.ctas, choice.splits
    axis, groups, m, n, k = problem
    rows, columns, workers = ceil_div(m, tile_m * ctas), ceil_div(n, tile_n), max(workers, splits)
    if axis == "m":
        rows = max(min(m, groups), rows + groups // 2)
    tiles = rows * columns * (groups if axis == "k" else 1)
    steps = ceil_div(ceil_div(k, groups if axis == "k" else 1), tile_k)

    math = tile_m * tile_n * tile_k * 2 / rates.flops
    loaded = (m / rows / ctas + n / columns / ctas) * tile_k * 2
    alone = max(math, (tile_m + tile_n / (ctas if pipeline == "tmem" else 1)) * tile_k * 2 / rates.intake)

    def step(clusters: float) -> float:
        return max(alone, clusters * ctas * loaded / rates.l2)

    drain = tile_m * tile_n / 64
    between = drain if pipeline == "cooperative" else 0
    hop = rates.flag + 12 * tile_m * tile_n / rates.intake
    waves, rest = divmod(tiles, workers // splits)
    piece = ceil_div(steps, splits)
    running = waves * max(drain, piece * step(workers) + between) + (piece * step(rest * splits) + between) * (rest > 0)
    ending = drain + PAIR_CYCLES * (ctas - 1)
    moved = 2 * (m * k + k * n * (min(m, groups) if axis == "m" else 1) + m * n * (groups if axis == "k" else 1))
    if choice.scheduler == "split-k":
        ending += rates.clearing + hop * (splits - 1 + max(0, waves + (rest > 0) - 1))
    elif choice.scheduler == "stream-k":
        ending += rates.clearing
        if rest and steps > MIN_K_STEPS:
            units = min(workers, tiles * steps // MIN_K_STEPS)
            running = tiles / units * (steps * step(units) + between)
            if waves and 2 * (m + n) * k > 2 * rates.cached:  # clusters at different k share less in L2
                running *= 1.2
            ending += hop * (ceil_div(units, tiles) if not waves else 1.5 if between else 0.5)
    # Of two that DRAM holds to the same time, the one with more slack hides more latency.
    return max(running, moved / rates.dram) + 0.1 * running + ending


def tile_order(problem: Problem, choice: Choice, workers: int, asked: Config) -> tuple[str, int]:
    """The raster, along the shorter side, and the swizzle."""
    tile, ctas = choice.tile, choice.ctas
    tiles_m = ceil_div(problem.m, tile[0] * (problem.groups if problem.axis == "m" else 1))
    tiles_n = ceil_div(problem.n, tile[1])
    raster = asked.raster or ("m" if tiles_n > tiles_m else "n")
    if problem.axis:
        return raster, asked.swizzle or SWIZZLES[0]
    shorter = min(tiles_m, tiles_n)
    widest = 1 if shorter < 2 else 2 if shorter < 3 else 4 if shorter < 6 else 8  # CUTLASS's rule
    if asked.swizzle:
        return raster, asked.swizzle if asked.swizzle <= shorter else min(asked.swizzle, widest)

    def cost(swizzle: int) -> float:
        """A wider strip makes a wave squarer, so that it loads less, but the tiles that fill the strip up run too."""
        grid, sides = grid_of(problem, tile, ctas, swizzle), (tile[0] * ctas, tile[1])
        (major, minor), length = (sides, grid.rows) if raster == "m" else (sides[::-1], grid.columns)
        across = max(swizzle, workers / length)
        loaded = major * workers / across + minor * across
        return (grid.num_ids + ceil_div(grid.num_ids, workers) * workers) * (1 + loaded / 150_000)

    return raster, min((swizzle for swizzle in SWIZZLES if swizzle <= widest), key=cost)


def copies_pay(problem: Problem, fit: tuple[bool, ...]) -> bool:
    """Whether to copy the tensors that do not `fit` to where TMA can take them, and not run the plain kernel.

    That loads them 2 bytes at a time. This assumes it then reaches about 100 TFLOP/s, and a copy 2.5 TB/s after 5 us.
    """
    _, groups, m, n, k = problem
    sizes = m * k, k * n * (groups if problem.axis == "m" else 1), 2 * m * n * (groups if problem.axis == "k" else 1)
    copies_us = sum(5 + 4 * size / 2.5e6 for size, fits in zip(sizes, fit, strict=True) if not fits)
    return 2 * m * n * k / 100e6 > 2 * copies_us

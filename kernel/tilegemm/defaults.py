"""A good kernel, scheduler and tile order for a shape, within what was asked for."""

import itertools
from collections.abc import Iterator, Sequence

from tilegemm import cost
from tilegemm.config import Config
from tilegemm.cost import Choice, Kernel
from tilegemm.grid import grid_of, sides_of
from tilegemm.problem import SCALE_BLOCK, Problem, ceil_div
from tilegemm.target import Target

MAX_SPLITS = 16
MIN_SPLIT_STEPS = 4
# Stream-K can lose more L2 hits than the model sees, so it must promise this much; more if the operands overflow L2.
STREAM_K_MARGINS = 1.03, 1.06
L2_BYTES = {"cooperative": 50 << 20, "tmem": 126 << 20}
SWIZZLES = (8, 4, 2, 1)


def workers_of(target: Target, asked: Config, ctas: int) -> int:
    """The clusters of a persistent grid."""
    return min(target.num_sms, asked.num_sms or target.num_sms) // ctas


def plain_choice(problem: Problem, target: Target, asked: Config) -> Choice:
    side = 128 if ceil_div(problem.m, 128) * ceil_div(problem.n, 128) >= target.num_sms else 64
    tile = 16 if problem.m <= 16 else side, side, 32
    if problem.fusion.is_scaled or problem.fusion.gathers:
        tile = 16 if problem.m <= 16 * problem.groups else 64, 64, SCALE_BLOCK
    return Choice(Kernel("plain", asked.tile or tile, 1, False), "per-tile")


def kernels(problem: Problem, target: Target, asked: Config, ctas: int | None) -> list[Kernel]:
    """Those that agree with what was asked for. `ctas` is None if a pair is possible and left open."""
    sizes = (ctas,) if ctas else (2, 1) if workers_of(target, asked, 2) >= (asked.splits or 1) else (1,)
    if asked.tile:
        return [Kernel(asked.pipeline or target.pipeline, asked.tile, size, bool(asked.swap_ab)) for size in sizes]
    if problem.fusion.is_scaled:
        sides = itertools.product((128,) if target.pipeline == "tmem" else (128, 64), (128, 64, 32))
        return [Kernel(asked.pipeline or target.pipeline, (m, n, SCALE_BLOCK), 1, False) for m, n in sides]
    # Swapping would change what a raster means, and the rates of groups that swap have not been fitted.
    keeps_order = problem.axis in ("m", "k") or asked.raster or problem.fusion.swiglu
    swaps = (asked.swap_ab,) if asked.swap_ab is not None else (False,) if keeps_order else (False, True)
    pipelines = (asked.pipeline,) if asked.pipeline else (target.pipeline, *["ping-pong"] * (not asked.cuts))
    listed = [
        each for each in cost.table_for(target.pipeline).factors if each.ctas in sizes and each.pipeline in pipelines
    ]
    return [each for each in listed if each.swaps in swaps] or [each._replace(swaps=swaps[0]) for each in listed]


def ranked(problem: Problem, target: Target, asked: Config, among: Sequence[Kernel]) -> list[Choice]:
    """Fastest first."""
    table = cost.table_for(target.pipeline)
    margin = STREAM_K_MARGINS[2 * problem.k * (problem.m + problem.n) > L2_BYTES[target.pipeline]]

    def likely_us(choice: Choice) -> float:
        time_us = cost.time_us(table, problem, choice, workers_of(target, asked, choice.kernel.ctas))
        return time_us * (margin if choice.scheduler == "stream-k" else 1)

    return sorted((choice for kernel in among for choice in _choices(problem, target, asked, kernel)), key=likely_us)


def _choices(problem: Problem, target: Target, asked: Config, kernel: Kernel) -> Iterator[Choice]:
    """The usual ones come first, and win a tie. Split-K is chosen only where it fits one wave."""
    workers, grid = workers_of(target, asked, kernel.ctas), grid_of(problem, *kernel[1:])
    steps = grid.k_steps // (problem.groups if problem.axis == "k" else 1)
    most = min(MAX_SPLITS, workers // grid.num_ids, steps // MIN_SPLIT_STEPS)
    splits = (
        [asked.splits] if asked.splits else sorted({count for count in (most, most * 2 // 3, most // 2) if count > 1})
    )
    if asked.scheduler == "split-k" or (asked.splits and not asked.scheduler):
        yield from (Choice(kernel, "split-k", count) for count in splits or [min(2, workers)])
        return
    yield Choice(kernel, asked.scheduler or _whole_tiles(problem, target, asked, grid.num_ids / workers))
    if not asked.scheduler and kernel.pipeline != "ping-pong" and problem.axis != "m":
        # How full the last wave of groups is, only the device knows.
        yield from (Choice(kernel, "split-k", count) for count in splits)
        if problem.axis != "k" and grid.num_ids % workers and steps > cost.MIN_K_STEPS:
            yield Choice(kernel, "stream-k")


def _whole_tiles(problem: Problem, target: Target, asked: Config, waves: float) -> str:
    """Stealing costs next to nothing where no id is empty, and does not wait for SMs that another kernel holds.

    Groups along K differ in length, but a static order is even if it gives every cluster tiles of most groups.
    """
    if waves <= 1 or problem.axis == "m" or (problem.axis == "k" and waves > 0.75 * problem.groups):
        return "static"
    if not asked.num_sms and not target.why_not("clc"):
        return "clc"
    return "atomic" if problem.axis == "k" else "static"


def tile_order(problem: Problem, kernel: Kernel, workers: int, asked: Config) -> tuple[str, int]:
    """The raster, along the shorter side, and the swizzle. Like the tile, they are in the MMA's terms."""
    _, tile, ctas, swaps = kernel
    m, n = ceil_div(problem.m, problem.groups if problem.axis == "m" else 1), problem.n
    m, n = (n, m) if swaps else (m, n)
    tiles_m, tiles_n = ceil_div(m, tile[0]), ceil_div(n, tile[1])
    raster = asked.raster or ("m" if tiles_n > tiles_m else "n")
    if problem.axis in ("m", "k"):
        return raster, asked.swizzle or SWIZZLES[0]
    shorter = min(tiles_m, tiles_n)
    widest = 1 if shorter < 2 else 2 if shorter < 3 else 4 if shorter < 6 else 8  # CUTLASS's rule
    if asked.swizzle:
        return raster, asked.swizzle if asked.swizzle <= shorter else min(asked.swizzle, widest)

    def work(swizzle: int) -> float:
        """A wider strip makes a wave squarer, so that it loads less, but the tiles that fill the strip up run too."""
        grid, sides = grid_of(Problem("", 1, m, n, problem.k), tile, ctas, False, swizzle), sides_of(tile, ctas, False)
        (major, minor), length = (sides, grid.rows) if raster == "m" else (sides[::-1], grid.columns)
        across = max(swizzle, workers / length)
        loaded = major * workers / across + minor * across
        return (grid.num_ids + ceil_div(grid.num_ids, workers) * workers) * (1 + loaded / 150_000)

    return raster, min((swizzle for swizzle in SWIZZLES if swizzle <= widest), key=work)


def copies_pay(problem: Problem, fit: tuple[bool, ...]) -> bool:
    """Whether to copy the tensors that do not `fit` to where TMA can take them, and not run the plain kernel.

    That loads them 2 bytes at a time. This assumes it then reaches about 100 TFLOP/s, and a copy 2.5 TB/s after 5 us.
    """
    _, groups, m, n, k, _ = problem
    k *= groups if problem.axis == "b" else 1
    sizes = m * k, k * n * (groups if problem.axis == "m" else 1), 2 * m * n * problem.outputs
    copies_us = sum(5 + 4 * size / 2.5e6 for size, fits in zip(sizes, fit, strict=True) if not fits)
    return 2 * m * n * k / 100e6 > 2 * copies_us

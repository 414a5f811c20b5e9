"""From what was asked for to a launch: every default filled in, and every limit checked."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from tilegemm import defaults, limits
from tilegemm.config import CUTTING, STEALING, USERS, Config
from tilegemm.cost import MIN_K_STEPS, Choice
from tilegemm.errors import GemmError
from tilegemm.grid import Grid, clusters_of, grid_of
from tilegemm.kernels.variant import Variant
from tilegemm.layouts import Layouts
from tilegemm.problem import MAX_SIZE, Problem
from tilegemm.target import Target


class Plan(NamedTuple):
    """`config` is fully resolved. The launch has `clusters`, and a persistent grid may have `workers`."""

    config: Config
    variant: Variant
    grid: Grid
    clusters: int
    workers: int


def make_plan(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool) -> Plan:
    return next(plans(problem, layouts, target, asked, traces))


def plans(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool) -> Iterator[Plan]:
    """At least one, and the likely fastest first.

    An empty problem gets those of the smallest one, so that a bad configuration is an error for it too.
    """
    sizes = problem.groups, problem.m, problem.n, problem.k
    if max(sizes) > MAX_SIZE:
        raise GemmError(f"m, n, k and the number of groups may each be at most {MAX_SIZE:,}, not {max(sizes):,}")
    groups, m, n, k = (max(1, size) for size in sizes)
    problem = problem._replace(groups=groups, m=m, n=n, k=k)
    pipeline = limits.pipeline_for(problem, layouts, target, asked, traces)
    limits.check_scheduler(problem, target, pipeline, asked)
    limits.check_tile(pipeline, asked)
    ctas, refusals = limits.cluster_size(target, pipeline, asked), []
    if pipeline == "plain":
        choices = [defaults.plain_choice(problem, target, asked)]
    else:
        choices = defaults.ranked(problem, target, asked, defaults.kernels(problem, target, asked, ctas))
    for choice in choices:
        try:
            yield _complete(problem, layouts, target, asked, traces, choice)
        except GemmError as error:  # such as more stages than fit with this tile
            refusals.append(error)
    if len(refusals) == len(choices):
        raise refusals[0]


def _has_counter(scheduler: str, asked: Config) -> bool:
    if scheduler not in USERS:
        return scheduler == "atomic"
    return "counters" in USERS[scheduler].src if asked.clears_counter is None else asked.clears_counter


def _complete(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool, choice: Choice) -> Plan:
    (pipeline, tile, ctas, swaps), scheduler, splits = choice
    workers, fusion = defaults.workers_of(target, asked, ctas), problem.fusion
    limits.check_fusion(problem, choice)
    if scheduler == "split-k" and splits > workers:
        raise GemmError(f"{splits} splits need as many resident clusters, and {workers} fit")
    raster, swizzle = defaults.tile_order(problem, choice.kernel, workers, asked)
    claims = scheduler in ("atomic", *STEALING)
    config = Config(
        scheduler=scheduler,
        tile=tile,
        cluster=(ctas, 1),
        pair_mma=ctas == 2 and pipeline == "tmem",
        pipeline=pipeline,
        swap_ab=swaps or None,
        loads_offsets=problem.axis in ("m", "k") or None,
        clears_counter=_has_counter(scheduler, asked) or None,
        acc_stages=limits.acc_stages(tile, asked.acc_stages) if pipeline == "tmem" else None,
        splits=splits if scheduler == "split-k" else None,
        split_order="by-tile" if scheduler == "split-k" else None,
        reduction="parallel" if scheduler in CUTTING else None,
        min_k_steps=(asked.min_k_steps or MIN_K_STEPS) if scheduler == "stream-k" else None,
        raster=raster,
        swizzle=swizzle,
        num_sms=None if scheduler in ("per-tile", *STEALING) else asked.num_sms,
        clc_stages=(asked.clc_stages or 2) if claims else None,
        clc_throttle=asked.clc_throttle is not False if claims else None,
        drain_batch=(asked.drain_batch or 32) if scheduler == "clc-drain" else None,
    )
    variant = Variant(
        f"tilegemm_{pipeline}_{scheduler}_{tile[0] * ctas}x{tile[1]}x{tile[2]}".replace("-", "_"),
        problem.axis,
        *tile,
        ctas=ctas,
        multicasts=ctas == 2 and not config.pair_mma,
        bands=limits.bands(pipeline, tile),
        sides=2 if pipeline == "ping-pong" else 1,
        swaps=swaps,
        acc_stages=config.acc_stages or 0,
        queue_stages=config.clc_stages or 2,
        responses=config.drain_batch or 1,
        a_transposed=layouts.transposed[swaps] != swaps and pipeline != "plain",
        b_transposed=layouts.transposed[not swaps] != swaps and pipeline != "plain",
        throttles=bool(config.clc_throttle),
        reduces=scheduler in CUTTING,
        traces=traces,
        waits_early=problem.axis in ("m", "k") or scheduler in USERS,
        has_bias=fusion.has_bias,
        gathers=fusion.gathers and pipeline == "plain",
        is_scaled=fusion.is_scaled,
        swiglu=fusion.swiglu,
        out_bytes=fusion.out_bytes,
    )
    stages = limits.stages(variant, target, pipeline, asked.stages)
    grid = grid_of(problem, tile, ctas, swaps, swizzle)
    limits.check_counts(grid, workers, scheduler, splits)
    clusters = clusters_of(scheduler, grid, workers, splits, config.min_k_steps or 1)
    config = dataclasses.replace(config, stages=stages, mma_n=variant.widths[0] if len(variant.widths) > 1 else None)
    if asked.mma_n not in (None, variant.widths[0]):
        raise GemmError(f"mma_n = {asked.mma_n}: the first MMA of a tile {tile[1]} wide takes {variant.widths[0]}")
    return Plan(config, dataclasses.replace(variant, stages=stages), grid, clusters, workers)

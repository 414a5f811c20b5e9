"""From what was asked for to a launch: every default filled in, and every limit checked."""

import dataclasses
from typing import NamedTuple

from tilegemm import defaults
from tilegemm.config import CUTTING, STEALING, Config
from tilegemm.errors import GemmError
from tilegemm.grid import Grid, Tile, clusters_of, grid_of
from tilegemm.kernels.variant import Variant
from tilegemm.layouts import Layouts
from tilegemm.problem import MAX_SIZE, Problem
from tilegemm.target import Target

KIB = 1024
RESERVED_BYTES = 3 * KIB  # barriers, the queue, CLC responses and what Triton passes between roles
MAX_DEFAULT_STAGES = 12
MAX_PLAIN_STAGES = 3
TMEM_COLUMNS = 512
MAX_REGISTER_ACCUMULATOR = 128 * 256  # 128 registers a thread, in two warpgroups
MAX_COUNT = 2**31 - 1
_SIDES = {
    "cooperative": ((64, 128, 256), (16, 32, 64, 128, 256), (32, 64, 128, 256)),
    "tmem": ((128,), (32, 64, 128, 256), (32, 64, 128, 256)),
    "plain": ((16, 32, 64, 128, 256), (16, 32, 64, 128, 256), (16, 32, 64, 128)),
}


class Plan(NamedTuple):
    """`config` is fully resolved. The launch has `clusters`, and a persistent grid may have `workers`."""

    config: Config
    variant: Variant
    grid: Grid
    clusters: int
    workers: int


def make_plan(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool) -> Plan:
    """An empty problem gets the plan of the smallest one, so that a bad configuration is an error for it too."""
    if max(problem[1:]) > MAX_SIZE:
        raise GemmError(f"m, n, k and the number of groups may each be at most {MAX_SIZE:,}, not {max(problem[1:]):,}")
    problem = Problem(problem.axis, *(max(1, size) for size in problem[1:]))
    pipeline = _pipeline(problem, layouts, target, asked, traces)
    _check_scheduler(problem, target, pipeline, asked)
    _check_tile(pipeline, asked.tile)
    choice = defaults.choose(problem, target, pipeline, asked, _ctas(target, pipeline, asked))
    tile, ctas, scheduler, splits = choice
    workers = defaults.workers_of(target, asked, ctas)
    if scheduler == "split-k" and splits > workers:
        raise GemmError(f"{splits} splits need as many resident clusters, and {workers} fit")
    raster, swizzle = defaults.tile_order(problem, choice, workers, asked)
    claims = scheduler in ("atomic", *STEALING)
    config = Config(
        scheduler=scheduler,
        tile=tile,
        cluster=(ctas, 1),
        pair_mma=ctas == 2 and pipeline == "tmem",
        pipeline=pipeline,
        acc_stages=_acc_stages(tile, asked.acc_stages) if pipeline == "tmem" else None,
        splits=splits if scheduler == "split-k" else None,
        split_order="by-tile" if scheduler == "split-k" else None,
        min_k_steps=(asked.min_k_steps or defaults.MIN_K_STEPS) if scheduler == "stream-k" else None,
        raster=raster,
        swizzle=swizzle,
        num_sms=None if scheduler in ("per-tile", *STEALING) else asked.num_sms,
        clc_stages=(asked.clc_stages or 2) if claims else None,
        clc_throttle=asked.clc_throttle is not False if claims else None,
        drain_batch=(asked.drain_batch or 32) if scheduler == "clc-drain" else None,
    )
    variant = Variant(
        f"tilegemm_{pipeline}_{scheduler.replace('-', '_')}_{tile[0] * ctas}x{tile[1]}x{tile[2]}",
        problem.axis,
        *tile,
        ctas=ctas,
        multicasts=ctas == 2 and not config.pair_mma,
        bands=2 if pipeline == "cooperative" and tile[0] > 64 else 1,
        acc_stages=config.acc_stages or 0,
        queue_stages=config.clc_stages or 2,
        responses=config.drain_batch or 1,
        a_transposed=layouts.transposed[0] and pipeline != "plain",
        b_transposed=layouts.transposed[1] and pipeline != "plain",
        throttles=bool(config.clc_throttle),
        reduces=scheduler in CUTTING,
        traces=traces,
    )
    stages = _stages(variant, target, pipeline, asked.stages)
    grid = grid_of(problem, tile, ctas, swizzle)
    _check_counts(grid, workers, scheduler, splits)
    clusters = clusters_of(scheduler, grid, workers, splits, config.min_k_steps or 1)
    config, variant = dataclasses.replace(config, stages=stages), dataclasses.replace(variant, stages=stages)
    return Plan(config, variant, grid, clusters, workers)


def _pipeline(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool) -> str:
    """Tensors that TMA cannot take go to the plain kernel, unless it lacks what is asked for or copies would pay."""
    if asked.pipeline not in (None, "plain", target.pipeline):
        needs = "Hopper" if asked.pipeline == "cooperative" else "Blackwell"
        raise GemmError(f"the {asked.pipeline} pipeline needs a {needs} GPU; {target.name} takes {target.pipeline}")
    needs_tma = asked.scheduler not in (None, "per-tile") or asked.splits or asked.num_sms or traces
    needs_tma = needs_tma or asked.pair_mma or asked.cluster not in (None, (1, 1))
    takes_tma = all(layouts.fit) or needs_tma or defaults.copies_pay(problem, layouts.fit)
    pipeline = asked.pipeline or (target.pipeline if takes_tma else "plain")
    if traces and pipeline == "plain":
        raise GemmError("the plain kernel has no instrumented build")
    return pipeline


def _check_scheduler(problem: Problem, target: Target, pipeline: str, asked: Config) -> None:
    if not (scheduler := asked.scheduler or ("split-k" if asked.splits else None)):
        return
    reason = target.why_not(scheduler)
    if pipeline == "plain" and scheduler != "per-tile":
        reason = reason or "the plain pipeline has only per-tile"
    if scheduler == "stream-k" and problem.axis == "k":
        reason = reason or "it shares out tiles of one length, and groups along k differ in length; split-k can"
    if reason:
        raise GemmError(f"cannot run {scheduler}: {reason}")


def _check_tile(pipeline: str, tile: Tile | None) -> None:
    if tile is None:
        return
    shown = "x".join(map(str, tile))
    for axis, size, allowed in zip("MNK", tile, _SIDES[pipeline], strict=True):
        if size not in allowed:
            raise GemmError(f"tile {shown}: the {pipeline} pipeline takes {axis} = {', '.join(map(str, allowed))}")
    if tile[0] * tile[1] > MAX_REGISTER_ACCUMULATOR:
        raise GemmError(
            f"tile {shown}: {tile[0]} x {tile[1]} sums over 256 threads take {tile[0] * tile[1] // 256} registers "
            "each, and a thread has 255; use a smaller tile"
        )


def _ctas(target: Target, pipeline: str, asked: Config) -> int | None:
    """The size of a cluster, unless that is left open. Two CTAs share an MMA on Blackwell, and B on Hopper."""
    if asked.cluster not in (None, (1, 1), (2, 1)):
        raise GemmError(f"cluster {asked.columns()['cluster']}: should be 1x1 or 2x1")
    if asked.pair_mma and pipeline != "tmem":
        raise GemmError(f"pair_mma needs Blackwell's tmem pipeline, and this is {pipeline} on {target.name}")
    size = asked.cluster[0] if asked.cluster else None
    if pipeline == "tmem" and asked.pair_mma is not None:
        if size not in (None, 1 + asked.pair_mma):
            raise GemmError("on Blackwell, cluster 2x1 and pair_mma go together")
        size = 1 + asked.pair_mma
    reason = "the plain pipeline has none" if pipeline == "plain" else target.needs_newer_triton("it")
    if not defaults.workers_of(target, asked, 2):
        reason = "it needs 2 SMs, and there is 1"
    if size == 2 and reason:
        raise GemmError(f"cannot run a cluster of 2 CTAs: {reason}")
    return 1 if reason else size


def _acc_stages(tile: Tile, asked: int | None) -> int:
    fit = TMEM_COLUMNS // tile[1]
    if asked and asked > fit:
        raise GemmError(
            f"{asked} accumulators x {tile[1]} columns = {asked * tile[1]}, over the {TMEM_COLUMNS} columns of TMEM; "
            f"acc_stages = {fit} fits"
        )
    return asked or min(fit, 4)


def _stages(variant: Variant, target: Target, pipeline: str, asked: int | None) -> int:
    is_plain, fewest = pipeline == "plain", 2 if pipeline == "cooperative" else 1
    if asked and asked < fewest:
        raise GemmError("Hopper frees a slot only once the next MMA is issued, so it needs at least 2 stages")
    staging = 0 if is_plain else variant.staging_bytes
    fit = max(0, target.smem_bytes - staging - RESERVED_BYTES) // variant.stage_bytes
    stages = asked or max(fewest, min(fit, MAX_PLAIN_STAGES if is_plain else MAX_DEFAULT_STAGES))
    if stages > fit:
        total = stages * variant.stage_bytes + staging + RESERVED_BYTES
        raise GemmError(
            f"{stages} stages x {variant.stage_bytes / KIB:g} KiB + {staging / KIB:g} KiB epilogue + "
            f"{RESERVED_BYTES / KIB:g} KiB barriers = {total / KIB:g} KiB, over the {target.smem_bytes / KIB:g} KiB of "
            f"shared memory on {target.name}; " + (f"{fit} stages fit" if fit >= fewest else "use a smaller tile")
        )
    return stages


def _check_counts(grid: Grid, workers: int, scheduler: str, splits: int) -> None:
    """The kernels count tiles, pieces and shared k-steps in 32 bits."""
    pieces = splits if scheduler == "split-k" else 1
    steps = grid.k_steps * (2 * workers if scheduler == "stream-k" else pieces)
    if (count := max(2 * (grid.num_ids + 2 * workers) * pieces, steps)) > MAX_COUNT:
        raise GemmError(f"{scheduler} would count to {count:,} here, over {MAX_COUNT:,}; use a larger tile")

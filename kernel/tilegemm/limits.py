"""What the hardware and the kernels allow of a configuration, and why not."""

from tilegemm import defaults
from tilegemm.config import Config
from tilegemm.cost import Choice
from tilegemm.errors import GemmError
from tilegemm.grid import Grid, Tile
from tilegemm.kernels.variant import Variant
from tilegemm.layouts import Layouts
from tilegemm.problem import SCALE_BLOCK, Problem
from tilegemm.target import Target

KIB = 1024
RESERVED_BYTES = 3 * KIB  # barriers, the queue, CLC responses and what Triton passes between roles
MAX_DEFAULT_STAGES = 12
MAX_PLAIN_STAGES = 3
TMEM_COLUMNS = 512
SUM_REGISTERS = {128: 192, 256: 192, 384: 96}  # the most that leave a consumer enough others, by the threads of a tile
MAX_COUNT = 2**31 - 1
_SIDES = {
    "cooperative": ((64, 128, 192, 256), (8, 16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256), (32, 64, 128, 256)),
    "ping-pong": ((64, 128), (8, 16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256), (32, 64, 128, 256)),
    "tmem": ((64, 128), (16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256), (32, 64, 128, 256)),
    "plain": ((16, 32, 64, 128, 256), (16, 32, 64, 128, 256), (16, 32, 64, 128)),
}


def pipeline_for(problem: Problem, layouts: Layouts, target: Target, asked: Config, traces: bool) -> str:
    """Tensors that TMA cannot take go to the plain kernel, unless it lacks what is asked for or copies would pay."""
    if {"ping-pong": "cooperative"}.get(asked.pipeline or "", asked.pipeline) not in (None, "plain", target.pipeline):
        needs = "Blackwell" if asked.pipeline == "tmem" else "Hopper"
        raise GemmError(f"the {asked.pipeline} pipeline needs a {needs} GPU; {target.name} takes {target.pipeline}")
    needs_tma = asked.scheduler not in (None, "per-tile") or asked.splits or asked.num_sms or traces
    needs_tma = needs_tma or asked.swap_ab or asked.pair_mma or asked.cluster not in (None, (1, 1))
    takes_tma = all(layouts.fit) or needs_tma or defaults.copies_pay(problem, layouts.fit)
    pipeline = asked.pipeline or (target.pipeline if takes_tma else "plain")
    if traces and pipeline == "plain":
        raise GemmError("the plain kernel has no instrumented build")
    return pipeline


def check_scheduler(problem: Problem, target: Target, pipeline: str, asked: Config) -> None:
    if not (scheduler := asked.scheduler or ("split-k" if asked.splits else None)):
        return
    reason = target.why_not(scheduler)
    if pipeline == "plain" and scheduler != "per-tile":
        reason = reason or "the plain pipeline has only per-tile"
    if pipeline == "ping-pong" and asked.cuts:
        reason = reason or "the ping-pong pipeline has no reduction along k; the cooperative one has"
    if scheduler == "stream-k" and problem.axis == "k":
        reason = reason or "it shares out tiles of one length, and groups along k differ in length; split-k can"
    if reason:
        raise GemmError(f"cannot run {scheduler}: {reason}")


def check_tile(pipeline: str, asked: Config) -> None:
    if asked.swap_ab and pipeline == "plain":
        raise GemmError("the plain pipeline cannot swap its operands")
    if (tile := asked.tile) is None:
        return
    shown = "x".join(map(str, tile))
    for axis, size, allowed in zip("MNK", tile, _SIDES[pipeline], strict=True):
        if size not in allowed:
            raise GemmError(f"tile {shown}: the {pipeline} pipeline takes {axis} = {', '.join(map(str, allowed))}")
    threads = 256 if pipeline == "plain" else 128 * bands(pipeline, tile)
    free = 128 if pipeline == "plain" else SUM_REGISTERS[threads]
    if pipeline != "tmem" and tile[0] * tile[1] > threads * free:
        raise GemmError(
            f"tile {shown}: {tile[0]} x {tile[1]} sums over {threads} threads take {tile[0] * tile[1] // threads} "
            f"registers each, and a thread has {free} for them; use a smaller tile"
        )


def check_fusion(problem: Problem, choice: Choice) -> None:
    (pipeline, (m, n, k), ctas, swaps), fusion = choice.kernel, problem.fusion
    if fusion.swiglu and (swaps or n < 16):
        raise GemmError("swiglu joins neighbouring columns of one thread, so it needs 16 or more, and no swap_ab")
    fits = k == SCALE_BLOCK and not SCALE_BLOCK % n and m <= 128 and pipeline != "ping-pong"
    if fusion.is_scaled and (swaps or ctas > 1 or not fits):
        raise GemmError(
            f"with scales, a tile has K = {SCALE_BLOCK}, at most 128 rows and an N that divides {SCALE_BLOCK}; "
            "there is no swap_ab, cluster or ping-pong"
        )


def bands(pipeline: str, tile: Tile) -> int:
    return {64: 1, 192: 3}.get(tile[0], 2) if pipeline == "cooperative" else 1


def cluster_size(target: Target, pipeline: str, asked: Config) -> int | None:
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


def acc_stages(tile: Tile, asked: int | None) -> int:
    fit = TMEM_COLUMNS // tile[1]
    if asked and asked > fit:
        raise GemmError(
            f"{asked} accumulators x {tile[1]} columns = {asked * tile[1]}, over the {TMEM_COLUMNS} columns of TMEM; "
            f"acc_stages = {fit} fits"
        )
    return asked or min(fit, 4)


def stages(variant: Variant, target: Target, pipeline: str, asked: int | None) -> int:
    is_plain, fewest = pipeline == "plain", 1 if pipeline in ("plain", "tmem") else 2
    if asked and asked < fewest:
        raise GemmError("Hopper frees a slot only once the next MMA is issued, so it needs at least 2 stages")
    staging = 0 if is_plain else variant.staging_bytes
    each = variant.stage_bytes + (variant.is_scaled and not is_plain) * 4 * (variant.tile_m + 1)
    fit = max(0, target.smem_bytes - staging - RESERVED_BYTES) // each
    count = asked or max(fewest, min(fit, MAX_PLAIN_STAGES if is_plain else MAX_DEFAULT_STAGES))
    if count > fit:
        total = count * each + staging + RESERVED_BYTES
        raise GemmError(
            f"{count} stages x {each / KIB:g} KiB + {staging / KIB:g} KiB epilogue + "
            f"{RESERVED_BYTES / KIB:g} KiB barriers = {total / KIB:g} KiB, over the {target.smem_bytes / KIB:g} KiB of "
            f"shared memory on {target.name}; " + (f"{fit} stages fit" if fit >= fewest else "use a smaller tile")
        )
    return count


def check_counts(grid: Grid, workers: int, scheduler: str, splits: int) -> None:
    """The kernels count tiles, pieces and shared k-steps in 32 bits."""
    pieces = splits if scheduler == "split-k" else 1
    steps = grid.k_steps * (2 * workers if scheduler == "stream-k" else pieces)
    if (count := max(2 * (grid.num_ids + 2 * workers) * pieces, steps)) > MAX_COUNT:
        raise GemmError(f"{scheduler} would count to {count:,} here, over {MAX_COUNT:,}; use a larger tile")

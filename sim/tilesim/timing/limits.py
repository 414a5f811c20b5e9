"""One plain sentence on what limits a kernel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tilesim.machine.instructions import COPY_BYTES
from tilesim.machine.launch import MmaShape
from tilesim.results.run import RingShape, Summary
from tilesim.timing.costs import (
    LINE_BYTES,
    Costs,
    issue_costs,
    load_cycles,
    load_latency,
    multiply_cycles,
    release_cycles,
    requests_of,
    ring_period,
)

MINOR_SHARE = 0.08  # a cause of idle time below this is not called the limit
SATURATED = 0.7
REREAD = 2  # times its matrices' bytes, from which traffic is put down to the tiles' order
EVEN = 0.15  # of a tile, by which an SM's work may differ from a whole number of them


@dataclass(frozen=True)
class Load:
    """`dram_share` and `l2_share` are the parts of the run for which each was busy.

    It `is_uneven` if its tiles are seen to differ in length.
    """

    time_us: float
    busy_us: float
    idle_us: dict[str, float]
    clock_mhz: float
    waves: float
    dram_share: float
    l2_share: float
    empty_tiles: int
    relaunches: int
    dram_bytes: float
    steals: int
    is_uneven: bool


class Limit(NamedTuple):
    """Experiments go by its `kind`."""

    kind: str
    text: str


def is_uneven(busy_by_sm: list[float], tiles: float) -> bool:
    """With tiles of one length, each SM multiplies for a whole number of them."""
    each = sum(busy_by_sm) / tiles if tiles else 0
    strays = (abs(busy / each - round(busy / each)) > EVEN for busy in busy_by_sm if each)
    return sum(strays) > len(busy_by_sm) / 10


def describe_limit(costs: Costs, summary: Summary, load: Load) -> Limit:
    launch, options = costs.launch, costs.options
    if not launch.mma:
        kind = "dram" if load.dram_share > SATURATED else "none"
        return Limit(kind, f"It multiplies no matrices. DRAM is busy {load.dram_share:.0%} of the time.")
    cause = max(load.idle_us, key=load.idle_us.__getitem__)
    share = load.idle_us[cause] / load.time_us
    takes = f"{share:.0%} of the time"
    if share < MINOR_SHARE:
        return Limit("tensor", _tensor_bound(costs, launch.mma, load))
    if load.is_uneven and load.idle_us["tail"] > max(MINOR_SHARE * load.time_us, load.idle_us[cause] / 2):
        kind, why = _why_tail(costs, summary, load)
        return Limit(
            kind, f"SMs with no work left idle for {load.idle_us['tail'] / load.time_us:.0%} of the time: {why}."
        )
    stalled = load.idle_us["loads"] + load.idle_us["epilogue"]
    is_stalled = cause in ("loads", "epilogue") or (cause == "tail" and stalled > load.idle_us["tail"] / 2)
    if is_stalled and max(load.dram_share, load.l2_share) > SATURATED:
        times = load.dram_bytes / max(1, sum(launch.footprint.values()))
        if load.dram_share < (min(SATURATED, load.l2_share) if times > REREAD else load.l2_share):
            return Limit("l2", f"L2 bandwidth limits it: L2 is busy {load.l2_share:.0%} of the time.")
        order = f", and the tiles' order has it move {times:.1f} times the matrices' bytes" * (times > REREAD)
        return Limit("dram", f"DRAM bandwidth limits it: DRAM is busy {load.dram_share:.0%} of the time{order}.")
    if cause == "loads":
        kind, why = _why_loads(costs, launch.mma, summary.ring)
        what = "Instructions between the MMAs take" if kind in ("issue", "spills") else "Waiting for loads takes"
        return Limit(kind, f"{what} {takes}: {why}.")
    if cause == "empty_tiles":
        launches = load.relaunches * launch.cluster.size > load.empty_tiles / 2
        how = "each costs a whole cluster launch" if launches else "SMs go through them instead of multiplying"
        return Limit("empty", f"Empty tiles take {takes}: there are {load.empty_tiles:,}, and {how}.")
    unused = load.relaunches and not launch.tiles and launch.grid - round(summary.num_work)
    if cause in ("launch", "scheduler") and unused > summary.num_work:
        return Limit("empty", f"Empty tiles take {takes}: {unused:,} of the grid's {launch.grid:,} multiply nothing.")
    if cause == "launch":
        what = (
            f"{load.relaunches:,} later clusters each pay for set-up" if load.relaunches else "the kernel is that short"
        )
        return Limit("launch" if load.relaunches else "none", f"Launch costs take {takes}: {what}.")
    if cause == "epilogue":
        is_cut = launch.has_workspace or options.k_slices > 1
        what = "The epilogue and the reduction along K leave" if is_cut else "The epilogue leaves"
        return Limit(cause, f"{what} the tensor cores idle for {takes}.")
    if cause == "scheduler":
        return Limit(
            cause, f"Waiting for the scheduler takes {takes}: tiles are too short to hide the claim of the next."
        )
    if cause == "held":
        return Limit(cause, f"Another kernel holds {options.busy_sms} SMs, which costs {takes}.")
    kind, why = _why_tail(costs, summary, load)
    return Limit(kind, f"SMs with no work left idle for {takes}: {why}.")


def _tensor_bound(costs: Costs, mma: MmaShape, load: Load) -> str:
    tile, busy = f"{mma.m}x{mma.n}x{mma.k}", f"busy {load.busy_us / load.time_us:.0%} of the time"
    space, useful = costs.launch.tiles, 1.0
    if space:
        steps = sum(m * k for m, k in zip(space.tiles_m, space.k_steps, strict=True)) * space.tiles_n
        useful = space.problem.flops / max(1, 2 * steps * mma.m * mma.n * mma.k)
    if (rate := mma.m * mma.n * mma.row_bytes / costs.gpu.flops_per_cycle / costs.mma_cycles) < 1 - MINOR_SHARE:
        return f"The tensor cores limit it: they are {busy}, but run a {tile} tile at {rate:.0%} of their peak rate."
    if useful < 1 - MINOR_SHARE:
        return f"The tensor cores limit it: they are {busy}, but {1 - useful:.0%} of that is past the matrices' edges."
    return f"The tensor cores limit it: they are {busy}, at {load.clock_mhz:.0f} MHz."


def _why_loads(costs: Costs, shape: MmaShape, ring: RingShape | None) -> Limit:
    if ring is None:
        return Limit("loads", "the tensor cores wait within the mainloop")
    gpu, launch, is_clustered = costs.gpu, costs.launch, costs.launch.cluster.size > 1
    occupancy = min(launch.resources.occupancy, math.ceil(launch.grid * launch.cluster.size / gpu.num_sms))
    mma, mma_latency = (
        sum(multiply_cycles(gpu, each)[0] for each in ring.mmas or [shape]),
        multiply_cycles(gpu, shape)[1],
    )
    loads = list(zip(ring.loads, ring.rows or costs.launch.rows.values(), strict=True))
    loading = sum(load_cycles(gpu, nbytes, rows, receivers) for (nbytes, receivers), rows in loads)
    refill = round(loading + load_latency(gpu, 1)) + release_cycles(gpu, is_clustered)
    period, takes = ring_period(gpu, mma, mma_latency, loading, max(2, ring.stages), refill), f"its MMA takes {mma:.0f}"
    issuing = issue_costs(gpu, ring.instructions)[0] if ring.instructions else 0.0
    spilling = 2 * ring.spilled_bytes / COPY_BYTES * gpu.copy_issue_cycles * shape.warps * len(ring.mmas)
    exposed = bool(ring.unpipelined) * load_latency(gpu, 1) / occupancy
    if ring.narrowest_bytes < COPY_BYTES // 2:
        why = "the compiler cannot tell that their rows are aligned"
        return Limit("narrow", f"its operands are loaded {ring.narrowest_bytes} bytes at a time, since {why}")
    if spilling > max(issuing / 2, exposed, loading / 2, mma / 2):
        return Limit("spills", f"each thread spills {ring.spilled_bytes} bytes of registers")
    lines = (
        sum(requests_of(nbytes, rows) for (nbytes, _), rows in loads) * LINE_BYTES / max(1, sum(x[0][0] for x in loads))
    )
    if (alignment := min((rows.alignment for _, rows in loads if not rows.by_tma), default=COPY_BYTES)) < COPY_BYTES:
        return Limit("port", f"rows are aligned to only {alignment} bytes, so its loads are narrow")
    if exposed > issuing - mma and ring.unpipelined:
        count, places = len(ring.unpipelined), " and ".join(map(str, ring.unpipelined))
        return Limit(
            "unpipelined", f"the load{'s' * (count > 1)} at {places} {'are' if count > 1 else 'is'} not pipelined"
        )
    if issuing > max(loading, mma):
        return Limit("issue", f"its warps need {issuing:.0f} cycles to issue a k-step, and {takes}")
    if period / occupancy > 1.05 * max(loading, mma):
        effect = f"a k-step takes up to {period:.0f} cycles and {takes}"
        return Limit("latency", f"{ring.stages} stages cannot cover the load latency, so {effect}")
    if loading > 1.05 * mma:
        narrow = f"; its rows use only {1 / lines:.0%} of each line that they touch" if lines > 1.5 else ""
        return Limit("port", f"one SM needs {loading:.0f} cycles to load a k-step, and {takes}{narrow}")
    if ring.mmas and issuing > mma / 2:
        return Limit("issue", f"its warps need {issuing:.0f} cycles to issue a k-step, and {takes}")
    return Limit("loads", "the ring runs dry when a CTA starts, or when many SMs miss L2 at once")


def _why_tail(costs: Costs, summary: Summary, load: Load) -> Limit:
    gpu, options, size, space = costs.gpu, costs.options, costs.launch.cluster.size, costs.launch.tiles
    stranded = gpu.num_sms - gpu.max_clusters(size) * size
    if options.busy_sms:
        return Limit("held", "clusters displaced by the other kernel run late")
    if load.waves >= 1 and stranded / gpu.num_sms > load.idle_us["tail"] / load.time_us / 2:
        return Limit("stranded", f"clusters of {size} strand {stranded} of the {gpu.num_sms} SMs")
    if summary.max_workers and (options.num_sms or 0) < gpu.num_sms and load.waves >= 1:
        return Limit("waves", f"the grid is capped at {options.num_sms} SMs, and takes {load.waves:.2f} waves")
    if load.waves >= 1 and costs.launch.grid * size < (1 - MINOR_SHARE) * (gpu.num_sms - stranded):
        return Limit("waves", f"its grid has only {costs.launch.grid * size} CTAs, for {gpu.num_sms} SMs")
    if len(set(space.k_steps)) > 1 if space else load.is_uneven:
        return Limit("uneven", "the tiles differ in length, and some SMs end long after the rest")
    is_unexplained = load.idle_us["tail"] / load.time_us > 1 - load.waves / max(1, math.ceil(load.waves)) + MINOR_SHARE
    if is_unexplained and (empty := load.steals - round(summary.num_work)) > summary.num_work:
        return Limit("empty", f"the last clusters are still cancelling ids, of which over {empty:,} are empty")
    if load.waves < 1:
        return Limit("waves", f"the tiles fill only {load.waves:.0%} of one wave")
    return Limit("waves", f"the tiles make {load.waves:.2f} waves, and the last is not full")

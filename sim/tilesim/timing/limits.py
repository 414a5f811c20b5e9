"""One plain sentence on what limits a kernel."""

from dataclasses import dataclass

from tilesim.machine.launch import MmaShape
from tilesim.results.run import RingShape, Summary
from tilesim.timing.costs import (
    Costs,
    issue_costs,
    load_cycles,
    load_latency,
    multiply_cycles,
    release_cycles,
    ring_period,
)

MINOR_SHARE = 0.08  # a cause of idle time below this is not called the limit
SATURATED = 0.7


@dataclass(frozen=True)
class Load:
    """`dram_share` and `l2_share` are the parts of the run for which each was busy."""

    time_us: float
    busy_us: float
    idle_us: dict[str, float]
    clock_mhz: float
    waves: float
    dram_share: float
    l2_share: float
    empty_tiles: int
    relaunches: int


def describe_limit(costs: Costs, summary: Summary, load: Load) -> str:
    launch, options = costs.launch, costs.options
    if not launch.mma:
        dram = f"DRAM is busy {load.dram_share:.0%} of the time"
        return f"It multiplies no matrices. {dram}."
    cause = max(load.idle_us, key=load.idle_us.__getitem__)
    share = load.idle_us[cause] / load.time_us
    takes = f"{share:.0%} of the time"
    if share < MINOR_SHARE:
        return _tensor_bound(costs, launch.mma, load)
    stalled = load.idle_us["loads"] + load.idle_us["epilogue"]
    is_stalled = cause in ("loads", "epilogue") or (cause == "tail" and stalled > load.idle_us["tail"] / 2)
    if is_stalled and max(load.dram_share, load.l2_share) > SATURATED:
        if load.dram_share >= load.l2_share:
            return f"DRAM bandwidth limits it: DRAM is busy {load.dram_share:.0%} of the time."
        ways = "larger tiles" + " or multicast" * (costs.gpu.l2_multicast_cost < 1 - MINOR_SHARE)
        return f"L2 bandwidth limits it: L2 is busy {load.l2_share:.0%} of the time; {ways} need less."
    if cause == "loads":
        return f"Waiting for loads takes {takes}: {_why_loads(costs, launch.mma, summary.ring)}."
    if cause == "empty_tiles":
        launches = load.relaunches * launch.cluster.size > load.empty_tiles / 2
        how = "each costs a whole cluster launch" if launches else "SMs go through them instead of multiplying"
        return f"Empty tiles take {takes}: there are {load.empty_tiles:,}, and {how}."
    if cause == "launch":
        what = (
            f"{load.relaunches:,} later clusters each pay for set-up" if load.relaunches else "the kernel is that short"
        )
        return f"Launch costs take {takes}: {what}."
    if cause == "epilogue":
        is_cut = launch.has_workspace or options.k_slices > 1
        what = "The epilogue and the reduction along K leave" if is_cut else "The epilogue leaves"
        return f"{what} the tensor cores idle for {takes}."
    if cause == "scheduler":
        return f"Waiting for the scheduler takes {takes}: tiles are too short to hide the claim of the next."
    if cause == "held":
        return f"Another kernel holds {options.busy_sms} SMs, which costs {takes}."
    return f"SMs with no work left idle for {takes}: {_why_tail(costs, summary, load)}."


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


def _why_loads(costs: Costs, shape: MmaShape, ring: RingShape | None) -> str:
    if ring is None:
        return "the mainloop does not keep enough in flight"
    gpu, is_clustered = costs.gpu, costs.launch.cluster.size > 1
    mma, mma_latency = multiply_cycles(gpu, shape)
    loads = zip(ring.loads, costs.launch.rows.values(), strict=True)
    loading = sum(load_cycles(gpu, nbytes, rows, receivers) for (nbytes, receivers), rows in loads)
    refill = round(loading + load_latency(gpu, 1)) + release_cycles(gpu, is_clustered)
    period, takes = ring_period(gpu, mma, mma_latency, loading, max(2, ring.stages), refill), f"its MMA takes {mma:.0f}"
    if ring.instructions and (issuing := issue_costs(gpu, ring.instructions)[0]) > max(loading, mma):
        return f"its warps need {issuing:.0f} cycles to issue a k-step, and {takes}"
    if period / costs.launch.resources.occupancy > 1.05 * max(loading, mma):
        effect = f"a k-step takes up to {period:.0f} cycles and {takes}"
        return f"{ring.stages} stages cannot cover the load latency, so {effect}"
    if loading > 1.05 * mma:
        return f"one SM needs {loading:.0f} cycles to load a k-step, and {takes}"
    return "the ring runs dry when a CTA starts, or when many SMs miss L2 at once"


def _why_tail(costs: Costs, summary: Summary, load: Load) -> str:
    gpu, options, size, space = costs.gpu, costs.options, costs.launch.cluster.size, costs.launch.tiles
    stranded = gpu.num_sms - gpu.max_clusters(size) * size
    if options.busy_sms:
        return "clusters displaced by the other kernel run late"
    if load.waves >= 1 and stranded / gpu.num_sms > load.idle_us["tail"] / load.time_us / 2:
        return f"clusters of {size} strand {stranded} of the {gpu.num_sms} SMs"
    if summary.max_workers and (options.num_sms or 0) < gpu.num_sms and load.waves >= 1:
        return f"the grid is capped at {options.num_sms} SMs, and takes {load.waves:.2f} waves"
    if space and len(set(space.k_steps)) > 1:
        return "the tiles differ in length, and some SMs end long after the rest"
    if load.waves < 1:
        return f"the tiles fill only {load.waves:.0%} of one wave"
    return f"the tiles make {load.waves:.2f} waves, and the last is not full"

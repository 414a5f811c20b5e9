"""One plain sentence on what limits a kernel."""

from dataclasses import dataclass

from tilesim.designs.kernel import Kernel
from tilesim.timing.costs import Costs, RingCosts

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


def describe_limit(kernel: Kernel, costs: Costs, ring: RingCosts | None, load: Load) -> str:
    cause = max(load.idle_us, key=load.idle_us.__getitem__)
    share = load.idle_us[cause] / load.time_us
    takes = f"{share:.0%} of the time"
    if share < MINOR_SHARE:
        return _tensor_bound(kernel, costs, load)
    stalled = load.idle_us["loads"] + load.idle_us["epilogue"]
    is_stalled = cause in ("loads", "epilogue") or (cause == "tail" and stalled > load.idle_us["tail"] / 2)
    if is_stalled and max(load.dram_share, load.l2_share) > SATURATED:
        if load.dram_share >= load.l2_share:
            return f"DRAM bandwidth limits it: DRAM is busy {load.dram_share:.0%} of the time."
        return (
            f"L2 bandwidth limits it: L2 is busy {load.l2_share:.0%} of the time; larger tiles or multicast need less."
        )
    if cause == "loads":
        return f"Waiting for loads takes {takes}: {_why_loads(costs, ring)}."
    if cause == "empty_tiles":
        launches = load.relaunches * kernel.cluster.size > load.empty_tiles / 2
        how = "each costs a whole cluster launch" if launches else "SMs go through them instead of multiplying"
        return f"Empty tiles take {takes}: there are {load.empty_tiles:,}, and {how}."
    if cause == "launch":
        what = (
            f"{load.relaunches:,} later clusters each pay for set-up" if load.relaunches else "the kernel is that short"
        )
        return f"Launch costs take {takes}: {what}."
    if cause == "epilogue":
        is_cut = kernel.has_workspace or kernel.options.k_slices > 1
        what = "The epilogue and the reduction along K leave" if is_cut else "The epilogue leaves"
        return f"{what} the tensor cores idle for {takes}."
    if cause == "scheduler":
        return f"Waiting for the scheduler takes {takes}: tiles are too short to hide the claim of the next."
    if cause == "held":
        return f"Another kernel holds {kernel.options.busy_sms} SMs, which costs {takes}."
    return f"SMs with no work left idle for {takes}: {_why_tail(kernel, load)}."


def _tensor_bound(kernel: Kernel, costs: Costs, load: Load) -> str:
    tile, busy = kernel.tile, f"busy {load.busy_us / load.time_us:.0%} of the time"
    steps = sum(m * k for m, k in zip(kernel.tiles.tiles_m, kernel.tiles.k_steps, strict=True)) * kernel.tiles.tiles_n
    useful = kernel.problem.flops / max(1, 2 * steps * tile.m * tile.n * tile.k)
    if (rate := costs.peak_mma_cycles / costs.mma_cycles) < 1 - MINOR_SHARE:
        return f"The tensor cores limit it: they are {busy}, but run a {tile} tile at {rate:.0%} of their peak rate."
    if useful < 1 - MINOR_SHARE:
        return f"The tensor cores limit it: they are {busy}, but {1 - useful:.0%} of that is past the matrices' edges."
    return f"The tensor cores limit it: they are {busy}, at {load.clock_mhz:.0f} MHz."


def _why_loads(costs: Costs, ring: RingCosts | None) -> str:
    if ring is None:
        return "the mainloop does not keep enough in flight"
    period = ring.period(ring.unqueued_fill_cycles(1))
    mma = f"its MMA takes {ring.mma_cycles:.0f}"
    if period > 1.05 * max(ring.load_cycles, ring.mma_cycles):
        return (
            f"{ring.stages} stages cannot cover the load latency, so a k-step takes up to {period:.0f} cycles and {mma}"
        )
    if ring.load_cycles > 1.05 * ring.mma_cycles:
        return f"one SM needs {ring.load_cycles:.0f} cycles to load a k-step, and {mma}"
    return "the ring runs dry when a CTA starts, or when many SMs miss L2 at once"


def _why_tail(kernel: Kernel, load: Load) -> str:
    gpu, size = kernel.gpu, kernel.cluster.size
    stranded = gpu.num_sms - gpu.max_clusters(size) * size
    if kernel.options.busy_sms:
        return "clusters displaced by the other kernel run late"
    if load.waves >= 1 and stranded / gpu.num_sms > load.idle_us["tail"] / load.time_us / 2:
        return f"clusters of {size} strand {stranded} of the {gpu.num_sms} SMs"
    if "num_sms" in kernel.used and (kernel.options.num_sms or 0) < gpu.num_sms and load.waves >= 1:
        return f"the grid is capped at {kernel.options.num_sms} SMs, and takes {load.waves:.2f} waves"
    if len(set(kernel.tiles.k_steps)) > 1:
        return "the tiles differ in length, and some SMs end long after the rest"
    if load.waves < 1:
        return f"the tiles fill only {load.waves:.0%} of one wave"
    return f"the tiles make {load.waves:.2f} waves, and the last is not full"

"""From a run's counts, in cycles, to its result."""

from dataclasses import dataclass, field

from tilesim.designs.build import Recipe
from tilesim.designs.kernel import Kernel
from tilesim.estimate.plan import bf16_flops
from tilesim.results.run import Result
from tilesim.results.timeline import Timeline
from tilesim.timing.clock import idleness, loaded_clock_mhz
from tilesim.timing.costs import Costs, RingCosts
from tilesim.timing.limits import Load, describe_limit


@dataclass
class Tally:
    """`cycles` run from the first CTA's launch to the last store. `busy` and `idle` are means over all SMs."""

    detail: str
    cycles: float
    busy: float
    idle: dict[str, float]
    clusters_launched: int
    steals: int
    empty_ids: int
    l2_bytes: float
    dram_bytes: float
    l2_hit_rate: float
    busy_wait: float | None = None
    notes: list[str] = field(default_factory=list)
    timeline: Timeline | None = None
    clears_workspace: bool = False
    loaded_bytes: float = 0.0
    is_extrapolated: bool = False

    def launch_us(self, costs: Costs) -> float:
        return costs.launch_us + self.clears_workspace * costs.gpu.workspace_clear_us

    def loaded_clock_mhz(self, kernel: Kernel, clock_mhz: float) -> float:
        """The clock that this run's load allows, if it ran at `clock_mhz`."""
        gpu = kernel.gpu
        time_us = max(1e-9, self.launch_us(Costs(kernel)) + self.cycles / clock_mhz)
        activity = bf16_flops(kernel.problem) / gpu.flops_per_cycle / gpu.num_sms / clock_mhz / time_us
        dram_share, sms = self.dram_bytes / gpu.dram_bytes_per_us / time_us, working_sms(kernel)
        return float(loaded_clock_mhz(gpu, activity, dram_share, time_us, working_sms=sms))


def working_sms(kernel: Kernel) -> int:
    """Those of the grid and of the other kernel. It may count more than the GPU has."""
    return (kernel.grid or 0) * kernel.cluster.size + kernel.options.busy_sms


def ring_costs_of(kernel: Kernel, costs: Costs) -> RingCosts | None:
    return RingCosts(costs, kernel.ring) if kernel.ring else None


def result_of(recipe: Recipe, kernel: Kernel, tally: Tally, clock_mhz: float) -> Result:
    gpu, space, size, costs = kernel.gpu, kernel.tiles, kernel.cluster.size, Costs(kernel)
    launch_us = tally.launch_us(costs)
    time_us = launch_us + tally.cycles / clock_mhz
    idle_us = {cause: cycles / clock_mhz for cause, cycles in tally.idle.items()}
    idle_us["launch"] += launch_us
    if tally.timeline:
        tally.timeline.launch_us, tally.timeline.clock_mhz = launch_us, clock_mhz

    config, notes = recipe.parameters(kernel), list(tally.notes)
    grid, seats, occupancy = kernel.grid or 0, gpu.max_clusters(size), kernel.resources.occupancy
    workers = kernel.max_workers if "num_sms" in config else seats * (occupancy if grid > seats else 1)
    if kernel.options.num_sms and "num_sms" not in config:
        notes.append("num_sms caps a persistent grid, and has no effect on this scheduler.")
    if kernel.options.splits and "splits" not in config:
        notes.append("splits has no effect on this scheduler.")
    config |= kernel.options.model_dump(include={"swap_ab", "k_slices"}, exclude_defaults=True)
    if kernel.options.clock_mhz:
        config["clock_mhz"] = clock_mhz
    elif gpu.idle_sag and idleness(working_sms(kernel), time_us):
        notes.append("So few SMs work for so long that the chip is taken not to boost; clock_mhz pins the clock.")

    tile = kernel.tile
    load = Load(
        time_us=time_us,
        busy_us=tally.busy / clock_mhz,
        idle_us=idle_us,
        clock_mhz=clock_mhz,
        waves=space.num_work / workers,
        dram_share=tally.dram_bytes / gpu.dram_bytes_per_us / time_us,
        l2_share=tally.l2_bytes / gpu.l2_bytes_per_cycle / clock_mhz / time_us,
        empty_tiles=(tally.empty_ids + space.num_work) * size - space.num_tiles,
        relaunches=max(0, tally.clusters_launched - seats * occupancy),
    )
    return Result(
        scheduler=recipe.scheduler_name,
        time_us=time_us,
        cycles=round(time_us * clock_mhz),
        clock_mhz=clock_mhz,
        tflops=(kernel.problem.asked or kernel.problem).flops / time_us / 1e6,
        tensor_utilisation=load.busy_us / time_us,
        tensor_busy_us=load.busy_us,
        idle_us=idle_us,
        limit=describe_limit(kernel, costs, ring_costs_of(kernel, costs), load),
        waves=load.waves,
        tiles=space.num_tiles,
        empty_tiles=load.empty_tiles,
        grid=grid,
        clusters_launched=tally.clusters_launched,
        steals=tally.steals,
        occupancy=occupancy,
        stranded_sms=gpu.num_sms - seats * size,
        l2_hit_rate=tally.l2_hit_rate,
        dram_bytes=round(tally.dram_bytes),
        busy_wait_us=None if tally.busy_wait is None else tally.busy_wait / clock_mhz,
        detail=tally.detail,
        mma_tile=f"{tile.m * (2 if kernel.pair_mma else 1)}x{tile.n}x{tile.k}",
        config=config,
        assumptions=tuple(sorted(assumption.value for assumption in kernel.assumptions)),
        notes=tuple(notes),
        extrapolated=tally.is_extrapolated,
        timeline=tally.timeline,
    )

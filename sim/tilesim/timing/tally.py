"""From a run's counts, in cycles, to its result."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilesim.machine.launch import Launch
from tilesim.results.run import Result, Summary
from tilesim.results.timeline import Timeline
from tilesim.timing.clock import idleness, loaded_clock_mhz
from tilesim.timing.costs import Costs
from tilesim.timing.limits import Load, describe_limit, is_uneven
from tilesim.timing.sequence import ending_of
from tilesim.work.options import Options

DRAM_BOUND = 0.5  # of the time


class Departures(NamedTuple):
    """In cycles before a kernel's end: when its last CTA let dependents launch, and when each SM was left.

    It `waits_first` if some CTA let them launch only after its own wait, so that they cannot meet earlier kernels.
    """

    triggered: float
    vacated: list[float]
    waits_first: bool = True


@dataclass
class Tally:
    """`cycles` run from the first CTA's launch to the last store. `busy` and `idle` are means over all SMs.

    An estimate has no `engine`. Only a compiled kernel has its useful `flops` and its `mainloops` counted as it runs.
    """

    engine: str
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
    flops: float = 0.0
    bf16_flops: float = 0.0
    mainloops: int = 0
    resumes: int = 0
    touched_bytes: float = 0.0  # the distinct ones
    departures: Departures | None = None
    busy_by_sm: list[float] = field(default_factory=list)  # as if all had one speed

    def launch_us(self, costs: Costs) -> float:
        clears = self.clears_workspace or costs.options.clears_counter
        return costs.launch_us + clears * costs.times_launch * costs.gpu.workspace_clear_us

    def loaded_clock_mhz(self, costs: Costs, clock_mhz: float) -> float:
        """The clock that this run's load allows, if it ran at `clock_mhz`."""
        gpu, tiles = costs.gpu, costs.launch.tiles
        time_us = max(1e-9, self.launch_us(costs) + self.cycles / clock_mhz)
        flops = tiles.problem.bf16_flops if tiles else self.bf16_flops
        activity = flops / gpu.flops_per_cycle / gpu.num_sms / clock_mhz / time_us
        dram_share = self.dram_bytes / gpu.dram_bytes_per_us / time_us
        return float(loaded_clock_mhz(gpu, activity, dram_share, time_us, working_sms=costs.working_sms))


def result_of(summary: Summary, launch: Launch, options: Options, tally: Tally, clock_mhz: float) -> Result:
    gpu, size, costs, mma, space = launch.gpu, launch.cluster.size, Costs(launch, options), launch.mma, launch.tiles
    launch_us = tally.launch_us(costs)
    time_us = launch_us + tally.cycles / clock_mhz
    idle_us = {cause: cycles / clock_mhz for cause, cycles in tally.idle.items()}
    idle_us["launch"] += launch_us
    for cause, later in itertools.pairwise(idle_us):  # a head start hides set-up, and then the first waits
        idle_us[later], idle_us[cause] = idle_us[later] + min(0.0, idle_us[cause]), max(0.0, idle_us[cause])
    triggered, vacated, _ = tally.departures or Departures(0.0, [gpu.load_latency_cycles] * gpu.num_sms)
    if tally.timeline:
        tally.timeline.launch_us, tally.timeline.clock_mhz = launch_us, clock_mhz

    config, notes = dict(summary.config), [*tally.notes, *summary.notes]
    config |= options.model_dump(include={"sm_spread"}, exclude_none=True)
    if options.clock_mhz:
        config["clock_mhz"] = clock_mhz
    elif gpu.idle_sag and idleness(costs.working_sms, time_us):
        notes.append("So few SMs work for so long that the chip is taken not to boost; clock_mhz pins the clock.")

    seats, occupancy = gpu.max_clusters(size), launch.resources.occupancy
    load = Load(
        time_us=time_us,
        busy_us=tally.busy / clock_mhz,
        idle_us=idle_us,
        clock_mhz=clock_mhz,
        waves=summary.num_work / (summary.max_workers or seats * (occupancy if launch.grid > seats else 1)),
        dram_share=tally.dram_bytes / gpu.dram_bytes_per_us / time_us,
        l2_share=tally.l2_bytes / gpu.l2_bytes_per_cycle / clock_mhz / time_us,
        empty_tiles=tally.empty_ids * size + (space.num_work * size - space.num_tiles if space else 0),
        relaunches=max(0, tally.clusters_launched - seats * occupancy),
        dram_bytes=tally.dram_bytes,
        steals=tally.steals,
        is_uneven=not space and is_uneven(tally.busy_by_sm, summary.num_work * size),
    )
    limit = describe_limit(costs, summary, load)
    return Result(
        scheduler=summary.name,
        time_us=time_us,
        cycles=round(time_us * clock_mhz),
        clock_mhz=clock_mhz,
        tflops=((space.problem.asked or space.problem).flops if space else tally.flops) / time_us / 1e6,
        tensor_utilisation=load.busy_us / time_us,
        tensor_busy_us=load.busy_us,
        idle_us=idle_us,
        limit=limit.text,
        limit_kind=limit.kind,
        waves=load.waves,
        tiles=space.num_tiles if space else tally.mainloops,
        empty_tiles=load.empty_tiles,
        grid=launch.grid,
        clusters_launched=tally.clusters_launched,
        steals=tally.steals,
        occupancy=occupancy,
        stranded_sms=gpu.num_sms - seats * size,
        l2_hit_rate=tally.l2_hit_rate,
        dram_bytes=round(tally.dram_bytes),
        busy_wait_us=None if tally.busy_wait is None else tally.busy_wait / clock_mhz,
        detail="slot" if tally.engine else "estimate",
        mma_tile=f"{mma.m * (1 + mma.pair)}x{mma.n}x{mma.k}" if mma else "",
        config=config,
        assumptions=tuple(sorted({*summary.assumptions, *(assumption.value for assumption in launch.assumptions)})),
        notes=(*notes, *_notes(costs, load)),
        ending=ending_of(launch, triggered / clock_mhz, [cycles / clock_mhz for cycles in vacated]),
        extrapolated=tally.is_extrapolated,
        engine=tally.engine,
        timeline=tally.timeline,
    )


def _notes(costs: Costs, load: Load) -> Iterator[str]:
    launch, options, problem = costs.launch, costs.options, costs.launch.tiles and costs.launch.tiles.problem
    if launch.before.ending:
        yield f"As a dependent launch it starts {costs.head_start_us:.2f} us before its wait for the last kernel ends."
    elif launch.is_dependent:
        yield "It is a dependent launch with no kernel before it, so it is timed as a plain one."
    if costs.carried and launch.inputs:
        hits = 1 - sum(miss for *_, miss in costs.carried) / len(costs.carried)
        yield f"Of what an earlier kernel stored for it, {hits:.0%} is still in L2."
    if options.busy_sms and not options.busy_dram_gbps and load.dram_share > DRAM_BOUND:
        yield "The other kernel is taken to use no DRAM; give a collective's traffic as busy_dram_gbps."
    dtype = problem.dtype if problem else ""
    unmeasured = {
        "fp4": launch.mma and launch.mma.bits == 4,
        "int8": dtype == "int8",
        "fp8-block on Blackwell": dtype == "fp8-block" and launch.is_blackwell,
        "epilogue ops": problem and (problem.asked or problem).epilogue_ops,
        "gathered rows": problem and problem.gather,
        "swapped groups": problem and problem.is_transposed,
        "dependent launch": launch.before.ending,
        "shared DRAM": options.busy_dram_gbps,
    }
    if names := ", ".join(name for name, is_used in unmeasured.items() if is_used):
        yield f"No measurement of a GEMM supports the model of: {names}."

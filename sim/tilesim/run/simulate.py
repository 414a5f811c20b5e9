"""One timed run: the level of detail, the clock, and the limits on its size."""

import dataclasses
import functools
from dataclasses import dataclass

from tilesim.designs.build import Recipe
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.designs.kernel import Kernel
from tilesim.errors import InputError
from tilesim.estimate.closed_form import CLOCK_ROUNDS, solve
from tilesim.estimate.plan import bf16_flops, plan_of
from tilesim.estimate.result import estimate
from tilesim.estimate.scope import why_unknown
from tilesim.machine.violation import Violation
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.results.timeline import Timeline
from tilesim.run.extrapolation import Sample, cut_short, extend_roughly, falling_back, plan_sample, run_sampled
from tilesim.timing.clock import loaded_clock_mhz
from tilesim.timing.costs import Costs, load_latency
from tilesim.timing.driver import TimingDriver
from tilesim.timing.ring_solver import Irregular
from tilesim.timing.tally import Tally, result_of, working_sms
from tilesim.work.problem import ceil_div

MAX_TILES = 1_000_000
MAX_K_STEPS = 65_536
MAX_TOTAL_STEPS = {"slot": 20_000_000, "tile": 1_000_000_000}
CLOCK_TOLERANCE = 0.01
NEARLY_AS_BUSY = 0.9


@dataclass(frozen=True)
class Recording:
    """What to keep for a plot or a trace: every SM's tensor core, one SM's slots and roles, or all SMs' roles."""

    zoom_sm: int | None = None
    all_roles: bool = False


def simulate(recipe: Recipe, recording: Recording | None = None) -> Result:
    """Times the design, or raises the `Violation` that it runs into."""
    detail = recipe.options.detail
    if recording and recording.zoom_sm is not None:
        if not 0 <= recording.zoom_sm < recipe.gpu.num_sms:
            raise InputError(f"there is no SM {recording.zoom_sm}: {recipe.gpu.name} has 0 to {recipe.gpu.num_sms - 1}")
        detail = "slot" if detail == "tile" else detail
    if detail == "estimate":
        if recording:
            raise InputError("an estimate has no timeline to plot or trace; use detail tile or slot")
        return estimate(recipe)
    return falling_back(recipe, lambda recipe: _run_at(recipe, detail, recording))


def _run_at(recipe: Recipe, detail: str, recording: Recording | None) -> Result:
    if detail == "slot":
        return _run(recipe, "slot", recording)
    try:
        return _run(recipe, "tile", recording)
    except Irregular:
        pass
    # Spans hide the ring's barriers, so only the ops themselves can show what such a design does, and why.
    return _run(
        recipe, "slot", recording, "Its roles do not move through the ring tile by tile, so it ran at slot detail."
    )


def _run(recipe: Recipe, detail: str, recording: Recording | None, *notes: str) -> Result:
    """The clock follows from the run's load. The run depends on the clock only through DRAM's speed in cycles and
    the other kernel's times, so it starts from a guess, and is repeated only where the guess matters."""
    options, kernel = recipe.options, recipe.build(detail=detail)[0]
    sample = None if recording else plan_sample(recipe, kernel)
    check_size(kernel, detail, sample)

    @functools.cache
    def run(clock_mhz: float, num_work: int | None = None) -> Tally:
        return _run_once(recipe, detail, recording, clock_mhz, num_work)

    guess = options.clock_mhz or _guess_clock_mhz(recipe, kernel)
    tally = extend_roughly(kernel, sample, functools.partial(run, guess)) if sample else run(guess)
    dram_share = tally.dram_bytes / recipe.gpu.dram_bytes_per_us / max(1.0, tally.cycles) * guess
    drift = 0.0 if options.clock_mhz else abs(tally.loaded_clock_mhz(kernel, guess) / guess - 1)
    guess_matters = dram_share > 0.5 or options.holds_for_a_while
    if drift > CLOCK_TOLERANCE and not options.busy_sms and not sample:
        # Behind a busier L2, DRAM's speed changes next to nothing, and a second run would show nothing new.
        l2_share = tally.l2_bytes / recipe.gpu.l2_bytes_per_cycle / max(1.0, tally.cycles)
        guess_matters &= dram_share * (1 + drift) > NEARLY_AS_BUSY * l2_share
    if guess_matters and drift > CLOCK_TOLERANCE:
        guess = _settle_clock_mhz(kernel, tally, guess, min(1.0, dram_share))
    tally = run_sampled(kernel, sample, functools.partial(run, guess)) if sample else run(guess)
    clock = guess if guess_matters or options.clock_mhz else _settle_clock_mhz(kernel, tally, guess, 0.0)
    tally.notes += notes
    return result_of(recipe, kernel, tally, clock)


def _settle_clock_mhz(kernel: Kernel, tally: Tally, ran_at_mhz: float, dram_bound: float) -> float:
    """The clock that its own load allows, if the share `dram_bound` of the run takes the same time at any clock."""
    clock = ran_at_mhz
    for _ in range(CLOCK_ROUNDS):
        stretched = dataclasses.replace(tally, cycles=tally.cycles * (1 + dram_bound * (clock / ran_at_mhz - 1)))
        clock = stretched.loaded_clock_mhz(kernel, clock)
    return clock


def _run_once(
    recipe: Recipe, detail: str, recording: Recording | None, clock_mhz: float, num_work: int | None = None
) -> Tally:
    kernel, launch = recipe.build(detail=detail)
    if num_work is not None:
        kernel, launch = cut_short(recipe, kernel, num_work)
    timeline = None
    if recording:
        timeline = Timeline(kernel.gpu.num_sms, recording.zoom_sm, recording.all_roles and detail == "tile")
        if recording.all_roles and detail == "slot":
            timeline.zoom_sm = recording.zoom_sm or 0
    driver = TimingDriver(kernel, launch, clock_mhz, timeline)
    try:
        driver.run()
    except Violation as violation:
        fits_slot = kernel.tiles.total_k_steps * kernel.cluster.size <= MAX_TOTAL_STEPS["slot"]
        if violation.kind == "deadlock" and fits_slot and driver.is_stuck_in_a_span():
            raise Irregular from None
        raise
    return _tally(driver, timeline)


def check_recipe(recipe: Recipe) -> Kernel:
    """Raises what `simulate` would raise before it starts, and gives the kernel."""
    kernel, _ = recipe.build()
    check_size(kernel, recipe.options.detail, plan_sample(recipe, kernel))
    return kernel


def check_size(kernel: Kernel, detail: str, sample: Sample | None = None) -> None:
    if detail == "estimate":
        return
    space, size = kernel.tiles, kernel.cluster.size
    way_out = "use a smaller problem, larger tiles, extrapolate, or detail estimate"
    num_work, grid = (sample.least, 0) if sample else (space.num_work, kernel.grid or 0)
    tiles = max(num_work * (kernel.options.splits or 1 if "splits" in kernel.used else 1), grid) * size
    if tiles > MAX_TILES:
        raise InputError(f"{tiles:,} CTA tiles are over the limit of {MAX_TILES:,}; {way_out}")
    if max(space.k_steps) > MAX_K_STEPS:
        raise InputError(f"{max(space.k_steps):,} k-steps in a tile are over the limit of {MAX_K_STEPS:,}; {way_out}")
    if (steps := space.total_k_steps * size * num_work // max(1, space.num_work)) > MAX_TOTAL_STEPS[detail]:
        way_out = "use detail tile" if detail == "slot" else way_out
        raise InputError(
            f"{steps:,} k-steps are over the limit of {MAX_TOTAL_STEPS[detail]:,} at {detail} detail; {way_out}"
        )


def _guess_clock_mhz(recipe: Recipe, kernel: Kernel) -> float:
    """The closed form's clock under the static scheduler, so that a scheduler's time does not depend on its name.

    For a pipeline that it does not know, the clock if only whole waves, set-up and the compulsory DRAM traffic kept
    the tensor cores from their peak.
    """
    static = dataclasses.replace(recipe, scheduler_name="static", scheduler=SCHEDULERS["static"])
    if not why_unknown(static) and not recipe.is_whole_design:
        return float(solve(kernel.gpu, plan_of(static.build()[0])).clock_mhz)
    gpu, space, problem, costs = kernel.gpu, kernel.tiles, kernel.problem, Costs(kernel)
    waves = ceil_div(space.num_work, gpu.max_clusters(kernel.cluster.size))
    steps = space.total_k_steps / max(1, space.num_work)
    dram_us = (problem.a_bytes + problem.b_bytes + problem.out_bytes) / gpu.dram_bytes_per_us
    cycles = max(waves * steps * costs.mma_cycles + costs.drain_cycles, dram_us * gpu.boost_mhz)
    cycles += costs.setup_cycles + load_latency(gpu, 1) + costs.launch_us * gpu.boost_mhz
    activity, time_us = bf16_flops(problem) / gpu.flops_per_cycle / gpu.num_sms / cycles, cycles / gpu.boost_mhz
    return float(loaded_clock_mhz(gpu, activity, dram_us / time_us, time_us, working_sms=working_sms(kernel)))


def _tally(driver: TimingDriver, timeline: Timeline | None) -> Tally:
    machine, sms, cache, dispatcher = driver.machine, driver.sms, driver.cache, driver.dispatcher
    notes, detail = [], driver.kernel.options.detail
    if detail == "tile" and driver.transfers.has_loaded:
        detail = "slot"
        notes.append("Its mainloop is written op by op, so it ran at slot detail.")
    busy_wait = None
    if dispatcher.asked_at is not None:
        busy_wait = (driver.ended_at if dispatcher.got_at is None else dispatcher.got_at) - dispatcher.asked_at
    return Tally(
        detail=detail,
        cycles=driver.ended_at,
        busy=sum(sm.busy for sm in sms) / len(sms),
        idle={cause: sum(sm.idle[cause] for sm in sms) / len(sms) for cause in IDLE_CAUSES},
        clusters_launched=machine.clusters_launched,
        steals=machine.steals,
        empty_ids=len(machine.empty_ids),
        l2_bytes=driver.memory.l2_bytes,
        dram_bytes=driver.memory.dram_bytes,
        l2_hit_rate=1 - cache.missed_bytes / cache.loaded_bytes if cache.loaded_bytes else 0.0,
        loaded_bytes=cache.loaded_bytes,
        busy_wait=busy_wait,
        clears_workspace=bool(driver.transfers.written),
        notes=notes,
        timeline=timeline,
    )

"""One timed run: the first guess at its clock, and the limits on its size."""

import dataclasses
import functools

from tilesim.checking.adversary import Adversary
from tilesim.checking.choices import Scripted
from tilesim.checking.explain import blame_residency
from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.designs.kernel import Kernel
from tilesim.designs.reduction import adding_slices
from tilesim.errors import InputError
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import even_plan
from tilesim.estimate.result import estimate
from tilesim.estimate.scope import why_unknown
from tilesim.machine.launch import Launch
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.run.extrapolation import Sample, cut_short, extend_roughly, falling_back, plan_sample, run_sampled
from tilesim.timing.clock import loaded_clock_mhz
from tilesim.timing.costs import Costs, load_latency
from tilesim.timing.engines import MAX_STEPS, engine_of, run_launches
from tilesim.timing.recorder import Recording
from tilesim.timing.settle import settle_clock
from tilesim.timing.tally import Tally, result_of
from tilesim.work.problem import ceil_div

MAX_RETRIED_STEPS = 50_000  # k-steps of a kernel that is run again, op by op, to see why it hangs

MAX_TILES = 1_000_000
MAX_K_STEPS = 65_536


def simulate(recipe: Recipe, recording: Recording | None = None) -> Result:
    """Times the design, or raises the `Violation` that it runs into."""
    recipe = without_percents(recipe)
    options = recipe.options
    if recording and recording.zoom_sm is not None and not 0 <= recording.zoom_sm < recipe.gpu.num_sms:
        raise InputError(f"there is no SM {recording.zoom_sm}: {recipe.gpu.name} has 0 to {recipe.gpu.num_sms - 1}")
    if options.detail == "estimate":
        if recording:
            raise InputError("an estimate has no timeline to plot or trace; use detail slot")
        return estimate(recipe)
    if recording and recording.all_roles and options.detail == "slot" and "detail" in options.model_fields_set:
        recording = Recording(recording.zoom_sm or 0, True)  # asking for slots by name shows one SM's
    return falling_back(recipe, lambda recipe: _run(recipe, recording))


def without_percents(recipe: Recipe) -> Recipe:
    """They are shares of the closed form's time under the static scheduler, so all schedulers meet one obstacle."""
    if not (percents := recipe.options.percents):
        return recipe
    alone = {"busy_sms": 0, "busy_from_us": 0, "busy_for_us": None, "scheduler": "static", "detail": "estimate"}
    alone_us = estimate(resolve(recipe.options.model_copy(update=alone))).time_us
    times = {name: percent / 100 * alone_us for name, percent in percents.items()}
    return dataclasses.replace(recipe, options=recipe.options.model_copy(update=times))


def _run(recipe: Recipe, recording: Recording | None) -> Result:
    (kernel, launch), options = recipe.build(), recipe.options
    sample = None if recording else plan_sample(recipe, kernel)
    check_size(kernel, engine_of(options), sample)

    @functools.cache
    def run(clock_mhz: float, num_work: int | None = None) -> Tally:
        def start(_: str) -> list[Launch]:
            own, first = recipe.build() if num_work is None else cut_short(recipe, kernel, num_work)
            return [first, *adding_slices(own, first)]

        try:
            return run_launches(start, options, clock_mhz, recording)
        except Violation as hang:
            if hang.unlaunched and kernel.tiles.total_k_steps * kernel.cluster.size <= MAX_RETRIED_STEPS:
                blame_residency(hang, Adversary(lambda: recipe.build()[1], 1, (), Scripted()))
            raise

    def rough(clock_mhz: float) -> Tally:
        assert sample
        return extend_roughly(kernel, sample, functools.partial(run, clock_mhz))

    def whole(clock_mhz: float) -> Tally:
        return run_sampled(kernel, sample, functools.partial(run, clock_mhz)) if sample else run(clock_mhz)

    costs = Costs(launch, options)
    guess = options.clock_mhz or _guess_clock_mhz(recipe, kernel, costs)
    tally, clock_mhz = settle_clock(costs, whole, guess, rough=rough if sample else None)
    return result_of(recipe.summary(kernel), launch, options, tally, clock_mhz)


def check_recipe(recipe: Recipe) -> Kernel:
    """Raises what `simulate` would raise before it starts, and gives the kernel."""
    kernel, _ = recipe.build()
    if recipe.options.detail != "estimate":
        check_size(kernel, engine_of(recipe.options), plan_sample(recipe, kernel))
    return kernel


def check_size(kernel: Kernel, engine: str, sample: Sample | None = None) -> None:
    space, size = kernel.tiles, kernel.cluster.size
    way_out = "use a smaller problem, larger tiles, extrapolate, or detail estimate"
    num_work, grid = (sample.least, 0) if sample else (space.num_work, kernel.grid or 0)
    tiles = max(num_work * (kernel.options.splits or 1 if "splits" in kernel.used else 1), grid) * size
    if tiles > MAX_TILES:
        raise InputError(f"{tiles:,} CTA tiles are over the limit of {MAX_TILES:,}; {way_out}")
    if max(space.k_steps) > MAX_K_STEPS:
        raise InputError(f"{max(space.k_steps):,} k-steps in a tile are over the limit of {MAX_K_STEPS:,}; {way_out}")
    if (steps := space.total_k_steps * size * num_work // max(1, space.num_work)) > MAX_STEPS[engine]:
        raise InputError(f"{steps:,} k-steps are over the limit of {MAX_STEPS[engine]:,} on engine {engine}; {way_out}")


def _guess_clock_mhz(recipe: Recipe, kernel: Kernel, costs: Costs) -> float:
    """The closed form's clock under the static scheduler, so that a scheduler's time does not depend on its name.
    The triton pipeline is another kernel where each CTA has one tile, so there it is that under `per-tile`.

    For a pipeline that it does not know, the clock if only whole waves, set-up and the compulsory DRAM traffic kept
    the tensor cores from their peak.
    """
    name = "per-tile" if kernel.one_tile_each and recipe.options.pipeline == "triton" else "static"
    static = dataclasses.replace(recipe, scheduler_name=name, scheduler=SCHEDULERS[name])
    if not why_unknown(static) and not recipe.is_whole_design:
        return float(solve(kernel.gpu, even_plan(static.build()[0])).clock_mhz)
    gpu, space, problem = kernel.gpu, kernel.tiles, kernel.problem
    drain_cycles = kernel.tile.m * kernel.tile.n / gpu.drain_elements_per_cycle
    waves = ceil_div(space.num_work, gpu.max_clusters(kernel.cluster.size))
    steps = space.total_k_steps / max(1, space.num_work)
    dram_us = (problem.a_bytes + problem.b_bytes + problem.out_bytes) / gpu.dram_bytes_per_us
    cycles = max(waves * steps * costs.mma_cycles + drain_cycles, dram_us * gpu.boost_mhz)
    cycles += costs.setup_cycles + load_latency(gpu, 1) + costs.launch_us * gpu.boost_mhz
    activity, time_us = problem.bf16_flops / gpu.flops_per_cycle / gpu.num_sms / cycles, cycles / gpu.boost_mhz
    return float(loaded_clock_mhz(gpu, activity, dram_us / time_us, time_us, working_sms=costs.working_sms))

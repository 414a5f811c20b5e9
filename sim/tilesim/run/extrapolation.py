"""A regular grid of many waves, from runs of its first tiles. What a longer one adds is the steady state."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from tilesim.designs.build import Recipe
from tilesim.designs.kernel import Kernel
from tilesim.errors import DesignError
from tilesim.estimate.scope import sharing_of, why_unknown
from tilesim.machine.launch import Launch
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.timing.costs import multiply_cycles
from tilesim.timing.tally import Tally
from tilesim.work.problem import ceil_div
from tilesim.work.tiles import Tile

MIN_WAVES = 16
WARM_UP_WAVES = 3
MIN_STEADY_WAVES = 6
MAX_PERIOD_WAVES = 16
LONG_WAVE_STEPS = 200_000  # a wave of more k-steps settles within itself, so that a few will do
SETTLED = 0.003  # how near to each other two extrapolations must come
MAX_SAMPLE_TILES = 10_000  # CTA tiles of the longest run that is tried when they do not
MAX_FULL_TILES = 20_000  # a grid of up to this many then runs in full


class Sample(NamedTuple):
    """Work tiles: of the shortest run, that each longer one adds a multiple of, and of one wave.

    Every run ends on a wave as full as the real last one.
    """

    first: int
    steady: int
    wave: int

    @property
    def least(self) -> int:
        """The longest of the runs that are always made."""
        return self.first + 2 * self.steady


class CannotCut(Exception):
    """The design does not run a grid's first tiles as it would run them within the whole."""


def falling_back(recipe: Recipe, run: Callable[[Recipe], Result]) -> Result:
    """`run(recipe)`. If it asks for extrapolation and its design does not allow that, a full run that says why."""
    if not recipe.options.extrapolate:
        return run(recipe)
    if not (reason := why_unknown(recipe)):
        try:
            return run(recipe)
        except CannotCut:
            reason = f"{recipe.scheduler_name} does not run the first tiles alone as it runs them all"
    result = run(dataclasses.replace(recipe, options=recipe.options.model_copy(update={"extrapolate": False})))
    return dataclasses.replace(result, notes=(*result.notes, f"It ran in full, since {reason}."))


def plan_sample(recipe: Recipe, kernel: Kernel) -> Sample | None:
    """`None` unless extrapolation is asked for, applies, and saves time."""
    space, options = kernel.tiles, kernel.options
    if not options.extrapolate or why_unknown(recipe) or kernel.problem.is_grouped or options.busy_sms:
        return None
    sharing = sharing_of(kernel)
    if sharing.is_persistent:
        wave = (kernel.grid or 1) // (1 if sharing.by_split else sharing.splits)
    else:
        wave = kernel.gpu.max_clusters(kernel.cluster.size) * kernel.resources.occupancy
    is_long = wave * space.k_steps[0] > LONG_WAVE_STEPS
    warm_up, least = (1, 2) if is_long else (WARM_UP_WAVES, MIN_STEADY_WAVES)
    if space.num_work <= MIN_WAVES * wave and not is_long:
        return None
    # L2 behaves alike strip by strip, except in the first, so the steady part starts after it and spans whole ones.
    # In a batch it spans whole GEMMs.
    strip = space.swizzle * (space.rows[0] if space.raster == "m" else space.columns) / wave
    period = next(waves for waves in (space.starts[1] / wave, strip, 1) if waves <= MAX_PERIOD_WAVES)
    steady = round(math.ceil(least / period) * period) * wave
    first = max(warm_up, math.ceil(strip) * (strip <= MAX_PERIOD_WAVES)) * wave + space.num_work % wave
    # Tiles that pad a swizzle strip come last and move no data, so the first waves do not stand for them.
    is_padded = space.columns > ceil_div(space.tiles_n, kernel.cluster.n)
    is_padded |= space.rows[0] > ceil_div(space.tiles_m[0], kernel.cluster.m)
    # Where a tile is shorter than a steal, clusters drift out of step over many more waves than are sampled.
    steals = sharing.next_tile == "steal"
    drifts = steals and space.k_steps[0] * multiply_cycles(kernel.gpu, kernel.mma)[0] < kernel.gpu.clc_latency_cycles
    # Split after split, a partial sum waits for all other tiles, so fewer tiles would keep it in L2.
    is_by_split = sharing.by_split and sharing.splits > 1
    if (is_padded or drifts or is_by_split) and space.num_work * kernel.cluster.size <= MAX_FULL_TILES:
        return None
    return Sample(first, steady, wave) if 3 * (first + steady) < space.num_work else None


def extend_roughly(kernel: Kernel, sample: Sample, run: Callable[[int | None], Tally]) -> Tally:
    """From the two shortest runs. `run` takes the number of work tiles, or `None` for all."""
    count = sample.first + sample.steady
    return _extend(kernel, sample, count, _run_first(run, sample.first), _run_first(run, count))


def run_sampled(kernel: Kernel, sample: Sample, run: Callable[[int | None], Tally]) -> Tally:
    """Doubles the steady part until that no longer moves the answer."""
    total, size = kernel.tiles.num_work, kernel.cluster.size
    short, count = _run_first(run, sample.first), sample.first + sample.steady
    answer = extend_roughly(kernel, sample, run)
    while True:
        count = 2 * count - sample.first
        earlier, answer = answer, _extend(kernel, sample, count, short, _run_first(run, count))
        doubt, following = abs(answer.cycles / earlier.cycles - 1), 2 * count - sample.first
        if doubt > SETTLED and total * size <= MAX_FULL_TILES:
            return run(None)
        if doubt <= SETTLED or following * size > MAX_SAMPLE_TILES or following >= total:
            waves, simulated = ceil_div(total, sample.wave), ceil_div(count, sample.wave)
            unsure = f" A shorter run gave a time {doubt:.1%} away." * (doubt > SETTLED)
            answer.notes.append(f"Its {waves:,} waves are extrapolated from the first {simulated}.{unsure}")
            return answer


def _run_first(run: Callable[[int | None], Tally], num_work: int) -> Tally:
    try:
        return run(num_work)
    except (Violation, DesignError) as error:  # the cut may have caused it, so only a full run can report it
        raise CannotCut from error


def cut_short(recipe: Recipe, kernel: Kernel, num_work: int) -> tuple[Kernel, Launch]:
    """The design, declared afresh for the kernel's first work tiles, so that its constructor sees only those."""
    space, shape = copy.copy(kernel.tiles), kernel.cluster
    space.num_tiles = sum(
        space.is_real(Tile(work.group, work.m + i, work.n + j))
        for work in map(space.work, range(num_work))
        for i in range(shape.m)
        for j in range(shape.n)
    )
    space.num_work = space.num_ids = num_work
    short, launch = recipe.build(space, detail=kernel.options.detail)
    if sharing_of(short) != (sharing := sharing_of(kernel)) or (sharing.is_persistent and short.grid != kernel.grid):
        raise CannotCut
    short.workspace_bytes = kernel.workspace_bytes  # what fits L2 follows from the whole problem
    return short, launch


def _extend(kernel: Kernel, sample: Sample, count: int, short: Tally, long: Tally) -> Tally:
    """The whole grid's tally, from those of its first work tiles and of `count` of them."""
    space, mma_cycles = kernel.tiles, multiply_cycles(kernel.gpu, kernel.mma)[0]
    times = (space.num_work - count) / (count - sample.first)

    def extended(shorter: float, longer: float) -> float:
        return longer + times * max(0.0, longer - shorter)

    busy = space.num_tiles * space.k_steps[0] * mma_cycles / kernel.gpu.num_sms
    cycles = max(extended(short.cycles, long.cycles), busy + sum(long.idle.values()))
    growth = {cause: max(1e-9 * (cause == "tail"), time - short.idle[cause]) for cause, time in long.idle.items()}
    scale = (cycles - busy - sum(long.idle.values())) / sum(growth.values())
    launched = round(extended(short.clusters_launched, long.clusters_launched))
    loaded = extended(short.loaded_bytes, long.loaded_bytes)
    missed = extended(*((1 - tally.l2_hit_rate) * tally.loaded_bytes for tally in (short, long)))
    return dataclasses.replace(
        long,
        cycles=cycles,
        busy=busy,
        idle={cause: time + growth[cause] * scale for cause, time in long.idle.items()},
        clusters_launched=launched,
        steals=(kernel.grid or 0) - launched,
        l2_bytes=extended(short.l2_bytes, long.l2_bytes),
        dram_bytes=extended(short.dram_bytes, long.dram_bytes),
        loaded_bytes=loaded,
        l2_hit_rate=max(0.0, 1 - missed / loaded),
        is_extrapolated=True,
    )

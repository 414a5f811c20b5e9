"""`estimate` detail: a closed form over waves, from the same costs as the simulation. Built-in designs only."""

import math
from typing import NamedTuple

from tilesim.designs.build import Recipe
from tilesim.designs.catalogue import PIPELINES, SCHEDULERS
from tilesim.designs.kernel import Kernel
from tilesim.errors import NotApplicable
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.timing.cache import first_miss_rates, miss_rate
from tilesim.timing.clock import loaded_clock_mhz
from tilesim.timing.costs import Costs
from tilesim.timing.dispatch import seats_left
from tilesim.timing.tally import Tally, result_of, ring_costs_of
from tilesim.work.partition import plan_stream_k
from tilesim.work.problem import ceil_div

PERSISTENT = ("static", "atomic", "split-k", "stream-k")


class Share(NamedTuple):
    """The busiest of `workers` clusters runs `steps` k-steps in `pieces` work tiles and waits for `reductions`."""

    workers: int
    pieces: float
    steps: float
    reductions: float = 0


def estimate(recipe: Recipe) -> Result:
    options = recipe.options
    if recipe.scheduler_name not in SCHEDULERS or recipe.pipeline_name not in PIPELINES:
        raise NotApplicable("detail estimate knows the built-in designs only; use detail tile")
    if options.busy_sms and (options.busy_from_us or options.busy_for_us):
        raise NotApplicable("detail estimate knows only SMs that are held throughout; use detail tile")
    kernel, _ = recipe.build()
    costs, clock = Costs(kernel), options.clock_mhz or recipe.gpu.boost_mhz
    for _ in range(0 if options.clock_mhz else 2):
        clock = loaded_clock_mhz(recipe.gpu, _tally(recipe, kernel, costs, clock).activity(costs, clock))
    return result_of(recipe, kernel, _tally(recipe, kernel, costs, clock), clock)


def _share(name: str, kernel: Kernel) -> Share:
    space, grid, seats = kernel.tiles, kernel.grid or 0, seats_left(kernel)
    work, total = space.num_work, space.total_k_steps
    if not work:
        return Share(1, 0, 0)
    steps = total / work
    if name not in PERSISTENT or name == "atomic":
        workers = min(seats, grid, work)
        pieces = ceil_div(work, workers)
        return Share(workers, pieces, max(pieces * steps, max(space.k_steps)))
    turns = ceil_div(grid, seats)  # displaced clusters run their whole lists afterwards
    if name == "split-k":
        splits = int(str(kernel.used["splits"]))
        pieces = ceil_div(work * splits, grid) * turns
        return Share(min(seats, grid, work * splits), pieces, pieces * math.ceil(steps / splits), pieces + splits - 2)
    if name == "stream-k":
        plan = plan_stream_k(work, space.k_steps[0], kernel.max_workers, kernel.options.min_k_steps)
        if plan.num_tiles:
            whole, shared = (work - plan.num_tiles) // grid, plan.num_tiles * steps / plan.num_units
            pieces, chain = whole + math.ceil(shared / steps) + (shared > steps), math.ceil(steps / shared)
            return Share(min(seats, grid), pieces * turns, (whole * steps + shared) * turns, chain)
    pieces = ceil_div(work, grid) * turns
    return Share(min(seats, grid, work), pieces, max(pieces * steps, max(space.k_steps)))


def _load_bytes(kernel: Kernel, workers: int) -> tuple[float, float]:
    """Operand bytes through L2 and through DRAM. A wave is a block of tiles, whole swizzle strips wide."""
    gpu, problem, space = kernel.gpu, kernel.problem, kernel.tiles
    first = first_miss_rates(gpu, problem, kernel.options.l2)
    l2 = dram = 0.0
    for m, k, rows in zip(problem.ms, problem.ks, space.rows, strict=True):
        if not m:
            continue
        a, b = m * k * problem.element_bytes, problem.n * k * problem.element_bytes
        l2 += a * space.columns + b * rows
        dram += a * first["A"] + b * first["B"]
        length, breadth, major, minor = (
            (rows, space.columns, a, b) if space.raster == "m" else (space.columns, rows, b, a)
        )
        across = min(breadth, max(space.swizzle, workers / length))
        along = min(length, workers / across)
        wave = major * along / length + minor * across / breadth
        out = m * problem.n * problem.out_element_bytes * across / breadth
        dram += minor * (length / along - 1) * miss_rate(gpu, wave + out * along / length)
        dram += major * (breadth / across - 1) * miss_rate(gpu, major + minor * across / breadth + out)
    return l2, dram


def _tally(recipe: Recipe, kernel: Kernel, costs: Costs, clock_mhz: float) -> Tally:
    gpu, problem, space, name = kernel.gpu, kernel.problem, kernel.tiles, recipe.scheduler_name
    ring, size, grid = ring_costs_of(kernel, costs), kernel.cluster.size, kernel.grid or 0
    assert ring is not None
    workers, pieces, steps, reductions = _share(name, kernel)
    occupancy = 1 if name in PERSISTENT else min(kernel.resources.occupancy, ceil_div(max(1, grid), workers))
    resident = seats_left(kernel) * occupancy

    loaded, missed = _load_bytes(kernel, workers)
    stored = problem.out_bytes * (2 if problem.accumulate else 1)
    l2_bytes, dram_bytes = loaded + stored, missed + stored * first_miss_rates(gpu, problem, kernel.options.l2)["C"]
    missing = min(1.0, missed / max(1, problem.a_bytes + problem.b_bytes))
    fill = ring.unqueued_fill_cycles(missing)
    mainloop = steps * max(costs.mma_cycles, ring.load_cycles, ring.period(fill) / occupancy)

    sending = min(costs.out_tile_bytes, problem.out_bytes / max(1, space.num_tiles)) / gpu.store_bytes_per_cycle
    staged = kernel.options.epilogue == "staged"
    epilogue = max(costs.drain_cycles, sending) if staged else costs.drain_cycles + sending
    partial = 4 * kernel.tile.m * kernel.tile.n
    reduction = partial / gpu.store_bytes_per_cycle + partial / gpu.intake_bytes_per_cycle
    reduction += 2 * gpu.atomic_cycles + gpu.load_latency_cycles
    overlaps = occupancy > 1 or (name != "per-tile" and recipe.pipeline_name != "cooperative")
    exposed = max(0.0, epilogue - mainloop / max(1, pieces)) if overlaps else epilogue
    claim = {"atomic": gpu.atomic_cycles}.get(name, gpu.clc_latency_cycles if name.startswith("clc") else 0)
    search = gpu.group_search_cycles if problem.is_grouped else 0
    later, relaunch = max(0, pieces - 1), costs.setup_cycles + gpu.cta_gap_cycles

    idle = dict.fromkeys(IDLE_CAUSES, 0.0)
    idle["launch"] = costs.setup_cycles + (later * relaunch / occupancy if name == "per-tile" else 0)
    idle["loads"] = fill * (1 + (later / occupancy if name == "per-tile" else 0)) + mainloop - steps * costs.mma_cycles
    idle["epilogue"] = epilogue + later * exposed + gpu.mma_latency_cycles + gpu.load_latency_cycles
    hidden = mainloop if overlaps else 0.0
    idle["epilogue"] += reduction * reductions - min(hidden, reduction * min(later, reductions))
    idle["scheduler"] = (claim if name == "atomic" else 0) + later * max(
        0.0, claim + search - mainloop / max(1, pieces)
    )
    empty_ids = 0 if name in PERSISTENT else space.num_ids - space.num_work
    drain = max(gpu.clc_latency_cycles / kernel.options.drain_batch, gpu.clc_interval_cycles * resident)
    idle["empty_tiles"] = empty_ids / resident * {"clc": claim + search, "clc-drain": drain}.get(name, relaunch)

    streaming = max(l2_bytes / gpu.l2_bytes_per_cycle, dram_bytes / gpu.dram_bytes_per_us * clock_mhz)
    idle["loads"] += max(0.0, streaming - mainloop - later * exposed - epilogue)
    cycles = steps * costs.mma_cycles + sum(idle.values())

    # So far this is the busiest SM's time. The others have less to do, and then sit in the tail.
    busy = sum(m * k for m, k in zip(space.tiles_m, space.k_steps, strict=True)) * space.tiles_n * costs.mma_cycles
    used = min(1.0, busy / gpu.num_sms / (steps * costs.mma_cycles)) if steps else 0.0
    usable = seats_left(kernel) * size / gpu.num_sms
    idle = {cause: time * (usable if cause == "empty_tiles" else used) for cause, time in idle.items()}
    idle["held"] = cycles * kernel.options.busy_sms / gpu.num_sms
    idle["tail"] = cycles - busy / gpu.num_sms - sum(idle.values())

    launched = min(grid, resident) if name.startswith("clc") else grid
    if name == "clc-exit":
        launched = max(launched, empty_ids)
    return Tally(
        detail="estimate",
        cycles=cycles,
        busy=busy / gpu.num_sms,
        idle=idle,
        clusters_launched=launched,
        steals=grid - launched,
        empty_ids=empty_ids,
        l2_bytes=l2_bytes,
        dram_bytes=dram_bytes,
        l2_hit_rate=1 - missed / loaded if loaded else 0.0,
        busy_wait=0.0 if kernel.options.busy_sms else None,
        notes=["This is a closed-form estimate, not a simulation."],
    )

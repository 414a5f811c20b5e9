"""`estimate` detail: the closed form's result."""

from tilesim.designs.build import Recipe
from tilesim.errors import NotApplicable
from tilesim.estimate.closed_form import solve
from tilesim.estimate.scope import sharing_of, why_no_estimate
from tilesim.estimate.uneven import plan_of
from tilesim.results.run import Result
from tilesim.timing.costs import Costs
from tilesim.timing.dispatch import seats_left
from tilesim.timing.tally import Tally, result_of


def estimate(recipe: Recipe) -> Result:
    options, gpu = recipe.options, recipe.gpu
    if reason := why_no_estimate(recipe):
        raise NotApplicable(f"there is no estimate, since {reason}; use detail slot")
    kernel, launch = recipe.build()
    plan, space, grid = plan_of(kernel), kernel.tiles, kernel.grid or 0
    costs = Costs(launch, options)
    if launch.before.stored:
        plan = plan._replace(a_miss=costs.first_miss["A"], b_miss=costs.first_miss["B"], is_flushed=0)
    solution = solve(gpu, plan)

    # The solution is the busiest SM's time. The others have less to do, and then sit in the tail.
    steps = sum(m * k for m, k in zip(space.tiles_m, space.k_steps, strict=True)) * space.tiles_n
    busy = steps * costs.mma_cycles / gpu.num_sms
    usable = seats_left(gpu, kernel.cluster.size, options) * kernel.cluster.size / gpu.num_sms
    used = min(usable, busy / solution.busy) if solution.busy else 0.0
    idle = {cause: time * (usable if cause == "empty_tiles" else used) for cause, time in solution.idle.items()}
    held = solution.cycles * options.busy_sms / gpu.num_sms
    idle |= {"tail": solution.cycles - busy - held - sum(idle.values()), "held": held}
    waiting = max(0.0, costs.head_start_us * solution.clock_mhz - costs.setup_cycles)
    idle["launch"] += waiting

    empty_ids = 0 if sharing_of(kernel).is_persistent else space.num_ids - space.num_work
    launched = max(min(grid, plan.resident), empty_ids * plan.exits) if plan.steals else grid
    traffic = solution.traffic
    tally = Tally(
        engine="",
        cycles=solution.cycles + waiting,
        busy=busy,
        idle=idle,
        clusters_launched=launched,
        steals=grid - launched,
        empty_ids=empty_ids,
        l2_bytes=traffic.loaded + traffic.multicast + traffic.stored,
        dram_bytes=traffic.dram,
        l2_hit_rate=1 - traffic.loads_missed / traffic.loaded if traffic.loaded else 0.0,
        clears_workspace=bool(plan.clears),
        busy_wait=0.0 if options.busy_sms else None,
        notes=["This is a closed-form estimate, not a simulation."],
    )
    return result_of(recipe.summary(kernel), launch, options, tally, solution.clock_mhz)

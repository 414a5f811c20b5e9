"""A design reduced to the counts that the closed form needs. None depends on a constant that is fitted."""

import heapq
import itertools
import math
from typing import NamedTuple

from tilesim.designs.kernel import Kernel
from tilesim.designs.pipelines.hopper import PingPong
from tilesim.designs.sharing import WorkSharing
from tilesim.estimate.scope import sharing_of
from tilesim.timing.arithmetic import Value
from tilesim.timing.costs import rotated_operand
from tilesim.timing.dispatch import seats_left
from tilesim.work.problem import ceil_div


class Plan(NamedTuple):
    """Each field is a number, or an array with one for each of many kernels. A yes or no is 1 or 0."""

    # The configuration
    tile_m: Value
    tile_n: Value
    row_bytes: Value
    stages: Value
    cluster_m: Value
    cluster_n: Value
    pair: Value
    subtiles: Value
    staged: Value
    overlaps: Value  # whether the next tile's MMAs run during an epilogue

    # The problem. A grouped one counts as `groups` equal GEMMs of `rows` x `columns` work tiles.
    groups: Value
    rows: Value
    columns: Value
    along_m: Value
    swizzle: Value
    tiles: Value
    a_bytes: Value
    b_bytes: Value
    out_bytes: Value
    accumulates: Value
    summed_bytes: Value  # the traffic of the second kernel that adds up `k_slices`, less the slices themselves
    bf16_flops: Value

    # The conditions
    is_cold: Value
    rotates_a: Value
    rotates_b: Value
    in_graph: Value
    pinned_mhz: Value

    # The busiest of `workers` clusters runs `steps` k-steps in `pieces` work tiles. On average one runs `waves`.
    workers: Value
    pieces: Value
    steps: Value
    waves: Value

    # What the scheduler adds
    occupancy: Value = 1
    other_sms: Value = 0  # that are held, or that go through empty ids
    turns: Value = 1  # clusters of a persistent grid that follow one another in the busiest seat
    relaunches: Value = 0  # whether each work tile is a cluster of its own
    draws: Value = 0  # whether tiles come from an atomic counter
    steals: Value = 0
    searches: Value = 0
    workspace_bytes: Value = 0
    partials: Value = 0  # partial sums passed on, by all clusters
    chain: Value = 0  # reductions that follow one another at the end
    reductions: Value = 0  # earlier ones, in the busiest cluster
    resident: Value = 1
    empty_launches: Value = 0
    empty_steals: Value = 0
    empty_drains: Value = 0
    pads_tail: Value = 1
    drain_batch: Value = 1


def plan_of(kernel: Kernel) -> Plan:
    problem, space, options, sharing = kernel.problem, kernel.tiles, kernel.options, sharing_of(kernel)
    groups = max(1, sum(1 for rows in space.rows if rows))
    shares = _shares(sharing, kernel)
    seats, grid = max(1, seats_left(kernel.gpu, kernel.cluster.size, kernel.options)), kernel.grid or 0
    turns = int(shares.pop("turns", 1))
    room = min(kernel.resources.occupancy, turns if sharing.is_persistent else ceil_div(max(1, grid), seats))
    occupancy = shares["pieces"] / ceil_div(int(shares["pieces"]), room)  # on average, since the last round is not full
    empty_ids = 0 if sharing.is_persistent else space.num_ids - space.num_work
    failing = min(empty_ids, seats * room) * sharing.drain_batch  # each draining cluster's last batch
    has_spare_accumulator = isinstance(kernel.pipeline, PingPong) or kernel.used.get("acc_stages", 1) != 1
    return Plan(
        tile_m=kernel.tile.m,
        tile_n=kernel.tile.n,
        row_bytes=kernel.tile.k * problem.element_bytes,
        stages=kernel.used["stages"],
        cluster_m=kernel.cluster.m,
        cluster_n=kernel.cluster.n,
        pair=kernel.pair_mma,
        subtiles=vars(kernel.pipeline)["epilogue"].parts,
        staged=options.epilogue == "staged",
        overlaps=occupancy > 1 or (sharing.next_tile != "launch" and has_spare_accumulator),
        groups=groups,
        rows=max(1, sum(space.rows) / groups),
        columns=space.columns,
        along_m=space.raster == "m",
        swizzle=space.swizzle,
        tiles=max(1, space.num_tiles),
        a_bytes=problem.a_bytes,
        b_bytes=problem.b_bytes,
        out_bytes=problem.out_bytes,
        accumulates=problem.accumulate,
        summed_bytes=problem.summed_bytes,
        bf16_flops=problem.bf16_flops,
        is_cold=options.l2 == "cold",
        rotates_a=rotated_operand(options) == "A",
        rotates_b=rotated_operand(options) == "B",
        in_graph=options.launch == "graph",
        pinned_mhz=options.clock_mhz or 0,
        occupancy=occupancy,
        other_sms=options.busy_sms + empty_ids * kernel.cluster.size,
        turns=ceil_div(turns, room),
        relaunches=sharing.next_tile == "launch",
        draws=sharing.next_tile == "atomic",
        steals=sharing.next_tile == "steal",
        searches=problem.is_grouped and sharing.next_tile != "launch",
        workspace_bytes=kernel.workspace_bytes,
        resident=seats * room,
        empty_launches=empty_ids * (sharing.on_empty == "exit"),
        empty_steals=empty_ids * (sharing.on_empty == "steal"),
        empty_drains=(empty_ids + failing) * (sharing.on_empty == "drain"),
        pads_tail=problem.padding == "tail",
        drain_batch=sharing.drain_batch,
        **shares,
    )


def _shares(sharing: WorkSharing, kernel: Kernel) -> dict[str, float]:
    """How the scheduler shares out the k-steps."""
    space, grid, seats = (
        kernel.tiles,
        kernel.grid or 0,
        max(1, seats_left(kernel.gpu, kernel.cluster.size, kernel.options)),
    )
    work, longest = space.num_work, max(space.k_steps)
    if not work:
        return {"workers": 1, "pieces": 1, "steps": 0, "waves": 1}
    steps = space.total_k_steps / work

    def whole(workers: int, pieces: int) -> dict[str, float]:
        return {"workers": workers, "pieces": pieces, "steps": max(pieces * steps, longest), "waves": work / workers}

    if sharing.next_tile != "stride":
        return whole(min(seats, grid, work), ceil_div(work, min(seats, grid, work)))
    workers = min(seats, grid)
    if (splits := sharing.splits) > 1:
        filled = max(1, min(splits, math.ceil(steps)))
        pieces, turns = _longest_queue(work * filled, grid // splits * filled, seats)  # an empty split exits at once
        workers = min(workers, work * splits)
        return {
            "workers": workers,
            "pieces": pieces,
            "turns": turns,
            "steps": pieces * math.ceil(steps / splits),
            "waves": work * splits / workers,
            "partials": work * (filled - 1),
            "chain": filled - 1,
            "reductions": (pieces - turns) * min(1.0, (filled - 1) / 2),
        }
    if (plan := sharing.stream_k) and plan.num_tiles:
        rest, cuts, turns = (work - plan.num_tiles) // grid, plan.cuts, ceil_div(max(plan.num_units, 1), seats)
        shared = max(end - begin for begin, end in itertools.pairwise(cuts))
        pieces = (rest + math.ceil(shared / steps)) * turns
        partials = sum(cut % plan.k_steps > 0 for cut in cuts)
        return {
            "workers": workers,
            "pieces": pieces,
            "turns": turns,
            "steps": (rest * steps + shared) * turns,
            "waves": pieces / turns,
            "partials": partials,
            "chain": math.ceil(partials / plan.num_tiles) * (shared < steps) * turns,
            "reductions": (shared > steps) * turns,
        }
    pieces, turns = _longest_queue(work, grid, seats)
    return whole(min(workers, work), pieces) | {"turns": turns}


def _longest_queue(pieces: int, grid: int, seats: int) -> tuple[int, int]:
    """The pieces and the clusters of the busiest seat. A displaced cluster runs its list in the first free seat."""
    if grid <= seats:
        return ceil_div(pieces, grid), 1
    queues = [(0, 0)] * seats
    for cluster in range(min(grid, pieces)):
        own, clusters = queues[0]
        heapq.heapreplace(queues, (own + ceil_div(pieces - cluster, grid), clusters + 1))
    return max(queues)

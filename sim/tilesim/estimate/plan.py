"""A design reduced to the counts that the closed form needs. None depends on a constant that is fitted."""

import heapq
import itertools
import math
from typing import NamedTuple

from tilesim.designs.epilogue import WARPS as EPILOGUE_WARPS
from tilesim.designs.kernel import Kernel
from tilesim.designs.pipelines.hopper import PingPong
from tilesim.designs.pipelines.triton import Triton
from tilesim.designs.sharing import WorkSharing
from tilesim.estimate.scope import sharing_of
from tilesim.gpus import Gpu
from tilesim.machine.instructions import Instructions, epilogue_instructions
from tilesim.timing.arithmetic import Value
from tilesim.timing.costs import busy_dram_share, is_flushed, requests_of, rotated_operand
from tilesim.timing.dispatch import seats_left
from tilesim.timing.speeds import spread_of
from tilesim.work.options import Options
from tilesim.work.problem import ceil_div
from tilesim.work.tiles import TileSpace

ROUNDING = 1e-6  # allowed for where a quotient of floats stands for a count
Run = tuple[int, int | None]  # ids in a row: how many, and the k-steps of each, or `None` if they are empty


class Plan(NamedTuple):
    """Each field is a number, or an array with one for each of many kernels. A yes or no is 1 or 0."""

    # The configuration
    tile_m: Value
    tile_n: Value
    row_bytes: Value
    a_requests: Value  # that one CTA makes in a k-step
    b_requests: Value
    stages: Value
    cluster_m: Value
    cluster_n: Value
    pair: Value
    subtiles: Value
    staged: Value
    overlaps: Value  # whether the next tile's MMAs run during an epilogue

    a_scale_bytes: Value  # that a CTA takes in for a k-step
    b_scale_bytes: Value
    gathers_a: Value
    gathers_b: Value
    promoters: Value  # the warpgroups that promote, and what each warp issues to do so
    promotion_alu: Value
    fused_alu: Value  # what each of an epilogue's warps issues for a tile's `epilogue_op`
    fused_sfu: Value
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
    tile_out_bytes: Value  # of the fullest tile
    accumulates: Value
    summed_bytes: Value  # the traffic of the second kernel, less this one's output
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

    times_launch: Value = 1
    is_flushed: Value = 0
    spread: Value = 0
    rest_n: Value = 0
    is_unfused: Value = 0  # whether the second kernel adds up no slices
    a_miss: Value = 1  # the most that misses at first, where the kernel before has stored it
    b_miss: Value = 1
    dram_taken: Value = 0  # by the kernel that holds SMs

    # The triton pipeline, which alone has `warps` here. Its `stages` are its slots, and only `mma.sync` has fragments.
    warps: Value = 0
    by_tma: Value = 1
    lag: Value = 0
    fragment_bytes: Value = 0
    step_alu: Value = 0
    step_copies: Value = 0
    step_barriers: Value = 0
    tile_alu: Value = 0
    tile_copies: Value = 0

    # What the scheduler adds
    occupancy: Value = 1
    other_sms: Value = 0  # that are held, or that go through empty ids
    turns: Value = 1  # clusters of a persistent grid that follow one another in the busiest seat
    relaunches: Value = 0  # whether each work tile is a cluster of its own
    draws: Value = 0  # whether tiles come from an atomic counter
    steals: Value = 0
    queue_depth: Value = 2  # of the ring that hands out claimed tiles
    frees_late: Value = 0  # whether its slots are held through their tiles
    searches: Value = 0
    workspace_bytes: Value = 0
    partials_bytes: Value = 0  # of the partial sums that all clusters pass on
    clears: Value = 0  # whether the host zeroes their flags first
    loads_offsets: Value = 0
    added_bytes: Value = 0  # those of them that are added with atomics
    partials_distance: Value = 0  # the bytes touched between the write of one and its read
    seats: Value = 1  # sets of SMs that hold a cluster
    resident: Value = 1
    exits: Value = 1  # whether a cluster exits on an empty id
    drain_batch: Value = 0

    # What the last cluster to finish takes beyond an even share
    extra_steps: Value = 0
    reductions: Value = 0
    empty_waits: Value = 0  # launches, steals or batches of cancels


def even_plan(kernel: Kernel) -> Plan:
    """The plan if all tiles were alike, no piece waited for another, and no id were empty."""
    problem, space, options, sharing = kernel.problem, kernel.tiles, kernel.options, sharing_of(kernel)
    groups, work = max(1, sum(1 for rows in space.rows if rows)), space.num_work
    seats, grid, how = max(1, seats_left(kernel.gpu, kernel.cluster.size, options)), kernel.grid or 0, sharing.next_tile
    workers, steps = max(1, min(seats, grid, work)), space.total_k_steps / max(1, work)
    pieces, turns = _longest_queue(max(1, work), max(1, grid) if how == "stride" else workers, seats)
    steps, waves = max(pieces * steps, max(space.k_steps)) * (work > 0), max(1, work) / workers
    if (partials := _partials(sharing, space)) or (sharing.splits > 1 and work):
        cut = work * sharing.splits + (partials if sharing.stream_k else 0)
        workers = min(seats, grid, cut)
        pieces = waves = ceil_div(cut, workers)
        steps, turns = space.total_k_steps / workers, 1
    room = min(kernel.resources.occupancy, turns if sharing.is_persistent else ceil_div(max(1, grid), seats))
    occupancy = pieces / ceil_div(pieces, room)  # on average, since the last round is not full
    empty_ids = 0 if sharing.is_persistent else space.num_ids - work
    has_spare_accumulator = isinstance(kernel.pipeline, PingPong) or kernel.used.get("acc_stages", 1) != 1
    is_by_split = sharing.by_split and work >= workers  # then each split is read like a GEMM of its own
    assert kernel.ring
    loads = zip(kernel.ring.loads, kernel.rows.values(), strict=True)
    a_requests, b_requests, *_ = (requests_of(nbytes, rows) for (nbytes, _), rows in loads)
    taken_in = {name: math.prod(load) for name, load in zip(kernel.rows, kernel.ring.loads, strict=True)}
    fused = epilogue_instructions(problem.epilogue_ops, kernel.tile.m * kernel.tile.n, EPILOGUE_WARPS)
    promotion = getattr(vars(kernel.pipeline).get("ring"), "promotion", None) or Instructions(0)
    rows, columns = (max(1, sum(space.rows) / groups), space.columns)[:: -1 if problem.is_transposed else 1]
    plan = Plan(
        tile_m=kernel.tile.m,
        tile_n=kernel.tile.n,
        row_bytes=kernel.mma.row_bytes,
        a_requests=a_requests,
        b_requests=b_requests,
        stages=kernel.used["stages"],
        cluster_m=kernel.cluster.m,
        cluster_n=kernel.cluster.n,
        pair=kernel.pair_mma,
        subtiles=vars(kernel.pipeline)["epilogue"].parts,
        staged=kernel.used["epilogue"] == "staged",
        overlaps=how != "launch" and (occupancy > 1 or has_spare_accumulator),
        a_scale_bytes=taken_in.get("SFA", 0),
        b_scale_bytes=taken_in.get("SFB", 0),
        gathers_a=problem.gather and not problem.is_swapped,
        gathers_b=problem.gather and problem.is_swapped,
        promoters=promotion.warps // 4,
        promotion_alu=promotion.alu,
        fused_alu=fused.alu,
        fused_sfu=fused.sfu,
        groups=groups * (sharing.splits if is_by_split else 1),
        rows=rows,
        columns=columns,
        along_m=(space.raster == "m") != problem.is_transposed,
        swizzle=space.swizzle,
        tiles=max(1, space.num_tiles),
        a_bytes=problem.a_bytes,
        b_bytes=problem.b_bytes,
        out_bytes=problem.out_bytes,
        tile_out_bytes=problem.out_element_bytes
        * math.prod(min(getattr(kernel.tile, axis), max(problem.sizes_along(axis))) for axis in "mn"),
        accumulates=problem.accumulate,
        summed_bytes=problem.summed_bytes,
        bf16_flops=problem.bf16_flops,
        rotates_a=rotated_operand(options) == "A",
        rotates_b=rotated_operand(options) == "B",
        **conditions_of(kernel.gpu, options),
        rest_n=kernel.mma.rest_n,
        is_unfused=not problem.is_sliced,
        workers=workers,
        pieces=pieces,
        steps=steps,
        waves=waves,
        occupancy=occupancy,
        other_sms=options.busy_sms + empty_ids * kernel.cluster.size,
        turns=ceil_div(turns, room),
        relaunches=how == "launch",
        draws=how == "atomic",
        steals=how == "steal",
        searches=problem.is_grouped and how != "launch",
        queue_depth=kernel.used.get("clc_stages", 2),
        frees_late="clc_release" in kernel.used,
        workspace_bytes=kernel.workspace_bytes,
        partials_bytes=partials * kernel.partial_bytes * kernel.cluster.size,
        clears=(partials > 0 and kernel.needs_clearing) or kernel.options.clears_counter,
        loads_offsets=kernel.options.loads_offsets and problem.is_grouped,
        added_bytes=(sharing.by_split and not sharing.parallel)
        * max(0, partials - work)
        * kernel.partial_bytes
        * kernel.cluster.size,
        partials_distance=is_by_split * (kernel.workspace_bytes + (problem.a_bytes + problem.b_bytes) / sharing.splits),
        seats=seats,
        resident=seats * room,
        exits=sharing.on_empty == "exit",
        drain_batch=sharing.drain_batch * (sharing.on_empty == "drain"),
    )
    return _with_triton(plan, kernel.pipeline) if isinstance(kernel.pipeline, Triton) else plan


def conditions_of(gpu: Gpu, options: Options) -> dict[str, Value]:
    return {
        "is_cold": options.l2 == "cold",
        "is_flushed": is_flushed(options),
        "in_graph": options.launch == "graph",
        "times_launch": options.launch != "none",
        "pinned_mhz": options.clock_mhz or 0,
        "spread": spread_of(gpu, options),
        "dram_taken": busy_dram_share(gpu, options),
    }


def _with_triton(plan: Plan, pipeline: Triton) -> Plan:
    mma, stepping, starting = pipeline.kernel.mma, pipeline.stepping, pipeline.starting
    return plan._replace(
        stages=pipeline.slots,
        warps=pipeline.warps,
        by_tma=pipeline.by_tma,
        lag=pipeline.lag,
        fragment_bytes=mma.fragment_bytes * (mma.unit == "mma.sync"),
        step_alu=stepping.alu,
        step_copies=stepping.copies,
        step_barriers=stepping.barriers,
        tile_alu=starting.alu,
        tile_copies=starting.copies,
    )


def id_runs(space: TileSpace, with_empty: bool = False) -> list[Run]:
    """The work tiles in order, or all the ids of the host's grid."""
    runs: list[Run] = []
    for rows, steps in zip(space.rows, space.k_steps, strict=True):
        runs.append((rows * space.columns, steps))
        if with_empty and space.problem.padding == "per-group" and space.num_ids > space.num_work:
            runs.append((space.num_ids // len(space.rows) - rows * space.columns, None))
    runs.append((with_empty * space.num_ids - sum(count for count, _ in runs), None))
    alike = itertools.groupby((run for run in runs if run[0] > 0), key=lambda run: run[1])
    return [(sum(count for count, _ in same), steps) for steps, same in alike]


def _partials(sharing: WorkSharing, space: TileSpace) -> int:
    """The pieces that are not the last of their tile."""
    if plan := sharing.stream_k:
        return sum(cut % plan.k_steps > 0 for cut in plan.cuts) if plan.num_tiles else 0
    return sum(count * (min(sharing.splits, steps) - 1) for count, steps in id_runs(space) if steps)


def _longest_queue(pieces: int, grid: int, seats: int) -> tuple[int, int]:
    """The pieces and the clusters of the busiest seat. A displaced cluster runs its list in the first free seat."""
    if grid <= seats:
        return ceil_div(pieces, grid), 1
    queues = [(0, 0)] * seats
    for cluster in range(min(grid, pieces)):
        own, clusters = queues[0]
        heapq.heapreplace(queues, (own + ceil_div(pieces - cluster, grid), clusters + 1))
    return max(queues)

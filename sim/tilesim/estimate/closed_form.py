"""The time of a `Plan`, wave by wave, from the same costs as the simulation. It takes floats or NumPy arrays."""

from typing import NamedTuple

from tilesim.designs.epilogue import STAGES as STAGING_BUFFERS
from tilesim.estimate.plan import Plan
from tilesim.gpus import Gpu
from tilesim.timing import costs
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value, share
from tilesim.timing.clock import CLOCK_ROUNDS, loaded_clock_mhz
from tilesim.timing.costs import first_miss_rate, miss_rate

ROUNDING = 1e-6  # allowed for where a quotient of floats stands for a count


class Bytes(NamedTuple):
    """The whole kernel's traffic, counted as in `Traffic`. `slowed` is the share of k-steps that wait for DRAM."""

    loaded: Value
    loads_missed: Value
    stored: Value
    stores_missed: Value
    partials_missed: Value  # the part of `stores_missed` that is not output
    slowed: Value
    slowed_first: Value  # in the first wave
    slowed_later: Value


class Solution(NamedTuple):
    """`busy` and `idle` are the cycles of the busiest SM, and add up to `cycles`, which leave out `launch_us`."""

    time_us: Value
    launch_us: Value
    cycles: Value
    clock_mhz: Value
    busy: Value
    idle: dict[str, Value]
    traffic: Bytes


def solve(gpu: Gpu, plan: Plan, xp: Arithmetic = SCALAR) -> Solution:
    waves = Waves(gpu, plan, xp)
    traffic = waves.traffic
    rotated_bytes = plan.rotates_a * plan.a_bytes + plan.rotates_b * plan.b_bytes
    launch_us = costs.launch_cost_us(gpu, plan.in_graph, rotated_bytes, xp)
    launch_us = launch_us + (plan.partials_bytes > 0) * gpu.workspace_clear_us
    dram_us = (traffic.loads_missed + traffic.stores_missed) / gpu.dram_bytes_per_us
    peak_cycles = plan.bf16_flops / gpu.flops_per_cycle / gpu.num_sms
    sms = plan.workers * plan.cluster_m * plan.cluster_n + plan.other_sms
    clock = xp.where(plan.pinned_mhz, plan.pinned_mhz, gpu.boost_mhz)
    for rounds_left in reversed(range(CLOCK_ROUNDS)):  # the clock sets DRAM's speed in cycles, and so the load
        idle = waves.idle(clock, is_final=not rounds_left)
        cycles = waves.busy + sum(idle.values())
        time_us = launch_us + cycles / clock
        if rounds_left:
            loaded = loaded_clock_mhz(gpu, peak_cycles / clock / time_us, dram_us / time_us, time_us, xp, sms)
            clock = xp.where(plan.pinned_mhz, plan.pinned_mhz, loaded)
    return Solution(time_us, launch_us, cycles, clock, waves.busy, idle, traffic)


def _traffic(gpu: Gpu, plan: Plan, xp: Arithmetic) -> Bytes:
    """A wave is a block of tiles, whole swizzle strips wide. The `major` operand's panels change along a strip."""
    footprint = plan.a_bytes + plan.b_bytes + plan.out_bytes + plan.workspace_bytes
    first_a = first_miss_rate(gpu, plan.is_cold, footprint, plan.rotates_a * plan.a_bytes, xp)
    first_b = first_miss_rate(gpu, plan.is_cold, footprint, plan.rotates_b * plan.b_bytes, xp)
    first_out = first_miss_rate(gpu, plan.is_cold, footprint, 0, xp)

    length, breadth = xp.where(plan.along_m, plan.rows, plan.columns), xp.where(plan.along_m, plan.columns, plan.rows)
    major = xp.where(plan.along_m, plan.a_bytes, plan.b_bytes)
    minor = plan.a_bytes + plan.b_bytes - major
    running = plan.occupancy * plan.rows * plan.columns * plan.groups / plan.waves
    across = xp.minimum(breadth, xp.maximum(plan.swizzle, running / length))
    along = xp.minimum(length, xp.maximum(1, running / across))
    strip = (minor + plan.out_bytes) * across / breadth
    wave = major * along / length + minor * across / breadth + plan.out_bytes * across / breadth * along / length
    minor_missing = miss_rate(gpu, wave / plan.groups, xp)
    major_missing = miss_rate(gpu, (major + strip) / plan.groups, xp)
    again = minor * (length / along - 1) * minor_missing + major * (breadth / across - 1) * major_missing

    slowed_a, slowed_b = costs.slowed_share(first_a), costs.slowed_share(first_b)
    first = xp.where(first_a > first_b, slowed_a, slowed_b)
    later = costs.slowed_share(xp.maximum(major_missing, minor_missing * (along < length)))
    fresh = xp.maximum(across / breadth, along / length)
    stored = plan.out_bytes * (1 + plan.accumulates)
    partials = xp.minimum(plan.workspace_bytes, plan.partials_bytes)  # a tile that stays whole leaves its part unused

    # After the first wave, major panels are new only in a GEMM's first strip, and minor ones where a strip starts.
    gemm, in_strip = length * breadth, length * xp.minimum(breadth, plan.swizzle)  # tiles
    in_wave = xp.where(plan.relaunches + plan.steals, plan.resident, running)
    middle = xp.maximum(0, xp.ceil(gemm * plan.groups / in_wave - ROUNDING) - 2)  # waves
    in_last = gemm * plan.groups - (middle + 1) * in_wave
    new_major = middle * xp.minimum(1, xp.maximum(in_wave, in_strip) / gemm) + (in_last > gemm - in_strip + ROUNDING)
    new_minor = middle * xp.minimum(1, in_wave / in_strip) + (in_last > in_strip - ROUNDING)
    new_a, new_b = xp.where(plan.along_m, new_major, new_minor), xp.where(plan.along_m, new_minor, new_major)
    new = xp.maximum(new_a * slowed_a, new_b * slowed_b) / (middle + 1)
    return Bytes(
        loaded=plan.a_bytes * plan.columns + plan.b_bytes * plan.rows,
        loads_missed=plan.a_bytes * first_a + plan.b_bytes * first_b + again,
        stored=stored + plan.out_bytes * (gpu.l2_write_cost - 1),
        stores_missed=(stored + partials) * first_out,
        partials_missed=partials * first_out,
        slowed=xp.maximum(later, first * fresh),
        slowed_first=first,
        slowed_later=xp.maximum(later, new),
    )


class _Mainloop(NamedTuple):
    """A tile's k-steps, less one `latency`: into an empty ring, and in the steady state."""

    latency: Value
    alone: Value  # a k-step's cycles in a CTA that has its SM to itself
    period: Value
    first: Value
    steady: Value
    prefetch: Value  # what loading ahead during a pause can win back


class _Streams(NamedTuple):
    """How long a full wave keeps the busier of L2 and DRAM busy, and how long DRAM."""

    loads: Value
    stores: Value
    both: Value
    dram_loads: Value
    dram_stores: Value


class Waves:
    """What does not depend on the clock is worked out once.

    A simulation starts from the static scheduler's clock, so any term that moves that clock moves simulated times.
    The terms behind `is_final` are added once the clock is solved.
    """

    def __init__(self, gpu: Gpu, plan: Plan, xp: Arithmetic = SCALAR) -> None:
        self.gpu, self.plan, self.traffic, self.xp = gpu, plan, _traffic(gpu, plan, xp), xp
        size, b_parts = plan.cluster_m * plan.cluster_n, plan.cluster_m / (1 + plan.pair)
        self.mma, self.mma_latency = costs.mma_costs(gpu, plan.tile_m, plan.tile_n, plan.row_bytes, plan.pair, xp)
        load = costs.load_cycles(gpu, plan.tile_m * plan.row_bytes / plan.cluster_n, plan.row_bytes, plan.cluster_n, xp)
        load = load + costs.load_cycles(gpu, plan.tile_n * plan.row_bytes / plan.cluster_m, plan.row_bytes, b_parts, xp)
        self.load, self.release, self.rate = load, costs.release_cycles(gpu, size > 1, xp), xp.maximum(self.mma, load)

        # Where the grid fills every SM with several CTAs, they start `together`, and a wave has a tile for each.
        rounds = xp.where(plan.relaunches + plan.steals, xp.ceil(plan.pieces / plan.occupancy - ROUNDING), plan.pieces)
        self.together, self.later = plan.pieces / rounds, rounds - 1
        self.steps, self.busy = plan.steps / rounds, plan.steps * self.mma
        least = plan.waves / plan.pieces / plan.workers
        self.last = xp.maximum(plan.waves / self.together - self.later, least)  # the last wave's fill

        elements, signal = plan.tile_m * plan.tile_n, gpu.atomic_cycles + gpu.fence_cycles
        self.drain = elements / gpu.drain_elements_per_cycle
        self.sending = plan.out_bytes / plan.tiles / gpu.store_bytes_per_cycle
        self.write = self.drain + 4 * elements / gpu.store_bytes_per_cycle + signal  # an fp32 partial sum
        self.read = signal + 4 * elements / gpu.intake_bytes_per_cycle + gpu.load_latency_cycles
        self.setup = gpu.cta_setup_cycles + (size > 1) * gpu.cluster_setup_cycles
        self.relaunch = self.setup + gpu.cta_gap_cycles
        search = plan.searches * gpu.group_search_cycles
        self.search = search * (1 - plan.draws - plan.steals)  # in every worker, where no role claims the tiles
        self.claim = plan.draws * gpu.atomic_cycles + plan.steals * gpu.clc_latency_cycles + search
        draining = gpu.clc_latency_cycles + gpu.clc_interval_cycles * plan.resident * plan.drain_batch
        self.empty = xp.where(plan.exits, self.relaunch, xp.where(plan.drain_batch, draining, self.claim))

    def idle(self, clock_mhz: Value, is_final: bool) -> dict[str, Value]:
        gpu, plan, traffic, xp, later, last = self.gpu, self.plan, self.traffic, self.xp, self.later, self.last
        dram_bytes_per_cycle = gpu.dram_bytes_per_us / clock_mhz
        loads, stores, both, dram_loads, dram_stores = self._streams(dram_bytes_per_cycle)
        sending = self.sending * self.together
        floor = xp.where(plan.staged, xp.maximum(self.drain, sending), xp.maximum(self.drain + self.sending, sending))
        if is_final:
            opening = self.mainloop(clock_mhz, traffic.slowed_first, is_final)
            mainloop = self.mainloop(clock_mhz, traffic.slowed_later, is_final)
            floor = (floor + self.search) * self.together / plan.occupancy
            extra = plan.extra_steps * (opening.period + later * mainloop.period) / (later + 1) ** 2
        else:
            opening = mainloop = self.mainloop(clock_mhz, traffic.slowed, is_final)
            extra = 0
        in_step = 1 - plan.relaunches - plan.draws  # otherwise the first wave's queues stagger the clusters for good
        sent, issued = self.epilogue(xp.maximum(self.sending, stores * in_step - is_final * self.search))
        restart = self.relaunch + mainloop.latency + sent - issued
        between = self.mma_latency + issued + plan.relaunches * restart
        exposed = xp.where(plan.overlaps, 0, between + self.search)
        hidden = xp.minimum(mainloop.prefetch, exposed)

        def stalled(dram: Value) -> Value:
            """A tile's MMAs, while DRAM is busy for that long."""
            return ((self.steps * self.mma) ** 2 + gpu.dram_stall * dram**2) ** 0.5

        def wave(fill: Value) -> Value:
            """From the end of one wave's MMAs to the end of the next one's, which has this share of a full wave."""
            own = xp.maximum(mainloop.steady, loads * fill * ((1 - plan.overlaps) * in_step)) - hidden
            own = xp.maximum(own, stalled(dram_loads * fill + dram_stores * plan.overlaps)) + exposed
            return xp.maximum(xp.maximum(own, floor) + extra, xp.maximum(both - loads * (1 - fill), loads * fill))

        full, fill = wave(1), xp.where(later > 0, 1, last)
        first = xp.maximum(xp.maximum(opening.first, stalled(dram_loads * fill)) + extra, loads * fill + self.mma)
        final = xp.where(later > 0, wave(last), first)
        waiting = xp.where(later > 0, first + (later - 1) * full, 0) + final - self.busy
        launches = xp.minimum(waiting, later * plan.relaunches * (1 - plan.overlaps) * self.relaunch)
        epilogues = xp.minimum(waiting - launches, later * xp.maximum(0, issued - plan.overlaps * mainloop.steady))
        ending = self.mma_latency + plan.pair * gpu.remote_cycles
        ending = ending + self.epilogue(xp.maximum(self.sending, stores * last))[0]
        summing = gpu.load_latency_cycles + self._summing(dram_bytes_per_cycle)

        # The partial sums take at least their time in L2, less what the waves leave free there.
        passing = plan.partials_bytes * (1 + gpu.l2_write_cost) / gpu.l2_bytes_per_cycle
        slack = xp.maximum(0, self.busy + waiting + ending - both * (later + last))
        reductions = xp.maximum(plan.reductions * (self.read + self.write), passing - slack)
        # A claim needs a free slot in the queue, and the epilogue frees one only when it ends the tile before.
        lap = self.claim + mainloop.latency + mainloop.first + self.mma_latency + issued + self.release
        pace = xp.maximum(self.claim, lap / (plan.queue_depth + 1)) * self.together / plan.occupancy
        claims = (plan.draws + plan.steals) * later * xp.maximum(0, pace - full)
        return {
            "launch": self.setup + launches + (plan.turns - 1) * (restart + plan.overlaps * between),
            "loads": opening.latency + waiting - launches - epilogues,
            "epilogue": epilogues + reductions + ending + summing,
            "scheduler": plan.draws * self.claim + claims,
            "empty_tiles": plan.empty_waits * self.empty,
        }

    def mainloop(self, clock_mhz: Value, slowed: Value, is_final: bool) -> _Mainloop:
        gpu, plan, xp, steps, mma, load, rate = self.gpu, self.plan, self.xp, self.steps, self.mma, self.load, self.rate
        latency = costs.load_latency(gpu, slowed * clock_mhz / gpu.boost_mhz)  # as in `costs.at_clock`
        alone = costs.ring_period(gpu, mma, self.mma_latency, load, plan.stages, load + latency + self.release, xp)
        period, slots = xp.maximum(rate, alone / plan.occupancy), plan.stages * self.together
        stalls = xp.floor(xp.maximum(0, steps - self.together) / slots) * slots * (period - rate)  # one in each lap
        first, steady = steps * rate + xp.minimum(mma, load) + stalls, steps * period
        if is_final and not gpu.is_blackwell:  # a tile's last slot is freed on time, which spares a ring of two a stall
            spared = xp.minimum(1, steps / 2) * xp.maximum(0, period - rate - self.mma_latency)
            steady = steady - (plan.stages == 2) * spared
        prefetch = xp.minimum(steps, slots) * (period - mma) * (1 - plan.relaunches)
        return _Mainloop(latency, alone, period, first, xp.where(plan.relaunches, first, steady), prefetch)

    def epilogue(self, sending: Value) -> tuple[Value, Value]:
        """Until the last subtile has left the SM, and until it has been issued."""
        plan, xp = self.plan, self.xp
        staged = xp.maximum(self.drain, sending) + xp.minimum(self.drain, sending) / plan.subtiles
        issued = xp.maximum(self.drain, staged - sending * share(STAGING_BUFFERS / plan.subtiles, xp))
        direct = self.drain + sending
        return xp.where(plan.staged, staged, direct), xp.where(plan.staged, issued, direct)

    def _streams(self, dram_bytes_per_cycle: Value) -> _Streams:
        gpu, traffic, xp, waves = self.gpu, self.traffic, self.xp, self.later + self.last
        l2_rate, dram_rate = gpu.l2_bytes_per_cycle * waves, dram_bytes_per_cycle * waves
        l2_loads, l2_stores = traffic.loaded / l2_rate, traffic.stored / l2_rate
        dram_loads = traffic.loads_missed / dram_rate
        dram_stores = (traffic.stores_missed - traffic.partials_missed) / dram_rate
        both = xp.maximum(l2_loads + l2_stores, dram_loads + dram_stores)
        loads, stores = xp.maximum(l2_loads, dram_loads), xp.maximum(l2_stores, dram_stores)
        return _Streams(loads, stores, both, dram_loads, dram_stores)

    def _summing(self, dram_bytes_per_cycle: Value) -> Value:
        """The second kernel of `k_slices`."""
        gpu, plan, xp = self.gpu, self.plan, self.xp
        l2 = (plan.out_bytes + plan.summed_bytes * gpu.l2_write_cost) / gpu.l2_bytes_per_cycle
        dram = self.traffic.stores_missed / xp.maximum(1, plan.out_bytes) * plan.summed_bytes / dram_bytes_per_cycle
        moving = xp.maximum(plan.out_bytes / gpu.reduce_bytes_per_cycle, xp.maximum(l2, dram))
        return (plan.summed_bytes > 0) * (gpu.reduce_kernel_cycles + moving)

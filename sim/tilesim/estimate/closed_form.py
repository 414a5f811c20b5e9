"""The time of a `Plan`, wave by wave, from the same costs as the simulation. It takes floats or NumPy arrays."""

from typing import NamedTuple

from tilesim.designs.epilogue import STAGES as STAGING_BUFFERS
from tilesim.estimate.plan import Plan
from tilesim.gpus import Gpu
from tilesim.timing import costs
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value, share
from tilesim.timing.clock import CLOCK_ROUNDS, loaded_clock_mhz
from tilesim.timing.costs import first_miss_rate, miss_rate


class Bytes(NamedTuple):
    """The whole kernel's traffic, counted as in `Traffic`. `slowed` is the share of k-steps that wait for DRAM."""

    loaded: Value
    loads_missed: Value
    stored: Value
    stores_missed: Value
    slowed: Value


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
    traffic = _traffic(gpu, plan, xp)
    waves = _Waves(gpu, plan, traffic, xp)
    rotated_bytes = plan.rotates_a * plan.a_bytes + plan.rotates_b * plan.b_bytes
    launch_us = costs.launch_cost_us(gpu, plan.in_graph, rotated_bytes, xp)
    launch_us = launch_us + (plan.partials > 0) * gpu.workspace_clear_us
    dram_us = (traffic.loads_missed + traffic.stores_missed) / gpu.dram_bytes_per_us
    peak_cycles = plan.bf16_flops / gpu.flops_per_cycle / gpu.num_sms
    sms = plan.workers * plan.cluster_m * plan.cluster_n + plan.other_sms
    clock = xp.where(plan.pinned_mhz, plan.pinned_mhz, gpu.boost_mhz)
    for rounds_left in reversed(range(CLOCK_ROUNDS)):  # the clock sets DRAM's speed in cycles, and so the load
        idle = waves.idle(clock)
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

    first = costs.slowed_share(xp.maximum(first_a, first_b))
    later = costs.slowed_share(xp.maximum(major_missing, minor_missing * (along < length)))
    fresh = xp.maximum(across / breadth, along / length)
    stored = plan.out_bytes * (1 + plan.accumulates)
    return Bytes(
        loaded=plan.a_bytes * plan.columns + plan.b_bytes * plan.rows,
        loads_missed=plan.a_bytes * first_a + plan.b_bytes * first_b + again,
        stored=stored + plan.out_bytes * (gpu.l2_write_cost - 1),
        stores_missed=(stored + plan.workspace_bytes) * first_out,
        slowed=xp.maximum(later, first * fresh),
    )


class _Mainloop(NamedTuple):
    """A tile's k-steps, less one `latency`: into an empty ring, and in the steady state."""

    latency: Value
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


class _Waves:
    """What does not depend on the clock is worked out once."""

    def __init__(self, gpu: Gpu, plan: Plan, traffic: Bytes, xp: Arithmetic) -> None:
        self.gpu, self.plan, self.traffic, self.xp = gpu, plan, traffic, xp
        size, b_parts = plan.cluster_m * plan.cluster_n, plan.cluster_m / (1 + plan.pair)
        self.mma, self.mma_latency = costs.mma_costs(gpu, plan.tile_m, plan.tile_n, plan.row_bytes, plan.pair, xp)
        load = costs.load_cycles(gpu, plan.tile_m * plan.row_bytes / plan.cluster_n, plan.row_bytes, plan.cluster_n, xp)
        load = load + costs.load_cycles(gpu, plan.tile_n * plan.row_bytes / plan.cluster_m, plan.row_bytes, b_parts, xp)
        self.load, self.release = load, costs.release_cycles(gpu, size > 1, xp)
        self.steps, self.busy = plan.steps / plan.pieces, plan.steps * self.mma
        self.later = plan.pieces - 1
        self.last = xp.maximum(plan.waves - self.later, plan.waves / plan.pieces / plan.workers)  # the last wave's fill

        elements = plan.tile_m * plan.tile_n
        self.drain = elements / gpu.drain_elements_per_cycle
        self.sending = plan.out_bytes / plan.tiles / gpu.store_bytes_per_cycle
        partial = 4 * elements  # fp32
        writers = xp.minimum(plan.workers, plan.partials) * size / (1 + plan.chain)
        through_l2 = writers * partial / gpu.l2_bytes_per_cycle
        writing = xp.maximum(partial / gpu.store_bytes_per_cycle, through_l2 * gpu.l2_write_cost)
        reading = xp.maximum(partial / gpu.intake_bytes_per_cycle, through_l2) + gpu.load_latency_cycles
        self.reduction = self.drain + writing + reading + 2 * (gpu.atomic_cycles + gpu.fence_cycles)
        self.setup = gpu.cta_setup_cycles + (size > 1) * gpu.cluster_setup_cycles
        self.relaunch = self.setup + gpu.cta_gap_cycles
        self.search = plan.searches * gpu.group_search_cycles
        self.claim = plan.draws * gpu.atomic_cycles + plan.steals * gpu.clc_latency_cycles + self.search

    def idle(self, clock_mhz: Value) -> dict[str, Value]:
        gpu, plan, xp, later, last = self.gpu, self.plan, self.xp, self.later, self.last
        dram_bytes_per_cycle, mainloop = gpu.dram_bytes_per_us / clock_mhz, self._mainloop(clock_mhz)
        loads, stores, both, dram_loads, dram_stores = self._streams(dram_bytes_per_cycle)
        sent, issued = self._epilogue(xp.maximum(self.sending, stores))
        restart = self.relaunch + mainloop.latency + sent - issued
        between = self.mma_latency + issued + plan.relaunches * restart
        exposed = xp.where(plan.overlaps, 0, between + self.search * (1 - plan.draws - plan.steals))
        hidden = xp.minimum(mainloop.prefetch, exposed)
        floor = xp.where(plan.staged, xp.maximum(self.drain, self.sending), self.drain + self.sending)
        floor = xp.maximum(floor, plan.relaunches * plan.overlaps * (mainloop.steady + between) / plan.occupancy)

        def stalled(dram: Value) -> Value:
            """A tile's MMAs, while DRAM is busy for that long."""
            return ((self.steps * self.mma) ** 2 + gpu.dram_stall * dram**2) ** 0.5

        def wave(fill: Value) -> Value:
            """From the end of one wave's MMAs to the end of the next one's, which has this share of a full wave."""
            own = xp.maximum(mainloop.steady, loads * fill * (1 - plan.overlaps)) - hidden
            own = xp.maximum(own, stalled(dram_loads * fill + dram_stores * plan.overlaps)) + exposed
            return xp.maximum(xp.maximum(own, floor), xp.maximum(both - loads * (1 - fill), loads * fill))

        full, fill = wave(1), xp.where(later > 0, 1, last)
        first = xp.maximum(xp.maximum(mainloop.first, loads * fill + self.mma), stalled(dram_loads * fill))
        final = xp.where(later > 0, wave(last), first)
        waiting = xp.where(later > 0, first + (later - 1) * full, 0) + final - self.busy
        launches = xp.minimum(waiting, later * plan.relaunches * (1 - plan.overlaps) * self.relaunch)
        epilogues = xp.minimum(waiting - launches, later * xp.maximum(0, issued - plan.overlaps * mainloop.steady))
        reductions = plan.reductions * xp.maximum(0, self.reduction - plan.overlaps * mainloop.steady)
        ending = self.mma_latency + plan.pair * gpu.remote_cycles + plan.chain * self.reduction
        ending = ending + self._epilogue(xp.maximum(self.sending, stores * last))[0]
        summing = gpu.load_latency_cycles + self._summing(dram_bytes_per_cycle)
        return {
            "launch": self.setup + launches + (plan.turns - 1) * (restart + plan.overlaps * between),
            "loads": mainloop.latency + waiting - launches - epilogues,
            "epilogue": epilogues + reductions + ending + summing,
            "scheduler": plan.draws * self.claim + later * xp.maximum(0, self.claim / plan.occupancy - full),
            "empty_tiles": self._emptying(final + ending + mainloop.latency),
        }

    def _mainloop(self, clock_mhz: Value) -> _Mainloop:
        gpu, plan, xp, steps, mma, load = self.gpu, self.plan, self.xp, self.steps, self.mma, self.load
        latency = costs.load_latency(gpu, self.traffic.slowed * clock_mhz / gpu.boost_mhz)  # as in `costs.at_clock`
        alone = costs.ring_period(gpu, mma, self.mma_latency, load, plan.stages, load + latency + self.release, xp)
        rate = xp.maximum(mma, load)
        period = xp.maximum(rate, alone / plan.occupancy)
        stalls = xp.floor(xp.maximum(0, steps - 1) / plan.stages) * plan.stages * (period - rate)  # one in each lap
        first = steps * rate + xp.minimum(mma, load) + stalls
        steady = xp.where(plan.relaunches * (plan.occupancy == 1), first, steps * period)
        prefetch = xp.minimum(steps, plan.stages) * (period - mma) * (1 - plan.relaunches)
        return _Mainloop(latency, first, steady, prefetch)

    def _epilogue(self, sending: Value) -> tuple[Value, Value]:
        """Until the last subtile has left the SM, and until it has been issued."""
        plan, xp = self.plan, self.xp
        staged = xp.maximum(self.drain, sending) + xp.minimum(self.drain, sending) / plan.subtiles
        issued = xp.maximum(self.drain, staged - sending * share(STAGING_BUFFERS / plan.subtiles, xp))
        direct = self.drain + sending
        return xp.where(plan.staged, staged, direct), xp.where(plan.staged, issued, direct)

    def _emptying(self, last_wave: Value) -> Value:
        """What empty ids add. A stealing role starts on the tail early, and so do places with no last tile."""
        gpu, plan, xp = self.gpu, self.plan, self.xp
        draining = xp.maximum(gpu.clc_latency_cycles / plan.drain_batch, gpu.clc_interval_cycles * plan.resident)
        total = plan.empty_launches * self.relaunch + plan.empty_steals * self.claim + plan.empty_drains * draining
        working = xp.where(plan.empty_launches, self.last * plan.workers * plan.occupancy / plan.resident, 0)
        return xp.maximum(0, total / plan.resident - plan.pads_tail * share(1 - working, xp) * last_wave)

    def _streams(self, dram_bytes_per_cycle: Value) -> _Streams:
        gpu, traffic, xp, waves = self.gpu, self.traffic, self.xp, self.later + self.last
        l2_rate, dram_rate = gpu.l2_bytes_per_cycle * waves, dram_bytes_per_cycle * waves
        l2_loads, l2_stores = traffic.loaded / l2_rate, traffic.stored / l2_rate
        dram_loads, dram_stores = traffic.loads_missed / dram_rate, traffic.stores_missed / dram_rate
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

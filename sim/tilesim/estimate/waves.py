"""A warp-specialised kernel's time at one clock, wave by wave, from the same costs as the simulation."""

from typing import NamedTuple

from tilesim.designs.epilogue import STAGES as STAGING_BUFFERS
from tilesim.designs.epilogue import WARPS as EPILOGUE_WARPS
from tilesim.designs.operands import weight_scales_cycles
from tilesim.estimate.plan import ROUNDING, Plan
from tilesim.estimate.traffic import traffic_of
from tilesim.gpus import Gpu
from tilesim.machine.instructions import Instructions
from tilesim.timing import costs
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value, share
from tilesim.timing.sequence import reuse_distance
from tilesim.timing.speeds import gpc_speeds


class Mainloop(NamedTuple):
    """A tile's k-steps, less one `latency`: into an empty ring, and in the steady state."""

    latency: Value
    alone: Value  # a k-step's cycles in a CTA that has its SM to itself
    period: Value
    first: Value
    steady: Value
    prefetch: Value  # what loading ahead during a pause can win back


class Streams(NamedTuple):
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
        self.gpu, self.plan, self.traffic, self.xp = gpu, plan, traffic_of(gpu, plan, xp), xp
        size, self.slowness = plan.cluster_m * plan.cluster_n, self._slowness()
        self.mma, self.mma_latency, self.load = (cycles * self.slowness for cycles in self.step_costs())
        self.release, self.rate = costs.release_cycles(gpu, size > 1, xp), xp.maximum(self.mma, self.load)
        promoting = costs.issue_costs(gpu, Instructions(4 * plan.promoters, plan.promotion_alu), xp)[0] * self.slowness
        turn = (plan.promoters > 0) * (self.mma + self.mma_latency + promoting) / (1 + (plan.promoters > 1))
        self.rate = xp.maximum(self.rate, xp.maximum(turn, promoting))

        # Where the grid fills every SM with several CTAs, they start `together`, and a wave has a tile for each.
        rounds = xp.where(plan.relaunches + plan.steals, xp.ceil(plan.pieces / plan.occupancy - ROUNDING), plan.pieces)
        self.together, self.later = plan.pieces / rounds, rounds - 1
        self.steps, self.busy = plan.steps / rounds, plan.steps * self.mma
        least = plan.waves / plan.pieces / plan.workers
        self.last = xp.maximum(plan.waves / self.together - self.later, least)  # the last wave's fill

        elements, signal = plan.tile_m * plan.tile_n, gpu.atomic_cycles + gpu.fence_cycles
        self.drain = elements / gpu.drain_elements_per_cycle * self.slowness
        self.sending = plan.out_bytes / plan.tiles / gpu.store_bytes_per_cycle * self.slowness
        self.write = self.drain + 4 * elements / gpu.store_bytes_per_cycle + signal  # an fp32 partial sum
        self.read = signal + 4 * elements / gpu.intake_bytes_per_cycle + gpu.load_latency_cycles
        self.add = self.write + signal
        fused = Instructions(EPILOGUE_WARPS, plan.fused_alu, plan.fused_sfu)
        self.drain = self.drain + costs.issue_costs(gpu, fused, xp)[0] * self.slowness
        self.indexing = (plan.gathers_a + plan.gathers_b) * gpu.load_latency_cycles
        self.setup = gpu.cta_setup_cycles + (size > 1) * gpu.cluster_setup_cycles
        self.setup = self.setup + plan.loads_offsets * (gpu.load_latency_cycles + gpu.dram_extra_cycles)
        self.relaunch = self.setup + gpu.cta_gap_cycles
        search = plan.searches * gpu.group_search_cycles
        self.search = search * (1 - plan.draws - plan.steals)  # in every worker, where no role claims the tiles
        self.claim = plan.draws * gpu.atomic_cycles + plan.steals * gpu.clc_latency_cycles + search
        draining = gpu.clc_latency_cycles + gpu.clc_interval_cycles * plan.resident * plan.drain_batch
        self.empty = xp.where(plan.exits, self.relaunch, xp.where(plan.drain_batch, draining, self.claim))

    def step_costs(self) -> tuple[Value, Value, Value]:
        """A k-step's MMA, how much later that is seen complete, and its loads."""
        gpu, plan, xp = self.gpu, self.plan, self.xp
        a_bytes, b_bytes = plan.tile_m * plan.row_bytes / plan.cluster_n, plan.tile_n * plan.row_bytes / plan.cluster_m
        load = self._scale_loads()
        for nbytes, requests, receivers, gathers in (
            (a_bytes, plan.a_requests, plan.cluster_n, plan.gathers_a),
            (b_bytes, plan.b_requests, plan.cluster_m / (1 + plan.pair), plan.gathers_b),
        ):
            by_tma = costs.tma_cycles(gpu, nbytes, requests, receivers, xp)
            load = load + xp.where(gathers, costs.copy_cycles(gpu, nbytes, requests, xp), by_tma)
        return *costs.mma_costs(gpu, plan.tile_m, plan.tile_n, plan.row_bytes, plan.pair, xp, rest_n=plan.rest_n), load

    def _scale_loads(self) -> Value:
        sizes = self.plan.a_scale_bytes, self.plan.b_scale_bytes
        return sum((nbytes > 0) * costs.tma_cycles(self.gpu, nbytes, 0, 1, self.xp) for nbytes in sizes)

    def _slowness(self) -> Value:
        """Of the SM that ends last. Where tiles are handed out as SMs fall idle, the last wave goes to the fastest."""
        plan, xp = self.plan, self.xp
        slowest = 1 / (1 + plan.spread * (min(gpc_speeds(self.gpu.gpc_sms, 1.0)) - 1))
        fill = share(plan.waves - plan.pieces + 1, xp)
        claimed = xp.maximum(1 / (1 + plan.spread * (0.5 - fill)), slowest * (plan.pieces - 1) / plan.pieces)
        is_lapped = plan.spread * plan.pieces >= 1  # fast SMs gain a whole tile, and all end within one of each other
        claimed = xp.minimum(slowest, xp.where(is_lapped, (plan.waves + 0.5) / plan.pieces, claimed))
        is_claimed = (plan.relaunches + plan.draws + plan.steals) * (plan.pieces > plan.occupancy)
        is_one_gpc = plan.workers * plan.cluster_m * plan.cluster_n <= self.gpu.gpc_sms[0]
        return xp.where(is_one_gpc, 1.0, xp.where(is_claimed, claimed, slowest))

    def idle(self, clock_mhz: Value, is_final: bool, dram_load: Value) -> dict[str, Value]:
        gpu, plan, traffic, xp, later, last = self.gpu, self.plan, self.traffic, self.xp, self.later, self.last
        dram_bytes_per_cycle = gpu.dram_bytes_per_us / clock_mhz * (1 - plan.dram_taken)
        loads, stores, both, dram_loads, dram_stores = self.streams(dram_bytes_per_cycle)
        sending = self.sending * self.together
        floor = xp.where(plan.staged, xp.maximum(self.drain, sending), xp.maximum(self.drain + self.sending, sending))
        if is_final:
            opening = self.mainloop(clock_mhz, traffic.slowed_first, is_final, dram_load)
            mainloop = self.mainloop(clock_mhz, traffic.slowed_later, is_final, dram_load)
            floor = (floor + self.search) * self.together / plan.occupancy
            extra = plan.extra_steps * (opening.period + later * mainloop.period) / (later + 1) ** 2
        else:
            opening = mainloop = self.mainloop(clock_mhz, traffic.slowed, is_final, dram_load)
            extra = 0
        in_step = 1 - plan.relaunches - plan.draws  # otherwise the first wave's queues stagger the clusters for good
        sent, issued = self.epilogue(xp.maximum(self.sending, stores * in_step - is_final * self.search))
        restart = self.relaunch + self.indexing + mainloop.latency + sent - issued
        between = self.mma_latency + issued + plan.relaunches * restart
        exposed = xp.where(plan.overlaps, 0, between + self.search)
        exposed = exposed + (plan.promoters > 0) * (1 - plan.relaunches) * weight_scales_cycles(gpu)
        hidden = xp.minimum(mainloop.prefetch, exposed)

        def stalled(dram: Value) -> Value:
            """A tile's MMAs, while DRAM is busy for that long."""
            own, taken = dram * (1 - plan.dram_taken), gpu.dram_stall * plan.dram_taken
            free = 1 - taken * plan.dram_taken  # the root of `Memory.stall`, with the other kernel's load in it
            return (taken * own + (free * (self.steps * self.mma) ** 2 + gpu.dram_stall * own**2) ** 0.5) / free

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
        fullest = (later == 0) * plan.tile_out_bytes / gpu.store_bytes_per_cycle * self.slowness
        ending = ending + self.epilogue(xp.maximum(xp.maximum(self.sending, fullest), stores * last))[0]
        summing = gpu.load_latency_cycles + self.summing(dram_bytes_per_cycle)

        # The partial sums take at least their time in L2, less what the waves leave free there.
        passing = (plan.partials_bytes - plan.added_bytes) * (1 + gpu.l2_write_cost)
        passing = (passing + plan.added_bytes * gpu.l2_write_cost * gpu.l2_atomic_cost) / gpu.l2_bytes_per_cycle
        passing = xp.maximum(passing, (plan.partials_distance > 0) * traffic.partials_missed / dram_bytes_per_cycle)
        slack = xp.maximum(0, self.busy + waiting + ending - both * (later + last))
        reductions = xp.maximum(plan.reductions * (self.read + self.write), passing - slack)
        # A claim needs a free slot in the queue, and the epilogue frees one only when it ends the tile before.
        lap = self.claim + mainloop.latency + mainloop.first + self.mma_latency + issued + self.release
        pace = xp.maximum(self.claim, lap / (plan.queue_depth + 1 - plan.frees_late)) * self.together / plan.occupancy
        claims = (plan.draws + plan.steals) * later * xp.maximum(0, pace - full)
        return {
            "launch": self.setup + launches + (plan.turns - 1) * (restart + plan.overlaps * between),
            "loads": self.indexing + opening.latency + waiting - launches - epilogues,
            "epilogue": epilogues + reductions + ending + summing,
            "scheduler": plan.draws * self.claim + claims,
            "empty_tiles": plan.empty_waits * self.empty,
        }

    def mainloop(self, clock_mhz: Value, slowed: Value, is_final: bool, dram_load: Value = 0.0) -> Mainloop:
        gpu, plan, xp, steps, mma, load, rate = self.gpu, self.plan, self.xp, self.steps, self.mma, self.load, self.rate
        latency = costs.load_latency(gpu, slowed * clock_mhz / gpu.boost_mhz, dram_load)  # as in `costs.at_clock`
        alone = costs.ring_period(gpu, mma, self.mma_latency, load, plan.stages, load + latency + self.release, xp)
        period, slots = xp.maximum(rate, alone / plan.occupancy), plan.stages * self.together
        stalls = xp.floor(xp.maximum(0, steps - self.together) / slots) * slots * (period - rate)  # one in each lap
        first, steady = steps * rate + xp.minimum(mma, load) + stalls, steps * period
        if is_final and not gpu.is_blackwell:  # a tile's last slot is freed on time, which spares a ring of two a stall
            spared = xp.minimum(1, steps / 2) * xp.maximum(0, period - rate - self.mma_latency)
            steady = steady - (plan.stages == 2) * spared
        prefetch = xp.minimum(steps, slots) * (period - mma) * (1 - plan.relaunches)
        return Mainloop(latency, alone, period, first, xp.where(plan.relaunches, first, steady), prefetch)

    def epilogue(self, sending: Value) -> tuple[Value, Value]:
        """Until the last subtile has left the SM, and until it has been issued."""
        plan, xp = self.plan, self.xp
        staged = xp.maximum(self.drain, sending) + xp.minimum(self.drain, sending) / plan.subtiles
        issued = xp.maximum(self.drain, staged - sending * share(STAGING_BUFFERS / plan.subtiles, xp))
        direct = self.drain + sending
        return xp.where(plan.staged, staged, direct), xp.where(plan.staged, issued, direct)

    def streams(self, dram_bytes_per_cycle: Value) -> Streams:
        gpu, traffic, xp, waves = self.gpu, self.traffic, self.xp, self.later + self.last
        l2_rate, dram_rate = gpu.l2_bytes_per_cycle * waves, dram_bytes_per_cycle * waves
        l2_loads, l2_stores = (traffic.loaded + traffic.multicast) / l2_rate, traffic.stored / l2_rate
        dram_loads = (traffic.loads_missed + traffic.written_back) / dram_rate
        dram_stores = (traffic.stores_missed - traffic.partials_missed) / dram_rate
        both = xp.maximum(l2_loads + l2_stores, dram_loads + dram_stores)
        loads, stores = xp.maximum(l2_loads, dram_loads), xp.maximum(l2_stores, dram_stores)
        return Streams(loads, stores, both, dram_loads, dram_stores)

    def summing(self, dram_bytes_per_cycle: Value) -> Value:
        """The second kernel, of `k_slices` or of an epilogue that is not fused."""
        gpu, plan, xp = self.gpu, self.plan, self.xp
        l2 = (plan.out_bytes + plan.summed_bytes * gpu.l2_write_cost) / gpu.l2_bytes_per_cycle
        dram = self.traffic.stores_missed / xp.maximum(1, plan.out_bytes) * plan.summed_bytes / dram_bytes_per_cycle
        distance = reuse_distance(plan.a_bytes + plan.b_bytes + plan.out_bytes, 0, plan.out_bytes + plan.summed_bytes)
        dram = dram + plan.is_unfused * plan.out_bytes * costs.miss_rate(gpu, distance, xp) / dram_bytes_per_cycle
        moving = xp.maximum((1 - plan.is_unfused) * plan.out_bytes / gpu.reduce_bytes_per_cycle, xp.maximum(l2, dram))
        return (plan.summed_bytes > 0) * (gpu.reduce_kernel_cycles + moving)

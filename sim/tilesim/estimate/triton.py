"""The closed form of the `triton` pipeline, whose CTAs hide each other's waits. It counts what one SM gets through."""

from tilesim.estimate.plan import ROUNDING, Plan
from tilesim.estimate.waves import Mainloop, Waves
from tilesim.gpus import Gpu
from tilesim.machine.instructions import Instructions
from tilesim.timing import costs
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value

# How sharply time bends from one limit to the next: from CTAs that wait to a busy SM, and from there to busy memory.
# Both are fitted to simulations, in which CTAs queue as they drift apart.
CTA_SHARPNESS, MEMORY_SHARPNESS = 8, 6


def _soft_maximum(a: Value, b: Value, sharpness: float) -> Value:
    return (a**sharpness + b**sharpness) ** (1 / sharpness)


class TritonWaves(Waves):
    def __init__(self, gpu: Gpu, plan: Plan, xp: Arithmetic = SCALAR) -> None:
        super().__init__(gpu, plan, xp)
        stepping = Instructions(plan.warps, plan.step_alu, 0, plan.step_copies, plan.step_barriers)
        self.issue, waiting = costs.issue_costs(gpu, stepping, xp)
        self.issuing = (self.issue + waiting) * self.slowness
        self.issue = self.issue * self.slowness
        self.starting = sum(costs.issue_costs(gpu, Instructions(plan.warps, plan.tile_alu, 0, plan.tile_copies), xp))
        self.rate = xp.maximum(self.rate, self.issue)

    def step_costs(self) -> tuple[Value, Value, Value]:
        gpu, plan, xp = self.gpu, self.plan, self.xp
        m, n, row_bytes = plan.tile_m, plan.tile_n, plan.row_bytes
        unwaited = costs.mma_costs(gpu, m, n, row_bytes, 0, xp, plan.warps)
        waited = costs.sync_mma_costs(gpu, m, n, row_bytes, plan.fragment_bytes, plan.warps, xp)
        mma, latency = (xp.where(plan.fragment_bytes, *both) for both in zip(waited, unwaited, strict=True))
        copy = costs.copy_cycles(gpu, m * row_bytes, plan.a_requests, xp)
        copy = copy + costs.copy_cycles(gpu, n * row_bytes, plan.b_requests, xp) + self._scale_loads()
        return mma, latency, xp.where(plan.by_tma, super().step_costs()[2], copy)

    def mainloop(self, clock_mhz: Value, slowed: Value, is_final: bool, dram_load: Value = 0.0) -> Mainloop:
        """A slot's round trip is spread over the slots that are being loaded."""
        gpu, plan, xp = self.gpu, self.plan, self.xp
        latency = costs.load_latency(gpu, slowed * clock_mhz / gpu.boost_mhz, dram_load)
        held = self.mma + self.mma_latency
        turn = self.issuing + (1 - plan.lag) * held
        alone = xp.maximum(xp.maximum(self.rate, turn), (turn + self.load + latency) / (plan.stages - plan.lag))
        alone = xp.maximum(alone, plan.lag * (held + self.issuing) / 2)
        period = xp.maximum(self.rate, alone / plan.occupancy)
        return Mainloop(latency, alone, period, self.steps * period, self.steps * period, 0.0)

    def idle(self, clock_mhz: Value, is_final: bool, dram_load: Value) -> dict[str, Value]:
        gpu, plan, xp, later, last = self.gpu, self.plan, self.xp, self.later, self.last
        dram_bytes_per_cycle = gpu.dram_bytes_per_us / clock_mhz * (1 - plan.dram_taken)
        streams = self.streams(dram_bytes_per_cycle)
        ring = self.mainloop(clock_mhz, self.traffic.slowed, is_final, dram_load)
        steps, ahead = plan.steps / plan.pieces, plan.stages - plan.lag

        # One tile with the SM to itself: its first load, then a lap of the ring for each round trip, then its epilogue.
        filling = self.starting + self.indexing + self.load + ring.latency
        turn = xp.maximum(self.rate, self.issuing + (1 - plan.lag) * (self.mma + self.mma_latency))
        stalls = xp.floor(xp.maximum(0, steps - 1) / ahead + ROUNDING) * ahead * xp.maximum(0, ring.alone - turn)
        storing = plan.lag * self.mma_latency + self.epilogue(self.sending)[0] + self.search
        hidden = xp.where(plan.staged * (1 - plan.relaunches), xp.minimum(filling, storing), 0)
        own = filling + steps * turn + stalls + storing

        def wave(ctas: Value, fill: Value, alone: Value) -> Value:
            """So many tiles on the SM, in a wave that has this share of a full one. Each would take `alone`."""
            working = ctas * xp.maximum(steps * self.rate, xp.maximum(steps * self.issue + self.starting, self.sending))
            cycles = xp.where(ctas > 1, _soft_maximum(working, alone, CTA_SHARPNESS), alone)
            stalling = ctas * steps * xp.maximum(self.mma, self.load * (1 - plan.by_tma))
            dram = (streams.dram_loads + streams.dram_stores) * fill
            cycles = (cycles**2 + gpu.dram_stall * dram**2 * stalling / cycles) ** 0.5
            return _soft_maximum(cycles, streams.both * fill, MEMORY_SHARPNESS)

        full = wave(self.together, 1, own + plan.relaunches * self.relaunch - hidden)
        final = wave(self.together, last, own)
        waiting = later * full + final + plan.extra_steps * ring.period - self.busy
        launches = xp.minimum(waiting, later * plan.relaunches * self.relaunch / self.together)
        epilogues = xp.minimum(waiting - launches, (later + 1) * storing / self.together)
        reductions = plan.reductions * (self.read + self.write)
        claims = (plan.draws + plan.steals) * later * xp.maximum(0, self.claim - full)
        return {
            "launch": self.setup + launches + (plan.turns - 1) * self.relaunch,
            "loads": waiting - launches - epilogues,
            "epilogue": epilogues + reductions + gpu.load_latency_cycles + self.summing(dram_bytes_per_cycle),
            "scheduler": plan.draws * self.claim + claims,
            "empty_tiles": plan.empty_waits * self.empty,
        }

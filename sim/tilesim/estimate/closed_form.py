"""The time and the clock of a `Plan`. It takes floats, or NumPy arrays for kernels of one kind of pipeline."""

from typing import NamedTuple

from tilesim.estimate.plan import Plan
from tilesim.estimate.traffic import Bytes
from tilesim.estimate.triton import TritonWaves
from tilesim.estimate.waves import Waves
from tilesim.gpus import Gpu
from tilesim.timing import costs
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value
from tilesim.timing.clock import CLOCK_ROUNDS, loaded_clock_mhz


class Solution(NamedTuple):
    """`busy` and `idle` are the cycles of the busiest SM, and add up to `cycles`, which leave out `launch_us`."""

    time_us: Value
    launch_us: Value
    cycles: Value
    clock_mhz: Value
    busy: Value
    idle: dict[str, Value]
    traffic: Bytes


def waves_of(gpu: Gpu, plan: Plan, xp: Arithmetic = SCALAR) -> Waves:
    return (TritonWaves if xp.any(plan.warps) else Waves)(gpu, plan, xp)


def solve(gpu: Gpu, plan: Plan, xp: Arithmetic = SCALAR) -> Solution:
    waves = waves_of(gpu, plan, xp)
    traffic = waves.traffic
    rotated_bytes = plan.rotates_a * plan.a_bytes + plan.rotates_b * plan.b_bytes
    launch_us = costs.launch_cost_us(gpu, plan.in_graph, rotated_bytes, xp)
    launch_us = plan.times_launch * (launch_us + plan.clears * gpu.workspace_clear_us)
    dram_us = traffic.dram / gpu.dram_bytes_per_us
    peak_cycles = plan.bf16_flops / gpu.flops_per_cycle / gpu.num_sms
    sms = plan.workers * plan.cluster_m * plan.cluster_n + plan.other_sms
    clock = xp.where(plan.pinned_mhz, plan.pinned_mhz, gpu.boost_mhz)
    dram_load = 0.0
    for rounds_left in reversed(range(CLOCK_ROUNDS)):  # the clock sets DRAM's speed in cycles, and so the load
        idle = waves.idle(clock, not rounds_left, dram_load)
        cycles = waves.busy + sum(idle.values())
        time_us = launch_us + cycles / clock
        if rounds_left:
            loaded = loaded_clock_mhz(gpu, peak_cycles / clock / time_us, dram_us / time_us, time_us, xp, sms)
            dram_load = xp.minimum(1.0, dram_us * clock / cycles + plan.dram_taken)
            clock = xp.where(plan.pinned_mhz, plan.pinned_mhz, loaded)
    return Solution(time_us, launch_us, cycles, clock, waves.busy, idle, traffic)

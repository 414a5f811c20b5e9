"""What a kernel gains from the one before it: its output in L2, and under dependent launch a head start."""

import math

from tilesim.gpus import Gpu
from tilesim.machine.launch import Ending, Launch
from tilesim.timing.arithmetic import Value


def touched_since_first_store(stored_bytes: float, touched_bytes: float, waves: float) -> float:
    """By a kernel's end. Its first tiles are stored when its first wave ends."""
    return stored_bytes + max(0.0, touched_bytes - stored_bytes) * (1 - 1 / max(1, math.ceil(waves)))


def reuse_distance(since_first: Value, since_last: Value, own_bytes: Value) -> Value:
    """The mean for an output that is read in the order of its stores, evenly over a kernel that touches `own_bytes`."""
    return (since_first + since_last + own_bytes) / 2


def ending_of(launch: Launch, triggered_us: float, vacated_us: list[float]) -> Ending:
    resources, gpu = launch.resources, launch.gpu
    ctas = min(resources.occupancy, math.ceil(launch.grid * launch.cluster.size / gpu.num_sms))
    return Ending(triggered_us, tuple(sorted(vacated_us, reverse=True)), tuple(ctas * x for x in resources.shares))


def head_start_us(launch: Launch, before: Ending, launch_us: float) -> float:
    """How long before its wait returns the last of a dependent launch's first clusters starts.

    They need the trigger and a launch after it, and SMs on which they fit. Beyond set-up and a first round of loads,
    nothing is taken to overlap.
    """
    gpu, ctas = launch.gpu, launch.grid * launch.cluster.size
    early_us = before.triggered_us - launch_us
    if any(held + own > 1 for held, own in zip(before.held, launch.resources.shares, strict=True)):
        vacated_us = before.vacated_us[max(1, min(ctas, gpu.num_sms)) - 1]
        early_us = min(early_us, vacated_us - gpu.cta_gap_cycles / gpu.boost_mhz)
    return min(max(0.0, early_us + grid_wait_us(gpu, launch_us)), _most_overlap_cycles(gpu) / gpu.boost_mhz)


def grid_wait_us(gpu: Gpu, launch_us: float) -> float:
    """A dependent launch is never slower than a plain one."""
    return min(gpu.grid_wait_us, launch_us)


def _most_overlap_cycles(gpu: Gpu) -> float:
    return gpu.cta_setup_cycles + gpu.cluster_setup_cycles + gpu.load_latency_cycles

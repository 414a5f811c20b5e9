"""The SM clock under load. It is constant for a run, as in a benchmark that repeats one kernel."""

from typing import TypeVar

from tilesim.gpus import Gpu
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value

V = TypeVar("V")


def loaded_clock_mhz(
    gpu: Gpu, activity: V, dram_share: Value = 0.0, time_us: Value = 0.0, xp: Arithmetic = SCALAR
) -> V:
    """The clock at which the chip stays within its power limit.

    `activity` is the tensor cores' useful work and `dram_share` DRAM's traffic, each as a share of its peak. The
    power controller takes time to act, so a kernel that lasts longer (`time_us`) sags further.
    """
    excess = xp.maximum(0.0, activity + gpu.dram_power * dram_share - gpu.sag_onset) / (1 - gpu.sag_onset)
    sag = gpu.clock_sag + gpu.sustained_sag * time_us / (time_us + gpu.sustained_after_us)
    clock: V = gpu.boost_mhz / (1 + sag * excess)
    return clock

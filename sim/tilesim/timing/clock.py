"""The SM clock under load. It is constant for a run, as in a benchmark that repeats one kernel."""

from typing import TypeVar

from tilesim.gpus import Gpu
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value, share

V = TypeVar("V")
CLOCK_ROUNDS = 3
AWAKE_SMS = 4  # from this many at work, the chip never counts as idle
IDLE_FROM_US, IDLE_BY_US = 20, 60


def idleness(working_sms: Value, time_us: Value, xp: Arithmetic = SCALAR) -> Value:
    """1 for a long kernel on one SM, and 0 for a short one or one on several."""
    few = share((AWAKE_SMS - working_sms) / (AWAKE_SMS - 1), xp)
    return few * share((time_us - IDLE_FROM_US) / (IDLE_BY_US - IDLE_FROM_US), xp)


def loaded_clock_mhz(
    gpu: Gpu,
    activity: V,
    dram_share: Value = 0.0,
    time_us: Value = 0.0,
    xp: Arithmetic = SCALAR,
    working_sms: Value = AWAKE_SMS,
) -> V:
    """The clock at which the chip stays within its power limit.

    `activity` is the tensor cores' useful work and `dram_share` DRAM's traffic, each as a share of its peak. The
    power controller takes time to act, so a kernel that lasts longer (`time_us`) sags further. Only descriptions
    that users have stored still have `idle_sag`.
    """
    excess = xp.maximum(0.0, activity + gpu.dram_power * dram_share - gpu.sag_onset) / (1 - gpu.sag_onset)
    sag = gpu.clock_sag + gpu.sustained_sag * time_us / (time_us + gpu.sustained_after_us)
    clock: V = gpu.boost_mhz / (1 + sag * excess + gpu.idle_sag * idleness(working_sms, time_us, xp))
    return clock

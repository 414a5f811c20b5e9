"""L2 and DRAM bandwidth, which all SMs share."""

import math
from typing import NamedTuple

from tilesim.gpus import Gpu
from tilesim.timing.costs import RECENT_CYCLES, WINDOW_CYCLES


class Traffic(NamedTuple):
    """Bytes through L2 (a written one counts `l2_write_cost` times) and DRAM, and those that push data out of L2."""

    l2: float
    dram: float
    distinct: float


class Memory:
    """Two first-come queues. Every request waits for the longer one, since misses hold up the hits behind them.

    Long before DRAM is saturated, some loads come too late for any ring to hide. `stall` is the time that a tensor core
    so loses, as a share of its MMAs' own. It makes a kernel last the root of `MMAs^2 + dram_stall x DRAM^2`, where
    each stands for the time that it would take alone. Loads through pointers lose as much at the SM's port, since
    only so many can be outstanding.
    """

    def __init__(self, gpu: Gpu, clock_mhz: float) -> None:
        self.l2_bytes_per_cycle = gpu.l2_bytes_per_cycle
        self.dram_bytes_per_cycle = gpu.dram_bytes_per_us / clock_mhz
        self.l2_bytes = self.dram_bytes = self.distinct_bytes = 0.0  # totals so far
        self._l2_wait = self._dram_wait = 0.0
        self._time = self.stall = self.others = 0.0  # the last is another kernel's share of DRAM
        self._dram_stall = gpu.dram_stall
        self.dram_load = self._served_cycles = self._window_began = 0.0
        self._window_ends = WINDOW_CYCLES if gpu.dram_stall or gpu.dram_queue_cycles else math.inf

    def request(self, now: float, l2: float = 0.0, dram: float = 0.0, distinct: float = 0.0) -> float:
        """Brings the queues up to `now`, adds these bytes, and gives the cycles until they are through."""
        elapsed, self._time = now - self._time, now
        self.l2_bytes += l2
        self.dram_bytes += dram
        self.distinct_bytes += distinct
        self._l2_wait = max(0.0, self._l2_wait - elapsed) + l2 / self.l2_bytes_per_cycle
        self._dram_wait = max(0.0, self._dram_wait - elapsed * (1 - self.others)) + dram / self.dram_bytes_per_cycle
        if now > self._window_ends:
            self._end_window(now)
        return max(self._l2_wait, self._dram_wait)

    def _end_window(self, now: float) -> None:
        served, elapsed = self.dram_bytes / self.dram_bytes_per_cycle - self._dram_wait, now - self._window_began
        load = min(1.0, (served - self._served_cycles) / elapsed + self.others)
        self.dram_load = load + (self.dram_load - load) * math.exp(-elapsed / RECENT_CYCLES)
        self.stall = (1 - self._dram_stall * self.dram_load**2) ** -0.5 - 1
        self._served_cycles, self._window_began, self._window_ends = served, now, now + WINDOW_CYCLES

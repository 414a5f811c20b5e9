"""What hits L2, region by region. A design's region is a panel: the rows of an operand that one tile reads, over all
of K. A compiled kernel's is a box, which is a panel of one k-step.

A pass over a region misses according to its reuse distance: the distinct bytes touched since the last pass. Counting
those exactly is slow, so a byte counts in proportion to its own distance, up to the size at which misses start. Over
a window of that size, each byte then counts once, however often it is read.
"""

import math
from collections.abc import Hashable, Sequence

from tilesim.gpus import Gpu
from tilesim.machine.boxes import Box
from tilesim.machine.values import Block
from tilesim.timing.costs import LATENCY_LEVELS, Costs, load_latency, miss_rate, slowed_share
from tilesim.timing.reference.memory import Memory, Traffic

Reading = tuple[float, float, float, float]  # a load's `Traffic`, and its latency


class Region:
    __slots__ = ("first_miss", "inside", "missed_at", "missing", "passes", "touched")

    def __init__(self, inside: float, first_miss: float) -> None:
        self.inside = inside  # the share of each load that lies within the operand; TMA fetches no more
        self.first_miss = first_miss
        self.touched = 0  # a bit for each k-step that has been read
        self.passes: dict[int, float] = {}  # by first k-step: the distinct bytes touched when the last one began
        self.missed_at, self.missing = -math.inf, 0.0


class Pass:
    """One reader going along a region. `slowed` is the share of its loads that wait for DRAM."""

    __slots__ = ("miss", "next_k", "panel", "region", "slowed", "weight")
    panel: tuple[int, int]  # its group and index

    def __init__(self, region: Region, k: int, miss: float, weight: float, slowed: float) -> None:
        self.region, self.next_k, self.miss, self.weight, self.slowed = region, k, miss, weight, slowed


class Cache:
    """The first `dirty_bytes` that it takes in push out lines that have to be written back."""

    def __init__(self, gpu: Gpu, memory: Memory, dirty_bytes: float) -> None:
        self.gpu, self.memory, self.dirty_bytes = gpu, memory, dirty_bytes
        self.regions: dict[Hashable, Region] = {}
        self.loaded_bytes = self.missed_bytes = 0.0
        self.num_boxes = 0

    def begin_panel(self, now: float, sm: Gpu, costs: Costs, block: Block, piece: Hashable) -> Pass:
        """`piece` tells apart the slices that different CTAs load."""
        operand, group, idx, k = block
        if (key := (operand, group, idx, piece)) not in self.regions:
            assert costs.launch.tiles
            self.regions[key] = Region(costs.launch.tiles.share_inside(operand, group, idx), costs.first_miss[operand])
        reader = self._begin(now, sm, self.regions[key], k, costs.step_bytes)
        reader.panel = group, idx
        return reader

    def read_box(self, now: float, sm: Gpu, costs: Costs, box: Box) -> Reading:
        if not box.nbytes:
            return 0.0, 0.0, 0.0, sm.load_latency_cycles
        return self.read(self._begin(now, sm, self._region_of(box, costs, costs.carried), 0, 0.0), box.nbytes)

    def _region_of(self, box: Box, costs: Costs, carried: Sequence[tuple[int, int, float]] = ()) -> Region:
        if (key := box[:2]) not in self.regions:
            misses = (miss for start, end, miss in carried if start <= box.address < end)
            self.regions[key] = Region(1.0, next(misses, costs.first_miss["C"]))
            self.num_boxes += 1
        return self.regions[key]

    def _begin(self, now: float, sm: Gpu, region: Region, k: int, step_bytes: float) -> Pass:
        self.memory.request(now)
        touched = self.memory.distinct_bytes
        if k in region.passes:
            distance = touched - region.passes[k]
        else:  # a stream-K piece: how far it runs behind, or ahead of, the nearest other pass
            lags = (abs(touched - then - (k - begin) * step_bytes) for begin, then in region.passes.items())
            distance = min(lags, default=0.0)
        region.passes[k] = touched
        miss = miss_rate(self.gpu, distance)
        missing = miss if region.touched >> k & 1 else region.first_miss
        if now - region.missed_at < 2 * (sm.load_latency_cycles + sm.dram_extra_cycles):
            missing = max(missing, region.missing)  # close behind another reader, it waits for the same lines
        elif missing:
            region.missed_at, region.missing = now, missing
        slowed = round(slowed_share(missing) * LATENCY_LEVELS) / LATENCY_LEVELS
        return Pass(region, k, miss, min(1.0, distance / (self.gpu.l2_hit_mb * 1e6)), slowed)

    def read(self, reader: Pass, step_bytes: int) -> Reading:
        """Its next k-step."""
        region, k = reader.region, reader.next_k
        reader.next_k, nbytes = k + 1, step_bytes * region.inside
        if region.touched >> k & 1:
            dram, distinct = nbytes * reader.miss, nbytes * reader.weight
        else:
            region.touched |= 1 << k
            dram, distinct = nbytes * region.first_miss, nbytes
        self.loaded_bytes += nbytes
        self.missed_bytes += dram
        if self.memory.distinct_bytes < self.dirty_bytes:
            dram *= 2
        return nbytes, dram, distinct, load_latency(self.gpu, reader.slowed, self.memory.dram_load)

    def write(self, nbytes: float, miss: float, reduces: bool) -> Traffic:
        """A store that `reduces` reads as much as it writes."""
        moved = 2 * nbytes if reduces else nbytes
        return Traffic(moved + nbytes * (self.gpu.l2_write_cost - 1), moved * miss, nbytes)

    def write_box(self, costs: Costs, box: Box, reduces: bool) -> Traffic:
        """Unlike a design's output, a box may have been touched before, and may be read back."""
        region, touched = self._region_of(box, costs), self.memory.distinct_bytes
        miss = miss_rate(self.gpu, touched - region.passes[0]) if region.touched else region.first_miss
        region.touched, region.passes[0], region.missed_at = 1, touched, -math.inf
        return self.write(box.nbytes, miss, reduces)

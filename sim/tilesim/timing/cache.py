"""What hits L2. A panel is the rows of A or B that one tile reads, over all of K.

A pass over a panel misses according to its reuse distance: the distinct bytes touched since the last pass. Counting
those exactly is slow, so a byte counts in proportion to its own distance, up to the size at which misses start. Over
a window of that size, each byte then counts once, however often it is read.
"""

import math

from tilesim.designs.kernel import Kernel
from tilesim.gpus import Gpu
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value
from tilesim.timing.costs import load_latency, rotated_operand, rotating_copies, slowed_share
from tilesim.timing.memory import Memory, Traffic
from tilesim.work.problem import ceil_div
from tilesim.work.tiles import Tile

LATENCY_LEVELS = 8  # few distinct latencies let mainloops share a convoy


def miss_rate(gpu: Gpu, distance_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    return xp.minimum(1.0, xp.maximum(0.0, (distance_bytes / 1e6 - gpu.l2_hit_mb) / (gpu.l2_miss_mb - gpu.l2_hit_mb)))


def first_miss_rate(gpu: Gpu, is_cold: Value, footprint: Value, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    """The share of a matrix that misses when first touched. Unless cold, the same GEMM ran before.

    A matrix that rotates was last read as many runs ago as it has copies.
    """
    copies = rotating_copies(gpu, rotated_bytes, xp)
    return xp.where(is_cold, 1.0, miss_rate(gpu, footprint + (copies - 1) * rotated_bytes, xp))


def first_miss_rates(kernel: Kernel) -> dict[str, float]:
    """That share for A, B and the output C."""
    problem, options = kernel.problem, kernel.options
    sizes = {"A": problem.a_bytes, "B": problem.b_bytes, "C": problem.out_bytes}
    footprint = sum(sizes.values()) + kernel.workspace_bytes
    return {
        name: first_miss_rate(kernel.gpu, options.l2 == "cold", footprint, size * (name == rotated_operand(options)))
        for name, size in sizes.items()
    }


class Panel:
    __slots__ = ("first_miss", "inside", "missed_at", "missing", "passes", "touched")

    def __init__(self, inside: float, first_miss: float) -> None:
        self.inside = inside  # the share of its box that lies within the operand; TMA fetches no more
        self.first_miss = first_miss
        self.touched = 0  # a bit for each k-step that has been read
        self.passes: dict[int, float] = {}  # by first k-step: the distinct bytes touched when the last one began
        self.missed_at, self.missing = -math.inf, 0.0


class Pass:
    """One reader going along a panel, and the load latency that it sees."""

    __slots__ = ("cache", "group", "idx", "latency", "miss", "next_k", "panel", "weight")

    def __init__(self, cache: "Cache", panel: Panel, group: int, idx: int, k: int) -> None:
        self.cache, self.panel, self.group, self.idx, self.next_k = cache, panel, group, idx, k
        self.miss = self.weight = self.latency = 0.0

    def read(self, num_steps: int, step_bytes: int) -> tuple[float, float, float]:
        """The traffic of its next k-steps, as in `Traffic`."""
        panel, cache, k = self.panel, self.cache, self.next_k
        self.next_k = k + num_steps
        nbytes = step_bytes * panel.inside
        l2 = num_steps * nbytes
        cache.loaded_bytes += l2
        fresh = ((1 << num_steps) - 1) & ~(panel.touched >> k)
        if fresh:
            panel.touched |= fresh << k
            new = fresh.bit_count() * nbytes
            dram, distinct = new * panel.first_miss + (l2 - new) * self.miss, new + (l2 - new) * self.weight
        else:
            dram, distinct = l2 * self.miss, l2 * self.weight
        cache.missed_bytes += dram
        return l2, dram, distinct


class Cache:
    def __init__(self, kernel: Kernel, gpu: Gpu, memory: Memory) -> None:
        self.kernel, self.gpu, self.memory = kernel, gpu, memory
        self.first_miss = first_miss_rates(kernel)
        self.panels: dict[tuple[str, int, int, object], Panel] = {}
        self.loaded_bytes = self.missed_bytes = 0.0
        # Roughly the distinct bytes that the whole chip reads in one k-step, taking a wave to be square.
        tile = kernel.tile
        self._step_bytes = 2 * math.sqrt(self.gpu.num_sms * tile.m * tile.n) * tile.k * kernel.problem.element_bytes

    def begin_pass(self, now: float, operand: str, group: int, idx: int, k: int, piece: object = None) -> Pass:
        """A reader starts on a panel at k-step `k`. `piece` tells apart the slices that different CTAs load."""
        gpu, key = self.gpu, (operand, group, idx, piece)
        panel = self.panels.get(key)
        if panel is None:
            panel = self.panels[key] = Panel(self._inside(operand, group, idx), self.first_miss[operand])
        self.memory.request(now)
        touched = self.memory.distinct_bytes
        if k in panel.passes:
            distance = touched - panel.passes[k]
        else:  # a stream-K piece: how far it runs behind, or ahead of, the nearest other pass
            lags = (abs(touched - then - (k - begin) * self._step_bytes) for begin, then in panel.passes.items())
            distance = min(lags, default=0.0)
        panel.passes[k] = touched
        reader = Pass(self, panel, group, idx, k)
        reader.miss, reader.weight = miss_rate(gpu, distance), min(1.0, distance / (gpu.l2_hit_mb * 1e6))
        missing = reader.miss if panel.touched >> k & 1 else panel.first_miss
        if now - panel.missed_at < 2 * (gpu.load_latency_cycles + gpu.dram_extra_cycles):
            missing = max(missing, panel.missing)  # close behind another reader, it waits for the same lines
        elif missing:
            panel.missed_at, panel.missing = now, missing
        reader.latency = load_latency(gpu, round(slowed_share(missing) * LATENCY_LEVELS) / LATENCY_LEVELS)
        return reader

    def _inside(self, operand: str, group: int, idx: int) -> float:
        problem, tile = self.kernel.problem, self.kernel.tile
        if not 0 <= group < problem.num_groups or not problem.ks[group]:
            return 0.0
        rows = _share(problem.ms[group], tile.m, idx) if operand == "A" else _share(problem.n, tile.n, idx)
        return rows * problem.ks[group] / (ceil_div(problem.ks[group], tile.k) * tile.k)

    def store(self, tile: Tile, parts: int) -> Traffic:
        """The traffic of storing one of a tile's `parts` subtiles. Accumulating reads as much as it writes."""
        problem, shape = self.kernel.problem, self.kernel.tile
        if not self.kernel.tiles.is_real(tile):
            return Traffic(0, 0, 0)
        inside = _share(problem.ms[tile.group], shape.m, tile.m) * _share(problem.n, shape.n, tile.n)
        nbytes = inside * shape.m * shape.n * problem.out_element_bytes / parts
        moved = 2 * nbytes if problem.accumulate else nbytes
        return Traffic(moved + nbytes * (self.gpu.l2_write_cost - 1), moved * self.first_miss["C"], nbytes)


def _share(size: int, extent: int, idx: int) -> float:
    return max(0, min(extent, size - idx * extent)) / extent

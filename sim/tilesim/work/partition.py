"""Cutting tiles along K: split-K and stream-K."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass


def split_range(k_steps: int, splits: int, split_idx: int) -> tuple[int, int]:
    """The k-steps of one split. They differ by at most one, so a split is empty only if `splits > k_steps`."""
    return k_steps * split_idx // splits, k_steps * (split_idx + 1) // splits


@dataclass(frozen=True)
class StreamKPlan:
    """The first `num_tiles` tiles are shared out by k-steps; unit `u` runs steps `cuts[u]` up to `cuts[u + 1]`."""

    num_tiles: int
    k_steps: int
    cuts: tuple[int, ...]

    @property
    def num_units(self) -> int:
        return len(self.cuts) - 1

    def cuts_before(self, unit: int) -> list[int]:
        """Where the tile in which this unit begins is cut, up to that beginning. They count the tile's own k-steps."""
        begin = self.cuts[min(unit, self.num_units)]
        first = begin - begin % self.k_steps
        return [cut - first for cut in self.cuts[bisect.bisect_right(self.cuts, first) : unit + 1]]

    def pieces(self, unit: int) -> Iterator[tuple[int, int, int]]:
        """(tile, k_begin, k_end), last tile first, so that the piece which another unit waits for comes early."""
        if unit >= self.num_units:
            return
        begin, end = self.cuts[unit], self.cuts[unit + 1]
        while end > begin:
            tile = (end - 1) // self.k_steps
            first = tile * self.k_steps
            yield tile, max(begin, first) - first, end - first
            end = first


def plan_stream_k(num_tiles: int, k_steps: int, num_workers: int, min_k_steps: int) -> StreamKPlan:
    """CUTLASS's partition with stream-K forced on: the partial wave and one full wave are shared out evenly.

    Exact waves, and tiles of at most `min_k_steps`, stay whole. No piece is shorter than `min_k_steps`.
    """
    waves, partial = divmod(num_tiles, num_workers)
    if partial == 0 or k_steps <= min_k_steps:
        return StreamKPlan(0, k_steps, (0,))
    shared = partial + (num_workers if waves else 0)
    total = shared * k_steps
    units = min(num_workers, total // min_k_steps)
    cuts = [0]
    for unit in range(1, units + 1):
        cut = total * unit // units
        before, after = cut % k_steps, -cut % k_steps
        if min(before, after) < min_k_steps:  # a sliver goes to the neighbour
            cut += -before if before <= after else after
        if cut - cuts[-1] >= min_k_steps:
            cuts.append(cut)
    return StreamKPlan(shared, k_steps, tuple(cuts))

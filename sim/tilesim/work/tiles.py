"""Tile ids: how many there are, and which part of the output each one means."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tilesim.errors import InputError
from tilesim.work.config import ClusterShape, TileShape
from tilesim.work.problem import Problem, ceil_div

DEFAULT_SWIZZLE = 8


class Tile(NamedTuple):
    """One CTA's part of the output. `m` and `n` count tiles within the group."""

    group: int
    m: int
    n: int

    def __str__(self) -> str:
        return f"tile (group {self.group}, m {self.m}, n {self.n})"


class Work(NamedTuple):
    """One cluster's work tile: the first CTA's tile, and which of the tile's `k_steps` to run."""

    group: int
    m: int
    n: int
    k_begin: int
    k_end: int
    k_steps: int

    def __str__(self) -> str:
        part = "" if self.num_steps == self.k_steps else f", k-steps {self.k_begin}-{self.k_end - 1} of {self.k_steps}"
        return f"work (group {self.group}, m {self.m}, n {self.n}{part})"

    @property
    def num_steps(self) -> int:
        return self.k_end - self.k_begin

    def piece(self, k_begin: int, k_end: int) -> "Work":
        return Work(self.group, self.m, self.n, k_begin, k_end, self.k_steps)


class TileSpace:
    """The ids of a problem's work tiles, one for each cluster, in raster and swizzle order.

    The host sizes a grid by `num_ids`, which allows for the capacity of a grouped problem; `decode` takes such an id.
    The device knows the true sizes and can visit `num_work` tiles with `work`.

    Given a `swizzle`, a dense or batched grid is padded to whole strips as in CUTLASS, and the tiles added run out of
    bounds. Otherwise, as in a grouped grid or in Triton's strips of `group_m` rows, the last strip is narrower.
    """

    on_decode: Callable[[], object] | None = None  # for the checker

    def __init__(
        self,
        problem: Problem,
        tile: TileShape,
        cluster: ClusterShape,
        raster: str | None = None,
        swizzle: int | None = None,
        group_m: int | None = None,
    ) -> None:
        self.problem, self.tile, self.cluster = problem, tile, cluster
        self.tiles_m = [ceil_div(m, tile.m) for m in problem.ms]
        self.tiles_n = ceil_div(problem.n, tile.n)
        self.k_steps = [ceil_div(k, tile.k) for k in problem.ks]
        self.num_tiles = sum(self.tiles_m) * self.tiles_n
        self._out_element_bytes = problem.out_element_bytes
        self._axes = {operand.name: operand.axis for operand in problem.operands}

        self.rows = [ceil_div(tiles, cluster.m) for tiles in self.tiles_m]
        self.columns = ceil_div(self.tiles_n, cluster.n)
        if group_m and (raster not in (None, "n") or swizzle not in (None, group_m)):
            raise InputError("give group_m, or raster and swizzle, not both")
        self.raster = raster or ("m" if self.tiles_n > max(self.tiles_m) and not group_m else "n")
        self.swizzle = group_m or self._swizzle_width(swizzle)
        if swizzle and not problem.is_grouped and not group_m:
            self.rows = [ceil_div(rows, self.swizzle) * self.swizzle for rows in self.rows]
            self.columns = ceil_div(self.columns, self.swizzle) * self.swizzle

        self.starts = [0, *itertools.accumulate(rows * self.columns for rows in self.rows)]
        self.num_work = self.num_ids = self.starts[-1]
        self._ids_per_group = 0
        if problem.capacity and problem.group_axis == "m":
            height, groups = tile.m * cluster.m, problem.num_groups
            if problem.padding == "tail":
                self.num_ids = (ceil_div(problem.capacity, height) + groups - 1) * self.columns
            else:
                self._ids_per_group = ceil_div(problem.capacity // groups, height) * self.columns
                self.num_ids = self._ids_per_group * groups

    def _swizzle_width(self, asked: int | None) -> int:
        shorter = min(max(self.tiles_m), self.tiles_n)
        widest = 1 if shorter < 2 else 2 if shorter < 3 else 4 if shorter < 6 else DEFAULT_SWIZZLE  # CUTLASS's rule
        if asked is not None:
            return asked if self.problem.is_grouped or shorter >= asked else min(asked, widest)
        return widest

    def work(self, idx: int) -> Work:
        """The `idx`-th work tile, for `0 <= idx < num_work`."""
        if not 0 <= idx < self.num_work:
            raise IndexError(f"work tile {idx} is out of range: there are {self.num_work}")
        group = bisect.bisect_right(self.starts, idx) - 1
        return self.in_group(group, idx - self.starts[group])

    def decode(self, idx: int) -> Work | None:
        """The work tile behind an id of the host's grid, or `None` if it is empty."""
        if self.on_decode:
            self.on_decode()
        if not self._ids_per_group:
            return self.work(idx) if idx < self.num_work else None
        group, offset = divmod(idx, self._ids_per_group)
        is_real = idx < self.num_ids and offset < self.rows[group] * self.columns
        return self.in_group(group, offset) if is_real else None

    def in_group(self, group: int, offset: int) -> Work:
        """The `offset`-th work tile of one group. Its ids are `starts[group]` up to `starts[group + 1]`."""
        if not 0 <= offset < self.rows[group] * self.columns:
            raise IndexError(f"group {group} has {self.rows[group] * self.columns} work tiles, and no tile {offset}")
        if self.on_decode:
            self.on_decode()
        along_m = self.raster == "m"
        length, breadth = (self.rows[group], self.columns) if along_m else (self.columns, self.rows[group])
        strip, within = divmod(offset, self.swizzle * length)
        major, minor = divmod(within, min(self.swizzle, breadth - strip * self.swizzle))
        minor += strip * self.swizzle
        row, column = (major, minor) if along_m else (minor, major)
        steps = self.k_steps[group]
        return tuple.__new__(Work, (group, row * self.cluster.m, column * self.cluster.n, 0, steps, steps))

    def is_real(self, tile: Tile) -> bool:
        """Whether any of the tile lies inside the output."""
        group, m, n = tile
        return 0 <= group < len(self.tiles_m) and 0 <= m < self.tiles_m[group] and 0 <= n < self.tiles_n

    def share_inside(self, operand: str, group: int, idx: int) -> float:
        """The part of the loads of an operand's `idx`-th panel that lies within the operand."""
        problem, tile, axis = self.problem, self.tile, self._axes[operand]
        if not 0 <= group < problem.num_groups or not problem.ks[group]:
            return 0.0
        is_of_ms = (axis == "m") != problem.is_transposed
        rows = _share(problem.ms[group], tile.m, idx) if is_of_ms else _share(problem.n, tile.n, idx)
        return rows * problem.ks[group] / (self.k_steps[group] * tile.k)

    def stored_bytes(self, tile: Tile) -> float:
        """Those of the tile that lie inside the output."""
        (group, m, n), problem, (height, width, _) = tile, self.problem, self.tile
        if problem.is_transposed:
            m, n = n, m
        if not self.is_real(tile):
            return 0.0
        inside = _share(problem.ms[group], height, m) * _share(problem.n, width, n)
        return inside * height * width * self._out_element_bytes

    def real_tiles(self) -> Iterator[Tile]:
        for group, tiles_m in enumerate(self.tiles_m):
            for m, n in itertools.product(range(tiles_m), range(self.tiles_n)):
                yield Tile(group, m, n)

    @property
    def total_k_steps(self) -> int:
        """The k-steps of all work tiles together."""
        return self.columns * sum(rows * steps for rows, steps in zip(self.rows, self.k_steps, strict=True))


class TransposedSpace(TileSpace):
    """Groups along m under `swap_ab`. Ids are counted and ordered along the problem's own axes, so `tile`, `rows` and
    `raster` are in those. Each `Work` and `Tile` is in the MMA's, with `n` along the group's rows."""

    def __init__(self, problem: Problem, tile: TileShape, cluster: ClusterShape, *order: Any) -> None:
        super().__init__(problem, TileShape(tile.n, tile.m, tile.k), ClusterShape(cluster.n, cluster.m), *order)

    def in_group(self, group: int, offset: int) -> Work:
        group, m, n, *steps = super().in_group(group, offset)
        return Work(group, n, m, *steps)

    def is_real(self, tile: Tile) -> bool:
        return super().is_real(Tile(tile[0], tile[2], tile[1]))

    def real_tiles(self) -> Iterator[Tile]:
        return (Tile(group, n, m) for group, m, n in super().real_tiles())


def _share(size: int, extent: int, idx: int) -> float:
    left = size - idx * extent
    return 1.0 if left >= extent else max(0, left) / extent

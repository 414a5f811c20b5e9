"""How many tile ids a problem has, and how many clusters each scheduler launches for them."""

from typing import NamedTuple

from tilegemm.config import USERS
from tilegemm.problem import Problem, ceil_div

Tile = tuple[int, int, int]


class Grid(NamedTuple):
    """`rows` and `columns` count work tiles, which are as high as a cluster. The host allows for `num_ids` of them.

    Groups along M have `rows` in all, at most. Groups along K have `k_steps` in all, give or take their ragged ends.
    """

    rows: int
    columns: int
    k_steps: int
    num_ids: int


def sides_of(tile: Tile, ctas: int, swaps: bool) -> tuple[int, int]:
    """The rows and columns of the output that a cluster's tile covers."""
    return (tile[1], tile[0] * ctas) if swaps else (tile[0] * ctas, tile[1])


def grid_of(problem: Problem, tile: Tile, ctas: int, swaps: bool, swizzle: int = 1) -> Grid:
    """As in CUTLASS and the simulator, a dense grid is padded to whole swizzle strips and a grouped one is not."""
    height, width = sides_of(tile, ctas, swaps)
    rows, columns = ceil_div(problem.m, height), ceil_div(problem.n, width)
    if problem.axis == "m":
        rows += problem.groups - 1  # each group but the last may waste most of a tile row
    elif problem.axis != "k":
        rows, columns = ceil_div(rows, swizzle) * swizzle, ceil_div(columns, swizzle) * swizzle
    num_ids = rows * columns * problem.outputs
    return Grid(rows, columns, ceil_div(problem.k, tile[2]), num_ids)


def clusters_of(scheduler: str, grid: Grid, workers: int, splits: int, min_k_steps: int) -> int:
    """`workers` is how many clusters a persistent grid may have."""
    if scheduler in ("static", "atomic", *USERS):
        return min(workers, grid.num_ids)
    if scheduler == "split-k":
        return min(workers // splits, grid.num_ids) * splits
    if scheduler == "stream-k":
        return min(workers, max(grid.num_ids, grid.num_ids * grid.k_steps // min_k_steps))
    return grid.num_ids

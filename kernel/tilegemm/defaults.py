"""A good tile, scheduler and tile order for a shape."""

from typing import NamedTuple

from tilegemm.config import Config
from tilegemm.grid import Tile, grid_of
from tilegemm.problem import Problem, ceil_div
from tilegemm.target import Target


class Choice(NamedTuple):
    tile: Tile
    ctas: int
    scheduler: str
    splits: int


def choose(problem: Problem, target: Target, pipeline: str, asked: Config, ctas: int | None) -> Choice:
    tile = asked.tile or ((128, 128, 32) if pipeline == "plain" else (128, 256, 64))
    scheduler = asked.scheduler or ("per-tile" if pipeline == "plain" else "split-k" if asked.splits else "static")
    return Choice(tile, ctas or 1, scheduler, asked.splits or 2)


def tile_order(problem: Problem, choice: Choice, workers: int, asked: Config) -> tuple[str, int]:
    """The raster and the swizzle."""
    tiles_m, tiles_n = ceil_div(problem.m, choice.tile[0]), ceil_div(problem.n, choice.tile[1])
    raster = asked.raster or ("m" if tiles_n > tiles_m else "n")
    if problem.axis:
        return raster, asked.swizzle or 8
    shorter = min(tiles_m, tiles_n)
    if asked.swizzle:  # CUTLASS cuts down one that is wider than the grid
        widest = 1 if shorter < 2 else 2 if shorter < 3 else 4 if shorter < 6 else 8
        return raster, asked.swizzle if asked.swizzle <= shorter else min(asked.swizzle, widest)
    ids = grid_of(problem, choice.tile, choice.ctas).num_ids
    return raster, next(s for s in (8, 4, 2, 1) if grid_of(problem, choice.tile, choice.ctas, s).num_ids == ids)

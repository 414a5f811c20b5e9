"""The fixed family of cases that an exhaustive check goes through."""

import itertools
from collections.abc import Iterator

from tilesim.checking.cases.case import Case
from tilesim.checking.cases.space import Parameters, Space, extents_of, open_settings
from tilesim.work.config import ClusterShape, TileShape
from tilesim.work.options import parse_options
from tilesim.work.problem import problem_of
from tilesim.work.tiles import TileSpace, TransposedSpace


def family(space: Space, max_clusters: int, max_tiles: int) -> Iterator[Case]:
    """Smallest first: each target, cluster and layout, with every count of tiles and of clusters within the bounds.

    Settings that are not pinned take the values that make rings wrap soonest.
    """
    for tiles, target, layout in itertools.product(range(1, max_tiles + 1), space.targets, space.layouts):
        for settings in _all_shapes(space, target):
            settings = {key: values[0] for key, values in open_settings(settings).items()} | {"stages": 2} | settings
            kept = _pinned_sizes(space, settings, max_tiles)
            workloads = _workloads(kept, settings, layout, tiles)
            for workload, seats in itertools.product(workloads, range(max_clusters, 0, -1)):
                yield space.case({"splits": seats} | settings | workload, seats)


def _all_shapes(space: Space, target: Parameters) -> Iterator[Parameters]:
    usual = [(1, 1)] if target["pipeline"] == "triton" else [(1, 1), (2, 1), (2, 2)]
    clusters = [space.pinned["cluster"]] if "cluster" in space.pinned else usual
    for cluster in clusters:
        can_pair = target["is_blackwell"] and cluster[0] % 2 == 0
        for pair in [space.options.pair_mma] if "pair_mma" in space.pinned else [False, True][: 1 + can_pair]:
            yield space.shapes(lambda values: values[0], target) | {"cluster": cluster, "pair_mma": pair}


def _pinned_sizes(space: Space, settings: Parameters, max_tiles: int) -> Parameters:
    """The sizes that stay pinned. Those that set the grid do so only together, and only within the bound."""
    extents = extents_of(settings)
    kept = space.small_sizes(extents)
    of_grid = kept.keys() - {"k"}
    if kept.keys() & {"m", "groups"}:
        sizes = {"n": 1, "k": 1, "m": 1, **kept}
        if "groups" in kept:
            sizes[space.options.group_axis] = None
        padding = settings.get("padding") if "capacity" in kept else None
        problem = problem_of(parse_options({**settings, **sizes, "padding": padding}))
        tiles = (TransposedSpace if problem.is_transposed else TileSpace)(
            problem, TileShape(*settings["tile"]), ClusterShape(*settings["cluster"]), None, 1
        )
        if tiles.num_ids <= max_tiles and "capacity" not in space.shrunk:
            return kept
    elif kept.get("n", 1) <= extents["n"]:
        of_grid -= {"n"}
    space.shrunk |= of_grid
    return {name: size for name, size in kept.items() if name not in of_grid}


def _workloads(kept: Parameters, settings: Parameters, layout: str, tiles: int) -> list[Parameters]:
    """Problems whose grid has `tiles` ids. A grid that stays pinned is used once, with the smallest."""
    height, width, depth = extents_of(settings).values()
    if tiles > 1 and kept.keys() & {"m", "groups"}:
        return []
    long = 3 * settings["min_k_steps"] * depth
    found: list[Parameters] = []
    if layout == "dense":
        found = [{"m": tiles * height - 1, "k": k} for k in (depth, long)]
        found += [{"m": 2 * height, "n": 2 * width, "k": depth}] * (tiles == 4 and "n" not in kept)
    elif layout == "k":
        found = [{"m": height, "group_axis": "k", "groups": [(long, 0, depth)[i % 3] for i in range(tiles)]}]
    elif layout == "tail":  # the host allows one more id for each group after the first
        found = [{"groups": [real * height], "capacity": tiles * height} for real in range(tiles)]
        found += [{"groups": [1, 0, height + 1], "capacity": (tiles - 2) * height}] * (tiles >= 4)
    elif tiles > 1:
        found = [{"groups": [(i + odd) % 2 for i in range(tiles)], "capacity": tiles * height} for odd in (0, 1)]
    elif "groups" in kept:
        found = [{}]
    unique = []
    for sizes in found:
        sizes = {"n": width, "k": None if layout == "k" else depth, **sizes, **kept}
        if "groups" in kept and "capacity" not in kept:
            sizes["capacity"] = max(1, *kept["groups"]) * len(kept["groups"]) if layout == "per-group" else None
        if layout in ("tail", "per-group"):
            sizes["padding"] = layout
        if sizes not in unique:
            unique.append(sizes)
    return unique

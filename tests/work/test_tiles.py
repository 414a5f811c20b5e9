import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilesim.work.config import ClusterShape, TileShape
from tilesim.work.options import parse_options
from tilesim.work.problem import problem_of
from tilesim.work.tiles import Tile, TileSpace


def space(cluster=(1, 1), raster=None, swizzle=None, **sizes):
    problem = problem_of(parse_options({"k": 64, **sizes}))
    return TileSpace(problem, TileShape(128, 128, 64), ClusterShape(*cluster), raster, swizzle)


def rows(tiles):
    return [work and work[:2] for work in map(tiles.decode, range(tiles.num_ids))]


def test_tail_padding():
    tiles = space(groups="300,0,100", capacity=1536, n=128)
    assert rows(tiles) == [(0, 0), (0, 1), (0, 2), (2, 0)] + [None] * 10


def test_per_group_padding():
    tiles = space(groups="300 0 100", capacity=1536, padding="per-group", n=128)
    assert rows(tiles) == [(0, 0), (0, 1), (0, 2), None, *[None] * 4, (2, 0), None, None, None]
    assert [tiles.work(idx)[:2] for idx in range(tiles.num_work)] == [(0, 0), (0, 1), (0, 2), (2, 0)]


def test_groups_along_k_share_the_output_shape():
    tiles = space(groups=[130, 0, 64], group_axis="k", k=None, m=128, n=128)
    assert [tiles.work(idx).k_steps for idx in range(tiles.num_ids)] == [3, 0, 1]


@pytest.mark.parametrize("raster", ["m", "n"])
def test_swizzle_follows_cutlass(raster):
    tiles, length = space(m=1024, n=2048, raster=raster, swizzle=4), 8 if raster == "m" else 16
    for idx in range(128):
        major, minor = idx // 4 % length, idx // (4 * length) * 4 + idx % 4
        assert tiles.work(idx)[1:3] == ((major, minor) if raster == "m" else (minor, major))


def test_default_order():
    assert (space(m=512, n=1024).raster, space(m=1024, n=1024).raster) == ("m", "n")
    spaces = [space(m=128 * side, n=1024) for side in (16, 7, 5, 2, 1)]
    assert [tiles.swizzle for tiles in spaces] == [8, 8, 4, 2, 1]
    assert all(tiles.num_ids == tiles.num_tiles for tiles in spaces)


def test_tritons_order_walks_each_group_of_rows_column_by_column():
    tiles = TileSpace(space(m=128 * 3, n=256).problem, TileShape(128, 128, 64), ClusterShape(1, 1), group_m=2)
    assert [tiles.work(i)[1:3] for i in range(tiles.num_ids)] == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def test_a_dense_grid_is_padded_to_its_swizzle():
    tiles = space(m=128 * 9, n=1024, swizzle=8)
    assert (tiles.num_ids, tiles.num_tiles) == (16 * 8, 9 * 8)


@given(
    groups=st.lists(st.integers(0, 900), min_size=1, max_size=4),
    n=st.integers(1, 900),
    cluster=st.sampled_from([(1, 1), (2, 1), (1, 2), (2, 2)]),
    raster=st.sampled_from("mn"),
    swizzle=st.sampled_from([None, 1, 2, 3, 8]),
    layout=st.sampled_from(["dense", "tail", "per-group"]),
)
def test_ids_cover_each_tile_once(groups, n, cluster, raster, swizzle, layout):
    if layout == "dense":
        groups = [groups[0] + 1] * len(groups)
        tiles = space(cluster, raster, swizzle, m=groups[0], batch=len(groups), n=n)
    else:
        capacity = max(1, sum(groups)) if layout == "tail" else max(1, *groups) * len(groups)
        tiles = space(cluster, raster, swizzle, groups=groups, n=n, capacity=capacity, padding=layout)
    offsets = list(itertools.product(*map(range, cluster)))
    works = filter(None, map(tiles.decode, range(tiles.num_ids)))
    covered = [Tile(w.group, w.m + i, w.n + j) for w in works for i, j in offsets]
    expected = [(g, i, j) for g, m in enumerate(groups) for i in range(-(-m // 128)) for j in range(-(-n // 128))]
    assert sorted(filter(tiles.is_real, covered)) == expected

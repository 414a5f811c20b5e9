from hypothesis import given, settings
from hypothesis import strategies as st

from tilesim.work.partition import plan_stream_k, split_range


def test_splits_differ_by_one_step_at_most():
    assert [split_range(5, 4, i) for i in range(4)] == [(0, 1), (1, 2), (2, 3), (3, 5)]


def test_exact_waves_and_short_tiles_stay_whole():
    assert plan_stream_k(8, 100, 4, 8).num_tiles == plan_stream_k(9, 8, 4, 8).num_tiles == 0


def test_the_partial_wave_and_one_more_are_shared_out_last_tile_first():
    plan = plan_stream_k(9, 40, 4, 8)
    assert (plan.num_tiles, plan.cuts) == (5, (0, 50, 100, 150, 200))
    assert list(plan.pieces(1)) == [(2, 0, 20), (1, 10, 40)]


@settings(max_examples=300)
@given(st.integers(0, 40), st.integers(1, 60), st.integers(1, 12), st.integers(1, 8))
def test_pieces_cover_each_step_once(tiles, k_steps, workers, fewest):
    plan = plan_stream_k(tiles, k_steps, workers, fewest)
    pieces = [piece for unit in range(workers) for piece in plan.pieces(unit)]
    steps = sorted(tile * k_steps + k for tile, begin, end in pieces for k in range(begin, end))
    assert steps == list(range(plan.num_tiles * k_steps))
    assert all(end - begin >= fewest for _, begin, end in pieces)

"""Expected cycles are worked out by hand from toy.toml, as a Hopper.

A 64x64x64 bf16 tile loads 16 KiB in a k-step, which takes 256 cycles through pointers. Its wgmmas take 128. Each of
four warps issues 36 plain instructions, 8 copies and 2 barriers: 4 x (9 + 8 x 4 + 2 x 4) cycles, and waits 2 x 30 more.
"""

import itertools

import pytest

import tilesim
from helpers import toy_hopper

LOAD, LATENCY, MMA, MMA_LATENCY, ISSUE, SYNC = 256, 1000, 128, 100, 196, 60


def run(steps=8, gpu=None, **parameters):
    given = {"m": 64, "n": 64, "k": 64 * steps, "tile": "64x64x64", "scheduler": "per-tile", **parameters}
    return tilesim.simulate(gpu=gpu or toy_hopper(), pipeline="triton", **given)


def period(steps=64, **parameters):
    return (run(3 * steps, **parameters).cycles - run(steps, **parameters).cycles) / (2 * steps)


@pytest.mark.parametrize("detail", ["slot", "estimate"])
@pytest.mark.parametrize(
    ("stages", "cycles"),
    [
        (1, LOAD + LATENCY + MMA + MMA_LATENCY + ISSUE + SYNC),
        (2, LOAD + LATENCY + ISSUE + SYNC),
        (3, (LOAD + LATENCY + ISSUE + SYNC) / 2),
        (9, LOAD),
    ],
)
def test_a_k_step_takes_a_round_trip_over_the_slots_that_load(detail, stages, cycles):
    assert period(stages=stages, detail=detail) == pytest.approx(cycles, rel=0.01)


def test_mma_sync_keeps_one_slot_less():
    """Two warps cannot use wgmma, so two stages are one slot, and nothing overlaps."""
    assert period(stages=2, num_warps=2) == period(stages=1, num_warps=2) > period(stages=2)


def test_many_warps_on_a_small_tile_are_bound_by_their_instructions():
    assert period(stages=9, num_warps=16) == pytest.approx(16 * (9 + 2 * 4 + 2 * 4) + SYNC, rel=0.01)
    assert "cycles to issue a k-step" in run(200, m=256, stages=9, num_warps=16).limit


@pytest.mark.parametrize(("layout", "lines"), [("kk", 64 + 64), ("kn", 64 + 16), ("mn", 16 + 16)])
def test_narrow_rows_cost_a_request_each(layout, lines):
    """Sixteen elements along K are a quarter of a line."""
    gpu = toy_hopper(copy_request_cycles=20)
    assert period(gpu=gpu, tile="64x64x16", stages=9, layout=layout) == pytest.approx(4 * 20 * lines, rel=0.01)


def test_rows_that_straddle_lines_cost_more():
    """With rows 32 bytes past a multiple of 128 apart, three in four touch two lines."""
    gpu = toy_hopper(copy_request_cycles=20)
    aligned, straddling = (run(gpu=gpu, k=k, stages=9).cycles for k in (64 * 200, 64 * 200 - 16))
    assert straddling / aligned == pytest.approx(1.75, rel=0.01)


@pytest.mark.parametrize(
    ("parameters", "ctas"),
    [
        ({"stages": 3}, 4),  # 48 KiB and the one that is reserved
        ({"tile": "128x128x32", "stages": 2, "num_warps": 8}, 2),  # 96 registers for each of 256 threads
        ({"tile": "16x16x16", "stages": 2, "num_warps": 1}, 32),
    ],
)
def test_occupancy(parameters, ctas):
    assert run(**parameters).occupancy == ctas


def test_ctas_on_one_sm_hide_each_others_latency():
    assert run(64, m=4 * 4 * 64, stages=2).cycles < 1.05 * run(64, stages=2).cycles


def test_spills_cost_time():
    spilling, roomy = (run(64, m=128, n=256, tile="128x256x64", num_warps=warps) for warps in (4, 8))
    assert "spilled_bytes" in spilling.config and "spilled_bytes" not in roomy.config
    assert spilling.cycles > 1.2 * roomy.cycles


def test_a_persistent_kernels_staging_buffer_lies_beside_its_ring():
    block = {"tile": "128x256x64", "stages": 4, "loads": "tma"}
    assert run(**block).config["epilogue"] == "staged"
    with pytest.raises(tilesim.InputError, match=r"4 slots x 48 KiB \+ 64 KiB epilogue = 256 KiB"):
        run(**block, scheduler="static")


def test_a_staged_epilogue_overlaps_the_next_tiles_first_loads():
    many = {"m": 64 * 4 * 50, "scheduler": "static", "loads": "tma"}
    staged, direct = (run(2, **many, epilogue=kind).cycles for kind in ("staged", "direct"))
    assert direct - staged == pytest.approx(49 * (64 * 64 / 32 + 64 * 64 * 2 / 64), rel=0.05)


@pytest.mark.parametrize(
    ("parameters", "message"), [({"num_warps": 3}, "power of two"), ({"cluster": "2x1"}, "one CTA in a cluster")]
)
def test_refusals(parameters, message):
    with pytest.raises(tilesim.InputError, match=message):
        run(**parameters)


def test_a_zoomed_sm_shows_one_of_its_ctas_at_a_time():
    tracks = run(m=64 * 40, sm=0).timeline.tracks
    spans = sorted((span.begin, span.end) for span in tracks if span.track == "a[0]")
    assert len(spans) > 8 and all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_its_options_are_noted_where_they_do_nothing():
    notes = tilesim.simulate(shape="64x64x64", num_warps=8, loads="tma").notes
    assert notes == ("num_warps has no effect on this pipeline.", "loads has no effect on this pipeline.")

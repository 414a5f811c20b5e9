import pytest

import tilesim
from helpers import SCHEDULERS, toy


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_it_matches_the_full_run(scheduler):
    case = {"gpu": toy(), "shape": "12800x1280x1024", "scheduler": scheduler, "split_order": "by-tile"}
    full, short = tilesim.simulate(**case), tilesim.simulate(**case, extrapolate=True)
    assert (full.extrapolated, short.extrapolated) == (False, True)
    assert "extrapolated" in short.notes[0]
    assert short.time_us == pytest.approx(full.time_us, rel=0.01)
    assert short.tensor_busy_us == pytest.approx(full.tensor_busy_us)
    assert short.tensor_busy_us + sum(short.idle_us.values()) == pytest.approx(short.time_us)
    assert (short.tiles, short.clusters_launched, short.steals) == (full.tiles, full.clusters_launched, full.steals)


def test_a_real_gpu_that_dram_limits():
    case = {"gpu": "h100", "shape": "16384x12288x128"}
    full, short = tilesim.simulate(**case), tilesim.simulate(**case, extrapolate=True)
    assert short.extrapolated
    assert short.time_us == pytest.approx(full.time_us, rel=0.01)
    assert short.dram_bytes == pytest.approx(full.dram_bytes, rel=0.03)


def test_a_grid_past_the_size_limit():
    """2^21 tiles on four SMs, each of 16 k-steps of 512 cycles."""
    case = {"gpu": toy(), "m": 128 * 2048, "n": 256 * 1024, "k": 1024}
    with pytest.raises(tilesim.InputError, match="extrapolate"):
        tilesim.simulate(**case)
    assert tilesim.simulate(**case, extrapolate=True).cycles == pytest.approx(2**21 / 4 * 16 * 512, rel=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        {"m": 128 * 64},
        {"groups": [128 * 400]},
        {"m": 128 * 400, "busy_sms": 1},
        {"m": 128 * 400, "timeline": True},
        {"m": 128 * 400, "scheduler": "clc"},
        {"m": 128 * 400, "scheduler": "split-k", "split_order": "by-split"},
    ],
)
def test_few_waves_irregular_grids_and_timelines_run_in_full(case):
    assert not tilesim.simulate(gpu=toy(), n=256, k=64, extrapolate=True, **case).extrapolated

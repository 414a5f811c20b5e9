"""SMs that a higher-priority kernel wants. A tile of 200 k-steps takes 102.4 us on the toy GPU."""

import pytest

import tilesim
from helpers import SCHEDULERS, toy

TILE_US = 102.4


def run(scheduler, tiles=12, **parameters):
    return tilesim.simulate(gpu=toy(), shape=f"{128 * tiles}x256x12800", scheduler=scheduler, **parameters)


@pytest.mark.parametrize(("scheduler", "tile_times"), [("static", 6), ("atomic", 4), ("clc", 4)])
def test_displaced_ctas_run_their_whole_lists_last(scheduler, tile_times):
    """pytorch/pytorch#147966."""
    result = run(scheduler, busy_sms=1)
    assert result.time_us / TILE_US == pytest.approx(tile_times, abs=0.15)
    assert result.busy_wait_us == 0


def test_a_carve_out_avoids_that():
    assert run("static", busy_sms=1, num_sms=3).time_us / TILE_US == pytest.approx(4, abs=0.1)


def test_sms_come_back():
    result = run("static", busy_sms=1, busy_for_us=50)
    assert result.time_us - run("static").time_us == pytest.approx(50)
    assert result.idle_us["held"] == pytest.approx(50 / 4)


def test_a_persistent_grid_keeps_the_other_kernel_waiting_and_clc_yields():
    static, clc = (run(name, tiles=40, busy_sms=1, busy_from_us=10, busy_for_us=5) for name in ("static", "clc"))
    assert static.busy_wait_us == pytest.approx(10 * TILE_US - 10, abs=5)
    assert clc.busy_wait_us == pytest.approx(2 * TILE_US - 10, abs=5)  # one tile was claimed already
    assert clc.clusters_launched > 4
    assert clc.clusters_launched + clc.steals == 40


def test_a_kernel_that_asks_too_late_changes_nothing():
    result = run("static", busy_sms=2, busy_from_us=1e4)
    assert (result.time_us, result.busy_wait_us) == (run("static").time_us, None)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_no_built_in_scheduler_hangs_on_one_sm(scheduler):
    assert run(scheduler, tiles=5, busy_sms=3).time_us > 5 * TILE_US


def test_holding_every_sm_for_good_is_refused():
    with pytest.raises(tilesim.InputError, match="leaves no room"):
        run("static", busy_sms=4)

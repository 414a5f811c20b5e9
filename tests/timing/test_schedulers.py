"""What decides between schedulers on an idle GPU."""

import pytest

import tilesim
from helpers import toy
from tilesim.timing.speeds import gpc_speeds

BALANCED = {"gpu": "gb200", "shape": "8192x8192x8192", "tile": "128x256x64"}


def times_us(*schedulers, **parameters):
    return [tilesim.simulate(scheduler=scheduler, **parameters).time_us for scheduler in schedulers]


@pytest.mark.parametrize("name", tilesim.GPU_NAMES)
def test_speeds_span_the_spread_around_a_mean_of_one(name):
    gpcs = tilesim.load_gpu(name).gpc_sms
    speeds = gpc_speeds(gpcs, 0.1)
    assert max(speeds) - min(speeds) == pytest.approx(0.1)
    assert sum(speed * sms for speed, sms in zip(speeds, gpcs, strict=True)) == pytest.approx(sum(gpcs))
    assert speeds[0] == 1


def test_static_waits_for_the_slowest_sm_and_clc_does_not():
    """SMs at 1, 0.8 and 1.2 times the speed."""
    case = {"gpu": toy(gpc_sms=(1, 1, 1)), "shape": f"{128 * 90}x256x2048", "tile": "128x256x64"}
    (equal,), (static, clc) = times_us("static", **case), times_us("static", "clc", **case, sm_spread=40)
    assert static == pytest.approx(equal / 0.8, rel=0.01)
    assert clc == pytest.approx(equal, rel=0.06)  # it ends up to two tiles of 30 late


@pytest.mark.parametrize(("detail", "least"), [("slot", 1.02), ("estimate", 1.01)])
def test_clc_gains_a_few_percent_on_a_balanced_gemm_and_nothing_on_equal_sms(detail, least):
    """Gluon's tutorial 12 has 3.9%."""
    static, clc = times_us("static", "clc", **BALANCED, detail=detail)
    assert least < static / clc < 1.06
    static, clc = times_us("static", "clc", **BALANCED, detail=detail, sm_spread=0)
    assert static == pytest.approx(clc, rel=0.01)


@pytest.mark.parametrize("detail", ["slot", "estimate"])
def test_a_slot_that_is_freed_after_its_tile_exposes_every_steal(detail):
    """Each of 20 tiles on an SM, but for the first two, waits for a steal and then for its first load."""
    case = {"gpu": toy(), "shape": f"{128 * 80}x256x1024", "scheduler": "clc", "clc_stages": 1, "acc_stages": 1}
    early, late = (tilesim.simulate(**case, detail=detail, clc_release=when).cycles for when in ("early", "after-tile"))
    assert late - early == pytest.approx(18 * (800 + 384 + 1000), rel=0.1)


def test_split_k_runs_in_cutlass_order_unless_sms_are_held():
    case = {"gpu": toy(), "shape": "768x256x1024", "scheduler": "split-k", "splits": 2}
    assert tilesim.simulate(**case).config["split_order"] == "by-split"
    assert tilesim.simulate(**case, busy_sms=1).config["split_order"] == "by-tile"
    with pytest.raises(tilesim.Violation, match="spins on a flag that nothing will set"):
        tilesim.simulate(**case, busy_sms=2, split_order="by-split")


def test_only_the_middle_pieces_are_added_with_atomics():
    case = {"shape": "512x256x4096", "scheduler": "split-k"}
    gpus = [toy(l2_bytes_per_cycle=64, l2_atomic_cost=cost) for cost in (1, 3)]
    cheap, dear = ([tilesim.simulate(gpu=gpu, **case, splits=n).cycles for n in (2, 3)] for gpu in gpus)
    assert dear[0] == cheap[0]
    assert dear[1] - cheap[1] == pytest.approx(2 * 512 * 256 * 4 / 64, rel=0.05)


def test_a_long_first_split_is_no_livelock():
    assert tilesim.simulate(shape="8192x8192x4096", tile="128x128x64", scheduler="split-k", splits=4).tiles == 4096


@pytest.mark.parametrize("raster", [None, "m", "n"])
def test_an_odd_count_of_tile_rows_keeps_its_swizzle(raster):
    odd, even = (
        tilesim.simulate(gpu="b200", pair_mma=True, m=m, n=14336, k=4096, raster=raster) for m in (9984, 10240)
    )
    assert odd.time_us < even.time_us and odd.empty_tiles == 0

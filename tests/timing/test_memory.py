import pytest

import tilesim
from helpers import toy


def test_l2_mb_sizes_the_cache(tmp_path):
    case = {"shape": "16x4096x4096", "tile": "64x32x64", "l2": "warm"}
    small, large = tilesim.sweep(**case, l2_mb=[5, 200], out=tmp_path / "sweep.csv")
    assert small["time_us"] > 1.2 * large["time_us"]
    (path := tmp_path / "small.toml").write_text('base = "h100"\nl2_mb = 5\n')
    assert tilesim.simulate(gpu=path, **case).time_us == pytest.approx(small["time_us"])


def test_reuse_distances_that_are_given_stay():
    gpu = toy().replace(l2_mb=10, l2_hit_mb=2)
    assert (gpu.l2_hit_mb, gpu.l2_miss_mb) == (2, 10)


@pytest.mark.parametrize("detail", ["slot", "estimate"])
def test_only_a_flush_leaves_lines_to_write_back(detail):
    case = {"gpu": toy(flush_dirty_mb=1), "shape": "128x256x16384", "detail": detail}
    in_graph, flushed = (tilesim.simulate(**case, launch=launch).dram_bytes for launch in ("graph", "stream"))
    assert flushed - in_graph == pytest.approx(1e6, rel=0.05)


@pytest.mark.parametrize("detail", ["slot", "estimate"])
def test_a_miss_takes_longer_as_dram_gets_busy(detail):
    """A ring of one stage loads 48 KiB in each round trip, which keeps DRAM busy for 492 cycles of it."""
    case = {"shape": "128x256x65536", "stages": 1, "detail": detail}
    idle, loaded = (tilesim.simulate(gpu=toy(dram_peak_tbps=0.1, dram_queue_cycles=q), **case) for q in (0, 2000))
    trip, longer = idle.cycles / 1024, loaded.cycles / 1024
    assert longer - trip == pytest.approx(2000 * 492 / longer, rel=0.1)


@pytest.mark.parametrize("detail", ["slot", "estimate"])
def test_a_multicast_costs_l2_for_each_further_receiver(detail):
    """A k-step of two CTAs reads 64 KiB, of which B's 32 go to both."""
    case = {"shape": "512x256x16384", "cluster": "2x1", "detail": detail}
    free, dear = (tilesim.simulate(gpu=toy(l2_bytes_per_cycle=50, l2_multicast_cost=c), **case) for c in (0, 0.5))
    assert dear.cycles / free.cycles == pytest.approx((64 + 16) / 64, rel=0.02)


def test_launch_none_is_the_kernels_own_time():
    whole, own = (tilesim.simulate(gpu=toy(), shape="128x256x256", launch=launch) for launch in ("graph", "none"))
    assert whole.cycles - own.cycles == 1000

"""Each study shows what its text says to look for."""

import pytest

import tilesim
from helpers import SCENARIOS, toy


def study(name, **parameters):
    comparison = tilesim.compare(SCENARIOS / f"{name}.toml", **parameters)
    assert not comparison.untimed
    return {result.name: result for result in comparison}


def test_padded_grid():
    results = study("padded-grid", scheduler="clc-exit,clc-drain")
    assert results["clc-exit"].time_us > 4 * results["clc-drain"].time_us
    assert results["clc-exit"].idle_us["empty_tiles"] > 0.8 * results["clc-exit"].time_us
    assert results["clc-exit"].limit.startswith("Empty tiles")
    assert {r.clusters_launched + r.steals for r in results.values()} == {(4096 + 3) * 16}


def test_wave_quantisation():
    times = {name: result.time_us for name, result in study("wave-quantisation").items()}
    assert times["144 tiles, static"] > 1.4 * times["132 tiles, static"]
    assert times["144 tiles, stream-k"] < 0.8 * times["144 tiles, static"]


def test_skewed_moe():
    results = study("skewed-moe")
    assert results["forward, clc"].time_us == pytest.approx(results["forward, static"].time_us, rel=0.05)
    assert results["weight gradient, clc"].idle_us["tail"] < results["weight gradient, static"].idle_us["tail"]
    assert results["weight gradient, clc"].time_us < 0.95 * results["weight gradient, static"].time_us


def test_held_sms():
    times = {name: result.time_us for name, result in study("held-sms").items()}
    assert times["full grid, static"] > 1.3 * times["full grid, clc"]
    assert times["carve-out, static"] == pytest.approx(times["full grid, clc"], rel=0.05)


def test_raster_order():
    plain, swizzled, *_ = study("raster-order").values()
    assert plain.dram_bytes > 2 * swizzled.dram_bytes
    assert plain.l2_hit_rate < swizzled.l2_hit_rate
    assert plain.time_us > swizzled.time_us


def test_stage_count():
    two, three, _, five, six = (result.time_us for result in study("stage-count").values())
    assert two > 1.1 * three > 1.1 * five
    assert six == pytest.approx(five, rel=0.05)


def test_cluster_size():
    one, two, four, eight = results = study("cluster-size").values()
    assert [result.stranded_sms for result in results] == [0, 0, 16, 28]
    assert one.idle_us["loads"] > two.idle_us["loads"]
    assert min(four.idle_us["tail"], eight.idle_us["tail"]) > 2 * two.idle_us["tail"]


def test_a_throttle_removes_the_uneven_tail():
    """triton-lang/triton#11529."""
    greedy, throttled = study("clc-throttle").values()
    assert greedy.time_us > 1.1 * throttled.time_us
    assert greedy.idle_us["tail"] > 2 * throttled.idle_us["tail"]


def test_a_blocking_commit_loses_one_mma_latency_for_each_tile():
    """facebookexperimental/triton#2008. Each cluster runs ten tiles, with nine gaps between them."""
    blocking, asynchronous = study("blocking-commit", gpu=toy(), shape="5120x256x1024").values()
    assert blocking.cycles - asynchronous.cycles == 9 * 100


def test_blocking_commit():
    blocking, asynchronous = study("blocking-commit").values()
    assert blocking.time_us > asynchronous.time_us
    assert blocking.idle_us["epilogue"] > asynchronous.idle_us["epilogue"]

import numpy as np
import pytest

import tilesim
from tilesim.work.moe import Layer


def test_each_token_goes_to_top_k_different_experts():
    counts = Layer(tokens=1000, experts=8, top_k=3, skew=8).routed(0)
    assert sum(counts) == 3000 and max(counts) == 1000


def test_skew_follows_the_weights():
    counts = sorted(Layer(tokens=100_000, experts=4, skew=1).routed(0), reverse=True)
    assert counts == pytest.approx([48_000, 24_000, 16_000, 12_000], rel=0.03)  # 1, 1/2, 1/3 and 1/4 of 48,000
    assert np.ptp(Layer(tokens=100_000, experts=4).routed(0)) < 1000


def test_routings_differ_and_repeat():
    layer = {"tokens": 500, "experts": 16, "skew": 1}
    drawn = [Layer(**layer, seed=seed).routed(routing) for seed in (0, 1) for routing in (0, 1)]
    assert len(set(drawn)) == 4
    tilesim.work.moe._route.cache_clear()
    assert Layer(**layer, seed=1).routed(0) == drawn[2]


def test_the_six_gemms_of_an_ffn_on_the_busiest_rank():
    layer = {"hidden": 512, "intermediate": 192, "expert_parallel": 2, "capacity_factor": 2}
    rows = list(tilesim.sweep(groups=[10, 20, 300, 0], **layer, detail="estimate"))
    assert {(row["groups"], row["capacity"]) for row in rows} == {("300 0", 330)}
    assert {row["gemm"]: (row["m"], row["n"], row["k"]) for row in rows} == {
        "up forward": (None, 384, 512),
        "down forward": (None, 512, 192),
        "up dgrad": (None, 512, 384),
        "down dgrad": (None, 192, 512),
        "up wgrad": (384, 512, None),
        "down wgrad": (512, 192, None),
    }


def test_a_drawn_layer_is_the_sum_of_its_runs():
    layer = {"tokens": 600, "experts": 8, "top_k": 2, "skew": 1.0, "seed": 5}
    sweep = tilesim.sweep(**layer, ep=2, n=256, k=128, routings=3, passes="forward,wgrad")
    sums = []
    for routing in range(3):
        counts = Layer(**layer).routed(routing)
        groups = max(counts[:4], counts[4:], key=sum)
        forward = tilesim.simulate(groups=groups, n=256, k=128)
        sums.append(forward.time_us + tilesim.simulate(groups=groups, group_axis="k", m=256, n=128).time_us)
    found = sweep.best[0].winner
    assert (found.time_us, found.p95_us) == pytest.approx((np.mean(sums), np.percentile(sums, 95)))


def test_a_routing_that_overflows_is_left_out():
    sweep = tilesim.sweep(groups="100,100;500,20;90,90", capacity=256, n=64, k=64, passes="forward", detail="estimate")
    assert (sweep.num_routings, sweep.num_problems, sweep.counts["skipped"]) == (2, 1, 1)


def test_the_lines_of_a_table_are_routings(tmp_path):
    (tmp_path / "t.csv").write_text("300,0,100\n5,600,7\n")
    sweep = tilesim.sweep(tmp_path / "t.csv", hidden=256, intermediate=128, passes="forward", detail="estimate")
    assert (sweep.num_problems, sweep.num_routings, len(sweep)) == (1, 2, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"experts": None}, "tokens and experts"),
        ({"intermediate": None}, "hidden and intermediate"),
        ({"m": 8}, "sets m itself"),
        ({"top_k": 9}, "more than the 8 experts"),
        ({"ep": 3}, "8 experts do not divide among 3 ranks"),
        ({"tokens": 2**30}, "over the limit"),
        ({"passes": "backward"}, "'forward', 'dgrad' or 'wgrad'"),
    ],
)
def test_bad_layers(changes, message):
    with pytest.raises(tilesim.InputError, match=message):
        tilesim.sweep(**{"tokens": 64, "experts": 8, "hidden": 64, "intermediate": 64, "routings": 1, **changes})

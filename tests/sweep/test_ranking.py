"""What a sweep makes of its rows, on times that are chosen for the arithmetic."""

import numpy as np
import pytest

import tilesim


def sweep_of(times, names=("k", "scheduler"), **how):
    stamp = {"cases": str(len(times)), "model": "m0", "sweep": "v1-000000000000", "tflops": "1", "reason": ""}
    rows = (
        {"case": str(i), **dict(zip(names, map(str, key), strict=True)), "time_us": str(time or ""), **stamp}
        | {"status": "ok" if time else "skipped"}
        for i, (key, time) in enumerate(times.items())
    )
    return tilesim.Sweep(rows, **how)


def test_the_best_for_each_and_for_all():
    times = {(1, "a"): 10, (1, "b"): 11, (1, "c"): 5, (2, "a"): 400, (2, "b"): 100, (2, "c"): None}
    sweep = sweep_of(times)
    assert [(c.problem["k"], c.winner.config["scheduler"], c.lead_percent) for c in sweep.best] == [
        (1, "c", 100),
        (2, "b", 300),
    ]
    assert [standing.config["scheduler"] for standing in sweep.standings()] == ["b", "a", "c"]  # c runs on only one
    best = sweep.overall
    assert (best.regret_percent, best.worst_regret_percent) == pytest.approx((100 * (2.2**0.5 - 1), 120))
    assert (best.worst_problem, best.total_us, best.problems) == ({"k": 1}, 111, 2)


def test_near_equals_make_no_crossover():
    a, b = [100, 100.3, 100, 110, 120], [100.2, 100, 105, 100, 100]
    ks = [16, 32, 64, 128, 256]
    sweep = sweep_of({(k, name): us for name, times in (("a", a), ("b", b)) for k, us in zip(ks, times, strict=True)})
    assert [vars(each) for each in sweep.crossovers] == [
        {"parameter": "k", "below": 64, "above": 128, "before": "a", "after": "b"}
    ]


def test_a_layer_is_ranked_by_the_sums_of_its_routings():
    forward = {"steady": [10, 10, 10, 10], "spiky": [5, 5, 5, 20], "partial": [1, 1, 1, 1]}
    wgrad = {"steady": [3, 3, 3, 4], "spiky": [3, 3, 3, 3], "partial": [1, 1, None, 1]}
    times = {
        (name, routing, gemm): us
        for gemm, each in (("forward", forward), ("wgrad", wgrad))
        for name, routings in each.items()
        for routing, us in enumerate(routings)
    }
    names = ("scheduler", "routing", "gemm")
    spiky, steady = next(sweep_of(times, names).contests()).entries
    assert (spiky.time_us, spiky.p95_us) == pytest.approx((11.75, np.percentile([8, 8, 8, 23], 95)))
    assert (steady.time_us, steady.p95_us) == pytest.approx((13.25, np.percentile([13, 13, 13, 14], 95)))
    by_p95 = sweep_of(times, names, rank_by="p95")
    assert by_p95.overall.config == {"scheduler": "steady"}
    assert next(by_p95.contests(gemm="forward")).winner.config == {"scheduler": "partial"}

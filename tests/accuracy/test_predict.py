import numpy as np
import pytest

import tilesim
from helpers import toy
from tilesim.estimate.plan import Plan
from tilesim.picks.candidates import shortlist
from tilesim.work.options import parse_options

SHAPES = [(1, 4096, 4096), (17, 64, 16384), (513, 2560, 768), (3000, 5000, 72)]


@pytest.mark.parametrize("gpu", ["h100", "b200"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_shortlist_times_kernels_as_estimate_does(gpu, shape):
    """It builds no kernel, so this holds its arrays to what the designs really declare."""
    given = {"gpu": gpu, "shape": shape, "l2": "rotating-b", "batch": 1 + shape[0] % 2}
    parameters, plan, times_us = shortlist(tilesim.load_gpu(gpu), parse_options(given), 10_000)
    assert isinstance(plan, Plan)
    assert list(times_us) == sorted(times_us)
    for i in np.linspace(0, len(parameters) - 1, 25).astype(int):
        assert tilesim.simulate(**given, **parameters[i], detail="estimate").time_us == pytest.approx(times_us[i])


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_a_prediction_is_the_simulation_of_the_kernel_it_names(gpu):
    for shape, row in zip(SHAPES, tilesim.predict([{"shape": shape} for shape in SHAPES], gpu=gpu), strict=True):
        assert row.result.detail == "slot"
        assert row.predicted_us == tilesim.simulate(gpu=gpu, shape=shape, **row.picked).time_us
        assert row.predicted_us <= tilesim.simulate(gpu=gpu, shape=shape).time_us


def test_it_swaps_a_small_m_and_slices_a_long_k():
    """With boundless memory the MMAs decide, and 8 rows waste most of a tile's height but none of its width."""
    (skinny,) = tilesim.predict([{"shape": "8x16384x1024"}], gpu=toy())
    (deep,) = tilesim.predict([{"shape": "64x64x65536"}], gpu="h100", l2="warm")
    assert (skinny.picked["swap_ab"], skinny.picked["k_slices"]) == (True, 1)
    assert deep.picked["k_slices"] >= 8


def test_a_row_with_a_tile_runs_as_it_is():
    given = {"shape": "512x512x512", "tile": "128x128x64", "scheduler": "atomic"}
    (row,) = tilesim.predict([given], gpu=toy())
    assert (row.picked, row.predicted_us) == ({}, tilesim.simulate(**given, gpu=toy()).time_us)


@pytest.mark.parametrize(
    "given",
    [
        {"gpu": "h100", "m": 512, "scheduler": "stream-k", "cluster": "2x1"},
        {"gpu": "h100", "m": 512, "pipeline": "ping-pong", "stages": 4, "dtype": "fp8"},
        {"gpu": "b200", "m": 512, "pair_mma": True, "scheduler": "clc"},
        {"gpu": "b200", "m": 512, "cluster": "1x2", "busy_sms": 16},
        {"gpu": "b200", "groups": [300, 0, 100], "capacity": 4096, "scheduler": "clc-drain"},
        {"gpu": "b200", "m": 256, "groups": [300, 0, 100], "group_axis": "k", "k": None},
    ],
)
def test_a_pick_keeps_what_the_row_fixes(given):
    (row,) = tilesim.predict([{"n": 1024, "k": 1024} | given])
    assert row.result.config.items() >= {key: value for key, value in given.items() if value}.items()


def test_groups_with_no_rows():
    assert tilesim.predict([{"groups": [0, 0], "n": 64, "k": 64}])[0].result.tiles == 0


def test_cores_change_nothing():
    rows = [{"m": m, "n": 256, "k": 256} for m in range(1, 900, 50)]
    seen = []
    parallel = tilesim.predict(rows, gpu="b200", progress=lambda _, done, total: seen.append((done, total)))
    assert parallel == tilesim.predict(rows, gpu="b200", jobs=1)
    assert seen == [(done, 18) for done in range(1, 19)]


def test_a_row_past_the_size_limit_is_extrapolated():
    (row,) = tilesim.predict([{"shape": "262144x262144x1024"}], gpu=toy())
    assert row.result.extrapolated
    with pytest.raises(tilesim.InputError, match=r"line 1.*over the limit"):
        tilesim.predict([{"shape": "262144x262144x1024"}], gpu=toy(), extrapolate=False)

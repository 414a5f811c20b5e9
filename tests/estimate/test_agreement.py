"""The estimate, held to the simulation. benchmarks/agreement.py runs more and larger cases."""

import functools
import statistics

import numpy as np
import pytest

import tilesim
from helpers import ROOT, SCHEDULERS, benchmark, toy
from tilesim.designs.build import resolve
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan, even_plan
from tilesim.estimate.uneven import plan_of
from tilesim.work.options import parse_options

agreement = benchmark("agreement")
PINNED = ROOT / "tests/timing/pinned"


@functools.cache
def small_cases():
    return list(agreement.cases(128, seed=0, max_steps=2500))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_random_cases(scheduler):
    gaps = [abs(agreement.gap(case)) for case in small_cases() if case["scheduler"] == scheduler]
    assert statistics.mean(gaps) < 0.05
    assert max(gaps) < 0.15


@pytest.mark.parametrize(
    ("scheduler", "padding"),
    [(name, pad) for name in SCHEDULERS for pad in ("tail", "per-group") if (name, pad) != ("clc-drain", "per-group")],
)
def test_a_padded_grid(scheduler, padding):
    """Of about 4,000 ids, 208 are real."""
    case = {"gpu": "gb300", "groups": [1500, 0, 700, 1000], "capacity": 65536, "n": 2048, "k": 512}
    assert abs(agreement.gap(case | {"scheduler": scheduler, "padding": padding})) < 0.08


# In each, one term of the closed form takes a good part of the time.
# fmt: off
TERMS = {
    "a launch for each tile": {"scheduler": "per-tile", "shape": "4096x2048x256"},
    "CTAs that start together": {
        "gpu": "h200", "scheduler": "per-tile", "shape": "2434x254x64", "dtype": "fp8", "tile": "128x32x64",
        "cluster": "1x2", "pipeline": "ping-pong", "stages": 4, "raster": "n",
    },
    "launches that stagger the stores": {
        "gpu": "h200", "scheduler": "per-tile", "shape": "3021x887x96", "batch": 3, "dtype": "tf32",
        "tile": "256x32x32", "cluster": "1x2", "pipeline": "ping-pong", "stages": 4, "swizzle": 4, "l2": "rotating-b",
    },
    "the search for a group": {"groups": [225, 3170], "n": 1293, "k": 123, "tile": "128x32x128"},
    "groups of several lengths": {"groups": [64, 2048, 64, 64], "group_axis": "k", "m": 1536, "n": 2048},
    "clusters that wait for held SMs": {"shape": "2432x2048x64", "busy_sms": 16, "l2": "warm"},
    "a ring of two on Hopper": {
        "gpu": "h200", "scheduler": "atomic", "groups": [374, 326, 374], "n": 3215, "k": 192, "dtype": "fp8",
        "tile": "64x32x64", "stages": 2, "l2": "warm",
    },
    "later waves on new panels": {
        "scheduler": "atomic", "shape": "1371x2370x1659", "tile": "128x128x128", "cluster": "2x2",
    },
    "later waves on old panels": {"shape": "2432x1024x1024", "tile": "128x128x64", "stages": 2, "swizzle": 1},
    "the first draw": {"gpu": toy(atomic_cycles=2000), "scheduler": "atomic", "shape": "512x256x256"},
    "draws that set the pace": {"gpu": toy(atomic_cycles=5000), "scheduler": "atomic", "shape": "5120x256x64"},
    "clusters that launch too late to draw": {
        "scheduler": "atomic", "shape": "1024x1024x256", "tile": "64x64x64", "busy_sms": 16, "l2": "warm",
    },
    "two drawing clusters on an SM": {
        "gpu": "gb200", "scheduler": "atomic", "shape": "1371x460x320", "dtype": "tf32", "tile": "64x32x64",
        "stages": 3, "raster": "n", "clc_stages": 4, "l2": "warm", "busy_sms": 16,
    },
    "steals that set the pace": {"scheduler": "clc", "shape": "2048x2048x64", "tile": "64x64x64", "l2": "warm"},
    "a queue of one": {
        "gpu": "gb200", "scheduler": "clc", "groups": [16, 315, 315, 0, 315], "group_axis": "k", "m": 672, "n": 2512,
        "dtype": "fp8", "tile": "64x256x32", "cluster": "1x2", "epilogue": "direct", "raster": "n", "swizzle": 1,
        "clc_stages": 1,
    },
    "the rate of cancels": {
        "gpu": "gb300", "scheduler": "clc-drain", "groups": [512], "capacity": 200_000, "n": 4096, "k": 128,
    },
    "the last batch of cancels": {
        "gpu": "gb300", "scheduler": "clc-drain", "groups": [1229] * 3, "capacity": 14748, "n": 423, "k": 192,
        "dtype": "fp8", "tile": "64x64x64", "cluster": "1x2", "stages": 3, "l2": "warm",
    },
    "empty ids ahead of real ones": {
        "scheduler": "clc-exit", "groups": [0, 463, 463, 463], "capacity": 2778, "padding": "per-group", "n": 1198,
        "k": 128, "tile": "128x128x64", "cluster": "2x2", "raster": "n", "l2": "warm",
    },
    "a chain of splits": {"scheduler": "split-k", "splits": 4, "shape": "512x1024x1024"},
    "partial sums that fill L2": {"gpu": "h100", "scheduler": "split-k", "shape": "4096x4096x128", "l2": "warm"},
    "a chain of stream-K pieces": {"scheduler": "stream-k", "shape": "512x1024x4096"},
    "stream-K pieces on loaded panels": {
        "gpu": "gb200", "scheduler": "stream-k", "shape": "2249x1597x1787", "tile": "64x256x64", "stages": 2,
        "raster": "n",
    },
}
# fmt: on


@pytest.mark.parametrize("name", TERMS)
def test_a_term(name):
    """On GPUs that no refit touches, since the cases are chosen for their figures."""
    gpu = TERMS[name].get("gpu", "b200")
    assert abs(agreement.gap(TERMS[name] | {"gpu": PINNED / f"{gpu}.toml" if isinstance(gpu, str) else gpu})) < 0.08


def kernel_of(case):
    return resolve(parse_options(case)).build()[0]


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_plans_in_arrays_give_the_estimates(gpu):
    cases = [case for case in small_cases() if case["gpu"] == gpu]
    plans = Plan(*np.array([plan_of(kernel_of(case)) for case in cases], float).T)
    assert plans.reductions.any()
    estimates = [tilesim.simulate(**case, detail="estimate").time_us for case in cases]
    assert list(solve(tilesim.load_gpu(gpu), plans, np).time_us) == pytest.approx(estimates)


def test_uneven_work_leaves_the_static_clock_alone():
    """A simulation starts from the even plan's clock."""
    kernel = kernel_of({"gpu": "b200", "groups": [512, 8192, 512], "group_axis": "k", "m": 3072, "n": 2048})
    even, uneven = (solve(kernel.gpu, plan(kernel)) for plan in (even_plan, plan_of))
    assert uneven.time_us > 1.05 * even.time_us
    assert uneven.clock_mhz == even.clock_mhz < kernel.gpu.boost_mhz


@pytest.mark.parametrize("scheduler", ["per-tile", "clc", "clc-exit", "clc-drain"])
def test_billions_of_empty_ids_take_ten_times_as_long_as_a_tenth(scheduler):
    case = {"gpu": "b200", "scheduler": scheduler, "groups": [5], "n": 2**16, "k": 64, "detail": "estimate"}
    short, long = (tilesim.simulate(**case, capacity=rows).cycles for rows in (200_000_000, 2_000_000_000))
    assert long == pytest.approx(10 * short, rel=0.01)

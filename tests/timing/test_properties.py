from collections import Counter

import pytest
from hypothesis import assume, given, settings

import tilesim
from random_kernels import kernels


def simulate(parameters):
    try:
        return tilesim.simulate(**parameters, timeline=True)
    except tilesim.NotApplicable:
        assume(False)


def gemms(p):
    if "groups" not in p:
        return [(p["m"], p["n"], p["k"])] * p["batch"]
    return [(size, p["n"], p["k"]) if p["group_axis"] == "m" else (p["m"], p["n"], size) for size in p["groups"]]


@settings(max_examples=250)
@given(kernels())
def test_bounds_and_accounts(p):
    result, gpu, element = simulate(p), p["gpu"], {"bf16": 2, "fp8": 1, "tf32": 4}[p["dtype"]]
    flops = sum(2 * m * n * k for m, n, k in gemms(p))
    nbytes = sum((m + n) * k * element + m * n * max(2, element) for m, n, k in gemms(p) if m)
    assert result.cycles + 1 >= flops / (gpu.num_sms * gpu.flops_per_cycle * 2 / element)
    assert result.time_us >= nbytes / (gpu.dram_peak_tbps * 1e6)
    assert result.dram_bytes >= nbytes - 2
    assert result.clock_mhz <= gpu.boost_mhz
    assert result.tensor_busy_us + sum(result.idle_us.values()) == pytest.approx(result.time_us)
    assert min(result.idle_us.values()) >= -1e-9
    assert result.clusters_launched + result.steals == result.grid


@given(kernels())
def test_every_tile_is_multiplied_exactly_once(p):
    """Read off the timeline, which does not depend on the machine's own record of stores."""
    assume(p["scheduler"] not in ("split-k", "stream-k"))
    rows, columns, _ = map(int, p["tile"].split("x"))
    expected = [
        f"tile (group {group}, m {i}, n {j})"
        for group, (m, n, k) in enumerate(gemms(p))
        for i in range(-(-m // rows) if k else 0)
        for j in range(-(-n // columns))
    ]
    assert Counter(span.label for span in simulate(p).timeline.spans if span.kind == "mma") == Counter(expected)


@given(kernels())
def test_the_same_input_gives_the_same_output(p):
    first, second = simulate(p), simulate(p)
    assert first == second == tilesim.simulate(**p)
    assert first.timeline == second.timeline

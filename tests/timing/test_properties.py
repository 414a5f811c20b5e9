from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tilesim
from helpers import SCHEDULERS


@st.composite
def kernels(draw):
    scheduler = draw(st.sampled_from(SCHEDULERS))
    gpu = tilesim.load_gpu(draw(st.sampled_from(["b200"] if "clc" in scheduler else ["h100", "b200"])))
    slowdown = draw(st.sampled_from([1, 30, 300]))  # so that a few SMs can saturate memory
    gpu = gpu.replace(
        gpc_sms=draw(st.sampled_from([(4,), (5, 4), (8, 2)])), dram_peak_tbps=gpu.dram_peak_tbps / slowdown
    )
    cluster, size = draw(st.sampled_from(["1x1", "2x1", "1x2", "2x2"])), st.integers(1, 700)
    sizes = {"m": draw(size), "n": draw(size), "k": draw(size)}
    if axis := draw(st.sampled_from([None, "m", "k"])):
        groups = draw(st.lists(st.integers(0, 300), min_size=1, max_size=4))
        sizes |= {axis: None, "groups": groups, "group_axis": axis, "capacity": draw(st.sampled_from([1200, 3000]))}
        sizes["padding"] = draw(st.sampled_from(["tail", "per-group"]))
    else:
        sizes["batch"] = draw(st.integers(1, 2))
    return sizes | {
        "gpu": gpu,
        "scheduler": scheduler,
        "dtype": draw(st.sampled_from(["bf16", "fp8", "tf32"])),
        "tile": draw(st.sampled_from(["128x128x32", "64x64x64", "128x160x32"])),
        "cluster": cluster,
        "pair_mma": gpu.is_blackwell and cluster[0] == "2" and draw(st.booleans()),
        "pipeline": "tmem" if gpu.is_blackwell else draw(st.sampled_from(["cooperative", "ping-pong"])),
        "stages": draw(st.sampled_from([None, 2, 3])),
        "swizzle": draw(st.sampled_from([None, 1, 2, 3])),
        "raster": draw(st.sampled_from("mn")),
        "min_k_steps": draw(st.sampled_from([1, 8])),
        "busy_sms": draw(st.sampled_from([0, 0, 1])),
        "busy_from_us": draw(st.sampled_from([0, 3])),
        "busy_for_us": 10,
        "detail": draw(st.sampled_from(["tile", "slot"])),
    }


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
    """Read off the timeline, which does not depend on the machine's own ledger of stores."""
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

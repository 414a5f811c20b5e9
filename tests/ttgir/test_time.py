"""Simulated times, against hand arithmetic and against the built-in designs."""

import json
from functools import partial

import pytest
import torch

import tilesim
from ttgir.gemms import RAGGED, after_3_6
from ttgir.kernels import blackwell, clusters, hopper, plain, small

LARGE = {"tile": (128, 256, 64), "stages": 3}


def timed(gpu, gemm, shape=RAGGED, **settings):
    m, n, k = shape
    with tilesim.simulated_gpu(gpu, arithmetic=False, **settings) as device:
        gemm(*(torch.empty(sizes, dtype=torch.float16) for sizes in ((m, k), (k, n), (m, n))))
    return device.launches[0]


@pytest.mark.parametrize(
    ("gpu", "gemm"),
    [("h100", partial(hopper.static, workers=132, warps=8)), ("b200", partial(blackwell.static, workers=148))],
)
def test_a_kernel_and_its_built_in_design_agree_within_5_percent(gpu, gemm):
    shape = 2048, 4096, 4096
    twin = tilesim.simulate(gpu=gpu, shape=shape, dtype="fp16", raster="m", swizzle=1, detail="slot", **LARGE)
    result = timed(gpu, partial(gemm, **LARGE), shape)
    assert result.time_us == pytest.approx(twin.time_us, rel=0.05)
    assert result.l2_hit_rate == pytest.approx(twin.l2_hit_rate, abs=0.02)
    assert (result.tiles, result.waves, result.mma_tile) == (twin.tiles, twin.waves, twin.mma_tile)


@pytest.mark.parametrize(
    ("gpu", "gemm", "tiles"),
    [
        ("h100", hopper.static, 6 * 3),
        ("h100", plain.pointers, 6 * 3),
        ("h100", partial(plain.pointers, tile=(32, 32, 32), num_stages=1), 11 * 5),
        ("h100", hopper.copying, 6 * 3),
        ("b200", plain.specialized, 3 * 2),
        pytest.param("b200", clusters.pairs, 4 * 2, marks=after_3_6),
    ],
)
def test_the_breakdown_adds_up_and_only_work_inside_the_matrices_counts(gpu, gemm, tiles):
    result, (m, n, k) = timed(gpu, gemm), RAGGED
    assert result.tensor_busy_us + sum(result.idle_us.values()) == pytest.approx(result.time_us)
    assert result.tflops * result.time_us * 1e6 == pytest.approx(2 * m * n * k)
    assert (result.tiles, result.detail) == (tiles, "slot")


def test_a_cold_gemm_moves_each_matrix_through_dram_once_and_a_warm_one_none():
    m, n, k = RAGGED
    assert timed("h100", hopper.static).dram_bytes == 2 * (m * k + k * n + m * n)
    assert timed("h100", hopper.static, l2="warm").dram_bytes == 0


def test_loads_overlap_better_with_more_stages():
    times = [timed("h100", partial(plain.pointers, num_stages=stages), (256, 256, 2048)).time_us for stages in (1, 3)]
    assert times[0] > 1.5 * times[1]


def test_a_large_copy_is_bound_by_dram():
    source, target = torch.empty(2, 1 << 24)
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        small.copy[(1 << 12,)](source, target, 1 << 24, 0, 1 << 12)
    assert 1 < gpu.launches[0].time_us / (2 * source.nbytes / gpu.description.dram_bytes_per_us) < 1.15


def test_a_held_sm_doubles_the_time_of_a_static_grid():
    gemm = partial(hopper.static, **LARGE, workers=132, warps=8)
    held, free = (timed("h100", gemm, (1536, 2816, 4096), busy_sms=busy, clock_mhz=1500) for busy in (1, 0))
    assert 1.7 < held.time_us / free.time_us < 2.1


@after_3_6
def test_clc_steals_every_id_that_is_not_launched():
    result = timed("b200", blackwell.stealing, (2048, 1024, 128), busy_sms=144)
    assert (result.grid, result.clusters_launched + result.steals) == (386, 386)
    assert result.clusters_launched == 4 * result.occupancy


def test_a_launch_can_be_plotted_and_traced(tmp_path):
    result = timed("b200", blackwell.static, sm=1)
    tilesim.plot(result, tmp_path / "timeline.png")
    tilesim.write_trace(result, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {"epilogue", "loader", "multiplier", "a_slots[1]", "staging[0]"} <= tracks
    assert sum(span.kind == "mma" for span in result.timeline.spans) == 3 * 3
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")

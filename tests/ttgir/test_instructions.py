"""What a compiled kernel's own instructions and its loads through pointers cost."""

import runpy

import pytest
import torch
import triton
import triton.language as tl

import tilesim
from helpers import SCENARIOS, toy_hopper

GEMM = runpy.run_path(str(SCENARIOS / "triton_gemm.py"))


@triton.jit
def repeated(x, TIMES: tl.constexpr, SPECIAL: tl.constexpr):
    at = x + tl.arange(0, 4096)
    values = tl.load(at)
    for _ in range(TIMES):
        values = tl.exp2(values) if SPECIAL else values * values
    tl.store(at, values)


@triton.jit
def strided(x, out, step):
    tl.store(out + tl.arange(0, 4096), tl.load(x + tl.arange(0, 4096) * step))


def cycles(launch):
    with tilesim.simulated_gpu(toy_hopper(), arithmetic=False) as gpu:
        launch()
    return gpu.launches[0].cycles


@pytest.mark.parametrize(("special", "lanes"), [(True, 16), (False, 128)])
def test_arithmetic_runs_at_the_rate_of_its_unit(special, lanes):
    few, many = (cycles(lambda n=n: repeated[(1,)](torch.zeros(4096), n, special)) for n in (100, 300))
    assert many - few == pytest.approx(200 * 4096 / lanes, rel=0.1)


def test_a_load_pays_for_each_line_that_it_touches():
    packed, apart = (cycles(lambda s=s: strided[(1,)](torch.zeros(4096 * s), torch.zeros(4096), s)) for s in (1, 64))
    assert apart - packed == pytest.approx(4096 * 1.5 - 4096 * 4 / 64, rel=0.1)


@pytest.mark.parametrize(
    ("tile", "stages", "num_warps", "layout"),
    [("128x128x32", 3, 4, "kk"), ("64x64x32", 2, 4, "mn"), ("32x64x32", 5, 8, "kn"), ("32x32x16", 1, 2, "kk")],
)
def test_a_kernel_and_the_triton_pipeline_agree(tile, stages, num_warps, layout):
    row = {"m": 2048, "n": 1024, "k": 1024, "tile": tile, "stages": stages, "num_warps": num_warps, "layout": layout}
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        GEMM["launch"](**row)
    twin = tilesim.simulate(**row, pipeline="triton", scheduler="per-tile", group_m=8)
    assert gpu.launches[0].time_us == pytest.approx(twin.time_us, rel=0.08)

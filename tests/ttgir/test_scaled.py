"""Block-scaled and fused GEMMs: their values, and their times beside those of their designs."""

import pytest
import torch

import tilesim
from helpers import mostly_long
from ttgir.kernels import scaled

TYPES = [("mxfp8", "mxfp8"), ("mxfp8", "mxfp4"), ("mxfp4", "mxfp4"), ("nvfp4", "nvfp4")]
TRITON = {"pipeline": "triton", "scheduler": "per-tile", "raster": "m", "swizzle": 1, "num_warps": 4}
TWINS = {
    "mxfp8": (
        lambda *shape: scaled.multiply(*shape, TYPES[0], out=torch.bfloat16),
        {"gpu": "b200", "dtype": "mxfp8", "tile": "128x128x128", "stages": 3, "loads": "tma"},
    ),
    "nvfp4": (
        lambda *shape: scaled.multiply(*shape, TYPES[3], (128, 128, 256), out=torch.bfloat16),
        {"gpu": "b200", "dtype": "nvfp4", "tile": "128x128x256", "stages": 3, "loads": "tma"},
    ),
    "fp8-block": (scaled.multiply_promoted, {"gpu": "h100", "dtype": "fp8-block", "tile": "64x128x128", "stages": 4}),
    "swiglu": (scaled.multiply_gated, {"gpu": "h100", "epilogue_op": "bias+swiglu", "tile": "128x128x64", "stages": 3}),
}


@pytest.mark.parametrize("types", mostly_long(TYPES, but=TYPES[1::2]), ids="-".join)
def test_scaled_products_are_exact(types):
    with tilesim.simulated_gpu("b200", full_outputs=True) as gpu:
        product, right = scaled.multiply(128, 256, 512, types)
    assert torch.equal(product, right())
    assert any("fp4" in note for note in gpu.launches[0].notes) == (types[0] != "mxfp8")


def test_hopper_converts_fp4_and_multiplies_in_bf16():
    with tilesim.simulated_gpu("h100"):
        product, right = scaled.multiply(128, 128, 256, TYPES[1])
    assert torch.equal(product, right())


@pytest.mark.parametrize("multiply", [scaled.multiply_promoted, scaled.multiply_gated])
def test_promotion_and_a_gate(multiply):
    with tilesim.simulated_gpu("h100", check=True):
        product, right = multiply(128, 256, 256)
    torch.testing.assert_close(product.float(), right(), rtol=1e-2, atol=1e-2)


def twin_times(name, shape):
    multiply, design = TWINS[name]
    with tilesim.simulated_gpu(design["gpu"], arithmetic=False) as gpu:
        multiply(*shape)
    return gpu.launches[0].time_us, tilesim.simulate(shape="x".join(map(str, shape)), **TRITON | design).time_us


@pytest.mark.parametrize("name", TWINS)
def test_a_kernel_takes_as_long_as_its_design(name):
    """A descriptor's store waits for the whole tile, and a design's for a part. That shows in the shortest kernel."""
    compiled, design = twin_times(name, (2048, 2048, 2048))
    assert compiled == pytest.approx(design, rel=0.1 if name == "nvfp4" else 0.05)


def test_through_ptx():
    times = []
    for ptx in (False, True):
        with tilesim.simulated_gpu("b200", arithmetic=False, check=True, ptx=ptx) as gpu:
            scaled.multiply(128, 128, 1024, TYPES[0], out=torch.bfloat16)
        times.append(gpu.launches[0].time_us)
    assert times[1] == pytest.approx(times[0], rel=0.2)

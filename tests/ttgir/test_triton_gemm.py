"""The plain GEMM in scenarios/, which stands for the kernels in measured tables."""

import runpy
from pathlib import Path

import pytest
import torch

import tilesim

SCRIPT = Path(__file__).parents[2] / "scenarios" / "triton_gemm.py"
GEMM = runpy.run_path(str(SCRIPT))


def compiled_kernels():
    return [kernel for cache in GEMM["gemm"].device_caches.values() for kernel in cache[0].values()]


@pytest.mark.parametrize("layout", ["kk", "kn", "mk", "mn"])
def test_each_layout_multiplies_ragged_sizes_through_a_pipeline_of_cp_async(layout):
    GEMM["gemm"].device_caches.clear()
    with tilesim.simulated_gpu("h100"):
        for m, n, k in ((208, 80, 144), (80, 144, 48)):
            a, b = GEMM["operands"](m, n, k, layout, "fp16")
            c = GEMM["matmul"](a, b, (64, 64, 32), stages=3, group_m=3)
            torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=1e-3, atol=1e-3)
    assert (a.stride(1) == 1, b.stride(0) == 1) == (layout[0] == "k", layout[1] == "k")
    (kernel,) = compiled_kernels()  # one for both shapes
    assert kernel.asm["ttgir"].count("async_copy_global_to_local") == 2 * 3  # two stages ahead, and the loop's own
    assert "cp.async.cg" in kernel.asm["ptx"] and "ld.global" not in kernel.asm["ptx"]

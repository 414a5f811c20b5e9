"""Batches, bias, SwiGLU, fp32 output, gathered rows and block scales, against float64 and under the checker."""

import itertools
import re

import pytest
import torch

import tilegemm
import tilesim
from fused import CASES, arguments, assert_right, expected, multiply
from helpers import mostly_long
from tilegemm import config, launch, problem
from ttgir.gemms import after_3_6


@pytest.mark.parametrize(
    "name",
    [
        *mostly_long(list(CASES)[:-2], but=("moe-up", "moe-up-blackwell", "moe-up-plain", "batch-swapped")),
        *(pytest.param(name, marks=[after_3_6, pytest.mark.long]) for name in list(CASES)[-2:]),
    ],
)
def test_values(name):
    gpu, kind, fused, fields = CASES[name]
    given, extras = arguments(kind, fused)
    with tilesim.simulated_gpu(gpu, check=True, schedules=2, num_sms=4) as simulated:
        out = multiply(given, **extras, **fields)
    assert_right(out, given, extras)
    assert not any("spills" in note for note in simulated.launches[0].notes)


@pytest.mark.parametrize(
    ("kind", "fused"), [("groups", "bias swiglu rows"), pytest.param("batch", "bias fp32", marks=pytest.mark.long)]
)
def test_gradients(kind, fused):
    given, extras = arguments(kind, fused, n=32, k=32)
    leaves = [each.requires_grad_() for each in (*given[:2], extras["bias"])]
    right = expected(*given, **extras)
    with tilesim.simulated_gpu("h100"):
        found = torch.autograd.grad(multiply(given, **extras).float().sum(), leaves)
    for gradient, wanted in zip(found, torch.autograd.grad(right.sum(), leaves), strict=True):
        torch.testing.assert_close(gradient, wanted, rtol=0.03, atol=0.02 * wanted.abs().max().item())


@pytest.mark.long
def test_the_scaled_kernel_keeps_pace_with_its_twin():
    (m, n, k), fp8 = (2048, 3072, 4096), torch.float8_e4m3fn
    given = torch.empty(m, k, dtype=fp8), torch.empty(n, k, dtype=fp8).T
    scales = {"a_scales": torch.ones(k // 128, m).T, "b_scales": torch.ones(k // 128, n // 128)}
    with tilesim.simulated_gpu("h100", arithmetic=False) as gpu:
        planned = tilegemm.plan(*given, **scales)
        tilegemm.matmul(*given, **scales)
    twin = tilesim.simulate(m=m, n=n, k=k, dtype="fp8-block", epilogue="staged", **planned.columns())
    assert gpu.launches[0].time_us == pytest.approx(twin.time_us, rel=0.05)


@pytest.mark.filterwarnings("ignore:no kernel was launched")
def test_the_scaled_kernel_waits_for_its_loads_from_tmem_before_it_frees_them():
    """Triton 3.9 has been seen to merge such loads across a barrier's wait."""
    given, extras = arguments(*CASES["moe-up-blackwell"][1:3])
    with tilesim.simulated_gpu("b200"):
        extras = problem.Extras(**extras)
        sizes = problem.problem_of(*given, extras)
        out, asked = sizes.new_out(given[0]), config.encode(None, CASES["moe-up-blackwell"][3])
        launcher = launch.launcher_for(sizes, *given[:2], out, asked, extras=extras)
        kernel = launcher.compile(launcher.arguments(*given[:2], out, given[2], None, extras))
    steps = re.findall(r"tcgen05\.ld|tcgen05\.wait::ld|mbarrier\.arrive\.|mbarrier\.try_wait", kernel.asm["ptx"])
    after_loads = {after for step, after in itertools.pairwise(steps) if step == "tcgen05.ld"}
    assert kernel.asm["ttgir"].count("ttng.tmem_load") == 4 and after_loads - {"tcgen05.ld"} == {"tcgen05.wait::ld"}


@pytest.mark.long
def test_torch_compile_keeps_a_fused_call_in_one_graph():
    given, extras = arguments("groups", "bias swiglu rows")
    with tilesim.simulated_gpu("h100", patch_torch=False):
        out = torch.compile(multiply, fullgraph=True, backend="aot_eager")(given, **extras)
    assert_right(out, given, extras)


@pytest.mark.filterwarnings("ignore:no kernel was launched")
@pytest.mark.parametrize(
    ("fused", "change", "cause"),
    [
        ("bias", {"bias": torch.zeros(3)}, r"bias should be \[144\]"),
        ("scales", {"b_scales": None}, "go together"),
        ("scales", {"tile": "128x256x128"}, "N that divides 128"),
        ("swiglu", {"swap_ab": True}, "no swap_ab"),
        ("", {"out_dtype": torch.float16}, "out_dtype"),
        ("", {"rows": torch.zeros(3)}, "rows should be"),
        ("", {"scheduler": print}, "gluon.jit"),
    ],
)
def test_refusals(fused, change, cause):
    given, extras = arguments("dense", fused)
    with tilesim.simulated_gpu("h100"), pytest.raises(tilegemm.GemmError, match=cause):
        multiply(given, **extras | change)

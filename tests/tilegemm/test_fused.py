"""Batches, bias, SwiGLU, fp32 output, gathered rows and block scales, against float64 and under the checker."""

import pytest
import torch

import tilegemm
import tilesim
from fused import CASES, arguments, assert_right, expected, multiply
from helpers import mostly_long
from ttgir.gemms import after_3_6


@pytest.mark.parametrize(
    "name",
    [
        *mostly_long(list(CASES)[:-2], but=("moe-up", "moe-up-blackwell", "moe-up-plain", "batch-swapped")),
        *(pytest.param(name, marks=[after_3_6, pytest.mark.long]) for name in list(CASES)[-2:]),
    ],
)
def test_values(name):
    gpu, kind, fused, config = CASES[name]
    given, extras = arguments(kind, fused)
    with tilesim.simulated_gpu(gpu, check=True, schedules=2, num_sms=4) as simulated:
        out = multiply(given, **extras, **config)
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

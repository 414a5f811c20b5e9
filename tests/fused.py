"""Calls of tilegemm with extras, and their float64 results, for the simulated GPU and for a real one."""

import torch
from torch.nn import functional

import tilegemm

ENDS, FP8 = [70, 70, 150], torch.float8_e4m3fn
# The GPU, the kind of problem, what is fused, and the configuration.
CASES = {
    "moe-up": ("h100", "groups", "scales bias swiglu rows", {"tile": "128x128x128"}),
    "moe-up-blackwell": ("b200", "groups", "scales bias swiglu", {"tile": "128x128x128", "scheduler": "split-k"}),
    "moe-up-plain": ("h100", "groups", "scales bias swiglu rows", {"pipeline": "plain"}),
    "batch-swapped": ("h100", "batch", "bias fp32", {"tile": "64x16x64", "swap_ab": True, "scheduler": "stream-k"}),
    "batch-plain": ("b200", "batch", "bias fp32", {"pipeline": "plain"}),
    "batch-scaled": ("h100", "batch", "scales fp32", {"tile": "64x32x128", "splits": 2}),
    "dense-scaled": ("b200", "dense", "scales", {}),
    "low-scaled": ("b200", "dense", "scales", {"tile": "64x32x128", "stages": 2, "scheduler": "stream-k"}),
    "dense-gathered": ("b200", "dense", "rows swiglu", {}),
    "wide": ("h100", "dense", "bias swiglu", {"tile": "128x192x64"}),
    "wide-blackwell": ("b200", "batch", "bias swiglu fp32", {"tile": "128x192x64", "scheduler": "atomic"}),
    "tall-fp32": ("h100", "groups", "bias fp32", {"tile": "256x128x64"}),
    "ping-pong": ("h100", "dense", "bias swiglu", {"tile": "64x256x64", "pipeline": "ping-pong"}),
    "pair": ("b200", "groups", "bias swiglu", {"tile": "128x256x64", "pair_mma": True}),
    "multicast": ("h100", "batch", "bias", {"tile": "128x64x64", "cluster": "2x1", "swap_ab": True}),
}


def arguments(kind, fused, m=160, n=144, k=272):
    torch.manual_seed(0)
    each, dtype = (3,) * (kind != "dense"), FP8 if "scales" in fused else torch.bfloat16
    a = torch.randn(*each[: kind == "batch"], 50 if "rows" in fused else m, k).to(dtype)
    b = (torch.randn(*each, n, k) / 8).to(dtype).mT
    extras = {
        "bias": {"bias": torch.randn(*each, n)},
        "swiglu": {"swiglu": True},
        "fp32": {"out_dtype": torch.float32},
        "rows": {"rows": torch.randint(50, (m,))},
        "scales": {"a_scales": torch.rand(*a.shape[:-1], 3) + 0.5, "b_scales": torch.rand(*each, 3, 2) + 0.5},
    }
    offsets = [torch.tensor(ENDS, dtype=torch.int32)] * (kind == "groups")
    return [a, b, *offsets], {name: value for word in fused.split() for name, value in extras[word].items()}


def expected(a, b, offsets=None, *, bias=None, rows=None, a_scales=None, b_scales=None, swiglu=False, out_dtype=None):
    a, b, (k, n) = a.double(), b.double(), b.shape[-2:]
    if a_scales is not None:
        a = a * a_scales.repeat_interleave(128, -1)[..., :k]
        b = b * b_scales.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., :k, :n]
    sums = (a if rows is None else a[rows]) @ b + (0 if bias is None else bias.unsqueeze(-2))
    if offsets is not None:
        sums = torch.cat([each[begin:end] for each, begin, end in zip(sums, [0, *ENDS], ENDS, strict=False)])
    return functional.silu(sums[..., ::2]) * sums[..., 1::2] if swiglu else sums


def multiply(given, **keywords):
    return (tilegemm.grouped_matmul if len(given) == 3 else tilegemm.matmul)(*given, **keywords)


def assert_right(out, given, extras):
    right, dtype = expected(*given, **extras), extras.get("out_dtype", torch.bfloat16)
    tolerance = 1e-4 if dtype == torch.float32 and not (out.is_cuda and "a_scales" in extras) else 1e-2
    assert out.dtype == dtype
    torch.testing.assert_close(out[: len(right)].double(), right, rtol=tolerance, atol=tolerance)

"""Seeded operands, and the float64 reference."""

import inspect

import pytest
import torch

import tilesim
from ttgir.kernels.dialect import VERSION

RAGGED = 328, 144, 176  # no multiple of any tile; N and K keep rows 16-byte aligned
after_3_6 = pytest.mark.skipif(VERSION < (3, 8), reason="Gluon has CLC and clusters from Triton 3.8")


def operands(shape=RAGGED, dtype=torch.float16, out_dtype=torch.float16):
    """A, B and a C full of NaN."""
    m, n, k = shape
    generator = torch.Generator().manual_seed(m + n + k)
    a, b = torch.randn(m, k, generator=generator), torch.randn(k, n, generator=generator)
    return a.to(dtype), b.to(dtype), torch.full((m, n), torch.nan, dtype=out_dtype)


def assert_is_product(a, b, c, roundings=1):
    """Within the rounding of the output, and of fp32 sums. A lost k-step is off by about 8."""
    expected = a.double() @ b.double()
    eps = torch.finfo(c.dtype).eps
    slack = 1e-4 + (roundings - 1) * eps * expected.abs().max().item()
    torch.testing.assert_close(c.double(), expected, rtol=eps, atol=slack)


def line_of(module, marker):
    """The one line of a module that has this text."""
    [line] = [i + 1 for i, text in enumerate(inspect.getsource(module).splitlines()) if marker in text]
    return module.__file__, line


def places(violation):
    return {tuple(step.site) for step in violation.steps if step.site}


def finding(launch, gpu="h100", **settings):
    """What a check of the launch raises, if anything."""
    try:
        with tilesim.simulated_gpu(gpu, check=True, **settings):
            launch()
    except tilesim.Violation as violation:
        return violation
    return None

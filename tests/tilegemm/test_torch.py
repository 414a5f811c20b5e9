"""The operators: gradients, torch's own checks of an operator, and `torch.compile`."""

import re

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tilegemm
import tilesim
from helpers import ROOT
from products import Case, assert_rounds, check_gradients, leaves
from ttgir.kernels.dialect import VERSION

CASES = {
    "dense": Case(24, 16, 40),
    "m": Case(40, 16, 24, "m", (5, 0, 27)),
    "k": Case(24, 16, 40, "k", (5, 0, 27), layout="tn"),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
newest_only = pytest.mark.skipif(VERSION < (3, 8), reason="this tests torch's side, which is the same for any Triton")


@pytest.fixture(autouse=True)
def gpu():
    with tilesim.simulated_gpu(patch_torch=False) as gpu:
        yield gpu


@each_case
def test_gradients_match_float64_and_are_zero_for_unused_capacity(case):
    check_gradients(case)


def test_only_the_gradient_that_is_needed_is_computed_and_it_keeps_the_carve_out(gpu):
    a, b, _ = Case(24, 16, 400).operands()
    [a] = leaves(a)
    tilegemm.matmul(a, b, num_sms=2).sum().backward()
    assert_rounds(a.grad, b.double().sum(1).expand(24, 400))
    assert [launch.grid for launch in gpu.launches[1:]] == [2]


def test_unused_rows_can_be_zeroed():
    a, b, offsets = CASES["m"].operands()
    assert_rounds(tilegemm.grouped_matmul(a, b, offsets, zero_unused=True), CASES["m"].reference(a, b).nan_to_num())


def test_writing_to_out_is_seen_by_autograd():
    a, b, _ = CASES["dense"].operands()
    out, [scale] = tilegemm.matmul(a, b), leaves(torch.ones(()))
    scaled = (out * scale).sum()
    tilegemm.matmul(a, b, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        scaled.backward()


@newest_only
@each_case
def test_opcheck(case):
    a, b, offsets = case.operands()
    a, b = a.nan_to_num(), b.nan_to_num()
    results = torch.library.opcheck(torch.ops.tilegemm.matmul, (*leaves(a, b), offsets, "", True))
    out = torch.zeros(case.reference(a, b).shape, dtype=case.dtype)
    results_into = torch.library.opcheck(torch.ops.tilegemm.matmul_into, (out, a, b, offsets))
    assert set(results.values()) == set(results_into.values()) == {"SUCCESS"}


@newest_only
def test_it_compiles_into_one_graph_with_dynamic_sizes(gpu):
    config = tilegemm.Config(tile=(64, 32, 128), num_sms=3)

    def layer(x, experts, offsets, weight, out):
        hidden = tilegemm.grouped_matmul(x, experts, offsets, config=config, zero_unused=True, raster="m")
        tilegemm.matmul(hidden.detach(), weight, out=out, config=tilegemm.Config("static", "64x32x128"))
        return tilegemm.matmul(hidden.relu(), weight)

    compiled, weight = (
        torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True),
        torch.randn(16, 8).bfloat16(),
    )
    for rows in (40, 56):
        a, b, offsets = Case(rows, 16, 24, "m", (5, 0, 27)).operands()
        results = []
        for function in (layer, compiled):
            inputs, out = leaves(a.contiguous(), b.contiguous()), torch.full((rows, 8), torch.nan).bfloat16()
            with torch.compiler.set_stance("fail_on_recompile" if rows == 56 else "default"):
                result = function(*inputs, offsets, weight, out)
            results.append((result, out, *torch.autograd.grad(result.sum(), inputs)))
        torch.testing.assert_close(*results, rtol=0, atol=0)


def test_whoever_watches_torchs_operators_sees_the_call():
    a, b, _ = CASES["dense"].operands()
    traced = make_fx(lambda x, y: tilegemm.matmul(x, y))(a, b)
    assert "tilegemm.matmul" in traced.code
    assert_rounds(tilegemm.matmul(torch._neg_view(a), b), -CASES["dense"].reference(a, b))


def test_a_repeated_call_still_checks_where_its_output_lies():
    a, b = torch.randn(2, 16, 16).bfloat16()
    tilegemm.matmul(a, b, out=torch.empty_like(a))
    with pytest.raises(tilegemm.GemmError, match="same memory as b"):
        tilegemm.matmul(a, b, out=b)


def test_shapes_on_the_meta_device(gpu):
    a, b, offsets = (tensor.to("meta") for tensor in CASES["k"].operands())
    assert tilegemm.grouped_matmul(a, b, offsets).shape == (3, 24, 16) and gpu.launches == []


@newest_only
def test_the_manuals_example_runs_and_it_names_every_field():
    page = (ROOT / "docs/kernel.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert [name for name in tilegemm.Config.__dataclass_fields__ if f"`{name}`" not in page] == []

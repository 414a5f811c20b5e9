"""Sound kernels of every structure match float64 on ragged shapes, and the checker finds nothing in them."""

from functools import partial

import pytest
import torch

import tilesim
from ttgir.gemms import after_3_6, assert_is_product, operands
from ttgir.kernels import blackwell, clusters, hopper, plain

KERNELS = [
    pytest.param("h100", plain.pointers, id="pointers, cp.async and wgmma"),
    pytest.param("b200", plain.pointers, id="pointers and tcgen05"),
    pytest.param("h100", partial(plain.pointers, tile=(32, 32, 32), num_stages=1), id="unpipelined mma.sync"),
    pytest.param("h100", partial(plain.pointers, tile=(128, 128, 32), num_ctas=2), id="tl on two CTAs"),
    pytest.param("b200", partial(plain.pointers, tile=(256, 128, 32), num_ctas=2), id="tl on a pair"),
    pytest.param("b200", partial(plain.pointers, clc=True), id="tl turned into a CLC loop", marks=after_3_6),
    pytest.param("h100", plain.stream_k, id="stream-K"),
    pytest.param("h100", plain.persistent, id="persistent with host descriptors"),
    pytest.param("b200", plain.specialized, id="specialised by the compiler"),
    pytest.param("h100", plain.grouped, id="grouped with device descriptors"),
    pytest.param("h100", hopper.static, id="Gluon with a TMA ring and wgmma"),
    pytest.param("h100", hopper.atomic, id="Gluon with an atomic queue"),
    pytest.param("h100", hopper.copying, id="Gluon with cp.async and A in registers"),
    pytest.param("b200", blackwell.static, id="Gluon with two TMEM stages"),
    pytest.param("b200", blackwell.stealing, id="Gluon with CLC on a padded grid", marks=after_3_6),
    pytest.param("h100", clusters.multicast, id="Gluon with multicast", marks=after_3_6),
    pytest.param("b200", clusters.pairs, id="Gluon with a 2-CTA MMA and CLC", marks=after_3_6),
    pytest.param("b200", partial(clusters.pairs, ctas=4), id="Gluon with two pairs and multicast", marks=after_3_6),
]


@pytest.mark.parametrize(("gpu", "gemm"), KERNELS)
def test_kernel_matches_float64_and_raises_no_alarm(gpu, gemm):
    a, b, c = operands()
    with tilesim.simulated_gpu(gpu, check=True) as device:
        gemm(a, b, c)
    assert_is_product(a, b, c)
    assert device.launches[0].notes[-1] == "No violation in 6 adversarial schedules."


@pytest.mark.parametrize(("gpu", "gemm"), KERNELS)
def test_time_is_the_same_without_arithmetic_and_output_is_untouched(gpu, gemm):
    a, b, c = operands()
    with tilesim.simulated_gpu(gpu, arithmetic=False) as fast:
        gemm(a, b, c)
    assert c.isnan().all()
    with tilesim.simulated_gpu(gpu) as full:
        gemm(a, b, c)
    assert (fast.launches[0].cycles, fast.launches[0].idle_us) == (full.launches[0].cycles, full.launches[0].idle_us)


def test_split_k_in_a_3d_grid_may_round_differently_in_each_schedule():
    a, b, c = operands()
    with tilesim.simulated_gpu("h100", check=True):
        plain.split_k(a, b, c)
    assert_is_product(a, b, c, roundings=3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize(("gpu", "gemm"), [("h100", plain.pointers), ("b200", plain.persistent)])
def test_input_types(gpu, gemm, dtype):
    a, b, c = operands(dtype=dtype, out_dtype=torch.bfloat16)
    with tilesim.simulated_gpu(gpu):
        gemm(a, b, c)
    assert_is_product(a, b, c)


def test_tf32_drops_the_low_bits_of_its_operands():
    a, b, c = operands(dtype=torch.float32, out_dtype=torch.float32)
    with tilesim.simulated_gpu("h100"):
        plain.pointers(a, b, c)
    assert_is_product(*((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b)), c)


@pytest.mark.parametrize("shape", [(1, 1, 1), (65, 3, 33)])
def test_odd_sizes_and_column_major_operands_stay_inside_their_views(shape):
    a, b, _ = operands(shape)
    frame = torch.full((shape[0] + 2, shape[1] + 2), 7.0, dtype=torch.float16)
    with tilesim.simulated_gpu("h100", check=True):
        plain.pointers(a.T.contiguous().T, b.T.contiguous().T, frame[1:-1, 1:-1])
    assert_is_product(a, b, frame[1:-1, 1:-1])
    assert (frame[[0, -1]] == 7).all() and (frame[:, [0, -1]] == 7).all()


def test_batched_epilogue_with_bias_gelu_and_row_sums():
    a, b, _ = operands((2 * 70, 80, 48))
    a, b = a.view(2, 70, 48), torch.stack([b, -b])
    bias, c, norms = torch.linspace(-1, 1, 80), torch.empty(2, 70, 80), torch.zeros(2, 70)
    with tilesim.simulated_gpu("h100", check=True):
        plain.fused_kernel[2, 2, 2](a, b, bias, c, norms, 70, 80, 48, (48, 1), (80, 1), 64)
    expected = torch.nn.functional.gelu(a.double() @ b.double() + bias)
    torch.testing.assert_close(c.double(), expected, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(norms.double(), (expected**2).sum(-1), rtol=1e-5, atol=0)


@after_3_6
def test_a_reduction_crosses_the_ctas_of_a_cluster():
    x = torch.arange(1.0, 1 + 3 * 512).view(3, 512)
    y = torch.empty_like(x)
    with tilesim.simulated_gpu("h100", check=True):
        clusters.normalise_kernel[(3,)](x, y, 512, num_ctas=4)
    torch.testing.assert_close(y, x / x.sum(1, keepdim=True))


@after_3_6
def test_inline_assembly_runs_in_every_cta_of_a_cluster():
    words, out = torch.tensor([5, 7], dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    with tilesim.simulated_gpu(check=True):
        clusters.own_word_kernel[(1,)](words, out, num_ctas=2)
    assert out.tolist() == [5, 7]

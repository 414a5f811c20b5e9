"""Inline PTX that only computes, tensors inside a reduction's function, and im2col."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import tilesim
from ttgir.gemms import after_3_6


@triton.jit
def apply(x, out, CODE: tl.constexpr, REGISTERS: tl.constexpr, PACK: tl.constexpr):
    at = tl.arange(0, 512)
    found = tl.inline_asm_elementwise(CODE, REGISTERS, [tl.load(x + at)], out.dtype.element_ty, True, PACK)
    tl.store(out + at, found)


TO_FP4 = "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, 0f3F800000, $1; cvt.u32.u8 $0, b; }"
CHOOSE = "{ .reg .pred p; setp.lt.s32 p, $1, 0; mov.b32 $0, $1; @p neg.s32 $0, $1; }"
SWAP = "{ .reg .b16 low, high; mov.b32 {low, high}, $1; mov.b32 $0, {high, low}; }"


@pytest.mark.parametrize(
    ("code", "registers", "dtype", "given", "expected"),
    [
        (TO_FP4, "=r,f", torch.float32, [0.25, 2.5, -5, 99], [0x20, 0x24, 0x2E, 0x27]),
        (CHOOSE, "=r,r", torch.int32, [-3, 4, 0, -1], [3, 4, 0, 1]),
        ("prmt.b32 $0, $1, 0, 0x4401;", "=r,r", torch.int32, [0x1234, 1, 256, 0], [0x3412, 256, 1, 0]),
        ("min.NaN.f32 $0, $1, 0f40000000;", "=f,f", torch.float32, [1, 3, math.nan, -1.0], [1, 2, math.nan, -1]),
        (SWAP, "=r,r", torch.float16, [1, 2, 3, 4], [2, 1, 4, 3]),
        ("fma.rn.bf16x2 $0, $1, $1, $1;", "=r,r", torch.bfloat16, [1, 2, 3, -4], [2, 6, 12, 12]),
    ],
)
def test_inline_ptx(code, registers, dtype, given, expected):
    x, out = torch.tensor(given * 128, dtype=dtype), torch.zeros(512, dtype=torch.int32 if code == TO_FP4 else dtype)
    with tilesim.simulated_gpu("b200"):
        apply[(1,)](x, out, code, registers, 4 // x.element_size())
    torch.testing.assert_close(out, torch.tensor(expected * 128, dtype=out.dtype), rtol=0, atol=0, equal_nan=True)


@triton.jit
def both_least(a1, b1, a2, b2):
    return tl.minimum(tl.join(a1, b1), tl.join(a2, b2)).split()


@triton.jit
def extremes(x, out):
    rows = tl.arange(0, 8)
    values = tl.load(x + rows[:, None] * 32 + tl.arange(0, 32))
    least, negated = tl.reduce((values, -values), 1, both_least)
    tl.store(out + rows, -negated - least)


def test_a_reduction_whose_function_builds_tensors():
    x, out = torch.randn(8, 32), torch.zeros(8)
    with tilesim.simulated_gpu():
        extremes[(1,)](x, out)
    assert torch.equal(out, x.amax(1) - x.amin(1))


@gluon.jit
def tap(image, out, DY: gl.constexpr, DX: gl.constexpr):
    slot, landed = gl.allocate_shared_memory(gl.float16, [32, 64], image.layout), mbarrier.allocate_mbarrier()
    mbarrier.init(landed, count=1)
    mbarrier.expect(landed, 32 * 128)
    tma.async_load_im2col(image, [0, -1, -1, 0], [DY, DX], landed, slot)
    mbarrier.wait(landed, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    pixels, channels = gl.arange(0, 32, gl.SliceLayout(1, layout)), gl.arange(0, 64, gl.SliceLayout(0, layout))
    gl.store(out + pixels[:, None] * 64 + channels[None, :], slot.load(layout))


@after_3_6
def test_im2col_gives_one_tap_of_a_padded_3x3_convolution_over_two_images():
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptorIm2Col

    images, out = torch.randn(2, 4, 4, 64).half(), torch.zeros(32, 64).half()
    box = {"element_strides": [1] * 4, "pixel_box_lower_corner": [-1, -1], "pixel_box_upper_corner": [-1, -1]}
    shared = gl.NVMMASharedLayout.get_default_for([32, 64], gl.float16)
    with tilesim.simulated_gpu(check=True):
        tap[(1,)](TensorDescriptorIm2Col.from_tensor(images, [32, 64], shared, padding="zero", **box), out, 0, 2)
    assert torch.equal(out, torch.nn.functional.pad(images, (0, 0, 1, 1, 1, 1))[:, :4, 2:].reshape(32, 64))

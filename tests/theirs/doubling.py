"""A CuTe DSL kernel of our own, on tensors that come through DLPack. With an argument, its grid is one CTA short."""

import sys

import cutlass
import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack

THREADS = 64


@cute.kernel
def double(x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32):
    column, row = cute.arch.block_idx()[0] * THREADS + cute.arch.thread_idx()[0], cute.arch.block_idx()[1]
    if column < x.shape[1]:
        y[row, column] = x[row, column] * factor


@cute.jit
def launch(x: cute.Tensor, y: cute.Tensor, factor: cutlass.Float32, lacking: cutlass.Constexpr):
    grid = cute.ceil_div(x.shape[1], THREADS) - lacking, x.shape[0], 1
    double(x, y, factor).launch(grid=grid, block=(THREADS, 1, 1))


def pair(*shape):
    return [from_dlpack(torch.empty(shape, device="cuda")).mark_layout_dynamic() for _ in range(2)]


compiled = cute.compile(launch, *pair(2, 64), 2.0, len(sys.argv) - 1)
compiled(*pair(3, 200), 2.0)

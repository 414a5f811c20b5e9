"""One GEMM in which each argument plants a slowdown."""

import torch
import triton
import triton.language as tl


@triton.jit
def gemm(
    a, b, c, scales, M, N, K, lda, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, FAULT: tl.constexpr
):  # fmt: skip
    tiles_m, tiles_n, tile = M // BM, N // BN, tl.program_id(0)
    if tile >= tiles_m * tiles_n:
        return
    row, column, steps = tile // tiles_n, tile % tiles_n, K // BK
    if FAULT == "triangle":
        steps = (row + 1) * steps // tiles_m
    rows, columns, ks = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.arange(0, BK)
    left, right = a + rows[:, None] * lda + ks, b + columns[None, :] * lda + ks[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        x, y = tl.load(left + step * BK), tl.load(right + step * BK)
        if FAULT == "scales":
            acc += tl.dot(x, y) * tl.load(scales + step * M + rows)[:, None]  # a scale for each k-step
        elif FAULT == "arithmetic":
            acc += tl.sin(tl.exp(tl.dot(x, y)))  # heavy work in the loop
        else:
            acc = tl.dot(x, y, acc)
    if FAULT == "epilogue":
        acc = tl.erf(tl.log(tl.exp(acc) + 1))  # heavy work after it
    tl.store(c + rows[:, None] * N + columns, acc)


def run(shape, fault="", tile=(128, 128, 64), padding=0, grid_factor=1, **options):
    m, n, k = shape
    a, b, c = (torch.empty(size, dtype=torch.float16) for size in ((m, k + padding), (n, k + padding), (m, n)))
    grid = (m // tile[0] * (n // tile[1]) * grid_factor,)
    gemm[grid](a, b, c, torch.empty(k // tile[2], m), m, n, k, k + padding, *tile, fault, **options)

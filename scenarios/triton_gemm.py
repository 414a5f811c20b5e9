"""A plain Triton GEMM of the kind that compilers generate: a CTA for each tile, and loads through pointers.

tilesim exec scenarios/triton_gemm.py --check
tilesim validate timings.csv --kernel scenarios/triton_gemm.py:launch --plot errors.png
"""

import math

import torch
import triton
import triton.language as tl

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "fp8": torch.float8_e4m3fn}
LONGEST_RUN = 16  # elements; no load is wider


@triton.jit
def wrapped(indices, size, RUN: tl.constexpr):
    """Indices past the edge start again at 0, so loads need no mask. They stay in aligned runs of `RUN`."""
    return tl.max_contiguous(tl.multiple_of(indices % size, RUN), RUN)


@triton.jit
def gemm(
    a,
    b,
    c,
    sizes,
    a_strides,
    b_strides,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP_M: tl.constexpr,
    RUN_M: tl.constexpr,
    RUN_N: tl.constexpr,
    RAGGED_K: tl.constexpr,
    ONE_STEP: tl.constexpr,
):
    m, n, k = sizes
    # A group is GROUP_M rows of tiles, or what is left, and is walked column by column.
    group_tiles = GROUP_M * tl.cdiv(n, BN)
    top = tl.program_id(0) // group_tiles * GROUP_M
    place = tl.program_id(0) % group_tiles
    height = tl.minimum(tl.cdiv(m, BM) - top, GROUP_M)
    rows = (top + place % height) * BM + tl.arange(0, BM)
    columns = place // height * BN + tl.arange(0, BN)

    depths = tl.arange(0, BK)
    a_tile = a + (wrapped(rows, m, RUN_M)[:, None] * a_strides[0] + depths[None, :] * a_strides[1])
    b_tile = b + (depths[:, None] * b_strides[0] + wrapped(columns, n, RUN_N)[None, :] * b_strides[1])
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, BK if ONE_STEP else k, BK):  # a single step needs no ring, as where k is a constant
        if RAGGED_K:
            left = tl.load(a_tile, mask=depths[None, :] < k - done, other=0.0)
            right = tl.load(b_tile, mask=depths[:, None] < k - done, other=0.0)
        else:
            left, right = tl.load(a_tile), tl.load(b_tile)
        total = tl.dot(left, right, total)
        a_tile += BK * a_strides[1]
        b_tile += BK * b_strides[0]

    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + (rows[:, None] * n + columns[None, :]), total.to(c.dtype.element_ty), mask=inside)


def matmul(a, b, tile=(128, 128, 64), stages=3, num_warps=4, group_m=8):
    """Sizes and strides are run-time arguments, so a configuration is compiled once for most shapes."""
    (m, k), n, (bm, bn, bk) = a.shape, b.shape[1], tile
    if max(m * k, k * n, m * n) > 2**31:
        raise ValueError(f"{m}x{n}x{k} has a matrix of over 2^31 elements, and offsets have 32 bits")
    c = torch.empty(m, n, dtype=torch.bfloat16 if a.element_size() == 1 else a.dtype, device=a.device)
    runs = math.gcd(m, bm, LONGEST_RUN), math.gcd(n, bn, LONGEST_RUN)
    gemm[(triton.cdiv(m, bm) * triton.cdiv(n, bn),)](
        a, b, c, (m, n, k), a.stride(), b.stride(), *tile, group_m, *runs, k % bk != 0, k <= bk,
        num_stages=stages, num_warps=num_warps,
    )  # fmt: skip
    return c


def operands(m, n, k, layout="kk", dtype="bf16"):
    """`layout` names the contiguous axis of A, and then of B."""
    if layout not in ("kk", "kn", "mk", "mn"):
        raise ValueError(f"layout is kk, kn, mk or mn, not {layout!r}")

    def matrix(rows, columns, is_row_major):
        values = torch.randn((rows, columns) if is_row_major else (columns, rows), device="cuda").to(DTYPES[dtype])
        return values if is_row_major else values.T

    return matrix(m, k, layout[0] == "k"), matrix(k, n, layout[1] == "n")


def launch(m, n, k, tile="128x128x64", stages=3, num_warps=4, group_m=8, layout="kk", dtype="bf16"):
    """One row of a table."""
    return matmul(*operands(m, n, k, layout, dtype), tuple(map(int, tile.split("x"))), stages, num_warps, group_m)


if __name__ == "__main__":
    torch.manual_seed(0)
    a, b = operands(400, 272, 208, "kn", "fp16")
    print(f"largest error: {(matmul(a, b).float() - a.float() @ b.float()).abs().max():.3f}")

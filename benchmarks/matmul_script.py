"""A script of the kind of Triton's matmul tutorial: an autotuned kernel, a test, and a benchmark over 31 sizes in fp16
and fp8. It has that tutorial's configurations and sizes.

Usage: time tilesim exec benchmarks/matmul_script.py. Run it twice, so that the second run compiles nothing.
"""

import torch
import triton
import triton.language as tl

# BM, BN, BK, stages and warps.
CONFIGS = [
    *[(128, 256, 64, 3, 8), (64, 256, 32, 4, 4), (128, 128, 32, 4, 4), (128, 64, 32, 4, 4), (64, 128, 32, 4, 4)],
    *[(128, 32, 32, 4, 4), (64, 32, 32, 5, 2), (32, 64, 32, 5, 2), (128, 256, 128, 3, 8), (256, 128, 128, 3, 8)],
    *[(256, 64, 128, 4, 4), (64, 256, 128, 4, 4), (128, 128, 128, 4, 4), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4)],
    (128, 32, 64, 4, 4),
]


@triton.autotune(
    [triton.Config({"BM": m, "BN": n, "BK": k}, warps, stages) for m, n, k, stages, warps in CONFIGS], ["M", "N", "K"]
)
@triton.jit
def kernel(a, b, c, M, N, K, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    strip, place = tl.program_id(0) // (8 * tl.cdiv(N, BN)), tl.program_id(0) % (8 * tl.cdiv(N, BN))
    height = min(8, tl.cdiv(M, BM) - 8 * strip)
    rows, columns = (8 * strip + place % height) * BM + tl.arange(0, BM), place // height * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    a += rows[:, None] % M * K + ks
    b += ks[:, None] * b_k + columns % N * b_n
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        left = K - step * BK
        total = tl.dot(tl.load(a, ks[None, :] < left, 0.0), tl.load(b, ks[:, None] < left, 0.0), total)
        a += BK
        b += BK * b_k
    tl.store(c + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device, dtype=torch.float16)
    kernel[lambda meta: (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)](a, b, c, m, n, k, *b.stride())
    return c


a, b = torch.rand(2, 512, 512, device="cuda", dtype=torch.float16) - 0.5
torch.testing.assert_close(matmul(a, b), a @ b, atol=1e-2, rtol=0)
for dtype in (torch.float16, torch.float8_e5m2):
    for size in range(256, 4097, 128):
        a, b = torch.randn(2, size, size, device="cuda", dtype=torch.float16).to(dtype)
        b = b if dtype == torch.float16 else b.T
        if dtype == torch.float16:
            triton.testing.do_bench(lambda a=a, b=b: a @ b)
        ms = triton.testing.do_bench(lambda a=a, b=b: matmul(a, b))
        print(dtype, size, f"{2e-9 * size**3 / ms:.0f} simulated TFLOP/s", kernel.best_config.kwargs, flush=True)

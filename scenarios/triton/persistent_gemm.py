"""A persistent GEMM in plain Triton, written as for a real GPU.

tilesim exec scenarios/triton/persistent_gemm.py --gpu b200 --check
"""

import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def gemm(a, b, c, M, N, K, SPECIALIZE: tl.constexpr):
    BM: tl.constexpr = c.block_shape[0]
    BN: tl.constexpr = c.block_shape[1]
    BK: tl.constexpr = a.block_shape[1]
    tiles_m = tl.cdiv(M, BM)
    tiles = tiles_m * tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=SPECIALIZE):
        row, col = tile % tiles_m * BM, tile // tiles_m * BN
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            total = tl.dot(a.load([row, step * BK]), b.load([step * BK, col]), total)
        c.store([row, col], total.to(c.dtype))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)
    blocks = (a, [128, 64]), (b, [64, 256]), (c, [128, 256])
    gpu = torch.cuda.get_device_properties("cuda")
    grid = (min(gpu.multi_processor_count, triton.cdiv(m, 128) * triton.cdiv(n, 256)),)
    gemm[grid](*(TensorDescriptor.from_tensor(*pair) for pair in blocks), m, n, k, gpu.major == 10, num_warps=8)
    return c


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 520
    torch.manual_seed(0)
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.float16) for _ in range(2))
    c = matmul(a, b)
    if size <= 1024:
        print(f"largest error: {(c.float() - a.float() @ b.float()).abs().max():.3f}")

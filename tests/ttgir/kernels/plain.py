"""GEMMs in plain `tl`. Each launcher computes `c = a @ b`."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def tile_sum(a, b, rows, cols, M, N, K, k_begin, k_end, a_strides, b_strides, BK: tl.constexpr):
    ks = k_begin * BK + tl.arange(0, BK)
    a += rows[:, None] * a_strides[0] + ks[None, :] * a_strides[1]
    b += ks[:, None] * b_strides[0] + cols[None, :] * b_strides[1]
    total = tl.zeros((rows.shape[0], cols.shape[0]), tl.float32)
    for step in range(k_end - k_begin):
        left = K - step * BK
        x = tl.load(a, (rows[:, None] < M) & (ks[None, :] < left), 0.0)
        y = tl.load(b, (ks[:, None] < left) & (cols[None, :] < N), 0.0)
        total = tl.dot(x, y, total)
        a += BK * a_strides[1]
        b += BK * b_strides[0]
    return total


@triton.jit
def pointer_kernel(a, b, c, M, N, K, a_strides, b_strides, ldc, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, cols = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tile_sum(a, b, rows, cols, M, N, K, 0, tl.cdiv(K, BK), a_strides, b_strides, BK)
    tl.store(c + rows[:, None] * ldc + cols[None, :], total, (rows[:, None] < M) & (cols[None, :] < N))


def pointers(a, b, c, tile=(64, 64, 32), **options):
    (m, k), n = a.shape, b.shape[1]
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    pointer_kernel[grid](a, b, c, m, n, k, a.stride(), b.stride(), c.stride(0), *tile, **options)


@triton.jit
def split_k_kernel(a, b, c, M, N, K, a_strides, b_strides, ldc, B: tl.constexpr):
    rows, cols = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    steps = tl.cdiv(K, B)
    share = tl.cdiv(steps, tl.num_programs(2))
    first = tl.program_id(2) * share
    if first >= steps:
        return
    total = tile_sum(a, b, rows, cols, M, N, K, first, min(first + share, steps), a_strides, b_strides, B)
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tl.atomic_add(c + rows[:, None] * ldc + cols[None, :], total, inside, sem="relaxed")


def split_k(a, b, c):
    (m, k), n = a.shape, b.shape[1]
    c.zero_()
    split_k_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64), 3](a, b, c, m, n, k, a.stride(), b.stride(), c.stride(0), 64)


@triton.jit
def stream_k_kernel(a, b, c, partials, flags, M, N, K, a_strides, b_strides, ldc, B: tl.constexpr, SEM: tl.constexpr):
    """Whoever has a tile's first k-step waits for the later pieces and stores the tile."""
    me, steps, tiles_n = tl.program_id(0), tl.cdiv(K, B), tl.cdiv(N, B)
    work = tl.cdiv(M, B) * tiles_n * steps
    share = tl.cdiv(work, tl.num_programs(0))
    at, end = me * share, min(me * share + share, work)
    square = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    while at < end:
        tile, first = at // steps, at % steps
        last = min(steps, first + end - at)
        rows, cols = tile // tiles_n * B + tl.arange(0, B), tile % tiles_n * B + tl.arange(0, B)
        total = tile_sum(a, b, rows, cols, M, N, K, first, last, a_strides, b_strides, B)
        if first > 0:
            tl.store(partials + me * B * B + square, total)
            tl.debug_barrier()
            tl.atomic_xchg(flags + me, 1, sem=SEM)
        else:
            for peer in range(me + 1, (tile * steps + steps - 1) // share + 1):
                while tl.atomic_cas(flags + peer, 1, 1) != 1:
                    pass
                total += tl.load(partials + peer * B * B + square)
            tl.store(c + rows[:, None] * ldc + cols[None, :], total, (rows[:, None] < M) & (cols[None, :] < N))
        at += last - first


def stream_k(a, b, c, workers=7, sem="release"):
    (m, k), n = a.shape, b.shape[1]
    partials, flags = torch.empty(workers, 64, 64), torch.zeros(workers, dtype=torch.int32)
    stream_k_kernel[(workers,)](a, b, c, partials, flags, m, n, k, a.stride(), b.stride(), c.stride(0), 64, sem)


@triton.jit
def persistent_kernel(a, b, c, M, N, K, SPECIALIZE: tl.constexpr):
    """B is given as N x K. The tile leaves in two halves."""
    BM: tl.constexpr = a.block_shape[0]
    BN: tl.constexpr = b.block_shape[0]
    BK: tl.constexpr = a.block_shape[1]
    tiles_m = tl.cdiv(M, BM)
    tiles = tiles_m * tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=SPECIALIZE):
        row, col = tile % tiles_m * BM, tile // tiles_m * BN
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            total = tl.dot(a.load([row, step * BK]), b.load([col, step * BK]).T, total)
        left, right = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([row, col], left.to(c.dtype))
        c.store([row, col + BN // 2], right.to(c.dtype))


def persistent(a, b, c, specialize=False, workers=2, **options):
    (m, k), n = a.shape, b.shape[1]
    blocks = (a, [128, 64]), (b.T.contiguous(), [128, 64]), (c, [128, 64])
    descriptors = [TensorDescriptor.from_tensor(*pair) for pair in blocks]
    persistent_kernel[(workers,)](*descriptors, m, n, k, specialize, **options)


def specialized(a, b, c):
    persistent(a, b, c, specialize=True)


@triton.jit
def grouped_kernel(table, num_groups, N, K, B: tl.constexpr):
    """Each row of `table` holds a group's addresses of A, B and C, and its M. Descriptors are made on the device."""
    tile, passed = tl.program_id(0), 0
    for group in range(num_groups):
        entry = table + 4 * group
        M = tl.load(entry + 3).to(tl.int32)
        tiles = tl.cdiv(M, B) * tl.cdiv(N, B)
        if tile < passed + tiles:
            a = tl.make_tensor_descriptor(tl.load(entry).to(tl.pointer_type(tl.float16)), [M, K], [K, 1], [B, B])
            b = tl.make_tensor_descriptor(tl.load(entry + 1).to(tl.pointer_type(tl.float16)), [K, N], [N, 1], [B, B])
            c = tl.make_tensor_descriptor(tl.load(entry + 2).to(tl.pointer_type(tl.float16)), [M, N], [N, 1], [B, B])
            while tile < passed + tiles:
                row, col = (tile - passed) // tl.cdiv(N, B) * B, (tile - passed) % tl.cdiv(N, B) * B
                total = tl.zeros((B, B), tl.float32)
                for k in range(0, K, B):
                    total = tl.dot(a.load([row, k]), b.load([k, col]), total)
                c.store([row, col], total.to(tl.float16))
                tile += tl.num_programs(0)
        passed += tiles


def grouped(a, b, c):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))
    sizes = [70, 0, a.shape[0] - 70]
    groups = zip(a.split(sizes), c.split(sizes), strict=True)
    table = torch.tensor([[x.data_ptr(), b.data_ptr(), z.data_ptr(), len(x)] for x, z in groups])
    grouped_kernel[(3,)](table, len(sizes), b.shape[1], b.shape[0], 64)


@triton.jit
def fused_kernel(a, b, bias, c, norms, M, N, K, a_strides, b_strides, B: tl.constexpr):
    """A batch of `gelu(a @ b + bias)`, and the sum of squares of each row."""
    batch = tl.program_id(2)
    rows, cols = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    x = tile_sum(a + batch * M * K, b + batch * K * N, rows, cols, M, N, K, 0, tl.cdiv(K, B), a_strides, b_strides, B)
    x += tl.load(bias + cols, cols < N, 0.0)[None, :]
    x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    tl.store(c + (batch * M + rows[:, None]) * N + cols[None, :], x, (rows[:, None] < M) & (cols[None, :] < N))
    tl.atomic_add(norms + batch * M + rows, tl.sum(x * x, 1), rows < M)


@triton.jit
def integer_kernel(a, b, c, B: tl.constexpr):
    square = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    tl.store(c + square, tl.dot(tl.load(a + square), tl.load(b + square)))

"""Block-scaled GEMMs, and the operands that they take."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FORMATS = {"mxfp8": ("e4m3", 32), "mxfp4": ("e2m1", 32), "nvfp4": ("e2m1", 16)}


def operand(rows, k, dtype):
    """Its bytes, its scales, and the values that they stand for."""
    element, block = FORMATS[dtype]
    codes = torch.randint(16, (rows, k))
    data = FP4[codes].to(torch.float8_e4m3fn) if element == "e4m3" else (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    exponents = torch.randint(-2, 3, (rows, k // block))
    scales = (1.5 * 2.0**exponents).to(torch.float8_e4m3fn) if dtype == "nvfp4" else (exponents + 127).byte()
    factors = scales.float() if dtype == "nvfp4" else 2.0**exponents
    return data, scales, FP4[codes] * factors.repeat_interleave(block, 1)


def in_atoms(scales):
    """As `tcgen05.cp` takes them: 512 bytes for each 128 rows by 4 scales."""
    rows, count = scales.shape
    return scales.view(rows // 128, 4, 32, count // 4, 4).permute(0, 3, 2, 1, 4).reshape(1, rows // 128, -1, 2, 256)


@triton.jit
def _from_atoms(atoms, ROWS: tl.constexpr, COUNT: tl.constexpr):
    return atoms.reshape(ROWS // 128, COUNT // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)


@triton.jit
def by_tma(a, sfa, b, sfb, c, m, k, A: tl.constexpr, B: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    HEIGHT: tl.constexpr = c.block_shape[0]
    WIDTH: tl.constexpr = c.block_shape[1]
    COUNT: tl.constexpr = DEPTH // BLOCK
    row, column = tl.program_id(0) % (m // HEIGHT), tl.program_id(0) // (m // HEIGHT)
    acc = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for step in range(k // DEPTH):
        left, right = a.load([row * HEIGHT, step * a.block_shape[1]]), b.load([column * WIDTH, step * b.block_shape[1]])
        of_a = _from_atoms(sfa.load([0, row * (HEIGHT // 128), step * (COUNT // 4), 0, 0]), HEIGHT, COUNT)
        of_b = _from_atoms(sfb.load([0, column * (WIDTH // 128), step * (COUNT // 4), 0, 0]), WIDTH, COUNT)
        acc = tl.dot_scaled(left, of_a, A, right.T, of_b, B, acc)
    c.store([row * HEIGHT, column * WIDTH], acc.to(c.dtype))


def multiply(m, n, k, types, tile=(128, 128, 128), stages=3, out=torch.float32):
    """Gives the kernel's product, and a function for the right one."""
    (a, sfa, left), (b, sfb, right) = operand(m, k, types[0]), operand(n, k, types[1])
    (height, width, depth), block, c = tile, FORMATS[types[0]][1], torch.zeros(m, n, dtype=out)
    maps = []
    for data, scales, rows in ((a, sfa, height), (b, sfb, width)):
        maps.append(TensorDescriptor.from_tensor(data, [rows, depth * data.shape[1] // k]))
        maps.append(TensorDescriptor.from_tensor(in_atoms(scales), [1, rows // 128, depth // block // 4, 2, 256]))
    elements, grid = [FORMATS[each][0] for each in types], (m // height * (n // width),)
    out = TensorDescriptor.from_tensor(c, [height, width])
    by_tma[grid](*maps, out, m, k, *elements, block, depth, num_stages=stages)
    return c, lambda: left @ right.T


@triton.jit
def promoted(a, sfa, b, sfb, c, M: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """fp8 with a scale for each 128 of a row of A, and for each 128 x 128 of B."""
    row, column = tl.program_id(0) % (M // BM), tl.program_id(0) // (M // BM)
    rows, columns, ks = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.arange(0, 128)
    left, right = a + rows[:, None] * K + ks, b + columns[None, :] * K + ks[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in tl.range(K // 128, num_stages=4):
        scale = tl.load(sfa + step * M + rows) * tl.load(sfb + column * BN // 128 * (K // 128) + step)
        acc += tl.dot(tl.load(left + 128 * step), tl.load(right + 128 * step)) * scale[:, None]
    tl.store(c + rows[:, None] * (tl.num_programs(0) // (M // BM) * BN) + columns, acc)


def multiply_promoted(m, n, k, tile=(64, 128)):
    a, b = (torch.randint(-3, 4, (rows, k)).to(torch.float8_e4m3fn) for rows in (m, n))
    sfa, sfb = (2.0 ** torch.randint(-1, 1, size) for size in ((k // 128, m), (n // 128, k // 128)))
    c = torch.zeros(m, n, dtype=torch.bfloat16)
    promoted[(m // tile[0] * (n // tile[1]),)](a, sfa, b, sfb, c, m, k, *tile, num_stages=4)

    def right():
        left = a.float() * sfa.T.repeat_interleave(128, 1)
        return left @ (b.float() * sfb.repeat_interleave(128, 0).repeat_interleave(128, 1)).T

    return c, right


@triton.jit
def gated(a, b, bias, c, M: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """SwiGLU of neighbouring columns, after a bias."""
    row, column = tl.program_id(0) % (M // BM), tl.program_id(0) // (M // BM)
    rows, columns, ks = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.arange(0, 64)
    left, right = a + rows[:, None] * K + ks, b + columns[None, :] * K + ks[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(K // 64):
        acc = tl.dot(tl.load(left + 64 * step), tl.load(right + 64 * step), acc)
    gate, up = (acc + tl.load(bias + columns)).reshape(BM, BN // 2, 2).split()
    width = tl.num_programs(0) // (M // BM) * (BN // 2)
    tl.store(c + rows[:, None] * width + column * (BN // 2) + tl.arange(0, BN // 2), gate * tl.sigmoid(gate) * up)


def multiply_gated(m, n, k, tile=(128, 128)):
    a, b, bias = (torch.randn(*size).bfloat16() / 4 for size in ((m, k), (n, k), (n,)))
    c = torch.zeros(m, n // 2, dtype=torch.bfloat16)
    gated[(m // tile[0] * (n // tile[1]),)](a, b, bias, c, m, k, *tile, num_stages=3)

    def right():
        sums = a.float() @ b.float().T + bias
        return torch.nn.functional.silu(sums[:, ::2]) * sums[:, 1::2]

    return c, right

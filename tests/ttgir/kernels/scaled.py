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

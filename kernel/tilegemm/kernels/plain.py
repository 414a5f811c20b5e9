"""Kernels in plain Triton, for any GPU and any strides."""

import triton
import triton.language as tl

from tilegemm.kernels.fused import Fused, bias_of, scales_at, swiglu
from tilegemm.kernels.space import SEARCH_WIDTH, Space, count_work, work_at


@triton.jit(do_not_specialize=Space._fields)
def plain_gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    c_strides: tl.tuple,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    index: tl.tuple,
    fused: Fused,
    offsets: tl.tensor,
    groups: tl.tensor,
    capacity: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    k_steps: tl.tensor,
    along_m: tl.tensor,
    swizzle: tl.tensor,
    num_ids: tl.tensor,
    V: tl.constexpr,
) -> None:
    """One CTA for each tile id. Each matrix has a leading stride, which is that of a group or 0.

    `index` has the rows of A to gather, and how many A has.
    """
    space = Space(offsets, groups, capacity, rows, columns, k_steps, along_m, swizzle, num_ids)
    idx, lanes = tl.program_id(0), tl.arange(0, SEARCH_WIDTH)
    if idx >= count_work(space, lanes, V):
        return
    work = work_at(space, idx, lanes, V)
    row, column, group = work.m * V.tile_m, work.n * V.tile_n, work.group.to(tl.int64)
    first_k = 0
    if V.axis == "m":
        row, m = row + work.begin, work.end
    elif V.axis == "k":
        first_k, k = work.begin, work.end

    # Offsets are 64-bit, since a tensor may have over 2**31 elements.
    down, across, deep = tl.arange(0, V.tile_m), tl.arange(0, V.tile_n), tl.arange(0, V.tile_k)
    wide_down, wide_across = (row + down).to(tl.int64)[:, None], (column + across).to(tl.int64)[None, :]
    has_row, has_column = (down < m - row)[:, None], (across < n - column)[None, :]
    sources = tl.minimum(row + down, m - 1)
    if V.gathers:
        sources = tl.minimum(tl.maximum(tl.load(index[0] + sources), 0), index[1] - 1)
    a += group * a_strides[0] + sources.to(tl.int64)[:, None] * a_strides[1]
    b += group * b_strides[0] + wide_across * b_strides[2]
    acc = tl.zeros([V.tile_m, V.tile_n], tl.float32)
    for step in range(work.k_steps):
        at = first_k + step * V.tile_k
        wide_deep, has_k = (at + deep).to(tl.int64), deep < k - at
        x = tl.load(a + wide_deep[None, :] * a_strides[2], has_row & has_k[None, :], other=0.0)
        y = tl.load(b + wide_deep[:, None] * b_strides[1], has_k[:, None] & has_column, other=0.0)
        if V.is_scaled:
            of_rows, of_block = scales_at(fused, group, sources, column, step)
            acc += tl.dot(x, y) * (tl.load(of_rows) * tl.load(of_block))[:, None]
        else:
            acc = tl.dot(x, y, acc)
    if V.has_bias:
        acc += bias_of(fused, group, column + across)[None, :]
    if V.swiglu:
        acc, wide_across = swiglu(acc), (column // 2 + tl.arange(0, V.tile_n // 2)).to(tl.int64)[None, :]
        has_column = wide_across < n // 2
    c += group * c_strides[0] + wide_down * c_strides[1] + wide_across * c_strides[2]
    tl.store(c, acc.to(c.dtype.element_ty), has_row & has_column)


@triton.jit(do_not_specialize=["last_end", "capacity"])
def zero_unused_rows(c: tl.tensor, last_end: tl.tensor, capacity: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Clears a contiguous C from the end of the last group on."""
    used = tl.minimum(tl.maximum(tl.load(last_end), 0), capacity)
    begin, end = used.to(tl.int64) * n, tl.cast(capacity, tl.int64) * n
    for first in range(begin + tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(c + at, 0.0, at < end)

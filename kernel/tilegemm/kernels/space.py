"""Tile ids: how many are real, and which part of the output each one means. Plain Triton, which Gluon can call too."""

from typing import NamedTuple

import triton
import triton.language as tl

SEARCH_WIDTH = tl.constexpr(128)  # groups looked at in one step


class Space(NamedTuple):
    """In the problem's terms: `rows` and `columns` count work tiles, and `capacity` is the length of the grouped axis.

    Groups along M have their own `rows`, and groups along K their own `k_steps`.
    """

    offsets: tl.tensor
    groups: tl.tensor
    capacity: tl.tensor
    rows: tl.tensor
    columns: tl.tensor
    k_steps: tl.tensor
    along_m: tl.tensor
    swizzle: tl.tensor
    num_ids: tl.tensor


class Work(NamedTuple):
    """K-steps `k_begin` up to `k_end` of tile `idx`, whose group lies from `begin` up to `end` on the grouped axis.

    `m` and `n` count tiles within the group, along the MMA's axes. No two pieces of a launch have the same `serial`.
    A tile's last piece adds the sums that its `peers` have left in the places of the workspace just before its `place`.
    """

    idx: tl.tensor
    group: tl.tensor
    m: tl.tensor
    n: tl.tensor
    k_begin: tl.tensor
    k_end: tl.tensor
    k_steps: tl.tensor
    begin: tl.tensor
    end: tl.tensor
    serial: tl.tensor
    place: tl.tensor
    peers: tl.tensor


@triton.jit
def piece_of(
    work: Work, k_begin: tl.tensor, k_end: tl.tensor, serial: tl.tensor, place: tl.tensor, peers: tl.tensor
) -> Work:
    return Work(
        work.idx, work.group, work.m, work.n, k_begin, k_end, work.k_steps, work.begin, work.end, serial, place, peers
    )


@triton.jit
def _bounds(space: Space, group: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The host never sees the offsets, so they are clamped here: bad ones must not reach outside the tensors."""
    exists = group < space.groups
    begin = tl.load(space.offsets + group - 1, exists & (group > 0), other=0)
    end = tl.load(space.offsets + group, exists, other=0)
    begin = tl.minimum(tl.maximum(begin, 0), space.capacity)
    return begin, tl.minimum(tl.maximum(end, begin), space.capacity)


@triton.jit
def count_work(space: Space, lanes: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """The ids below this are real. `lanes` counts up to `SEARCH_WIDTH`."""
    count = space.num_ids
    if V.axis == "m":
        rows = lanes * 0
        for first in range(0, space.groups, SEARCH_WIDTH):
            begins, ends = _bounds(space, first + lanes)
            rows += tl.cdiv(ends - begins, V.group_rows)
        count = tl.minimum(count // space.columns, tl.sum(rows, 0)) * space.columns
    return count


@triton.jit
def _find_group(space: Space, row: tl.tensor, lanes: tl.tensor, V: tl.constexpr) -> tl.tuple:
    """The group that holds a tile row, its bounds, and the tile rows before it."""
    group, begin, end, before, seen = 0, 0, 0, 0, 0
    while (group == seen) & (seen < space.groups):
        begins, ends = _bounds(space, seen + lanes)
        rows = tl.cdiv(ends - begins, V.group_rows)
        passed = before + tl.cumsum(rows, 0) <= row
        group += tl.sum(passed.to(tl.int32), 0)
        before += tl.sum(tl.where(passed, rows, 0), 0)
        found = seen + lanes == group
        begin, end = tl.sum(tl.where(found, begins, 0), 0), tl.sum(tl.where(found, ends, 0), 0)
        seen += SEARCH_WIDTH
    return group, begin, end, before


@triton.jit
def work_at(space: Space, idx: tl.tensor, lanes: tl.tensor, V: tl.constexpr) -> Work:
    """The whole tile behind a real id, in raster and swizzle order."""
    zero = idx * 0
    group, begin, end, offset, rows, k_steps = zero, zero, zero, idx, space.rows, space.k_steps
    if V.axis == "m":
        group, begin, end, before = _find_group(space, idx // space.columns, lanes, V)
        offset, rows = idx - before * space.columns, tl.cdiv(end - begin, V.group_rows)
    elif V.axis != "":
        group, offset = idx // (rows * space.columns), idx % (rows * space.columns)
    if V.axis == "k":
        begin, end = _bounds(space, group)
        k_steps = tl.cdiv(end - begin, V.tile_k)

    along_m = space.along_m != 0
    length, breadth = tl.where(along_m, rows, space.columns), tl.where(along_m, space.columns, rows)
    strip = offset // length // space.swizzle * space.swizzle
    within, width = offset - strip * length, tl.minimum(space.swizzle, breadth - strip)
    major, minor = within // width, strip + within % width
    m, n = tl.where(along_m, major, minor), tl.where(along_m, minor, major)
    if V.swaps:
        m, n = n, m
    return Work(idx, group, m * V.ctas, n, zero, k_steps, k_steps, begin, end, idx, zero, zero)

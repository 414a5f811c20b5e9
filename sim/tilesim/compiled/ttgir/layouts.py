"""Which warps of a partition hold which elements of a tensor, and which of them act on what they hold."""

import ast
import functools
import math
import re
from typing import Any

import numpy as np

from tilesim.compiled.runtime.ownership import Owners
from tilesim.compiled.runtime.shapes import Array, Shape
from tilesim.compiled.ttgir.flow import ATOMICS, Flow
from tilesim.compiled.ttgir.ir import Value
from tilesim.compiled.ttgir.irtypes import Type, split_of, unwrapped
from tilesim.compiled.ttgir.syntax import take_group

_STORES = ("tt.store", *ATOMICS)
_ACROSS_WARPS = ("ttg.convert_layout", "tt.reduce", "tt.scan", "tt.gather", "tt.histogram")
EVERY_WARP = -1


def _listed(layout: str, name: str) -> list[Any]:
    found = re.search(rf"\b{name} = ", layout)
    return ast.literal_eval(f"[{take_group(layout[found.end() :], '[')[0]}]") if found else []


def _warp_bases(layout: str) -> list[list[int]]:
    """For each bit of a warp's number, how far it moves along each axis."""
    if " warp = " in layout:
        return _listed(layout, "warp")
    counts = _listed(layout, "warpsPerCTA")
    if layout.startswith("#ttg.blocked"):
        order = _listed(layout, "order")
        extents = np.multiply(_listed(layout, "sizePerThread"), _listed(layout, "threadsPerWarp")).tolist()
    else:
        order, extents = list(range(len(counts))), [*[1] * (len(counts) - 2), *_listed(layout, "instrShape")[:2]]
        if "versionMajor = 2" in layout:
            order, extents = order[::-1], [*extents[: len(counts) - 2], 16, 8]
    steps = ((axis, extents[axis] << bit) for axis in order for bit in range(counts[axis].bit_length() - 1))
    return [[step * (other == axis) for other in range(len(counts))] for axis, step in steps]


def register_axis(type_: Type) -> int:
    """The axis along which a thread's first elements follow each other."""

    def first(layout: str) -> list[list[int]]:
        if " register = " in layout:
            return _listed(layout, "register")
        order, sizes = _listed(layout, "order"), _listed(layout, "sizePerThread")
        axes = sorted(order, key=lambda axis: sizes[axis] == 1)
        return [[int(other == axis) for other in range(len(order))] for axis in axes]

    if found := re.match(r"#ttg\.dot_op<\{opIdx = (\d)", type_.layout):
        return len(type_.shape) - 1 - int(found[1])
    steps = (basis for basis in unwrapped(type_.layout, first) if any(basis))
    return next((int(np.argmax(basis)) for basis in steps), len(type_.shape) - 1)


def _flat(bases: list[list[int]], shape: Shape) -> list[int]:
    """As offsets in row-major order. What lies beyond a small tensor holds a copy of it."""
    return [int(np.ravel_multi_index(basis, shape, mode="wrap")) for basis in bases]


def _span(bases: list[int]) -> Array:
    offsets = np.zeros(1, np.int64)
    for basis in bases:
        offsets = np.concatenate([offsets, offsets ^ basis])
    return offsets


@functools.lru_cache(maxsize=256)
def holders_of(type_: Type, ctas: int, warps: int) -> Array | None:
    """A bit for each warp that holds an element of one CTA's part, or nothing for a layout that is not known."""
    if not type_.shape:
        return np.array((1 << warps) - 1, np.int64)
    layout, shape = type_.layout, split_of(type_, ctas).local
    if not re.search(r"#ttg\.(blocked|nvidia_mma)<| warp = ", layout):
        return None
    across = _flat(unwrapped(layout, _warp_bases), shape)
    if " warp = " in layout:
        within = _flat(unwrapped(layout, lambda own: _listed(own, "register") + _listed(own, "lane")), shape)
    else:
        within = [1 << bit for bit in range(math.prod(shape).bit_length() - 1) if 1 << bit not in across]
    masks, own = np.zeros(math.prod(shape), np.int64), _span(list(set(within) - {0}))
    for warp, offset in enumerate(_span(across).tolist()):
        masks[own ^ offset] |= 1 << warp
    return masks.reshape(shape)


@functools.lru_cache(maxsize=256)
def owners_of(type_: Type, ctas: int, warps: int, among: int = EVERY_WARP, first_only: bool = False) -> Owners | None:
    """With `first_only`, as for a store to global memory: of the warps that hold copies, the first."""
    if (masks := holders_of(type_, ctas, warps)) is None:
        return None
    return Owners(masks & -masks if first_only else masks & among)


def acting_warps(flow: Flow, loaded: Value, ctas: int, warps: int) -> int:
    """The warps whose copy of a loaded value has any effect. All load a scalar, but only the first stores one."""

    def storing(address: Value) -> int:
        owners = owners_of(address.type, ctas, warps, first_only=True)
        return int(np.bitwise_or.reduce(owners.masks, None)) if owners else EVERY_WARP

    derived, acting = flow.derived_from([loaded.source] if loaded.source else []), 0
    ops = [op for op in flow.ops if derived.intersection(op.operands)]
    if any(op.name == "cf.cond_br" and op.operands[0] in derived for op in ops):
        ops = flow.ops
    for op in ops:
        if op.name in _STORES:
            acting |= storing(op.operands[0])
        elif (op.name in _ACROSS_WARPS) or (flow.has_effect(op) and op.name != "tt.load"):
            return EVERY_WARP
    return acting

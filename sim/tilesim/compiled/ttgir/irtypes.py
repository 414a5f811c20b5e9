"""TTGIR's types, and how their layouts divide a tensor among the CTAs of a cluster."""

import ast
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilesim.compiled.runtime.shapes import NotModelled, Shape, Split
from tilesim.compiled.ttgir.syntax import split_list, take_group

_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "ptr": np.int64,
}


@dataclass(frozen=True)
class Type:
    """`element` is "ptr" for pointers to `pointee`. `layout` is the encoding's text, with its aliases written out."""

    kind: Literal["scalar", "tensor", "smem", "tmem", "descriptor"]
    element: str
    shape: Shape = ()
    pointee: str = ""
    layout: str = ""

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.element not in _DTYPES:
            raise NotModelled(f"the type {self.element}")
        dtype: np.dtype[Any] = np.dtype(_DTYPES[self.element])
        return dtype

    @property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))

    @property
    def is_integer(self) -> bool:
        return self.kind == "scalar" and self.element.startswith("i")

    @property
    def bits(self) -> int:
        return 1 if self.element == "i1" else 8 * self.dtype.itemsize


@functools.lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    head, bracket, rest = text.partition("<")
    if not bracket:
        return Type("scalar", text)
    first, *others = split_list(rest[:-1])
    if head == "!tt.ptr":
        return Type("scalar", "ptr", pointee=first)
    if first.startswith("tensor<"):
        first, *others = split_list(first[len("tensor<") : -1])
    sizes = re.match(r"(?:\d+x)*", first)
    assert sizes is not None
    element = parse_type(first[sizes.end() :])
    kind: Any = "tensor" if head == "tensor" else "descriptor"
    if head == "!ttg.memdesc":
        kind = "tmem" if "#ttng.tensor_memory" in others else "smem"
    shape = tuple(map(int, sizes[0].split("x")[:-1]))
    return Type(kind, element.element, shape, element.pointee, others[0] if others else "")


@functools.lru_cache(maxsize=4096)
def split_of(type_: Type, ctas: int) -> Split:
    shape, bits = type_.shape, ctas.bit_length() - 1
    bases = [[0] * (len(shape) - len(basis)) + basis for basis in unwrapped(type_.layout, _bases)] if bits else []
    bases += [[0] * len(shape)] * (bits - len(bases))
    local = []
    for axis, size in enumerate(shape):
        steps = sorted(basis[axis] for basis in bases if basis[axis])
        # A linear layout counts elements, and the others count boxes.
        unit = 1 if " block = [" in type_.layout else max(1, size >> len(steps))
        offsets = [step * unit for step in steps if step * unit < size]
        local.append(size >> len(offsets))
        if offsets != [local[-1] << i for i in range(len(offsets))]:
            raise NotModelled("a layout that interleaves the CTAs of a cluster")
        bases = [[*basis[:axis], basis[axis] * unit % size, *basis[axis + 1 :]] for basis in bases]
    origins = tuple(
        tuple(sum(basis[axis] for bit, basis in enumerate(bases) if rank >> bit & 1) for axis in range(len(shape)))
        for rank in range(ctas)
    )
    return Split(shape, tuple(local), origins, sum(1 << bit for bit, basis in enumerate(bases) if not any(basis)))


def unwrapped(layout: str, bases_of: Callable[[str], list[list[int]]]) -> list[list[int]]:
    """The bases of a layout that may be a slice of another, or the operand of a multiply that gives another."""
    if wrapper := re.match(r"#ttg\.(slice<\{dim|dot_op<\{opIdx) = (\d+), parent = ", layout):
        bases, number = unwrapped(layout[wrapper.end() :], bases_of), int(wrapper[2])
        if wrapper[1].startswith("slice"):
            return [basis[:number] + basis[number + 1 :] for basis in bases]
        return [[0 if axis == len(basis) - 1 - number else step for axis, step in enumerate(basis)] for basis in bases]
    return bases_of(layout)


def _bases(layout: str) -> list[list[int]]:
    """For each bit of a CTA's rank, how far it moves the box along each axis."""
    if found := re.search(r"(?:CGALayout| block) = ", layout):
        listed: list[list[int]] = ast.literal_eval("[" + take_group(layout[found.end() :], "[")[0] + "]")
        return listed
    counts = [int(found[1]) if (found := re.search(rf"CTASplit{axis} = (\d+)", layout)) else 1 for axis in "MN"]
    if min(counts) > 1:
        raise NotModelled("tensor memory that is split along both M and N by CTASplit")
    return [[(count == max(counts)) << bit for count in counts] for bit in range(max(counts).bit_length() - 1)]

"""The operations of a host function that a launch can depend on: integers, and the simpler algebra of layouts."""

import itertools
import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tilesim.compiled.cute.types import Tree, Value, bits_of, filled, has_pointer, leaves, size, widths
from tilesim.compiled.runtime.shapes import NotModelled


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - b * _quotient(a, b)


_INTEGERS: dict[str, Callable[..., int]] = {
    name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor", "floordiv")
}
_INTEGERS |= {"shl": operator.lshift, "shr": operator.rshift, "min": min, "max": max, "ext": int, "trunc": int}
_INTEGERS |= {"div": _quotient, "ceildiv": _ceiling, "rem": _remainder, "mod": _remainder}
# Their results have their operands' numbers, in the same order.
_REGROUPING = re.compile(
    r"cute\.(make_(shape|stride|coord|int_tuple|tile|layout|view|identity_layout|composed_layout)|to_int_tuple|assume"
    r"|get_(scalars|leaves)|recast_iter|group_modes|inttoptr|ptrtoint|flatten)|arith\.index_cast|cuda\.cast"
)


def results(name: str, text: str, operands: Sequence[Value], types: Sequence[str]) -> list[Value]:
    """`text` is the rest of the operation's line."""
    type_ = types[0]
    if name in ("cute.make_atom", "cute.make_tiled_mma", "cute.make_tiled_copy"):
        return [Value(type_, fields=tuple(field for each in operands for field in each.fields or (each,)))]
    if name.startswith("cute_nvgpu.atom.make_non_exec_tiled_tma"):
        return [Value(type_, source=operands[0]), Value(types[1], _shape_numbers(operands[0], types[1]))]
    numbers = [number for each in operands for number in each.numbers]
    counts = [len(widths(each)) for each in types]
    if _REGROUPING.fullmatch(name) and sum(counts) == len(numbers):
        rest = iter(numbers)
        return [Value(each, tuple(itertools.islice(rest, count))) for each, count in zip(types, counts, strict=True)]
    if name.startswith(("arith.", "llvm.")):
        return [Value(type_, (_wrapped(_arithmetic(name, text, operands, type_), type_),))]
    if name == "cute.fast_divmod.create_divisor":
        return [Value(type_, _divisor(*numbers))]
    pointer = [_pointer(name, operands)] if has_pointer(type_) else []
    return [Value(type_, (*pointer, *(filled(type_, *_algebra(name, text, operands)) if "?" in type_ else ())))]


def _shape_numbers(tensor: Value, type_: str) -> tuple[int, ...]:
    return tensor.numbers[1 : 1 + len(widths(type_))]


def _wrapped(number: int, type_: str) -> int:
    bits = bits_of(type_)
    return number & 1 if bits == 1 else (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _arithmetic(name: str, text: str, operands: Sequence[Value], type_: str) -> int:
    if name == "arith.constant":
        word = text.split()[0].replace("dense<0>", "0").replace("true", "1").replace("false", "0")
        return float_bits(float(word), type_) if "." in word else int(word, 0)
    signed = [each.number for each in operands]
    unsigned = [each.number % (1 << bits_of(each.type)) for each in operands]
    if name == "arith.select":
        return signed[1] if signed[0] else signed[2]
    if name == "arith.cmpi":
        relation = text.split(",")[0].strip()
        return int(getattr(operator, relation[-2:])(*(unsigned if relation[0] == "u" else signed)))
    if name == "llvm.intr.ctlz":
        return bits_of(type_) - unsigned[0].bit_length()
    if (found := re.fullmatch(r"arith\.(\w+?)([su]?)i", name)) and found[1] in _INTEGERS:
        return _INTEGERS[found[1]](*(unsigned if found[2] == "u" else signed))
    raise NotModelled(name)


def float_bits(number: float, type_: str) -> int:
    return int.from_bytes(struct.pack({"f16": "<e", "f32": "<f", "f64": "<d"}[type_], number), "little")


def _divisor(divisor: int) -> tuple[int, ...]:
    """With the multiplier and shifts of Granlund and Montgomery's division by an invariant integer."""
    places = (divisor - 1).bit_length()
    return divisor, (((1 << places) - divisor) << 32) // divisor + 1, min(places, 1), max(places - 1, 0)


def _offset(coordinate: Tree, shape: Tree, stride: Tree) -> int:
    if isinstance(coordinate, tuple):
        return sum(itertools.starmap(_offset, zip(coordinate, shape, stride, strict=True)))
    sizes, offset, rest = leaves(shape), 0, 0 if coordinate == "_" else coordinate
    for i, (extent, step) in enumerate(zip(sizes, leaves(stride), strict=True)):
        rest, own = divmod(rest, extent) if i < len(sizes) - 1 else (0, rest)
        offset += own * step
    return offset


def _pointer(name: str, operands: Sequence[Value]) -> int:
    first = operands[0]
    if name == "cute.add_offset":
        elements = operands[1].number
    elif name == "cute.slice":
        elements = _offset(*operands[1].trees, *first.trees)
    elif name in ("cute.get_iter", "cute.select", "cute.zipped_divide"):
        elements = 0
    else:
        raise NotModelled(name)
    return first.numbers[0] + elements * bits_of(first.type) // 8


def _kept(tree: Tree, coordinate: Tree) -> list[Tree]:
    if isinstance(coordinate, tuple):
        return list(itertools.starmap(_kept, zip(tree, coordinate, strict=True)))
    return [tree] if coordinate == "_" else []


def _paired(function: Callable[[int, int], int], a: Tree, b: Tree) -> Tree:
    if not isinstance(a, tuple):
        return function(a, size(b))
    others: Any = itertools.chain(b, itertools.repeat(1)) if isinstance(b, tuple) else itertools.repeat(b)
    return tuple(_paired(function, each, other) for each, other in zip(a, others, strict=False))


def _algebra(name: str, text: str, operands: Sequence[Value]) -> Sequence[Tree]:
    """The leaves of the result, in trees of any form."""
    name, first, last = name.removeprefix("cute."), operands[0].trees, operands[-1].trees
    listed = re.search(r"(?:^<|mode = )\[([\d, ]*)\]", text)
    modes = [int(mode) for mode in re.findall(r"\d+", listed[1])] if listed else []
    if name == "select":
        return [[tree[mode] for mode in modes] for tree in first]
    for mode in modes if name in ("get", "size") else ():
        first = [tree[mode] if isinstance(tree, tuple) else tree for tree in first]
    if name in ("get", "get_layout", "get_shape", "get_stride", "size"):
        return {"get_shape": first[:1], "get_stride": first[1:], "size": [size(first[0])]}.get(name, first)
    if name == "make_layout" and len(operands) == 1:
        return first[0], [math.prod(leaves(first[0])[:i]) for i in range(len(leaves(first[0])))]
    if name == "crd2idx":
        return [_offset(*first, *last)]
    if name == "slice":
        return [_kept(tree, last[0]) for tree in first]
    if name == "zipped_divide" and all(leaves(tree) == list(tree) for tree in (*first, *last)):
        (shape, stride), tile = first, last[0]
        rests = _paired(operator.mul, stride, tile)
        return tile, _paired(_ceiling, shape, tile), stride[: len(tile)], rests
    if name == "ceil_div" or name.removeprefix("tuple_") in _INTEGERS:
        return [_paired(_INTEGERS.get(name.removeprefix("tuple_"), _ceiling), first[0], last[0])]
    raise NotModelled(f"cute.{name}")

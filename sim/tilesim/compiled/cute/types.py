"""The DSL's values. A type spells out all that is static, so a value adds only the numbers for its question marks."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilesim.compiled.runtime.shapes import NotModelled

Tree = Any  # nested tuples of integers and of text, such as "_" and "1@0"
_LEAF = re.compile(r"[(\[]|[)\]]|[^()\[\],;{]+(?:\{[^}]*\}[@\d]*)?")
_DYNAMIC = re.compile(r"\?(\{[^}]*\})?")
_SCALAR = re.compile(r"(?:vector<(\d+)x)?(?:[su]?i|b?f)(\d+)\w*>?")


@dataclass(frozen=True)
class Value:
    """A pointer comes first in `numbers`. An atom has its own `fields`, and one for TMA its `source` tensor."""

    type: str
    numbers: tuple[int, ...] = ()
    fields: tuple["Value", ...] = ()
    source: "Value | None" = None

    @property
    def number(self) -> int:
        [number] = self.numbers or leaves(self.trees[0])
        return int(number)

    @property
    def trees(self) -> list[Tree]:
        """One for a tuple, and the shape and stride for a layout or a tensor."""
        numbers = iter(self.numbers[has_pointer(self.type) :])
        return patterns(_DYNAMIC.sub(lambda _: str(next(numbers)), self.type))


def patterns(type_: str) -> list[Tree]:
    text = "".join(re.findall(r'"([^"]*)"', type_)[-1:])
    parts = re.sub(r":[^;\]]*", "", text) if type_.startswith("!cute.tile") else text  # a tile's sizes alone
    return [_tree(iter(_LEAF.findall(part)))[0] for part in parts.split(":")]


def _tree(tokens: Iterator[str]) -> Tree:
    items: list[Tree] = []
    for token in tokens:
        if token in ")]":
            break
        items.append(_tree(tokens) if token in "([" else int(token) if re.fullmatch(r"-?\d+", token) else token)
    return tuple(items)


def leaves(tree: Tree) -> list[Any]:
    return [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, tuple | list) else [tree]


def size(tree: Tree) -> int:
    return int(math.prod(leaves(tree)))


def has_pointer(type_: str) -> bool:
    return type_.startswith(("!cute.ptr", "!cute.memref"))


def bits_of(type_: str) -> int:
    """Of a number, or of what a pointer or a tensor holds."""
    found = re.match(r"(?:![\w.]+<|vector<\d+x)?(?:[su]?i|[bt]?f)(\d+)", type_)
    if not found and type_ != "index":
        raise NotModelled(f"the type {type_[:60]}")
    return int(found[1]) if found else 64


def widths(type_: str) -> list[int]:
    """The bytes of each of its numbers."""
    if found := _SCALAR.fullmatch(type_):
        return [max(1, int(found[2]) // 8) * int(found[1] or 1)]
    if type_.startswith("!cute.fast_divmod_divisor<32"):
        return [4, 4, 1, 1]
    own = [8 if "i64" in each else 4 for each in _DYNAMIC.findall(type_)]
    return [8] * (has_pointer(type_) or type_ == "index") + own


def filled(type_: str, *trees: Tree) -> tuple[int, ...]:
    """The numbers of that type which has these leaves. Those that it spells out must agree."""
    numbers, wanted, given = [], leaves(patterns(type_)), leaves(trees)
    for pattern, leaf in zip(wanted, given, strict=True):
        if isinstance(pattern, str) and "?" in pattern:
            multiple = re.search(r"div=(\d+)", pattern)
            numbers.append(number := int(str(leaf).partition("@")[0]))
            if multiple and number % int(multiple[1]):
                raise ValueError(f"{number} is no multiple of {multiple[1]}")
        elif isinstance(pattern, int) and pattern not in (leaf, 0):  # an axis of one element may get a stride of 0
            raise ValueError(f"{leaf} is not {pattern}")
    return tuple(numbers)


def as_bytes(value: Value) -> bytes:
    """As C would lay its numbers out in a structure."""
    own = value.fields or (value,)
    fields = [pair for each in own for pair in zip(each.numbers, widths(each.type), strict=True)]
    packed = b""
    for number, width in fields:
        packed += bytes(-len(packed) % width) + (number % (1 << 8 * width)).to_bytes(width, "little")
    return packed + bytes(-len(packed) % max((width for _, width in fields), default=1))

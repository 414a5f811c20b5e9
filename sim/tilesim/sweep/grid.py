"""Grids of cases that are never written out: any case is found from its number."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

Cells = dict[str, str]  # a case's values as they stand in its row; what is left to its default is absent


class Unparsed(Sequence[tuple[str, ...]]):
    """The values of a long range. Checking them takes a while, so it waits until the sweep is known to be in bounds."""

    def __init__(self, given: Sequence[object], parse: Callable[[object], tuple[str, ...]]) -> None:
        self.given, self.parse = given, parse

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, idx: Any) -> Any:
        return self.parse(self.given[idx])


@dataclass(frozen=True)
class Axis:
    """Names that vary together, such as a table's columns, and their values."""

    names: tuple[str, ...]
    values: Sequence[tuple[str, ...]]

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, idx: int) -> Cells:
        return {name: value for name, value in zip(self.names, self.values[idx], strict=True) if value}

    def parsed(self) -> "Axis":
        """With each value once."""
        return Axis(self.names, tuple(dict.fromkeys(self.values)))

    def column(self, name: str) -> list[str]:
        i = self.names.index(name)
        return [values[i] for values in self.values]

    def without(self, names: Collection[str]) -> "Axis":
        """What is left, with each value once."""
        kept = [i for i, name in enumerate(self.names) if name not in names]
        if len(kept) == len(self.names):
            return self
        values = dict.fromkeys(tuple(values[i] for i in kept) for values in self.values) if kept else {}
        return Axis(tuple(self.names[i] for i in kept), tuple(values))


class Product:
    """Every combination. The last part varies fastest."""

    def __init__(self, parts: Sequence["Grid"]) -> None:
        self.parts = parts
        self.size: int = math.prod(part.size for part in parts)

    def at(self, idx: int) -> Cells:
        cells: Cells = {}
        for part in reversed(self.parts):
            idx, own = divmod(idx, part.size)
            cells |= part.at(own)
        return cells


class Chain:
    """One part after another."""

    def __init__(self, parts: Sequence["Grid"]) -> None:
        self.parts = parts
        self.size: int = sum(part.size for part in parts)

    def at(self, idx: int) -> Cells:
        for part in self.parts:
            if idx < part.size:
                return part.at(idx)
            idx -= part.size
        raise IndexError(idx)


Grid = Axis | Product | Chain


def dropping(axes: Sequence[Axis], names: Collection[str]) -> list[Axis]:
    return [left for axis in axes if (left := axis.without(names)).names]


def names_in(axes: Sequence[Axis]) -> set[str]:
    return {name for axis in axes for name in axis.names}

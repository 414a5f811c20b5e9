"""Pointers and tensors of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.shapes import Array
from tilesim.machine.launch import Rows


class Offsets:
    """Byte offsets as a sum of terms, such as one for rows and one for columns. None is outside `low` to `high`.

    `rows` keeps what footprints have made of them.
    """

    __slots__ = ("high", "low", "rows", "terms")

    def __init__(self, terms: list[Array]) -> None:
        self.terms = terms
        self.rows: dict[object, Rows] = {}
        self.low, self.high = sum(int(term.min()) for term in terms), sum(int(term.max()) for term in terms)

    def first_steps(self) -> dict[int, int]:
        """For each axis that they vary along, counted from the last as -1: how far the second is from the first."""
        steps: dict[int, int] = {}
        for term in self.terms:
            apart = 1
            for axis in range(-1, -term.ndim - 1, -1):
                if term.shape[axis] > 1:
                    steps[axis] = steps.get(axis, 0) + term.item(apart) - term.item(0)
                apart *= term.shape[axis]
        return {axis: abs(step) for axis, step in steps.items()}

    def plus(self, term: Array) -> Offsets:
        alike = [other for other in self.terms if other.shape == term.shape]
        return Offsets([*(other for other in self.terms if other.shape != term.shape), sum(alike, term)])


_NONE = Offsets([])


class Pointers:
    """`base` plus `offsets`. A k-step moves only the base, so it costs nothing for each element.

    `origin` is the tensor that they were derived from, which is unknown for addresses that were integers.
    """

    __slots__ = ("base", "offsets", "origin")

    def __init__(self, origin: Allocation | None, base: int, offsets: Offsets = _NONE) -> None:
        self.origin, self.base, self.offsets = origin, base, offsets

    def addresses(self, rank: int = 0) -> Array:
        return np.asarray(sum(self.offsets.terms, np.full((1,) * rank, self.base, np.int64)))

    def each_term(self, change: Callable[[Array], Array]) -> Pointers:
        """For a change, such as a new axis, that can be made to the terms of a sum one by one."""
        return Pointers(self.origin, self.base, Offsets([change(term) for term in self.offsets.terms]))


def advance(pointers: Pointers, steps: Any, size: int) -> Pointers:
    if steps.__class__ is np.ndarray:
        if steps.size > 1:
            return Pointers(pointers.origin, pointers.base, pointers.offsets.plus(steps.astype(np.int64) * size))
        steps = steps.item()
    return Pointers(pointers.origin, pointers.base + steps * size, pointers.offsets)


def from_addresses(addresses: Any, origin: Allocation | None = None) -> Pointers:
    addresses = np.asarray(addresses, np.int64)
    if addresses.size == 1:
        return Pointers(origin, addresses.item())
    return Pointers(origin, 0, Offsets([addresses]))


def common_origin(*values: object) -> Allocation | None:
    origins = {value.origin for value in values if isinstance(value, Pointers)}
    return origins.pop() if len(origins) == 1 else None

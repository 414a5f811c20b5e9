"""What a warp's register holds: one integer or truth for all lanes, one for each, or something unknown.

Integers are unsigned. All three kinds take Python's operators, so translated code is the same for each.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from tilesim.compiled.runtime.cancel import UndefinedId
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.machine.violation import Violation

WARP, ALL_LANES = 32, 0xFFFF_FFFF
_OPERATORS = ("add", "sub", "mul", "and", "or", "xor", "lshift", "rshift", "lt", "le", "gt", "ge")
Value = Any


class Unknown:
    """It spreads through arithmetic, and is an error only where it steers or addresses something."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __and__(self, other: Value) -> Value:
        return other if other.__class__ in (bool, int) and not other else self._met(operator.and_, other)

    def __or__(self, other: Value) -> Value:
        return True if other is True else self._met(operator.or_, other)

    def _met(self, function: Callable[..., Value], other: Value) -> Value:
        return each(function, self, other) if other.__class__ is Lanes else self

    __rand__, __ror__ = __and__, __or__


DATA = Unknown("data that is not computed")
UNSET = Unknown("a place in memory that holds data, or that nothing has set")
FRESH = Unknown("a register that nothing has set")
FAILED_ID = Unknown("the id of a failed try_cancel")


class Lanes:
    """Values that are not all the same. They hash by identity, so warps that compute alike share their results."""

    __slots__ = ("values",)

    def __init__(self, values: tuple[Value, ...]) -> None:
        self.values = values


def lanes(values: Iterable[Value]) -> Value:
    listed = tuple(values)
    return listed[0] if listed.count(listed[0]) == WARP else _shared(listed, listed[0].__class__)


@functools.lru_cache(maxsize=1 << 16)
def _shared(values: tuple[Value, ...], _: type) -> Lanes:
    return Lanes(values)


def spread(value: Value) -> tuple[Value, ...]:
    return value.values if value.__class__ is Lanes else (value,) * WARP  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1 << 16, typed=True)
def each(function: Callable[..., Value], *arguments: Value) -> Value:
    return lanes(map(function, *map(spread, arguments)))


def _define(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Lanes, f"__{name}__", lambda self, other: each(function, self, other))
    setattr(Lanes, f"__r{name}__", lambda self, other: each(function, other, self))
    for method in (f"__{name}__", f"__r{name}__") if name not in ("and", "or") else ():
        setattr(Unknown, method, lambda self, _: self)


for _name in _OPERATORS:
    _define(_name)


def lifted(function: Callable[..., Value]) -> Callable[..., Value]:
    """Makes a function of integers one of values."""

    @functools.wraps(function)
    def on_values(*arguments: Value) -> Value:
        for argument in arguments:
            if argument.__class__ is Lanes:
                return each(on_values, *arguments)
            if argument.__class__ is Unknown:
                return argument
        return function(*arguments)

    return on_values


def select(condition: Value, a: Value, b: Value) -> Value:
    if condition.__class__ is Lanes:
        return each(select, condition, a, b)
    if condition.__class__ is Unknown:
        return a if a is b or (a.__class__ is int and a == b) else condition
    return a if condition else b


@functools.lru_cache(maxsize=1024)
def truths(mask: int) -> Value:
    return lanes(bool(mask >> lane & 1) for lane in range(WARP))


@functools.lru_cache(maxsize=1024)
def members(mask: int) -> tuple[int, ...]:
    return tuple(lane for lane in range(WARP) if mask >> lane & 1)


def known(value: Value, use: str) -> int:
    if value is FAILED_ID:
        raise UndefinedId("undefined", f"{value.what} is used as {use}; test is_canceled first")
    if value is FRESH:
        raise Violation("undefined", f"{value.what} is used as {use}")
    if value.__class__ is Unknown:
        raise NotModelled(f"{use} that depends on {value.what}")
    return value  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1 << 12)
def where(mask: int, condition: Value) -> int:
    """The lanes of `mask` in which it holds. Compilers branch on `FRESH` values where either way will do."""
    values = spread(condition)
    chosen = (lane for lane in members(mask) if values[lane] is not FRESH)
    return sum(1 << lane for lane in chosen if known(values[lane], "a branch or a predicate"))


def distinct(mask: int, *values: Value) -> dict[tuple[int, ...], int]:
    """The different operands that these lanes give an instruction, and how many give each."""
    if all(value.__class__ is int for value in values):
        return {values: mask.bit_count()}
    rows = Counter(itertools.compress(zip(*map(spread, values), strict=True), spread(truths(mask))))
    return {tuple(known(value, "an address or an operand") for value in row): count for row, count in rows.items()}


def uniform(mask: int, *values: Value) -> tuple[int, ...]:
    first, *others = distinct(mask, *values)
    if others:
        raise NotModelled("an operand that should be the same in all lanes, and is not,")
    return first

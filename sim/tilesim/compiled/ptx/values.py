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
    """It spreads through arithmetic, and is an error only where it steers or addresses something.

    Shifts and masks keep the `bits` outside `hidden`, since compilers pack unrelated values into one register.
    """

    def __init__(self, what: str, cause: "Unknown | None" = None, bits: int = 0, hidden: int = -1) -> None:
        self.what, self.cause, self.bits, self.hidden = what, cause or self, bits, hidden

    def __and__(self, other: Value) -> Value:
        if not isinstance(other, int):
            return each(operator.and_, self, other) if other.__class__ is Lanes else self.cause
        return other and _partly(self.cause, self.bits & other, self.hidden & other)

    def __or__(self, other: Value) -> Value:
        if other.__class__ is Lanes:
            return each(operator.or_, self, other)
        bits, hidden = (other.bits, other.hidden) if other.__class__ is Unknown else (other, 0)
        return other is True or _partly(self.cause, self.bits | bits, self.hidden | hidden)

    def __lshift__(self, by: Value) -> Value:
        return _partly(self.cause, self.bits << by, self.hidden << by) if by.__class__ is int else self.cause

    def __rshift__(self, by: Value) -> Value:
        return _partly(self.cause, self.bits >> by, self.hidden >> by) if by.__class__ is int else self.cause

    __rand__, __ror__ = __and__, __or__


@functools.lru_cache(maxsize=1 << 12)
def _partly(cause: Unknown, bits: int, hidden: int) -> Value:
    return cause if cause is DATA else Unknown(cause.what, cause, bits, hidden) if hidden else bits


DATA = Unknown("data that is not computed")
UNSET = Unknown("a place in memory that holds data, or that nothing has set")
UNWRITTEN = Unknown("shared memory that nothing has written")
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
    return value.values if value.__class__ is Lanes else (value,) * WARP


@functools.lru_cache(maxsize=1 << 16, typed=True)
def each(function: Callable[..., Value], *arguments: Value) -> Value:
    return lanes(map(function, *map(spread, arguments)))


def _define(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Lanes, f"__{name}__", lambda self, other: each(function, self, other))
    setattr(Lanes, f"__r{name}__", lambda self, other: each(function, other, self))
    for method in {f"__{name}__", f"__r{name}__"} - vars(Unknown).keys():
        setattr(Unknown, method, lambda self, _: self.cause)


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
                return argument.cause
        return function(*arguments)

    return on_values


def select(condition: Value, a: Value, b: Value) -> Value:
    if condition.__class__ is Lanes:
        return each(select, condition, a, b)
    if condition.__class__ is Unknown:
        return a if a is b or (a.__class__ is int and a == b) else condition.cause
    return a if condition else b


@functools.lru_cache(maxsize=1024)
def truths(mask: int) -> Value:
    return lanes(bool(mask >> lane & 1) for lane in range(WARP))


@functools.lru_cache(maxsize=1024)
def members(mask: int) -> tuple[int, ...]:
    return tuple(lane for lane in range(WARP) if mask >> lane & 1)


def known(value: Value, use: str) -> int:
    if value.__class__ is not Unknown:
        return value  # type: ignore[no-any-return]
    if value.cause is FAILED_ID:
        raise UndefinedId("undefined", f"{value.what} is used as {use}; test is_canceled first")
    if value.cause is UNWRITTEN:
        raise Violation("uninitialized", f"{use} depends on {value.what}")
    if value.cause is FRESH:
        raise Violation("undefined", f"{value.what} is used as {use}")
    raise NotModelled(f"{use} that depends on {value.what}")


@functools.lru_cache(maxsize=1 << 12)
def where(mask: int, condition: Value) -> int:
    """The lanes of `mask` in which it holds. Compilers branch on `FRESH` values where either way will do."""
    values = spread(condition)
    chosen = (lane for lane in members(mask) if getattr(values[lane], "cause", None) is not FRESH)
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

"""Lists and ranges of values, as a sweep takes them: `2,3,5`, `2:6`, `256:4096:256` and `256:16384:x2`."""

import itertools
import math
import numbers
import os
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

from tilesim.errors import InputError, prefixed
from tilesim.tables.scenario import split_names

MAX_VALUES = 1_000_000
MAX_WITHOUT_STEP = 256
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_RANGE = re.compile(rf"({_NUMBER})(?::|\.\.)({_NUMBER})(?::([x*]?)({_NUMBER}))?")
_EXTENTS = ("shape", "tile", "cluster")
_LISTS = ("groups", "gpc_sms")  # one value of these has commas of its own


def values_of(name: str, given: object) -> list[object]:
    """The separate values in `given`, still to be parsed as values of the parameter `name`."""
    with prefixed(name):
        values = list(itertools.islice(itertools.chain.from_iterable(_runs(name, given)), MAX_VALUES + 1))
        if not values:
            raise InputError("it has no values")
        _check_count(len(values))
    return values


def _check_count(count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(f"it has over the limit of {MAX_VALUES:,} values")


def _runs(name: str, given: object) -> Iterator[Iterable[object]]:
    """In runs, since a million values would take a while to pass one by one."""
    given = os.fspath(given) if isinstance(given, os.PathLike) else getattr(given, "tolist", lambda: given)()
    if isinstance(given, str):
        yield from _from_text(name, given)
    elif not isinstance(given, Iterable) or hasattr(given, "model_dump"):
        yield [given]
    elif isinstance(given, range) and name not in (*_EXTENTS, *_LISTS):
        yield given
    else:
        items = list(itertools.islice(given, MAX_VALUES + 1))
        if items and name in (*_EXTENTS, *_LISTS) and all(isinstance(item, numbers.Real) for item in items):
            yield [items]
        else:
            yield from (run for item in items for run in _runs(name, item))


def _from_text(name: str, text: str) -> Iterator[Iterable[object]]:
    if name in _LISTS:
        yield (part for part in text.split(";") if part.strip())
    elif name in ("scheduler", "pipeline"):
        yield split_names(text)
    elif name == "gpu":
        yield [text] if os.path.isfile(text) else filter(None, map(str.strip, text.split(",")))
    elif re.search(r"\d,0\d\d\b", text):
        raise InputError(f"{text[:60]!r} has a thousands separator, but here a comma separates values")
    elif name == "shape" and re.fullmatch(r" *\d+([ ,]+\d+){2} *", text):
        raise InputError(f"{text!r} may be one shape or three squares; write each as MxNxK")
    else:
        tight = re.sub(r"\s*:\s*", ":", text.lower().replace("\u00d7", "x"))
        tight = re.sub(r"\s*x\s*", "x", tight) if name in _EXTENTS else tight
        for word in re.findall(r"[^,;\s\[\]]+", tight):
            yield _extents(name, word) if name in _EXTENTS else _numbers(word)


def _extents(name: str, word: str) -> Iterator[object]:
    """Each extent may be a range. A shape of one size or range is square."""
    sides = [list(map(str, _numbers(side))) for side in re.split(r"(?<!:)x", word)]
    _check_count(math.prod(map(len, sides)))
    if name == "shape" and len(sides) == 1 and word[0].isdigit():
        return (f"{size}x{size}x{size}" for size in sides[0])
    return map("x".join, itertools.product(*sides))


def _numbers(word: str) -> list[object]:
    match = _RANGE.fullmatch(word)
    if not match:
        if ":" in word or ".." in word or re.fullmatch(r"\d+-\d+", word):
            raise InputError(f"{word[:60]!r} is not a range such as 2:6, 256:4096:256 or 256:16384:x2")
        return [word]
    first, last, step = Fraction(match[1]), Fraction(match[2]), Fraction(match[4] or 1)
    if last < first:
        raise InputError(f"{word} runs backwards; write {match[2]}:{match[1]}{word[match.end(2) :]}")
    if match[3]:
        return _geometric(word, first, last, step)
    if not step:
        raise InputError(f"{word} has a step of zero")
    count = (last - first) // step + 1
    if match[4] and count == 1 and step > first:
        raise InputError(f"{word} has only one value; a range is FIRST:LAST:STEP")
    if not match[4] and count > MAX_WITHOUT_STEP:
        raise InputError(f"{word} has {count:,} values; say how to step, as in {word}:x2, {word}:256 or {word}:1")
    _check_count(count)
    if first.denominator == step.denominator == 1:
        return list(range(int(first), int(last) + 1, int(step)))
    unit = first.denominator * step.denominator
    return [each / unit for each in range(int(first * unit), int(last * unit) + 1, int(step * unit))]


def _geometric(word: str, first: Fraction, last: Fraction, factor: Fraction) -> list[object]:
    """Between whole numbers, the values are rounded to whole numbers."""
    if factor <= 1 or not first:
        raise InputError(f"{word} never ends: it must start above 0, and its factor must be above 1")
    count = math.floor(math.log(last / first) / math.log1p(factor - 1) + 1e-9) + 1
    _check_count(count)
    values = (float(first) * float(factor) ** i for i in range(count))
    return [round(value) if first.denominator == last.denominator == 1 else round(value, 9) for value in values]

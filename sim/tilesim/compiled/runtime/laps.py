"""Runs the next laps of a loop as one `Repeat`, as far as their operands are seen to follow its rule.

A front end gives each operand's values, lap after lap, and a `Pattern` that they must follow. Only the first lap's ops
are made, so a lap must leave nothing in its role that a second one would change.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tilesim.compiled.runtime.barriers import retire
from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Steps, Warps
from tilesim.compiled.runtime.views import View
from tilesim.machine.op import Lap
from tilesim.machine.repeat import Repeat
from tilesim.machine.state import Barrier
from tilesim.machine.violation import Violation

MAX_LAPS = 1024
REACH = 4  # how far to look ahead, in multiples of the longest stretch so far, so that an irregular loop stays cheap
Pattern = Callable[[Any, Any, int], object]  # whether a value fits, so many laps after the first
Path = Callable[..., Iterator[Any]]


def same(first: object, later: object, _: int) -> bool:
    return first is later or (isinstance(first, int | tuple) and first == later)


def stays_set(_first: int, later: int, _: int) -> int:
    return later


def next_slot(first: View, later: View, idx: int) -> bool:
    return later.band_stage == first.band_stage.advanced(Lap(idx, idx, idx)) and later.strides == first.strides


def next_barrier(first: View, later: View, idx: int) -> bool:
    return later.word == first.word.advanced(Lap(idx, idx, idx))


def next_phase(first: tuple[View, int], later: tuple[View, int], idx: int) -> bool:
    wraps = ((first[0].word.idx or 0) + idx) // first[0].shared.stages
    return next_barrier(first[0], later[0], idx) and not (first[1] ^ later[1] ^ wraps) & 1


def strided(first: Footprint, later: Footprint, idx: int) -> bool:
    """The second lap sets the first one's stride. Where nothing is in bounds, the address does not matter."""
    (address, span, nbytes, stride), box = first.box, later.box
    if box.nbytes != nbytes or later.shares() != first.shares():
        return False
    if idx == 1 and nbytes:
        first.box = first.box._replace(stride=(stride := box.address - address))
    return not nbytes or (box.span == span and box.address == address + idx * stride)


def follow(values: Iterator[Any], limit: int, pattern: Pattern) -> tuple[int, Any]:
    """How many of the values fit, and the first. A fault ends the count, so the lap that has it comes to be a first."""
    first, count = next(values), 1
    if isinstance(first, Footprint):
        first = copy.copy(first)
    with contextlib.suppress(Violation, NotModelled):
        while count < limit and pattern(first, next(values), count):
            count += 1
    return count, first


def holds_for(conditions: Iterator[int], limit: int) -> int:
    count = 0
    with contextlib.suppress(Violation, NotModelled):
        while count < limit and next(conditions):
            count += 1
    return count


def last_of(values: Iterator[Any], count: int) -> tuple[Any]:
    return (next(itertools.islice(values, count - 1, None)),)


def repeat(w: Warps, paths: tuple[Path, ...], *inputs: Any) -> Steps:
    """Gives the loop's carried values after some laps, or `None` if the next lap takes none of these paths.

    A path that is taken gives its first lap's ops, and then the count with those values.
    """
    longest = w.run.sharing.longest
    for path in paths:
        w.retired = retired = list[Barrier]()
        try:
            ops = list(path(w, min(MAX_LAPS, REACH * longest.get(path, 1)), *inputs))
        except NotModelled:  # the ordinary lap names the line
            return None
        finally:
            w.retired = None
        if ops:
            count, carried = ops.pop()
            longest[path] = max(count, longest.get(path, 1))
            if ops:
                yield Repeat(ops, count)
            for barrier in retired:
                retire(w, barrier)
            return carried
    return None

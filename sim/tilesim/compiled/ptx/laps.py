"""Finds the loops in a warp's ops, so that the core can run each as one `Repeat`.

Barriers go by their addresses and are in no ring. So a lap is as many k-steps as bring every slot and parity back, and
from one to the next only the loads' places in global memory move.
"""

import copy
from collections.abc import Iterator

from tilesim.machine.barriers import Wait
from tilesim.machine.boxes import BoxLoad
from tilesim.machine.op import Op
from tilesim.machine.repeat import Repeat
from tilesim.machine.tensor import Multiply

MAX_LAP = 2048


def _key(op: Op) -> object:
    """Other ops that are alike are one object."""
    if isinstance(op, BoxLoad):
        return op.buffer, op.barrier, op.ranks, op.bounds, op.rows, op.box[1:]
    return op


def with_repeats(ops: list[Op]) -> Iterator[Op]:
    """Ops that mean the same as these."""
    keys = [op if op.__class__ is Wait else _key(op) for op in ops]
    periods, later = {}, dict[object, int]()
    for at in reversed(range(len(ops))):
        if ops[at].__class__ is Wait:
            periods[at], later[ops[at]] = later.get(ops[at], at) - at, at
    at = 0
    while at < len(ops):
        if 0 < (period := periods.get(at, 0)) <= MAX_LAP and (repeat := _repeat(ops, keys, at, period)):
            yield repeat
            at += period * repeat.count
        else:
            yield ops[at]
            at += 1


def _repeat(ops: list[Op], keys: list[object], first: int, period: int) -> Repeat | None:
    lap, count = keys[first : first + period], 1
    while keys[first + count * period : first + (count + 1) * period] == lap:
        count += 1
    if count < 2:
        return None
    made = ops[first : first + period]
    for i, op in enumerate(made):
        if isinstance(op, Multiply) and op.begins_tile:  # in a `Repeat` it would do so only once
            return None
        if isinstance(op, BoxLoad):
            addresses = [each.box.address for each in ops[first + i : first + count * period : period]]  # type: ignore[attr-defined]
            stride = addresses[1] - addresses[0]
            count = next((n for n, at in enumerate(addresses) if at != addresses[0] + n * stride), count)
            made[i] = moving = copy.copy(op)
            moving.box = op.box._replace(stride=stride)
    return Repeat(made, count, slots=0)

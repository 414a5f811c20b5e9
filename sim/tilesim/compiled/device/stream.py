"""What one launch on a simulated GPU leaves for the next: its output in L2, and an end that may be overlapped."""

import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilesim.compiled.runtime.dependence import Dependence, Masks, Unfinished, masks_of
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.timed import Timed
from tilesim.gpus import Gpu
from tilesim.machine.launch import Before, Ending, Stored
from tilesim.results.run import Result
from tilesim.timing.sequence import touched_since_first_store

AGE_STEPS = 16


class Effect(NamedTuple):
    """What a launch leaves behind. Allocations go by their index, and `stored` has the range of offsets in each."""

    result: Result
    touched_bytes: float
    waits_first: bool
    stored: dict[int, tuple[int, int]]
    masks: Callable[[], Masks]


def effect_of(call: Call, timed: Timed, result: Result) -> Effect:
    allocations, accesses, stored = list(call.memory.allocations.values()), timed.run.accesses, {}
    starts, spans = np.array([box for box in timed.run.stored if 0 < box[0] < 2**63], np.int64).reshape(-1, 2).T
    for i, allocation in enumerate(allocations):
        if (inside := (allocation.start <= starts) & (starts < allocation.end)).any():
            start, end = int(starts[inside].min()), min(allocation.end, int((starts + spans)[inside].max()))
            stored[i] = start - allocation.start, end - allocation.start
    masks = functools.cache(lambda: masks_of(accesses.values(), allocations))
    return Effect(result, timed.touched_bytes, timed.waits_first, stored, masks)


class _Output(NamedTuple):
    """A new tensor may get an old one's address, so each is known by its `owner`, if it has one."""

    stored: Stored
    owner: "weakref.ref[object] | None"

    def lies_in(self, allocation: Allocation) -> bool:
        is_same = self.owner is None or self.owner() is allocation.owner
        return is_same and allocation.start <= self.stored.start < allocation.end


class Stream:
    """All launches are taken to be on one stream. What a kernel only reads is not taken to stay in L2."""

    def __init__(self, gpu: Gpu) -> None:
        self.l2_bytes, self.now_us = gpu.l2_miss_mb * 1e6, 0.0
        self.outputs: dict[int, _Output] = {}
        self.drain()

    def drain(self) -> None:
        """The host waits, or runs a kernel that is not simulated, so that no later one can overlap those so far."""
        self.ending: Ending | None = None
        self.unfinished: list[Unfinished] = []

    def flush(self) -> None:
        self.outputs.clear()
        self.drain()

    def prepare(self, call: Call, is_dependent: bool) -> None:
        """Ages go in steps, so that the launches of a loop soon have the same before them."""
        allocations, step = call.memory.allocations.values(), self.l2_bytes / AGE_STEPS
        found = (each.stored for each in self.outputs.values() if any(map(each.lies_in, allocations)))
        stored = tuple(Stored(start, end, *(step * round(age / step) for age in ages)) for start, end, *ages in found)
        call.before = Before(stored, self.ending if is_dependent else None)
        call.dependence = Dependence(self.unfinished) if is_dependent else None

    def record(self, call: Call, effect: Effect) -> None:
        """A kernel that lets the next one launch before its own wait has not seen those before it end either."""
        allocations, result, touched = list(call.memory.allocations.values()), effect.result, effect.touched_bytes
        earlier = self.unfinished if call.dependence and not effect.waits_first else []
        starts = {allocation.start: i for i, allocation in enumerate(allocations)}
        self.unfinished = [*earlier, Unfinished(call.code.compiled.name, starts, effect.masks)]
        self.ending, self.now_us = result.ending, self.now_us + result.time_us
        for key, (stored, owner) in list(self.outputs.items()):
            aged = stored._replace(since_first=stored.since_first + touched, since_last=stored.since_last + touched)
            self.outputs[key] = _Output(aged, owner)
            if aged.since_last > self.l2_bytes:
                del self.outputs[key]
        for i, (start, end) in effect.stored.items():
            at, storage = allocations[i].start, allocations[i].owner
            stored = Stored(at + start, at + end, touched_since_first_store(end - start, touched, result.waves))
            self.outputs[at] = _Output(stored, None if storage is None else weakref.ref(storage))

"""What one launch on a simulated GPU leaves for the next: its output in L2, and an end that may be overlapped."""

import weakref
from typing import NamedTuple

import numpy as np

from tilesim.compiled.runtime.dependence import Dependence, Unfinished
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.timed import Timed
from tilesim.gpus import Gpu
from tilesim.machine.launch import Before, Ending, Stored
from tilesim.timing.sequence import touched_since_first_store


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
        self.l2_bytes = gpu.l2_miss_mb * 1e6
        self.outputs: dict[int, _Output] = {}
        self.drain()

    def drain(self) -> None:
        """The host waits, or runs a kernel that is not simulated, so that no later one can overlap those so far."""
        self.ending: Ending | None = None
        self.unfinished: list[Unfinished] = []

    def prepare(self, call: Call, is_dependent: bool) -> None:
        allocations = call.memory.allocations.values()
        stored = tuple(each.stored for each in self.outputs.values() if any(map(each.lies_in, allocations)))
        call.before = Before(stored, self.ending if is_dependent else None)
        call.dependence = Dependence(self.unfinished) if is_dependent else None

    def record(self, call: Call, timed: Timed) -> None:
        """A kernel that lets the next one launch before its own wait has not seen those before it end either."""
        earlier = self.unfinished if call.dependence and not timed.waits_first else []
        self.unfinished = [*earlier, Unfinished(call.code.compiled.name, list(timed.run.accesses.values()))]
        self.ending, touched = timed.result.ending, timed.touched_bytes
        for key, (stored, owner) in list(self.outputs.items()):
            aged = stored._replace(since_first=stored.since_first + touched, since_last=stored.since_last + touched)
            self.outputs[key] = _Output(aged, owner)
            if aged.since_last > self.l2_bytes:
                del self.outputs[key]
        starts, spans = np.array(list(timed.run.stored), np.uint64).reshape(-1, 2).T
        for allocation in call.memory.allocations.values():
            if (inside := (allocation.start <= starts) & (starts < allocation.end)).any():
                start, end = int(starts[inside].min()), min(allocation.end, int((starts + spans)[inside].max()))
                since = touched_since_first_store(end - start, touched, timed.result.waves)
                owner = None if allocation.owner is None else weakref.ref(allocation.owner)
                self.outputs[allocation.start] = _Output(Stored(start, end, since), owner)

"""Runs one call again under the adversary, and holds each schedule to the timed run's results."""

from collections.abc import Collection
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilesim.checking.adversary import DEFAULT_MAX_STEPS, Adversary
from tilesim.checking.choices import Chooser, Scripted
from tilesim.checking.log import Log
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.timed import Timed
from tilesim.compiled.runtime.tracker import IN_FLIGHT, RESULT, SCRATCH, UNTOUCHED, AccessTracker
from tilesim.machine.launch import ALL_RESIDENT, Assumption
from tilesim.machine.violation import Violation

MAX_SEATS = 3
STEPS_PER_RESUME = 50
MAX_CHOICES_SHOWN = 12
# How far a float sum may move with its order, against the largest value in its tensor: in units of the last place of
# the narrowest type involved, and of fp32, in which many terms may be added.
NARROW_ULPS, FP32_ULPS = 4, 64


class _Outcome(NamedTuple):
    tracker: AccessTracker
    memory: dict[Allocation, Array]


def check_call(call: Call, timed: Timed, schedules: int, seed: int) -> None:
    """Raises `Violation`, or leaves the timed run's results in memory."""
    assert timed.run.tracker and call.region_map
    expected = _Outcome(timed.run.tracker, call.memory.snapshot())
    assumptions = call.assumptions | ({ALL_RESIDENT} if call.code.spins else set())
    max_steps = max(DEFAULT_MAX_STEPS, STEPS_PER_RESUME * timed.resumes)
    try:
        for i in range(schedules):
            seats = call.seats if call.code.spins else 1 + (seed + i + 1) % MAX_SEATS
            regions = 0
            while regions != (regions := call.region_map.size):  # a region that is split forgets its accesses so far
                _judge(call, expected, seats, assumptions, seed * schedules + i, max_steps)
    finally:
        call.memory.restore(expected.memory)


def _judge(
    call: Call, expected: _Outcome, seats: int, assumptions: Collection[Assumption], seed: int, max_steps: int
) -> None:
    def prepare(chooser: Chooser, log: Log | None) -> tuple[Adversary, AccessTracker]:
        run, launch = call.start()
        assert run.tracker
        return Adversary(launch, seats, assumptions, chooser, max_steps=max_steps, log=log), run.tracker

    adversary, tracker = prepare(Scripted(seed=seed), None)
    try:
        adversary.run()
        _require_same_coverage(expected.tracker, tracker)
        _compare(expected, _Outcome(tracker, call.memory.snapshot()))
    except Violation as found:
        violation = found
    else:
        return
    # Keeping every op's line is slow, so it is done only now, in a repeat.
    repeat, _ = prepare(Scripted(adversary.script), Log())
    if violation.kind != "livelock":
        try:
            repeat.run()
        except Violation as again:
            violation = again
    story, resident = repeat.story[-MAX_CHOICES_SHOWN:], min(seats, call.clusters)
    heading = f"Found in {call.code.compiled.name} with at most {resident} of {call.clusters} clusters resident"
    skipped = [f"  ({len(repeat.story) - len(story)} earlier choices)"] * (len(story) < len(repeat.story))
    violation.notes += (heading + (", after:" if story else "."), *skipped, *(f"  {choice}" for choice in story))
    raise violation from None


def _require_same_coverage(expected: AccessTracker, found: AccessTracker) -> None:
    """Values alone would miss a lost tile where the output held the right ones already, or with arithmetic off."""
    for allocation, states in expected.states.items():
        dtype = expected.dtypes[allocation]
        lost = np.isin(states, (RESULT, IN_FLIGHT)) & (found.states.get(allocation, UNTOUCHED) == UNTOUCHED)
        if dtype.kind not in "biu" and lost.any():
            first = int(lost.argmax())
            raise Violation(
                "lost-tile",
                f"{int(lost.sum()) // dtype.itemsize:,} elements of {allocation.name}, from element "
                f"{first // dtype.itemsize:,}, are written in the timed run and not in another schedule",
                tuple(filter(None, [expected.writer_of(allocation, first)])),
            )


def _compare(expected: _Outcome, found: _Outcome) -> None:
    """Leaves out what either run read back or took from a clock: that is workspace, and may follow the schedule."""
    for allocation, actual in found.memory.items():
        wanted = expected.memory.get(allocation, allocation.initial)
        trackers = [outcome.tracker for outcome in (expected, found) if allocation in outcome.tracker.states]
        differs = actual != wanted
        for tracker in trackers:
            differs &= tracker.states[allocation] != SCRATCH
        if wanted is None or not differs.any():
            continue
        dtype = trackers[0].dtypes[allocation]
        size = len(actual) // dtype.itemsize * dtype.itemsize
        before, after = wanted[:size].view(dtype), actual[:size].view(dtype)
        suspects = np.unique(np.flatnonzero(differs) // dtype.itemsize)
        if dtype.kind not in "biu":
            written = before[trackers[0].states[allocation][: size : dtype.itemsize] != 0].astype(np.float64)
            scale = np.abs(written[np.isfinite(written)]).max(initial=0)
            a, b = before[suspects].astype(np.float64), after[suspects].astype(np.float64)
            suspects = suspects[~np.isclose(a, b, 0, scale * _rounding(dtype, found.tracker.summed), equal_nan=True)]
        if len(suspects):
            first = int(suspects[0])
            writers = (tracker.writer_of(allocation, first * dtype.itemsize) for tracker in trackers)
            raise Violation(
                "race",
                f"the result depends on the schedule: element {first:,} of {allocation.name} is {before[first]} in the "
                f"timed run and {after[first]} in another, and {len(suspects) - 1:,} more differ",
                tuple(dict.fromkeys(step for step in writers if step)),
            )


def _rounding(dtype: np.dtype[Any], summed: set[np.dtype[Any]]) -> float:
    floats = [other for other in summed if other.kind not in "biu"]
    if not floats:
        return 0.0
    epsilon = max(float(ml_dtypes.finfo(other).eps) for other in (dtype, *floats))
    return max(NARROW_ULPS * epsilon, FP32_ULPS * min(epsilon, float(np.finfo(np.float32).eps)))

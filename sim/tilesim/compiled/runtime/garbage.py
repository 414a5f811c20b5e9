"""Whether what a kernel reads from unwritten memory matters: it does if other contents change what the kernel does.

So padding that is masked, selected away or multiplied by an integer zero is let be, with no rule for any of those.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.outputs import Outcome, changed, uncovered
from tilesim.compiled.runtime.records import NEVER_WRITTEN
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.machine.findings import report
from tilesim.machine.violation import Step, Violation

MAX_FILLS = 12
Reads = dict[Allocation, tuple[Step, np.dtype[Any]]]
Rerun = Callable[[dict[Allocation, tuple[np.dtype[Any], Any]]], AccessTracker]


def require_harmless(call: Call, reads: Reads, rerun: Rerun) -> None:
    """`rerun` runs one fixed schedule, with these values in the unwritten elements."""
    zeros = {allocation: (dtype, 0) for allocation, (_, dtype) in reads.items()}
    for allocation, (step, dtype) in reads.items():
        value = 0
        try:
            expected, harm = Outcome(rerun(zeros), call.memory.snapshot()), None
            for value in _fills(dtype, call):
                if harm := _difference(expected, rerun(zeros | {allocation: (dtype, value)})):
                    break
        except Violation as violation:
            harm = f"the run ends in {violation.kind}: {violation.message}", violation.steps
        if harm:
            report(_dependence(allocation, f"With {value} there, {harm[0]}.", step, *harm[1]))


def blame_garbage(found: Violation, reads: Reads, rerun: Rerun) -> Violation:
    """What ended a run after these reads, or else their fault, if the run ends properly when they give zeros."""
    try:
        rerun({allocation: (dtype, 0) for allocation, (_, dtype) in reads.items()})
    except Violation:
        return found
    allocation, (step, _) = list(reads.items())[-1]
    return _dependence(
        allocation, f"With garbage there, the run ends in {found.kind}: {found.message}.", step, *found.steps
    )


def _dependence(allocation: Allocation, harm: str, *steps: Step) -> Violation:
    message = f"the kernel depends on what {allocation.name} holds where nothing has written it"
    return Violation("uninitialized", message, steps, (harm, NEVER_WRITTEN))


def _fills(dtype: np.dtype[Any], call: Call) -> Iterator[Any]:
    """The extremes and, for integers, the values that the kernel may be looking for."""
    if dtype.kind not in "biu":
        largest = float(ml_dtypes.finfo(dtype).max)
        return iter([np.nan, largest, -largest])
    limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    given = [value for value in call.arguments if isinstance(value, int)]
    values = dict.fromkeys([1, limits.max, limits.min, -1, *call.code.compared, *given, 2])
    return itertools.islice((value for value in values if value and limits.min <= value <= limits.max), MAX_FILLS)


def _difference(expected: Outcome, found: AccessTracker) -> tuple[str, Sequence[Step]] | None:
    for moved in itertools.chain(uncovered(expected.tracker, found), uncovered(found, expected.tracker)):
        return f"other elements of {moved.allocation.name} are written than with 0", moved.writers
    for other in changed(expected, found, is_exact=True):
        before, after = other.values
        return (
            f"element {other.first:,} of {other.allocation.name} is {after}, and with 0 it is {before}",
            other.writers,
        )
    return None

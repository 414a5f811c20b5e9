"""Cluster Launch Control, and the undefined id that a failed response decodes to.

Decoding a failure is common and harmless as long as the id goes unused, so it gives `UNDEFINED`, which spreads through
arithmetic and is reported where it steers or addresses something.
"""

from typing import Any

import numpy as np

from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Chip, Warps
from tilesim.compiled.runtime.views import OnChip, View
from tilesim.machine.clc import RESPONSE_BYTES, TryCancel
from tilesim.machine.state import Buffer, Cta, Shared
from tilesim.machine.values import GARBAGE_ID, Response
from tilesim.machine.violation import Violation

UNDEFINED: Any = object()


class UndefinedId(Violation):
    """The run cannot go on with `UNDEFINED`. If this is allowed, later runs decode a failure as hardware does."""


def response_buffer(chip: Chip, view: OnChip) -> Buffer:
    """The machine's buffer for these bytes. Its parts are the cells that other accesses to them have too."""
    key, run = (view.shared, view.offset), chip.run
    if key not in run.responses:

        def make(shared: Shared[Any], cta: Cta) -> Buffer:
            buffer = Buffer(shared, cta, None, RESPONSE_BYTES)
            if run.tracker:
                buffer.slices = tuple(run.tracker.cells(cta, cta[run.chips].cells, view))
            return buffer

        run.responses[key] = Shared(repr(view), make)
    buffer: Buffer = chip.cta[run.responses[key]]
    return buffer


def try_cancel(w: Warps, response: View, barrier: View) -> TryCancel:
    w.run.has_cancelled = True
    in_cluster = len(w.chip.cta.cluster.ctas) > 1
    return TryCancel(response_buffer(w.chip, response), w.barriers[barrier.offset], multicast=in_cluster)


def as_response(value: object) -> Response:
    if not isinstance(value, Response):
        raise NotModelled("decoding a buffer that try_cancel did not write")
    return value


def program_id(w: Warps, response: Response, axis: int) -> Any:
    if response.granted:
        return w.run.program_id(response.cluster_idx, axis)
    return w.run.program_id(GARBAGE_ID, axis) if w.run.decodes_garbage else UNDEFINED


def defined(value: Any) -> Any:
    if value is UNDEFINED:
        raise UndefinedId("undefined", "the id of a failed try_cancel is used; test is_canceled() first")
    return value


def unless_masked(pointers: Any, mask: Any) -> Any:
    return Pointers(None, 0) if pointers is UNDEFINED and not np.any(defined(mask)) else defined(pointers)


def or_garbage(value: Any, dtype: np.dtype[Any], rank: int) -> Any:
    """An undefined id may be passed on through shared memory, beside a flag that says not to use it."""
    return np.full((1,) * rank, GARBAGE_ID, dtype) if value is UNDEFINED else value


def decided(is_or: bool, a: Any, b: Any) -> Any:
    """`a | b` or `a & b` for flags of which one is undefined: the other may settle it."""
    other = b if a is UNDEFINED else a
    return other if other is not UNDEFINED and (np.all(other) if is_or else not np.any(other)) else UNDEFINED

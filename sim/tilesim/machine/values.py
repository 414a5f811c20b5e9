"""What buffers and accumulators hold: logical coordinates in place of numbers."""

import itertools
from typing import Any, NamedTuple

from tilesim.machine.findings import report
from tilesim.machine.violation import Violation
from tilesim.work.tiles import Tile

UNWRITTEN: Any = type("Unwritten", (), {"__repr__": lambda _: "nothing"})()
GARBAGE_ID = 1  # failed responses have been seen to decode to ids near this


class Block(NamedTuple):
    """One k-step of an operand. `operand` is "A" or "B", or "SFA" or "SFB" for their scales.

    `idx` is the tile's `m` for A and its `n` for B.
    """

    operand: str
    group: int
    idx: int
    k: int

    def __str__(self) -> str:
        return (
            f"{self.operand} (group {self.group}, {'m' if self.operand.endswith('A') else 'n'} {self.idx}, k {self.k})"
        )


class Sum:
    """A sum of k-steps of one tile, or column slice `part` of `parts` of it. Bit k of `steps` stands for k-step k.

    `Sum(tile)` is zero. A sum that went wrong carries its `fault`, which is reported if it reaches the output.
    """

    __slots__ = ("fault", "part", "parts", "steps", "tile")

    def __init__(self, tile: Tile, steps: int = 0, fault: str = "", part: int = 0, parts: int = 1) -> None:
        self.tile, self.steps, self.fault, self.part, self.parts = tile, steps, fault, part, parts

    def __repr__(self) -> str:
        return f"k-steps {describe_steps(self.steps)} of {self.tile}"

    def __add__(self, other: "Sum | None") -> "Sum":
        if other is None:
            return self
        if other is UNWRITTEN:  # a run that is allowed to go on past the read
            return Sum(self.tile, self.steps, "it adds what nothing had written", self.part, self.parts)
        fault = self.fault or other.fault
        if not fault and self.tile != other.tile:
            fault = f"{other} were added to {self}"
        elif not fault and self.steps & other.steps:
            fault = f"k-steps {describe_steps(self.steps & other.steps)} were added twice"
        elif not fault and min(self.parts, other.parts) > 1 and (self.part, self.parts) != (other.part, other.parts):
            fault = f"subtile {other.part} was added to subtile {self.part}"
        narrower = self if self.parts > 1 else other
        return Sum(self.tile, self.steps | other.steps, fault, narrower.part, narrower.parts)

    __radd__ = __add__

    def subtile(self, part: int, parts: int) -> "Sum":
        return Sum(self.tile, self.steps, self.fault, part, parts)


def step_range(k_begin: int, k_end: int) -> int:
    return (1 << k_end) - (1 << k_begin)


def describe_steps(steps: int) -> str:
    """A bit set as ranges: `0-3, 7`."""
    ranges, k = [], 0
    for bit, run in itertools.groupby(reversed(f"{steps:b}")):
        length = len(list(run))
        if bit == "1":
            ranges.append(f"{k}-{k + length - 1}" if length > 1 else str(k))
        k += length
    return ", ".join(ranges[:8]) + (", ..." if len(ranges) > 8 else "") if ranges else "(none)"


class Response:
    """What `TryCancel` writes."""

    __slots__ = ("_cluster_idx",)

    def __init__(self, cluster_idx: int | None) -> None:
        self._cluster_idx = cluster_idx

    def __repr__(self) -> str:
        return f"a grant of id {self._cluster_idx}" if self.granted else "a failed cancel"

    @property
    def granted(self) -> bool:
        return self._cluster_idx is not None

    @property
    def cluster_idx(self) -> int:
        """The id of the cancelled cluster. Undefined, and so a violation, unless `granted`."""
        if self._cluster_idx is None:
            report(Violation("undefined", "a failed try_cancel response is decoded; test `granted` first"))
            return GARBAGE_ID
        return self._cluster_idx

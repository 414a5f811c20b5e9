"""Global memory: the allocations that a launch reaches, and what they held before it."""

from typing import Any, NamedTuple

import numpy as np

from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.shapes import Array, Shape
from tilesim.machine.violation import Violation

WIDEST = 8  # bytes of an element


class Extent(NamedTuple):
    """The part of a storage that one argument is. Its offset and strides are in bytes."""

    name: str
    offset: int
    shape: Shape
    strides: Shape


class Allocation:
    """One tensor's storage. `initial` is a copy from before the launch first wrote to it.

    `stored` has every bit set that plain stores have written, and it `is_read` once its contents may have mattered.
    `uncomputed` is the range of addresses within which earlier launches have stored data that was not computed.
    """

    def __init__(self, name: str, start: int, content: Array, owner: object = None) -> None:
        self.name, self.bytes, self.owner = name, content, owner
        self.start, self.end, self.uncomputed = start, start + len(content), (0, 0)
        self.initial: Array | None = None
        self.stored: Array | None = None
        self.is_read = False
        self.extents: list[Extent] = []
        self.unwritten_by_type: dict[np.dtype[Any], Array | None] = {}

    def unwritten(self, dtype: np.dtype[Any]) -> Array | None:
        """Which elements nothing had written before the launch, if there are any."""
        if dtype not in self.unwritten_by_type:
            self.unwritten_by_type[dtype] = unwritten.find(self.bytes if self.initial is None else self.initial, dtype)
        return self.unwritten_by_type[dtype]

    def widened(self, low: int, high: int) -> tuple[int, int]:
        """`uncomputed`, with these addresses too."""
        old = self.uncomputed
        return (min(low, old[0]), max(high, old[1])) if old[1] else (low, high)

    def will_write(self) -> None:
        if self.initial is None:
            self.initial = self.bytes.copy()

    def will_store(self) -> Array:
        self.will_write()
        if self.stored is None:
            self.stored = np.zeros(-(-len(self.bytes) // WIDEST) * WIDEST, np.uint8)
        return self.stored

    def elements(self, dtype: np.dtype[Any]) -> Array:
        return self.bytes[: len(self.bytes) // dtype.itemsize * dtype.itemsize].view(dtype)

    def stray(self, verb: str, address: int, itemsize: int) -> Violation:
        return Violation(
            "undefined",
            f"a stray access: the kernel {verb} element {(address - self.start) // itemsize:,} of {self.name}, "
            f"whose storage has {len(self.bytes) // itemsize:,}",
        )


class GlobalMemory:
    """The allocations that one launch reaches."""

    def __init__(self) -> None:
        self.allocations: dict[tuple[int, int], Allocation] = {}

    def add(self, allocation: Allocation) -> Allocation:
        return self.allocations.setdefault((allocation.start, allocation.end), allocation)

    def holding(self, address: int, verb: str) -> Allocation:
        """The allocation at an address that the kernel had as an integer, as from a table of groups."""
        for allocation in self.allocations.values():
            if allocation.start <= address < allocation.end:
                return allocation
        if found := self.search(address):
            return found
        raise Violation("undefined", f"a stray access: the kernel {verb} address {address:#x}, which is in no tensor")

    def search(self, address: int) -> Allocation | None:
        """Among what is not yet known to be reached."""
        return None

    def written(self) -> list[Allocation]:
        return [allocation for allocation in self.allocations.values() if allocation.initial is not None]

    def keep(self) -> None:
        """What a launch has written is what the next one starts from."""
        for allocation in self.allocations.values():
            allocation.initial, allocation.unwritten_by_type = None, {}

    def snapshot(self) -> dict[Allocation, Array]:
        return {allocation: allocation.bytes.copy() for allocation in self.written()}

    def restore(self, snapshot: dict[Allocation, Array] | None = None) -> None:
        """Puts back a snapshot, or memory as it was before the launch."""
        for allocation in self.written():
            assert allocation.initial is not None
            allocation.bytes[:] = (snapshot or {}).get(allocation, allocation.initial)

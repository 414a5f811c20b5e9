"""What a launch, a run and a CTA of a PTX kernel each keep, and the address spaces that they lie in."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilesim.compiled.ptx.values import UNSET, Unknown, Value
from tilesim.compiled.runtime.memory import Allocation, GlobalMemory
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.state import Run
from tilesim.compiled.runtime.views import Span
from tilesim.machine.launch import MmaShape
from tilesim.machine.state import Barrier, Buffer, Cta, NamedBarrier, Shared
from tilesim.machine.violation import Violation

Triple = tuple[int, int, int]

# A generic address has its space in the top byte, and a shared one its CTA's rank from bit 24, as on hardware.
SPACE_SHIFT, RANK_SHIFT = 56, 24
SPACES = {"global": 0, "const": 0, "shared": 1, "param": 2, "local": 3}
OFFSET_MASK = (1 << RANK_SHIFT) - 1
RESERVED_SHARED_BYTES = 1024
MAP_BYTES, MAP_MARK = 128, b"tilesim\0"
TMEM_LANES, TMEM_COLUMNS, TMEM_ROW_LANES = 128, 512, 16


class TensorMap(NamedTuple):
    """Axes go from the innermost outward, as for `cuTensorMapEncodeTiled`. `strides` are in bytes, from the second."""

    base: int
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]


def map_handle(idx: int) -> bytes:
    """What stands in a tensor map's opaque bytes: its place in the launch's list."""
    return (MAP_MARK + bytes(8) + idx.to_bytes(8, "little")).ljust(MAP_BYTES, b"\0")


@dataclass
class KernelLaunch:
    """`grid` counts CTAs. What is `None` comes from the kernel's own directives.

    `variables` has what the module's hold, where something has set them.
    """

    grid: Triple
    block: Triple | None
    cluster: Triple | None
    shared_bytes: int
    parameters: Sequence[bytes]
    memory: GlobalMemory
    maps: Sequence[TensorMap] = ()
    registers: int | None = None
    notes: list[str] = field(default_factory=list)
    variables: dict[str, Array] = field(default_factory=dict)
    trusts_copies: bool = False  # an MMA may read what `cp.async` wrote with no fence, as Triton 3.6 has `tl` do
    is_dependent: bool = False


@functools.lru_cache(maxsize=1 << 14)
def shared_span(starts: tuple[int, ...], nbytes: int) -> Span:
    units = np.unique(np.array(starts)[:, None] + np.arange(nbytes))
    return Span(f"shared memory at {units[0]:#x}", False, units)


@functools.lru_cache(maxsize=1 << 12)
def tmem_span(rows: tuple[int, ...], first: int, columns: int) -> Span:
    """A row is `TMEM_ROW_LANES` lanes."""
    if not 0 < columns <= TMEM_COLUMNS - first or max(rows) >= TMEM_LANES // TMEM_ROW_LANES:
        raise Violation("undefined", f"a stray access: TMEM has no columns {first} to {first + columns} in those lanes")
    units = (np.array(rows)[:, None] * TMEM_COLUMNS + np.arange(first, first + columns)).reshape(-1)
    return Span(f"TMEM from column {first}", True, units)


class Bytes(dict[int, Value]):
    """The bytes of a memory that hold something known, by address."""

    def load(self, address: int, size: int, missing: Unknown = UNSET) -> Value:
        value = 0
        for i in range(size):
            value |= (self.get(address + i, missing) & 255) << 8 * i
        return value

    def store(self, address: int, size: int, value: Value) -> None:
        self.update((address + i, value >> 8 * i & 255) for i in range(size))

    def forget(self, span: Span) -> None:
        """Something that is not computed has been written there."""
        if self and min(self) <= span.units[-1] and span.offset <= max(self):
            addresses = np.fromiter(self, int)
            for address in addresses[np.isin(addresses, span.units)].tolist():
                del self[address]


class CtaState:
    """`responses` has the offsets that a `try_cancel` has been told to write, and nothing has stored to since.

    `tmem_words` are have TMEM's addresses. Triton lets TMA overwrite those with no fence, so none is asked for.
    """

    def __init__(self, warps: int) -> None:
        self.known, self.live_warps, self.has_multiplied = Bytes(), warps, False
        self.responses: set[int] = set()
        self.votes: dict[int, list[Value]] = {}  # by named barrier
        self.written: set[Span] = set()  # in a check
        self.tmem_words: set[int] = set()
        self.named: dict[tuple[int, int], NamedBarrier] = {}
        self.tmem: dict[int, int] = {}  # the columns of each allocation, by its first


class Habits:
    """What a launch's MMAs and multicasts are like, as far as its runs have shown.

    `a_operands` has, for each place that B is read from, those of the A that it is multiplied by.
    """

    def __init__(self) -> None:
        self.a_operands: defaultdict[int, set[object]] = defaultdict(set)
        self.main_mma: MmaShape | None = None
        self.multipliers, self.tmem_columns, self.element = 1, 0, ""
        self.is_multicast_sliced = False


class Grid:
    """One run of one launch."""

    def __init__(
        self, run: Run, launch: KernelLaunch, symbols: dict[str, int], parameters: bytes, warps: int, habits: Habits
    ) -> None:
        self.run, self.launch, self.symbols, self.parameters, self.habits = run, launch, symbols, parameters, habits
        self.ctas: Shared[CtaState] = Shared("state", lambda *_: CtaState(warps))
        self.data = run.uncomputed
        self.cache: dict[object, Any] = {}
        self._barriers: dict[object, Shared[Barrier]] = {}
        self._buffers: dict[int, Shared[Buffer]] = {}
        self._loaded: list[tuple[int, int]] = []  # where TMA loads start and end, in order

    def declared_barrier(self, key: object, name: str, count: int = 0) -> Shared[Barrier]:
        if key not in self._barriers:
            self._barriers[key] = Shared(name, lambda shared, cta: Barrier(shared, cta, None, count))
        return self._barriers[key]

    def mbarrier(self, offset: int) -> Shared[Barrier]:
        if offset % 8:
            raise Violation("undefined", f"an mbarrier must lie at a multiple of 8, and {offset:#x} is none")
        return self._barriers.get(offset) or self.declared_barrier(offset, f"the mbarrier at {offset:#x}")

    def buffer(self, cta: Cta, offset: int, nbytes: int = 0) -> Buffer:
        """The machine's name for where a copy starts. One of `nbytes` is a load, which an MMA may go on to read."""
        if offset not in self._buffers:
            self._buffers[offset] = Shared(
                f"shared memory at {offset:#x}", lambda shared, cta: Buffer(shared, cta, None, 0)
            )
            if nbytes:
                bisect.insort(self._loaded, (offset, offset + nbytes))
        return cta[self._buffers[offset]]

    def loaded_buffer(self, cta: Cta, offset: int) -> Buffer | None:
        at = bisect.bisect(self._loaded, (offset, OFFSET_MASK)) - 1
        return self.buffer(cta, self._loaded[at][0]) if at >= 0 and offset < self._loaded[at][1] else None

    def note_data(self, address: int, span: int) -> None:
        allocation = self.run.memory.holding(address, "writes")
        low, high = self.data.get(allocation, (address, address))
        self.data[allocation] = min(low, address), max(high, address + span)

    def holds_data(self, allocation: Allocation, address: int) -> bool:
        ranges = self.data.get(allocation, (0, 0)), allocation.uncomputed
        return any(low <= address < high for low, high in ranges)

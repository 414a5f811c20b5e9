"""Asynchronous copies: TMA with and without tensor maps, `cp.async` and `st.async`."""

import math
from typing import Any

import numpy as np

from tilesim.compiled.ptx.memory import DATA_TYPES, elements, shared_places
from tilesim.compiled.ptx.state import MAP_MARK, SPACE_SHIFT, SPACES, TensorMap, shared_span
from tilesim.compiled.ptx.synchronisation import Ops
from tilesim.compiled.ptx.values import Value, distinct, members, spread, uniform, where
from tilesim.compiled.ptx.warp import Warp, repeatable
from tilesim.compiled.runtime.footprints import TMA_ALIGNMENT, Descriptor, Footprint, Window, shared_rows
from tilesim.compiled.runtime.ownership import Touch
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.records import IN_FLIGHT
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Steps
from tilesim.compiled.runtime.views import Span
from tilesim.machine.accesses import Fence
from tilesim.machine.boxes import BoxCopy, BoxLoad, BoxStore, CopyArrive
from tilesim.machine.findings import report
from tilesim.machine.groups import CommitCopies, CopyWait, StoreWait
from tilesim.machine.launch import Rows
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp
from tilesim.machine.state import Address, Barrier, Cta, Job, Role
from tilesim.machine.violation import Violation

LINE_BYTES = 128


def _map_at(w: Warp, address: int) -> tuple[Descriptor, tuple[int, ...], np.dtype[Any]]:
    """With its axes from the outermost, as the runtime has them."""
    if (found := w.grid.cache.get(("map", address))) is None:
        if address >> SPACE_SHIFT == SPACES["param"]:
            handle = w.grid.parameters[address & 0xFFFF_FFFF :][:24]
        else:
            allocation = w.memory.holding(address, "reads a tensor map at")
            handle = allocation.bytes[address - allocation.start :][:24].tobytes()
        if handle[:8] != MAP_MARK or (idx := int.from_bytes(handle[16:], "little")) >= len(w.grid.launch.maps):
            raise Violation("undefined", "a TMA copy is given an address at which no tensor map lies")
        base, size, shape, strides, box = w.grid.launch.maps[idx]
        descriptor = Descriptor(Pointers(None, base), shape[::-1], (*strides[::-1], size), False, False)
        descriptor.require_aligned()
        found = w.grid.cache["map", address] = descriptor, box[::-1], DATA_TYPES[size]
    return found


def _window(w: Warp, source: int, numbers: tuple[int, ...], has_map: bool, verb: str) -> Window:
    """`numbers` are a box's coordinates or, with no map, a count of bytes."""
    if has_map:
        descriptor, box, dtype = _map_at(w, source)
        if len(numbers) != len(box):
            raise Violation("undefined", f"a TMA copy has {len(numbers)} coordinates, and its map {len(box)} axes")
        corner = [(at ^ 1 << 31) - (1 << 31) for at in reversed(numbers)]
        if verb == "writes" and min(corner) < 0:
            raise Violation("undefined", f"a TMA store starts at {corner}; only a load may start before its tensor")
        return Window(w.memory, descriptor, corner, box, dtype, verb)
    if (source | numbers[0]) % TMA_ALIGNMENT or not numbers[0]:
        raise Violation("undefined", f"a bulk copy's address and size must be multiples of {TMA_ALIGNMENT}")
    shape = (numbers[0] // 4,)
    return Window(
        w.memory, Descriptor(Pointers(None, source), shape, (4,), False, False), [0], shape, DATA_TYPES[4], verb
    )


class _Inbound(BoxLoad):
    may_outlive = True

    def follow(self, w: Warp, footprint: Footprint, span: Span | None) -> "_Inbound":
        self.w, self.footprint, self.span, self.sites, self.moves = w, footprint, span, w.sites, span is not None
        return self

    @property
    def label(self) -> str:
        return self.footprint.describe()

    def move(self, machine: Machine, job: Job) -> None:
        assert self.span
        self.w.read_data(job, self.footprint)
        self.w.touch(job, job.cta, self.span, True)


class _Copy(_Inbound, BoxCopy):
    pass


@repeatable
def load(w: Warp, mask: int, has_map: bool, is_paired: bool, multicast: Value, *operands: Value) -> Ops:
    """`operands` are where it lands, its barrier, its map or address, and its numbers. `multicast` may be `None`."""
    ops, grid = [], w.grid
    for (bits, target, barrier, source, *numbers), count in distinct(mask, multicast or 0, *operands).items():
        window = _window(w, source, tuple(numbers), has_map, "reads")
        nbytes = math.prod(window.shape) * window.dtype.itemsize
        (cta, offset), signalled = w.place(target, nbytes), w.mbarrier(barrier)
        ranks = (cta.rank,) if multicast is None else w.ranks(bits)
        sharers = int(is_paired and not signalled.cta.rank & 1)
        if multicast is None and signalled.cta.rank != cta.rank & ~sharers:
            raise NotModelled(f"a copy into {cta} that signals {signalled.cta}")
        grid.habits.is_multicast_sliced |= len(ranks) > 1 and w.rank != ranks[0]
        row_bytes = window.shape[-1] * window.dtype.itemsize
        rows = shared_rows(row_bytes, LINE_BYTES, True, len(ranks) if grid.habits.is_multicast_sliced else 1)
        share, address = window.nbytes / nbytes if window.nbytes < nbytes else None, Address(signalled.shared, None)
        op = _Inbound(grid.buffer(w.cta, offset, nbytes), window.box, share, nbytes, rows, ranks, address, sharers)
        ops += [op.follow(w, window, shared_span((offset,), nbytes) if w.run.tracker else None)] * count
    return tuple(ops)


load.moves_on = True  # type: ignore[attr-defined]


class _Outbound(BoxStore):
    moves = True

    def __init__(self, w: Warp, window: Window, offset: int, nbytes: int, reduces: bool) -> None:
        super().__init__(w.grid.buffer(w.cta, offset), window.box, reduces)
        self.w, self.window, self.sites = w, window, w.sites
        self.span = shared_span((offset,), nbytes) if w.run.tracker else None

    @property
    def label(self) -> str:
        return self.window.describe()

    def move(self, machine: Machine, job: Job) -> None:
        if self.span:
            self.w.touch(job, job.cta, self.span, False)
        self.w.run.touch(machine, job, Touch(self.window, None, True, is_atomic=self.reduces), IN_FLIGHT)


def _store(w: Warp, _: int, has_map: bool, reduces: bool, source: int, target: int, *numbers: int) -> Ops:
    window = _window(w, target, numbers, has_map, "writes")
    nbytes = math.prod(window.shape) * window.dtype.itemsize
    if window.nbytes:
        w.grid.note_data(*window.box[:2])
    if w.run.tracker:
        w.unpublished.append(window)
    w.last_store = op = _Outbound(w, window, w.place(source, nbytes)[1], nbytes, reduces)
    return (op,)


def store(w: Warp, site: int, mask: int, has_map: bool, reduces: bool, *operands: Value) -> None:
    """Lanes that issue the same store count as one: whole warps do so in CUTLASS."""
    w.site = site
    for row, count in distinct(mask, *operands).items():
        for _ in range(count if reduces else 1):
            w.store_groups.issued += 1
            w.emit(_store, site, mask, has_map, reduces, *row)


def _wait_for_stores(w: Warp, _: int, pending: int, is_read_only: bool) -> Steps:
    yield StoreWait(pending)
    while w.run.tracker and not is_read_only and len(w.unpublished) > pending:
        w.run.tracker.publish(w.machine, w.role, w.unpublished.pop(0))


def wait_for_stores(w: Warp, site: int, mask: int, groups: int, is_read_only: bool) -> None:
    if w.store_groups.issued:
        w.emit(_wait_for_stores, site, mask, w.store_groups.wait(groups), is_read_only)


def copy(w: Warp, mask: int, target: Value, source: Value, nbytes: int, is_read: Value) -> Ops:
    """`cp.async`. A lane that reads nothing writes zeros."""
    reading, [(_, span), *others] = where(mask, is_read), shared_places(w, mask, target, nbytes)
    if others:
        raise NotModelled("a cp.async into several CTAs")
    if reading:
        footprint: Any = elements(w, reading, source, nbytes, DATA_TYPES[4], "reads")
    else:
        footprint = Window(
            w.memory, Descriptor(Pointers(None, 0), (0,), (4,), False, False), [0], (4,), DATA_TYPES[4], ""
        )
    rows = footprint.rows() if reading else Rows(LINE_BYTES, LINE_BYTES, False)
    op = _Copy(w.grid.buffer(w.cta, span.offset), footprint.box, None, span.nbytes, rows, (w.rank,))
    return (op.follow(w, footprint, span if w.run.tracker else None),)


@repeatable
def commit_copies(w: Warp, mask: int) -> Ops:
    return (CommitCopies(),)


@repeatable
def wait_for_copies(w: Warp, mask: int, pending: int) -> Ops:
    return (CopyWait(pending), Fence("shared")) if w.grid.launch.trusts_copies else (CopyWait(pending),)


@repeatable
def arrive_after_copies(w: Warp, mask: int, address: Value, counts: bool) -> Ops:
    return tuple(CopyArrive(w.mbarrier(at), lanes * counts) for (at,), lanes in distinct(mask, address).items())


class _Send(AsyncOp):
    async_proxy = False

    def __init__(self, w: Warp, place: tuple[Cta, int], barrier: Barrier, size: int, values: list[Value]) -> None:
        self.w, (self.cta, self.offset), self.barrier, self.size, self.values = w, place, barrier, size, values
        self.sites = w.sites

    def __repr__(self) -> str:
        return f"Send(shared memory at {self.offset:#x})"

    def apply(self, machine: Machine, role: Role) -> None:
        if len(role.cta.cluster.ctas) == 1:
            report(Violation("undefined", f"{role} issues st.async in a cluster of one CTA"), role.step("issues it"))
        machine.start(self, [Job(self, role, self.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        nbytes = self.size * len(self.values)
        self.w.touch(job, self.cta, shared_span((self.offset,), nbytes), True)
        for i, value in enumerate(self.values):
            self.cta[self.w.grid.ctas].known.store(self.offset + i * self.size, self.size, value)
        machine.signal(job, self.barrier, 0, 0, nbytes)


def send(w: Warp, mask: int, target: Value, barrier: Value, size: int, *values: Value) -> Steps:
    """`st.async`."""
    for lane in members(mask):
        at, signalled = uniform(1 << lane, target, barrier)
        own = [spread(value)[lane] for value in values]
        yield _Send(w, w.place(at, size * len(values)), w.mbarrier(signalled), size, own)


def check_map(tensor_map: TensorMap) -> str:
    """What the driver would refuse of it, if anything."""
    _, size, shape, strides, box = tensor_map
    if not 1 <= len(shape) <= 5 or len(box) != len(shape) or len(strides) != len(shape) - 1:
        return "it needs 1 to 5 sizes, as many for its box, and one stride fewer"
    if size not in DATA_TYPES or not all(1 <= side <= 256 for side in box) or box[0] * size % TMA_ALIGNMENT:
        return f"a box's sides are 1 to 256, and its rows a multiple of {TMA_ALIGNMENT} bytes"
    return "its sizes are from 1 to 2^32" * (not all(0 <= side <= 2**32 for side in shape))

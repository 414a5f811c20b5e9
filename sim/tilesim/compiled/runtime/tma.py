"""TMA: tensor maps, and loads, stores and reductions through them."""

from collections.abc import Sequence
from typing import Any

from tilesim.compiled.runtime.atomics import Update, update_all
from tilesim.compiled.runtime.footprints import Descriptor, Footprint, Window, shared_rows
from tilesim.compiled.runtime.numbers import spread
from tilesim.compiled.runtime.ownership import Touch
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.records import IN_FLIGHT
from tilesim.compiled.runtime.shapes import Array, NotModelled, Shape
from tilesim.compiled.runtime.state import Steps, Warps, place, warps_of
from tilesim.compiled.runtime.transfers import Access, Inbound
from tilesim.compiled.runtime.views import View
from tilesim.machine.boxes import BoxStore
from tilesim.machine.groups import StoreWait
from tilesim.machine.machine import Machine
from tilesim.machine.state import Actor, Cta, GlobalBuffer, Job
from tilesim.machine.violation import Violation

# Bytes of an element, by the number that `tensormap.replace` has for its type.
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)
_TF32_TYPES = (11, 12)


def make_map(base: Pointers, shape: Shape, strides: Shape, element_type: int, pads_with_nan: bool) -> Descriptor:
    """Takes sizes and byte strides from the innermost axis outward, as the hardware does."""
    strides = (*strides[::-1], _ELEMENT_BYTES[element_type])
    descriptor = Descriptor(base, shape[::-1], strides, pads_with_nan, element_type in _TF32_TYPES)
    descriptor.require_aligned()
    return descriptor


def current(w: Warps, handle: Descriptor | Pointers) -> Descriptor:
    """A kernel holds a map that it made itself by its place in scratch memory."""
    if isinstance(handle, Descriptor):
        return handle
    if handle.base not in w.chip.maps:
        raise Violation("uninitialized", "a descriptor is used before it is made")
    return w.chip.maps[handle.base]


class _Map(GlobalBuffer):
    """The bytes of a map that a CTA has made. The compiler adds the fences that a new one needs."""

    needs_proxy_fence = False

    def __init__(self, cta: Cta) -> None:
        super().__init__("a TMA descriptor", 0)
        self.cta = cta


def _cell_of(w: Warps, handle: Descriptor | Pointers | None) -> _Map | None:
    if not isinstance(handle, Pointers) or not w.machine.observer:
        return None
    cell: _Map = w.chip.cells.setdefault(handle.base, _Map(w.chip.cta))
    return cell


def note_rewrite(w: Warps, handle: Pointers) -> None:
    _access_map(w.machine, w.role, _cell_of(w, handle), True)


def _access_map(machine: Machine, actor: Actor, cell: _Map | None, writes: bool) -> None:
    """A copy may read its map at any time until it ends."""
    if cell and machine.observer:
        place(machine, actor)
        machine.observer.accessed(actor, cell, writes)


def window(w: Warps, access: Access, descriptor: Descriptor, corner: Sequence[int], verb: str) -> Window:
    """This CTA's part of the block at `corner`."""
    split = access.split
    if not split.is_whole:
        corner = [at + offset for at, offset in zip(corner, split.origins[w.rank], strict=True)]
    if verb == "writes" and min(corner) < 0:
        raise Violation("undefined", f"a TMA store starts at {list(corner)}; only a load may start before its tensor")
    return Window(w.memory, descriptor, corner, split.local, access.dtype, verb)


def rows(w: Warps, access: Access, descriptor: Descriptor, indices: Array, column: int, verb: str) -> Footprint:
    """This CTA's part of a gather or a scatter."""
    down, across = access.split.box(w.rank)
    indices = spread(indices, access.split.shape[:1])[down]
    return descriptor.rows(w.memory, indices, column + across.start, access.split.local[1], access.dtype, verb)


def column(
    w: Warps, access: Access, descriptor: Descriptor, corner: Sequence[int], offsets: Sequence[int]
) -> Footprint:
    if not access.split.is_whole:
        raise NotModelled("an im2col load that is split among CTAs")
    return descriptor.column(w.memory, corner, [at & 0xFFFF for at in offsets], access.split.local, access.dtype)


class TmaLoad(Inbound):
    """Lands in each CTA whose rank differs only in the bits of `ranks`, of which the first issues it."""

    def __init__(
        self,
        w: Warps,
        access: Access,
        footprint: Footprint,
        view: View,
        barrier: View,
        sharers: int,
        ranks: int,
        handle: Descriptor | Pointers | None = None,
    ) -> None:
        super().__init__(w, access, footprint, view, shared_rows(footprint.shape[-1] * access.dtype.itemsize))
        self.barrier, self.sharers, self.map = barrier.word, sharers, _cell_of(w, handle)
        if ranks:
            self.ranks = () if w.rank & ranks else view.split.holders(w.rank)

    def move(self, machine: Machine, job: Job) -> None:
        _access_map(machine, job, self.map, False)
        super().move(machine, job)


def store(w: Warps, access: Access, footprint: Footprint, view: View, update: Update | None, handle: Any) -> Steps:
    """With `update` it is a reduction. Of the CTAs that hold the same elements, the first stores them."""
    if not w.rank & view.split.copies:
        w.unawaited_stores += 1
        if w.run.tracker:
            w.unpublished.append(footprint)
        w.last_store = op = _Store(w, access, footprint, view, update)
        op.map = _cell_of(w, handle)
        yield op


class _Store(BoxStore):
    moves = True
    map: _Map | None

    def __init__(self, w: Warps, access: Access, footprint: Footprint, view: View, update: Update | None) -> None:
        super().__init__(w.chip.buffer(view), footprint.box, bool(update))
        self.access, self.footprint, self.view, self.update, self.sites = access, footprint, view, update, access.sites

    def __repr__(self) -> str:
        return f"Store({self.view})"

    @property
    def label(self) -> str:
        return self.footprint.describe()

    def move(self, machine: Machine, job: Job) -> None:
        w, footprint = warps_of(job.role), self.footprint
        w.chip.touch(machine, job, self.view, False)
        _access_map(machine, job, self.map, False)
        if self.access.moves:
            values = w.chip.array(self.view).view(footprint.dtype).reshape(footprint.shape)
            if self.update:
                update_all(footprint, self.update, values)
            else:
                footprint.write(values)
        w.run.touch(machine, job, Touch(footprint, None, True, is_atomic=bool(self.update)), IN_FLIGHT)


def wait_for_stores(w: Warps, pending: int, read_only: bool) -> Steps:
    yield StoreWait(pending)
    w.unawaited_stores = min(w.unawaited_stores, pending)
    if w.run.tracker and not read_only:
        while len(w.unpublished) > pending:
            w.run.tracker.publish(w.machine, w.role, w.unpublished.pop(0))

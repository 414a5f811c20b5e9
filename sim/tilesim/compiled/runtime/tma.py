"""TMA: tensor maps, and loads, stores and reductions through them."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim.compiled.runtime.atomics import Update, update_all
from tilesim.compiled.runtime.barriers import retire
from tilesim.compiled.runtime.footprints import Descriptor, Footprint, MapSlot, Window
from tilesim.compiled.runtime.numbers import spread
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.state import Steps, Warps, warps_of
from tilesim.compiled.runtime.tracker import IN_FLIGHT
from tilesim.compiled.runtime.transfers import Access, Inbound
from tilesim.compiled.runtime.views import View
from tilesim.compiled.ttgir.irtypes import Array, Shape
from tilesim.machine.barriers import signal
from tilesim.machine.copies import StoreWait, retire_store
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp, Job
from tilesim.machine.sites import Site
from tilesim.machine.state import Role
from tilesim.machine.violation import Violation

# Bytes of an element, by the number that `tensormap.replace` has for its type.
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)
_TF32_TYPES = (11, 12)
OUTLIVES_LOADS = "a CTA's shared memory outlasts the TMA loads that it does not wait for"


def map_slot(w: Warps, scratch: Pointers) -> MapSlot:
    return w.chip.maps.setdefault(scratch.base, MapSlot())


def make_map(
    w: Warps, scratch: Pointers, base: Pointers, shape: Shape, strides: Shape, element_type: int, pads_with_nan: bool
) -> None:
    """Takes sizes and byte strides from the innermost axis outward, as the hardware does."""
    strides = (*strides[::-1], _ELEMENT_BYTES[element_type])
    descriptor = Descriptor(base, shape[::-1], strides, pads_with_nan, element_type in _TF32_TYPES)
    descriptor.require_aligned()
    map_slot(w, scratch).current = descriptor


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


class TmaLoad(Inbound):
    """Lands in each CTA whose rank differs only in the bits of `ranks`, and delivers its bytes to the barrier there
    or, if that is shared, at its leader.

    A CTA that exits before it has landed is at fault. A launch that is not checked waits for it, and says so.
    """

    __slots__ = ("barrier", "ranks", "sharers")

    def __init__(
        self, w: Warps, access: Access, footprint: Footprint, view: View, barrier: View, sharers: int, ranks: int
    ) -> None:
        self.w, self.access, self.footprint, self.view = w, access, footprint, view
        self.barrier, self.sharers, self.ranks = barrier, sharers, ranks
        self.nbytes, self.row_bytes = view.nbytes, footprint.shape[-1] * access.dtype.itemsize

    def apply(self, machine: Machine, role: Role) -> None:
        cta = role.cta
        if not self.ranks:
            jobs = [Job(self, role, cta)]
        elif cta.rank & self.ranks:
            return
        else:
            jobs = [Job(self, role, cta.peer(rank)) for rank in self.view.split.holders(cta.rank)]
        self.w.in_flight["loads"] += len(jobs)
        machine.start(self, jobs)

    def finish(self, machine: Machine, job: Job) -> None:
        self.land(machine, job)
        w, leader = self.w, job.cta.rank & ~self.sharers
        barrier = (w.chip if leader == w.rank else w.chip.peer(leader)).barriers[self.barrier.offset]
        if barrier.cta is not job.cta:
            machine.reach(job, barrier.cta)
        signal(machine, job, barrier, 0, 0, self.nbytes)
        if not w.is_leaving:
            w.in_flight["loads"] -= 1
            return
        if not w.run.tracker and job.cta is job.role.cta and job.cta.live_roles == 1:
            w.run.assumptions.add(OUTLIVES_LOADS)
        retire(machine, job, "loads")


class TmaStore(AsyncOp):
    """A commit group of its own. With `update` it is a reduction."""

    __slots__ = ("access", "footprint", "update", "view")
    lane = "stores"

    def __init__(self, access: Access, footprint: Footprint, view: View, update: Update | None) -> None:
        self.access, self.footprint, self.view, self.update = access, footprint, view, update

    def __repr__(self) -> str:
        return f"Store({self.view})"

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.access.sites

    def apply(self, machine: Machine, role: Role) -> None:
        if role.cta.rank & self.view.split.copies:
            return
        w, job = warps_of(role), Job(self, role, role.cta)
        w.unawaited_stores += 1
        if w.run.tracker:
            w.unpublished.append(self.footprint)
        role.stores.append(job)
        machine.start(self, [job])

    def finish(self, machine: Machine, job: Job) -> None:
        w, footprint = warps_of(job.role), self.footprint
        w.chip.touch(machine, job, self.view, False)
        if self.access.moves:
            values = w.chip.array(self.view).view(footprint.dtype).reshape(footprint.shape)
            if self.update:
                update_all(footprint, self.update, values)
            else:
                footprint.write(values)
        w.run.touch(machine, job, footprint, "reduce" if self.update else "write", IN_FLIGHT)
        retire_store(machine, job)


def wait_for_stores(w: Warps, pending: int, read_only: bool) -> Steps:
    yield StoreWait(pending)
    w.unawaited_stores = min(w.unawaited_stores, pending)
    if w.run.tracker and not read_only:
        while len(w.unpublished) > pending:
            w.run.tracker.publish(w.unpublished.pop(0))

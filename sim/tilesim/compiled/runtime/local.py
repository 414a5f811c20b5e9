"""Ordinary accesses to shared and tensor memory. Where layouts differ, they reach into other CTAs of the cluster."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilesim.compiled.runtime.barriers import barrier_at
from tilesim.compiled.runtime.numbers import cut, from_own_part, own_part, spread
from tilesim.compiled.runtime.ownership import Owners
from tilesim.compiled.runtime.shapes import Array, NotModelled, Slices, Split
from tilesim.compiled.runtime.state import Chip, Steps, Warps, warps_of
from tilesim.compiled.runtime.views import View
from tilesim.machine.accesses import Hop
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp
from tilesim.machine.state import Job, Role
from tilesim.machine.violation import Violation


def load(w: Warps, view: View, wanted: bool, owners: Owners | None) -> Array | None:
    """For registers whose box in each CTA lies inside that CTA's part of the buffer."""
    w.chip.touch(w.machine, w.role, view, False, owners)
    if not wanted:
        return None
    whole = from_own_part(w.chip.array(view), view.split, w.rank)
    return whole.copy() if view.split.is_whole else whole


def store(w: Warps, view: View, value: Array | None, owners: Owners | None) -> None:
    """For registers whose box in each CTA covers that CTA's part of the buffer."""
    w.chip.touch(w.machine, w.role, view, True, owners)
    if view.in_tmem:
        w.chip.fresh_stages.add(view.stage)
    if value is not None:
        w.chip.put(view, own_part(value, view.split, w.rank))


def _overlaps(w: Warps, view: View, split: Split) -> Iterator[tuple[Chip, View, Slices]]:
    """Each CTA that holds some of this CTA's registers' box, with that part of its buffer and of the tensor."""
    for rank, origin in enumerate(view.split.origins):
        pairs = zip(split.box(w.rank), view.split.box(rank), strict=True)
        box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
        shape = tuple(part.stop - part.start for part in box)
        if min(shape) > 0:
            moved = sum((part.start - at) * step for part, at, step in zip(box, origin, view.strides, strict=True))
            yield w.chip.peer(rank), view.changed(Split(shape, shape, (), 0), view.strides, moved), box


def load_across(w: Warps, view: View, split: Split, wanted: bool) -> Steps:
    yield Hop()
    whole = np.zeros(split.shape, view.dtype)
    for chip, part, box in _overlaps(w, view, split):
        if not (chip.cta.rank ^ w.rank) & view.split.copies:
            w.machine.reach(w.role, chip.cta)
            chip.touch(w.machine, w.role, part, False)
            whole[box] = chip.array(part)
    return whole if wanted else None


def _targets(w: Warps, view: View, split: Split) -> list[tuple[Chip, View, Slices]]:
    """Of the CTAs whose registers hold the same, each writes to the CTAs that are in its own place among them."""
    alike = split.copies & view.split.copies
    if w.rank & split.copies & ~alike:
        return []
    return [target for target in _overlaps(w, view, split) if not (target[0].cta.rank ^ w.rank) & alike]


def store_across(w: Warps, view: View, value: Array | None, split: Split) -> Steps:
    yield Hop()
    for chip, part, box in _targets(w, view, split):
        w.machine.reach(w.role, chip.cta)
        chip.touch(w.machine, w.role, part, True)
        if value is not None:
            chip.array(part)[...] = cut(value, box)


class AsyncStore(AsyncOp):
    """`st.async`: writes registers to shared memory in the cluster, then delivers the bytes to a barrier there."""

    async_proxy = False

    def __init__(self, value: Array | None, view: View, barrier: View, split: Split, sharers: int) -> None:
        self.value, self.view, self.barrier, self.split, self.sharers = value, view, barrier, split, sharers

    def __repr__(self) -> str:
        return f"Send({self.view})"

    def apply(self, machine: Machine, role: Role) -> None:
        w = warps_of(role)
        self.sites = w.sites
        if targets := _targets(w, self.view, self.split):
            machine.start(self, [Job(self, role, target[0].cta, target) for target in targets])

    def finish(self, machine: Machine, job: Job) -> None:
        chip, part, box = job.value
        chip.touch(machine, job, part, True)
        if self.value is not None:
            chip.array(part)[...] = cut(self.value, box)
        machine.signal(job, barrier_at(chip, self.barrier, job.cta.rank & ~self.sharers), 0, 0, part.nbytes)


def gather(w: Warps, view: View, indices: Array, split: Split, axis: int) -> Array:
    w.chip.touch(w.machine, w.role, view, False)
    gathered: Array = w.chip.array(view)[_along(view, spread(indices, split.shape), axis)]
    return gathered


def scatter(w: Warps, view: View, values: Array, indices: Array, split: Split, axis: int) -> None:
    w.chip.touch(w.machine, w.role, view, True)
    w.chip.array(view)[_along(view, spread(indices, split.shape), axis)] = values


def _along(view: View, indices: Array, axis: int) -> tuple[Any, ...]:
    if not view.split.is_whole:
        raise NotModelled("a gather or scatter on shared memory that is split among CTAs")
    if indices.min() < 0 or indices.max() >= view.shape[axis]:
        raise Violation("undefined", f"a stray access: an index is outside the {view.shape[axis]} of {view}")
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def reduce_rows(values: Array, is_max: bool, of_magnitudes: bool, keeps_nan: bool) -> Array:
    """What `tcgen05.ld.red` gives beside the values."""
    pick = ((np.fmin, np.fmax), (np.minimum, np.maximum))[keeps_nan][is_max]
    rows: Array = pick.reduce(np.abs(values) if of_magnitudes else values, axis=1)
    return rows

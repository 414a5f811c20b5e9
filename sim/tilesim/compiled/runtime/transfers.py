"""Loads and stores through pointers: to registers, and by `cp.async` to shared memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint, Lanes
from tilesim.compiled.runtime.numbers import as_scalar, cut, from_own_part, own_part
from tilesim.compiled.runtime.ownership import Owners, Touch
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.records import RESULT, SCRATCH
from tilesim.compiled.runtime.shapes import Split
from tilesim.compiled.runtime.state import Program, Warps
from tilesim.compiled.runtime.views import View
from tilesim.machine.boxes import BoxCopy, BoxLoad, Fetch, Put
from tilesim.machine.launch import Rows
from tilesim.machine.machine import Machine
from tilesim.machine.sites import Site
from tilesim.machine.state import Job


@dataclass(frozen=True)
class Access:
    """What is known of one memory op before it runs. It `moves` data unless arithmetic is off and none is needed."""

    split: Split
    dtype: np.dtype[Any]
    moves: bool
    sites: tuple[Site, ...]
    holds_timings: bool = False
    owners: Owners | None = None

    @property
    def state(self) -> int:
        return SCRATCH if self.holds_timings else RESULT

    def lanes(self, w: Program, pointers: Pointers, mask: Any, verb: str, other: Any = None) -> Lanes:
        split = self.split
        if not split.is_whole:
            box = split.box(w.rank)
            pointers = pointers.each_term(lambda term: cut(term, box))
            mask = cut(mask, box) if isinstance(mask, np.ndarray) else mask
        lanes = Lanes(w.memory, pointers, mask, split.local, self.dtype, verb)
        if other is not None:
            lanes.fill = own_part(other, split, w.rank)
        return lanes

    def result(self, w: Program, values: Any) -> Any:
        return from_own_part(values, self.split, w.rank) if self.split.shape else as_scalar(values)


def load(w: Warps, access: Access, lanes: Lanes) -> Any:
    """The data is there at once. Its time is taken by a `Fetch` before its first use, so that loads overlap."""
    w.run.read(w.machine, w.role, lanes, access.owners)
    w.fetches.append(lanes)
    w.fetched_at.append(access.sites)
    return access.result(w, lanes.read()) if access.moves else None


def fetch(w: Program) -> Fetch:
    footprints, w.fetches = w.fetches, []
    boxes, rows = [lanes.box for lanes in footprints], [lanes.rows() for lanes in footprints]
    op = Fetch(boxes, rows, any(lanes.shape for lanes in footprints))
    op.origins, w.fetched_at = dict.fromkeys(w.fetched_at, 1.0), []
    return op


def store(w: Warps, access: Access, pointers: Pointers, values: Any, mask: Any, everywhere: bool) -> Put:
    """Of the CTAs that hold the same elements, only the first stores them, unless told to `everywhere`."""
    lanes = access.lanes(w, pointers, mask if everywhere or not w.rank & access.split.copies else False, "writes")
    if values is not None:
        lanes.write(own_part(values, access.split, w.rank))
    w.run.touch(w.machine, w.role, Touch(lanes, access.owners, True), access.state)
    return Put(lanes.box)


class Inbound(BoxLoad):
    """A copy from global to shared memory, with its data."""

    may_outlive = True

    def __init__(self, w: Warps, access: Access, footprint: Footprint, view: View, rows: Rows) -> None:
        self.w, self.access, self.footprint, self.view, self.sites = w, access, footprint, view, access.sites
        self.moves, bounds = access.moves or bool(w.run.tracker), None
        if footprint.nbytes < view.nbytes:  # the share of each axis that is in bounds, by its stride
            bounds = dict(zip(view.strides[::-1], footprint.shares()[::-1], strict=False))
        if footprint.nbytes and access.sites not in w.run.loads:
            w.run.loads[access.sites] = view.nbytes, rows
        super().__init__(w.chip.buffer(view), footprint.box, bounds, view.nbytes, rows, (w.rank,))

    def __repr__(self) -> str:
        return f"Load({self.view})"

    @property
    def label(self) -> str:
        return self.footprint.describe()

    def move(self, machine: Machine, job: Job) -> None:
        view, footprint, run, chip = self.view, self.footprint, self.w.run, self.w.chip.peer(job.cta.rank)
        if run.tracker:
            run.read(machine, job, footprint)
            chip.touch(machine, job, view, True)
        if self.access.moves:
            chip.put(view, footprint.read().reshape(view.shape))


class Copy(Inbound, BoxCopy):
    """`cp.async`, which writes zeros where it is masked."""

    def __init__(self, w: Warps, access: Access, lanes: Lanes, view: View) -> None:
        super().__init__(w, access, lanes, view, lanes.rows())

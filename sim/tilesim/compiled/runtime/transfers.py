"""Loads and stores through pointers: to registers, and by `cp.async` to shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.compiled.runtime.barriers import LaneWait, retire
from tilesim.compiled.runtime.footprints import Footprint, Lanes
from tilesim.compiled.runtime.numbers import as_scalar, cut, from_own_part, own_part
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.state import Warps, warps_of
from tilesim.compiled.runtime.tracker import RESULT, SCRATCH
from tilesim.compiled.runtime.views import View
from tilesim.compiled.ttgir.irtypes import Split
from tilesim.machine.barriers import signal
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp, Job, TimedOp
from tilesim.machine.sites import Site
from tilesim.machine.state import Barrier, Role


@dataclass(frozen=True)
class Access:
    """What is known of one memory op before it runs. It `moves` data unless arithmetic is off and none is needed."""

    split: Split
    dtype: np.dtype[Any]
    moves: bool
    sites: tuple[Site, ...]
    holds_timings: bool = False

    @property
    def state(self) -> int:
        return SCRATCH if self.holds_timings else RESULT

    def lanes(self, w: Warps, pointers: Pointers, mask: Any, verb: str, other: Any = None) -> Lanes:
        split = self.split
        if not split.is_whole:
            box = split.box(w.rank)
            pointers = pointers.each_term(lambda term: cut(term, box))
            mask = cut(mask, box) if isinstance(mask, np.ndarray) else mask
        lanes = Lanes(w.memory, pointers, mask, split.local, self.dtype, verb)
        if other is not None:
            lanes.fill = own_part(other, split, w.rank)
        return lanes

    def result(self, w: Warps, values: Any) -> Any:
        return from_own_part(values, self.split, w.rank) if self.split.shape else as_scalar(values)


def load(w: Warps, access: Access, pointers: Pointers, mask: Any, other: Any) -> Any:
    """The data is there at once. Its time is taken by a `Fetch` before its first use, so that loads overlap."""
    lanes = access.lanes(w, pointers, mask, "reads", other)
    w.run.touch(w.machine, w.role, lanes, "read")
    w.fetches.append(lanes)
    return access.result(w, lanes.read()) if access.moves else None


class Fetch(TimedOp):
    """Waits for the role's loads into registers."""

    __slots__ = ("footprints",)

    def __init__(self, w: Warps) -> None:
        self.footprints, w.fetches = w.fetches, []

    def __repr__(self) -> str:
        return "Load"


class Put(TimedOp):
    """The time that a store or a reduction from registers holds its role."""

    __slots__ = ("footprint", "reduces")

    def __init__(self, footprint: Footprint, reduces: bool = False) -> None:
        self.footprint, self.reduces = footprint, reduces

    def __repr__(self) -> str:
        return "StoreDirect"


def store(w: Warps, access: Access, pointers: Pointers, values: Any, mask: Any, everywhere: bool) -> Put:
    """Of the CTAs that hold the same elements, only the first stores them, unless told to `everywhere`."""
    lanes = access.lanes(w, pointers, mask if everywhere or not w.rank & access.split.copies else False, "writes")
    if values is not None:
        lanes.write(own_part(values, access.split, w.rank))
    w.run.touch(w.machine, w.role, lanes, "write", access.state)
    return Put(lanes)


class Inbound(AsyncOp):
    """A copy from global to shared memory. `row_bytes` is the length of its contiguous runs."""

    __slots__ = ("access", "footprint", "nbytes", "row_bytes", "view", "w")
    access: Access
    footprint: Footprint
    nbytes: int
    row_bytes: int
    view: View
    w: Warps

    def __repr__(self) -> str:
        return f"Load({self.view})"

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.access.sites

    def land(self, machine: Machine, job: Job) -> None:
        view, footprint, run, chip = self.view, self.footprint, self.w.run, self.w.chip
        if job.cta is not chip.cta:
            chip = job.cta[run.chips]
        if run.tracker:
            run.touch(machine, job, footprint, "read")
            chip.touch(machine, job, view, True)
        if footprint.nbytes < self.nbytes or chip.in_bounds:
            chip.note_bounds(view, footprint, self.nbytes)
        if self.access.moves:
            chip.array(view)[...] = footprint.read().reshape(view.shape)


class Copy(Inbound):
    """`cp.async`, which writes zeros where it is masked."""

    __slots__ = ()
    async_proxy = False
    lane = "copies"
    barrier = None

    def __init__(self, w: Warps, access: Access, pointers: Pointers, view: View, mask: Any, other: Any) -> None:
        self.access, self.view, self.footprint = access, view, access.lanes(w, pointers, mask, "reads", other)
        self.w, self.nbytes, self.row_bytes = w, view.nbytes, 128

    def apply(self, machine: Machine, role: Role) -> None:
        _issue(self, machine, role)

    def finish(self, machine: Machine, job: Job) -> None:
        self.land(machine, job)
        retire(machine, job, "copies")


class CopyArrive(AsyncOp):
    """Once the role's earlier copies have landed, makes `arrivals` or, with none, stops holding the barrier open."""

    __slots__ = ("arrivals", "barrier")
    async_proxy = False
    lane = "copies"

    def __init__(self, barrier: Barrier, arrivals: int) -> None:
        self.barrier, self.arrivals = barrier, arrivals

    def apply(self, machine: Machine, role: Role) -> None:
        if not self.arrivals:  # a byte holds a phase open just as one more pending arrival does
            signal(machine, role, self.barrier, 0, 1, 0)
        _issue(self, machine, role)

    def finish(self, machine: Machine, job: Job) -> None:
        signal(machine, job, self.barrier, self.arrivals, 0, int(not self.arrivals))
        retire(machine, job, "copies")


def _issue(op: AsyncOp, machine: Machine, role: Role) -> None:
    w = warps_of(role)
    w.in_flight["copies"] += 1
    w.copies_issued += 1
    machine.start(op, [Job(op, role, role.cta)])


def wait_for_groups(w: Warps, pending: int) -> LaneWait:
    done = w.copy_groups[-1 - pending] if pending < len(w.copy_groups) else 0
    return LaneWait("copies", w.copies_issued - done)

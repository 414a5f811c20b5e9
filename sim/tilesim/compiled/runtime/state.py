"""What a run, a CTA and a role of a compiled kernel each keep, beside the machine's own state."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Generator, Hashable
from types import FrameType
from typing import Any

import numpy as np

from tilesim.checking.happens_before import HappensBefore
from tilesim.compiled.runtime.dependence import Dependence, Touched
from tilesim.compiled.runtime.footprints import Descriptor, Footprint, Lanes
from tilesim.compiled.runtime.memo import Sharing
from tilesim.compiled.runtime.memory import Allocation, GlobalMemory
from tilesim.compiled.runtime.ownership import Owners, Touch
from tilesim.compiled.runtime.records import RESULT
from tilesim.compiled.runtime.shapes import Array, Shape
from tilesim.compiled.runtime.tracker import AccessTracker
from tilesim.compiled.runtime.views import OnChip, View
from tilesim.machine.launch import Rows
from tilesim.machine.machine import Machine
from tilesim.machine.op import Op
from tilesim.machine.sites import Site
from tilesim.machine.state import Actor, Address, Barrier, Buffer, Counter, Cta, Role, Shared
from tilesim.machine.violation import Step, Violation

Steps = Generator[Op, Any, Any]
Body = Callable[..., Steps]
POISON = 0xFF  # NaN in every float type
WIDEST_FLAG = 8


class Run:
    """One run of one launch. `tracker` is there if the launch is checked, and `prints` is on for one run of several.

    With `repeats`, loops give their regular laps as a `Repeat`, except in `profiled` clusters.
    With `decodes_garbage`, a failed cancel gives an id. If it `is_reversed`, the last program is launched first.
    `last_writes` has who last stored or updated a single value, by its address. A checked launch's timed run keeps
    its `accesses` to global memory, for a dependent launch after it.
    """

    prints = repeats = is_reversed = decodes_garbage = has_cancelled = has_probed = False
    dependence: Dependence | None = None
    profiled: Container[int] = ()

    def __init__(
        self, grid: Shape, memory: GlobalMemory, sizes: tuple[int, int], tracker: AccessTracker | None, sharing: Sharing
    ) -> None:
        self.grid, self.memory, self.sizes, self.tracker, self.sharing = grid, memory, sizes, tracker, sharing
        self.chips: Shared[Chip] = Shared("memory", lambda _, cta: Chip(self, cta))
        self.counters: dict[int, Counter] = {}
        self.watched: dict[int, Array] = {}  # what roles spin on, by address
        self.last_writes: dict[int, Step] = {}
        self.responses: dict[Hashable, Shared[Any]] = {}
        self.stored: set[tuple[int, int]] = set()
        self.accesses: dict[Hashable, Touched] = {}
        self.uncomputed: dict[Allocation, tuple[int, int]] = {}  # where it has stored data that it did not compute
        self.assumptions: set[str] = set()
        self.loads: dict[tuple[Site, ...], tuple[int, Rows]] = {}  # those to shared memory, by their lines

    def program_id(self, cluster_idx: int, axis: int) -> int:
        x, y, z = self.grid
        cluster_idx = x * y * z - 1 - cluster_idx if self.is_reversed else cluster_idx
        return (cluster_idx % x, cluster_idx // x % y, cluster_idx // (x * y))[axis]

    def assume(self, assumption: str) -> None:
        """Something about the hardware that only a verdict rests on."""
        if self.tracker:
            self.assumptions.add(assumption)

    def note(self, machine: Machine, actor: Actor, footprint: Footprint, writes: bool) -> None:
        """To be called in a checked run for each access to global memory. `read` and `touch` do so."""
        if not machine.observer:
            self.accesses[footprint.box, writes] = Touched(footprint, writes)
        elif self.dependence:
            self.dependence.check(machine, actor, footprint, writes)

    def read(self, machine: Machine, actor: Actor, footprint: Footprint, owners: Owners | None = None) -> None:
        """To be called for each plain read of global memory."""
        if self.tracker:
            place(machine, actor)
            self.note(machine, actor, footprint, False)
            self.tracker.read(machine, actor, footprint, owners)

    def touch(self, machine: Machine, actor: Actor, touch: Touch, state: int = RESULT) -> None:
        """To be called for each other access to global memory, and for a write once it is done."""
        if self.tracker:
            place(machine, actor)
            assert isinstance(touch.place, Footprint)
            self.note(machine, actor, touch.place, touch.writes)
            self.tracker.touch_global(machine, actor, touch, state)
        if touch.writes and isinstance(footprint := touch.place, Footprint):
            address, span = key = footprint.box[:2]
            if key not in self.stored:  # storing the same again and again is no progress
                self.stored.add(key)
                machine.stores += 1
            if footprint.nbytes and not footprint.shape:
                self.last_writes[address] = actor.step("stores to it")
            if self.watched and footprint.nbytes:
                self.wake_spinners(machine, address, span)

    def wake_spinners(self, machine: Machine, address: int, span: int) -> None:
        """Those that watch a word which has changed in these bytes."""
        nearby = range(address - WIDEST_FLAG + 1, address + span)
        for at in [at for at in (nearby if len(nearby) < len(self.watched) else self.watched) if at in nearby]:
            if at in self.watched and (value := int(self.watched[at][0])) != (counter := self.counters[at]).value:
                counter.value, waiters, counter.waiters = value, counter.waiters, []
                for waiter in waiters:
                    assert waiter.op is not None
                    machine.driver.hold(waiter, waiter.op)


class _LiveBarriers(dict[int, Barrier]):
    def __missing__(self, _: int) -> Barrier:
        raise Violation("barrier", "an mbarrier is used before its init or after its invalidate")


class Chip:
    """A CTA's shared and tensor memory. `barriers` go by their offsets."""

    def __init__(self, run: Run, cta: Cta) -> None:
        self.run, self.cta, self.repeats = run, cta, run.repeats and cta.cluster.idx not in run.profiled
        self.barriers = _LiveBarriers()
        self.cells: dict[Any, Any] = {}  # the checker's, for regions and for maps
        self.maps: dict[int, Descriptor] = {}  # those made on the device, by their places in scratch memory
        self.tasks: tuple[Body, ...] = ()  # the partitions of the current `warp_specialize`
        self.captures: tuple[Any, ...] = ()
        self.fresh_stages: set[Address] = set()  # of tensor memory, written since their last MMA
        self.is_over = False
        self._memories: dict[bool, Array] = {}
        self._arrays: dict[View, Array] = {}

    def clear(self) -> None:
        self._memories, self._arrays, self.captures = {}, {}, ()

    def peer(self, rank: int) -> Chip:
        return self if rank == self.cta.rank else self.cta.peer(rank)[self.run.chips]

    def buffer(self, view: View) -> Buffer:
        buffer: Buffer = (view.band_stage if self.repeats else view.stage).find(self.cta)
        return buffer

    def array(self, view: View) -> Array:
        if (array := self._arrays.get(view)) is None:
            if view.in_tmem not in self._memories:
                self._memories[view.in_tmem] = np.full(self.run.sizes[view.in_tmem], POISON, np.uint8)
            array = view.over(self._memories[view.in_tmem])
            if view.offsets is None:
                self._arrays[view] = array
        return array

    def put(self, view: View, values: Any) -> None:
        (array := self.array(view))[...] = values
        if view.offsets is not None:
            self._memories[view.in_tmem][view.byte_indices()] = array.reshape(-1).view(np.uint8)

    def touch(self, machine: Machine, actor: Actor, view: OnChip, writes: bool, owners: Owners | None = None) -> None:
        if tracker := self.run.tracker:
            place(machine, actor)
            tracker.touch_chip(machine, actor, self.cta, self.cells, Touch(view, owners, writes))


class Program:
    """What the machine runs as one role of a compiled kernel. Translated code gets it as `w`."""

    machine: Machine
    role: Role
    gi_yieldfrom = None

    def __init__(self, run: Run, cta: Cta) -> None:
        self.run, self.chip, self.rank, self.memory = run, cta[run.chips], cta.rank, run.memory
        self.fetches: list[Lanes] = []  # loads into registers that nothing has used yet
        self.fetched_at: list[tuple[Site, ...]] = []  # and their lines
        self.unawaited_stores = 0
        self.last_store: Op | None = None
        self.unpublished: list[Footprint] = []
        self.last_poll: tuple[object, int] | None = None

    @property
    def sites(self) -> tuple[Site, ...]:
        raise NotImplementedError

    def fence(self, acquires: bool, releases: bool) -> None:
        if observer := self.machine.observer:
            observer.ordered(self.role, acquires, releases)


class Warps(Program):
    """The warps of one partition. `lines` gives the kernel's own lines for each line of their translated code."""

    last_sites: tuple[Site, ...] = ()

    def __init__(self, run: Run, cta: Cta, lines: list[tuple[Site, ...]], life: Callable[[Warps], Steps]) -> None:
        super().__init__(run, cta)
        self.lines, self.barriers = lines, self.chip.barriers
        self.frames: list[FrameType] = []
        self.unawaited_sums: deque[Array | None] = deque()
        self.has_stored = True  # since its last MMA, so that the next one begins a tile
        self.retired: list[Barrier] | None = None  # while a lap is collected: the barriers that it invalidates
        self.send = life(self).send

    @property
    def gi_frame(self) -> FrameType | None:
        """The checker looks at a program's locals, to tell a loop that counts its polls from one that is stuck."""
        return self.frames[-1] if self.frames else None

    def spread(self, warps: int) -> None:
        if observer := self.machine.observer:
            observer.spread(self.role, warps)

    def sync(self) -> None:
        """`bar.sync` among the partition's own warps."""
        if observer := self.machine.observer:
            observer.synced(self.role)

    def end(self) -> None:
        """Lets go of the kernel's variables and, as its cluster's last role, of the memory on chip. Both are large,
        and lie in cycles that are seldom collected."""
        self.last_sites, self.frames, self.fetches = self.sites, [], []
        if (cluster := self.chip.cta.cluster).live_roles == 1:
            for cta in cluster.ctas:
                cta[self.run.chips].clear()

    def close(self) -> None:
        """Its cluster has exited, and events in global memory still name its role."""
        vars(self).clear()
        self.frames = []

    def leave(self) -> None:
        """A function returns. The outermost stays on record, for what is reported at the role's exit."""
        if len(self.frames) > 1:
            self.frames.pop()

    @property
    def sites(self) -> tuple[Site, ...]:
        sites = (site for frame in self.frames for site in self.lines[frame.f_lineno])
        return tuple(dict.fromkeys(sites)) or self.last_sites


def place(machine: Machine, actor: Actor) -> None:
    """An access between two ops has to name its own line, in a run that keeps lines."""
    observer = machine.observer
    if isinstance(observer, HappensBefore) and observer.origin is not None and isinstance(actor, Role):
        observer.origin = actor.step("")


def warps_of(role: Role) -> Warps:
    warps: Any = role.program
    return warps  # type: ignore[no-any-return]

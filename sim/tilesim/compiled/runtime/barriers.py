"""Triton's mbarriers and cluster barriers on the machine's, and waits for a lane of async work.

A barrier whose layout does not tell some CTAs apart lives in the first of them, its leader, where all arrive.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.compiled.runtime import pointers
from tilesim.compiled.runtime.numbers import own_part
from tilesim.compiled.runtime.state import Chip, Steps, Warps, warps_of
from tilesim.compiled.runtime.views import View
from tilesim.compiled.ttgir.irtypes import Split
from tilesim.machine.barriers import Arrive
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Job, Op
from tilesim.machine.sites import Site
from tilesim.machine.state import Barrier, Role, Shared
from tilesim.machine.violation import Violation


def initialise(w: Warps, view: View, count: int, sharers: int) -> None:
    """`sharers` has the bits of a rank that do not matter."""
    if not w.rank & sharers:
        invalidate(w, view)
        cta = w.chip.cta
        barrier = Barrier(view.shared, cta, view.idx, count << sharers.bit_count())
        w.barriers[view.offset] = cta[view.shared][view.idx] = barrier


def invalidate(w: Warps, view: View) -> None:
    if barrier := w.barriers.pop(view.offset, None):
        if barrier.waiters:
            raise Violation("barrier", f"{w.role} resets {barrier} while {barrier.waiters[0]} waits on it")
        if barrier.tx:
            raise Violation("barrier", f"{w.role} resets {barrier} with {abs(barrier.tx)} bytes outstanding")
        del barrier.cta[barrier.shared][barrier.idx]


def barrier_at(chip: Chip, view: View, rank: int) -> Barrier:
    return chip.peer(rank).barriers[view.offset]


def retire(machine: Machine, job: Job, lane: str) -> None:
    """Counts a job of a lane as done."""
    role, op = job.role, job.role.op
    in_flight = warps_of(role).in_flight
    in_flight[lane] -= 1
    if op.__class__ is LaneWait and op.lane == lane and op.pending == in_flight[lane]:
        machine.driver.wake(role, job)


class LaneWait(Op):
    """Blocks until all but the role's newest `pending` jobs in a lane are done."""

    __slots__ = ("lane", "pending")

    def __init__(self, lane: str, pending: int = 0) -> None:
        self.lane, self.pending = lane, pending

    def __repr__(self) -> str:
        return f"LaneWait({self.lane}, {self.pending})"

    def apply(self, machine: Machine, role: Role) -> Any:
        if warps_of(role).in_flight[self.lane] > self.pending:
            return BLOCKED
        if machine.observer:
            machine.observer.awaited(role, self.lane, self.pending)
        return None


class RemoteArrive(Arrive):
    """An arrival at another CTA, which the role's next cluster barrier comes after."""

    __slots__ = ("sites",)
    lane = "remote"
    sites: tuple[Site, ...]

    def finish(self, machine: Machine, job: Job) -> None:
        super().finish(machine, job)
        retire(machine, job, "remote")


def arrive_in_cluster(w: Warps, view: View, count: int, tx: int, sharers: int, routed: int, multicast: int) -> Steps:
    """`routed` has the bits of a rank along which one CTA arrives for the others, and `multicast` those along which
    each arrives at all."""
    if w.rank & routed:
        return
    for rank in range(len(w.chip.cta.cluster.ctas)):
        if not (rank ^ w.rank) & ~(routed | multicast):
            barrier = barrier_at(w.chip, view, rank & ~sharers)
            if barrier.cta is w.chip.cta:
                yield Arrive(barrier, count, tx=tx)
            else:
                op = RemoteArrive(barrier, count, tx=tx)
                op.sites = w.sites
                w.in_flight["remote"] += 1
                yield op


class _Meeting:
    """One partition's warps in every CTA."""

    def __init__(self) -> None:
        self.roles: list[Role] = []
        self.values: dict[int, Any] = {}
        self.note: Any = None

    def __repr__(self) -> str:
        return "the cluster barrier"


_MEETINGS: Shared[dict[str, _Meeting]] = Shared("cluster barrier", lambda *_: {})


class Meet(Op):
    """A cluster barrier for one partition. Each CTA brings a value, and gets those of all by rank."""

    __slots__ = ("meeting", "value")

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "ClusterSync"

    def apply(self, machine: Machine, role: Role) -> Any:
        ctas = role.cta.cluster.ctas
        meeting = ctas[0][_MEETINGS].setdefault(role.name, _Meeting())
        self.meeting = meeting.values
        if machine.observer:
            machine.observer.joined(role, meeting)
        meeting.roles.append(role)
        meeting.values[role.cta.rank] = self.value
        if len(meeting.roles) == len(ctas):
            roles, meeting.roles, meeting.values = meeting.roles, [], {}
            if machine.observer:
                machine.observer.released(meeting, roles)
            for waiter in roles:
                machine.driver.wake(waiter, role)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> Any:
        return self.meeting

    def explain(self, role: Role) -> str:
        return f"waits at the cluster barrier for {len(role.cta.cluster.ctas) - len(self.meeting)} more CTAs"


def meet(w: Warps, value: Any = None) -> Steps:
    yield LaneWait("remote")
    return (yield Meet(value))


def assemble(w: Warps, value: Any, split: Split) -> Steps:
    """Gives the whole of a value from the parts that the CTAs hold, for an op that crosses them."""
    is_pointer = isinstance(value, pointers.Pointers)
    parts = yield from meet(w, value.addresses(len(split.shape)) if is_pointer else value)
    if value is None or split.is_whole:
        return pointers.from_addresses(parts[0], value.origin) if is_pointer else parts[0]
    whole = np.empty(split.shape, parts[0].dtype)
    for rank, part in parts.items():
        if not rank & split.copies:
            whole[split.box(rank)] = own_part(part, split, rank)
    return pointers.from_addresses(whole, value.origin) if is_pointer else whole

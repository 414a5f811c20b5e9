"""Triton's mbarriers and cluster barriers on the machine's.

A barrier whose layout does not tell some CTAs apart lives in the first of them, its leader, where all arrive.
"""

from typing import Any

import numpy as np

from tilesim.compiled.runtime import pointers
from tilesim.compiled.runtime.numbers import own_part
from tilesim.compiled.runtime.shapes import Split
from tilesim.compiled.runtime.state import Chip, Steps, Warps
from tilesim.compiled.runtime.views import View
from tilesim.machine.barriers import Arrive, RemoteArrive
from tilesim.machine.findings import warn
from tilesim.machine.groups import Await
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Op
from tilesim.machine.state import Barrier, Cta, Role, Shared
from tilesim.machine.violation import Violation

REMOTE_IN_ORDER = "one warp's remote arrivals land in order, and before its next cluster barrier or its exit"


def initialise(w: Warps, view: View, count: int, sharers: int, is_users: bool) -> None:
    """`sharers` has the bits of a rank that do not matter. A barrier that is not the user's is the compiler's."""
    if not w.rank & sharers:
        if is_users and (live := w.barriers.get(view.offset)):
            message = f"{view} is initialised over {live}, an mbarrier that has not been invalidated"
            warn(Violation("undefined", message), w.role.step("initialises it"))
        invalidate(w, view)
        cta = w.chip.cta
        barrier = Barrier(view.shared, cta, view.word.idx, 0)
        w.machine.set_count(barrier, count << sharers.bit_count())
        w.barriers[view.offset] = cta[view.shared][view.word.idx] = barrier


def invalidate(w: Warps, view: View) -> None:
    if barrier := w.barriers.pop(view.offset, None):
        if w.retired is None:
            retire(w, barrier)
        else:
            w.retired.append(barrier)


def retire(w: Warps, barrier: Barrier) -> None:
    w.machine.invalidate(w.role, barrier)
    del barrier.cta[barrier.shared][barrier.idx]


def barrier_at(chip: Chip, view: View, rank: int) -> Barrier:
    return chip.peer(rank).barriers[view.offset]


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
                w.run.assume(REMOTE_IN_ORDER)
                op = RemoteArrive(barrier, count, tx=tx)
                op.sites = w.sites
                yield op


class _ClusterBarrier:
    """One partition's warps in every CTA."""

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.roles: list[Role] = []
        self.values: dict[int, Any] = {}

    def __repr__(self) -> str:
        return "the cluster barrier"


_CLUSTER_BARRIERS: Shared[dict[str, _ClusterBarrier]] = Shared("cluster barrier", lambda *_: {})


class Meet(Op):
    """A cluster barrier for one partition. Each CTA brings a value, and gets those of all by rank."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "ClusterSync"

    def apply(self, machine: Machine, role: Role) -> Any:
        ctas = role.cta.cluster.ctas
        meeting = ctas[0][_CLUSTER_BARRIERS].setdefault(role.name, _ClusterBarrier(ctas[0]))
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
    yield Await("remote")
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

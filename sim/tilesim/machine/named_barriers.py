"""Named barriers and the cluster barrier, where roles meet."""

from typing import Any

from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Op, expect
from tilesim.machine.state import Cluster, ClusterPhase, Counter, NamedBarrier, Role, require_local
from tilesim.machine.violation import Violation


class Signal(Op):
    """`bar.arrive`: arrives at a named barrier and runs on."""

    is_same_in_every_lap = True
    blocks = False

    def __init__(self, barrier: NamedBarrier) -> None:
        self.barrier = expect(barrier, NamedBarrier, f"{type(self).__name__}'s barrier")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.barrier})"

    def apply(self, machine: Machine, role: Role) -> Any:
        barrier = self.barrier
        require_local(barrier, role, "arrives at")
        if machine.observer:
            machine.observer.joined(role, barrier)
        if role in barrier.arrived:
            message = f"{role} arrives at {barrier} again before it has reset"
            report(Violation("barrier", message), role.step(f"runs {self}"))
        barrier.shared.signallers.add(role.name)
        barrier.arrived.append(role)
        if self.blocks:
            barrier.waiters.append(role)
        if len(barrier.arrived) == barrier.count:
            waiters, barrier.waiters, barrier.arrived = barrier.waiters, [], []
            if machine.observer:
                machine.observer.released(barrier, waiters)
            for waiter in waiters:
                machine.driver.wake(waiter, role)
        return BLOCKED if self.blocks else None


class Sync(Signal):
    """`bar.sync`: arrives at a named barrier and blocks until all have."""

    blocks = True

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def explain(self, role: Role) -> str:
        barrier = self.barrier
        return f"waits at {barrier}, which lacks {barrier.count - len(barrier.arrived)} of {barrier.count} arrivals"


class ClusterArrive(Op):
    """`barrier.cluster.arrive`: arrives and runs on. A `ClusterWait` must come before the role's next arrival.

    If `relaxed`, it makes nothing visible that the role has written or read.
    """

    is_same_in_every_lap = True

    def __init__(self, *, relaxed: bool = False) -> None:
        self.relaxed = relaxed

    def apply(self, machine: Machine, role: Role) -> None:
        _arrive(machine, role, self, self.relaxed)
        settle_cluster_barrier(machine, role)


class ClusterSync(Op):
    """Blocks until every role of the cluster has arrived or has returned: a `ClusterArrive` and a `ClusterWait`."""

    is_same_in_every_lap = True

    def apply(self, machine: Machine, role: Role) -> Any:
        _arrive(machine, role, self, relaxed=False).waiters.append(role)
        settle_cluster_barrier(machine, role)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        phase, role.arrived_in = role.arrived_in, None
        if phase and machine.observer:
            for flag in phase.arrivals.values():
                machine.observer.atomic(role, flag, reads=True, writes=False, relaxed=False)

    def explain(self, role: Role) -> str:
        return f"waits at the cluster barrier for {_num_missing(role.cta.cluster)} more roles"


class ClusterWait(ClusterSync):
    """`barrier.cluster.wait`: blocks until the phase of the role's last `ClusterArrive` is complete."""

    def apply(self, machine: Machine, role: Role) -> Any:
        phase = role.arrived_in
        if phase is None:
            message = f"{role} waits at the cluster barrier with no ClusterArrive before"
            report(Violation("barrier", message), role.step(f"runs {self}"))
        elif phase is role.cta.cluster.phase:
            phase.waiters.append(role)
            return BLOCKED
        return self.resume(machine, role)


def _arrive(machine: Machine, role: Role, op: Op, relaxed: bool) -> ClusterPhase:
    if role.arrived_in:
        message = f"{role} arrives at the cluster barrier again with no ClusterWait between"
        report(Violation("barrier", message), role.step(f"runs {op}"))
    cluster = role.cta.cluster
    phase = role.arrived_in = cluster.phase = cluster.phase or ClusterPhase()
    _record_arrival(machine, phase, role, relaxed)
    return phase


def _record_arrival(machine: Machine, phase: ClusterPhase, role: Role, relaxed: bool) -> None:
    """With a flag each, a wait that comes late acquires this phase's arrivals, and nothing that followed them."""
    flag = phase.arrivals[role] = Counter("the cluster barrier")
    if machine.observer:
        machine.observer.atomic(role, flag, reads=False, writes=True, relaxed=relaxed)


def _num_missing(cluster: Cluster) -> int:
    return cluster.live_roles - sum(not role.exited for role in (cluster.phase.arrivals if cluster.phase else ()))


def settle_cluster_barrier(machine: Machine, by: Role) -> None:
    """Ends the phase if `by`, which has arrived or returned, was the last that it lacked."""
    cluster = by.cta.cluster
    if not (phase := cluster.phase) or not cluster.live_roles or _num_missing(cluster):
        return
    cluster.phase = None
    for role in [role for cta in cluster.ctas for role in cta.roles if role not in phase.arrivals]:
        _record_arrival(machine, phase, role, relaxed=False)  # its exit stands for its arrival
    for waiter in phase.waiters:
        machine.driver.wake(waiter, by)

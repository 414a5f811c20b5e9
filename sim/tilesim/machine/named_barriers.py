"""Named barriers and the cluster barrier, where roles meet."""

from typing import Any

from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Op, expect
from tilesim.machine.state import Cluster, NamedBarrier, Role, require_local
from tilesim.machine.violation import Violation


def _release(machine: Machine, place: object, waiters: list[Role], by: Role) -> None:
    if machine.observer:
        machine.observer.released(place, waiters)
    for waiter in waiters:
        machine.driver.wake(waiter, by)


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
            raise Violation("barrier", f"{role} arrives at {barrier} again before it has reset")
        barrier.shared.signallers.add(role.name)
        barrier.arrived.append(role)
        if self.blocks:
            barrier.waiters.append(role)
        if len(barrier.arrived) == barrier.count:
            waiters, barrier.waiters, barrier.arrived = barrier.waiters, [], []
            _release(machine, barrier, waiters, role)
        return BLOCKED if self.blocks else None


class Sync(Signal):
    """`bar.sync`: arrives at a named barrier and blocks until all have."""

    blocks = True

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def explain(self, role: Role) -> str:
        barrier = self.barrier
        return f"waits at {barrier}, which lacks {barrier.count - len(barrier.arrived)} of {barrier.count} arrivals"


class ClusterSync(Op):
    """Blocks until every role of the cluster has got here or has returned."""

    is_same_in_every_lap = True

    def apply(self, machine: Machine, role: Role) -> Any:
        cluster = role.cta.cluster
        if machine.observer:
            machine.observer.joined(role, cluster)
        cluster.syncing.append(role)
        settle_cluster_sync(machine, cluster, role)
        return BLOCKED

    def resume(self, machine: Machine, role: Role) -> None:
        return None

    def explain(self, role: Role) -> str:
        cluster = role.cta.cluster
        return f"waits at the cluster barrier for {cluster.live_roles - len(cluster.syncing)} more roles"


def settle_cluster_sync(machine: Machine, cluster: Cluster, by: Role) -> None:
    if len(cluster.syncing) == cluster.live_roles:
        waiters, cluster.syncing = cluster.syncing, []
        _release(machine, cluster, waiters, by)

"""Waits for a role's own async work: `wgmma.wait_group`, `cp.async.bulk.wait_group` and `cp.async.wait_group`."""

from typing import Any

from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, Op
from tilesim.machine.state import Role
from tilesim.machine.violation import Violation

MAX_COPY_GROUPS = 64


class Await(Op):
    """Blocks until at most `pending` of the role's jobs in a group are unfinished."""

    is_same_in_every_lap = True

    def __init__(self, group: str, pending: int = 0) -> None:
        self.group, self.pending = group, pending

    def __repr__(self) -> str:
        return (
            f"Await({self.group}, {self.pending})" if type(self) is Await else f"{super().__repr__()}({self.pending})"
        )

    def allowed(self, role: Role) -> int:
        return self.pending

    def apply(self, machine: Machine, role: Role) -> Any:
        allowed = self.allowed(role)
        if role.unfinished[self.group] > allowed:
            return BLOCKED
        if machine.observer:
            machine.observer.awaited(role, self.group, allowed)
        return None


class MmaWait(Await):
    """Hopper: blocks until all but the role's newest `pending` MMAs are done."""

    def __init__(self, pending: int = 0) -> None:
        self.group, self.pending = "mmas", pending

    def apply(self, machine: Machine, role: Role) -> Any:
        if machine.launch.is_blackwell:
            raise Violation("undefined", "MmaWait is Hopper's; on Blackwell, Commit to a barrier and Wait on that")
        return super().apply(machine, role)


class StoreWait(Await):
    """Blocks until all but the role's newest `pending` stores have read their buffers."""

    def __init__(self, pending: int = 0) -> None:
        self.group, self.pending = "stores", pending


class CommitCopies(Op):
    """`cp.async.commit_group`."""

    is_same_in_every_lap = True

    def apply(self, machine: Machine, role: Role) -> None:
        role.copy_groups = (*role.copy_groups[1 - MAX_COPY_GROUPS :], role.copies_issued)


class CopyWait(Await):
    """Blocks until all but the role's newest `pending` committed groups of copies have landed."""

    def __init__(self, pending: int) -> None:
        self.group, self.pending = "copies", pending

    def allowed(self, role: Role) -> int:
        groups = role.copy_groups
        return role.copies_issued - (groups[-1 - self.pending] if self.pending < len(groups) else 0)

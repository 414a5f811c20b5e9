"""Who waits for what, when nothing can move."""

from collections.abc import Iterable, Iterator, Sequence

from tilesim.machine.atomics import CounterOp
from tilesim.machine.barriers import Wait
from tilesim.machine.named_barriers import ClusterSync, Sync
from tilesim.machine.op import RUNNING
from tilesim.machine.peeks import TestWait
from tilesim.machine.state import Cluster, Role
from tilesim.machine.violation import Step, Violation

MAX_CLUSTERS_SHOWN = 4
NO_ROOM = "Clusters that cannot launch until one of these exits: {}."


def diagnose_hang(clusters: Iterable[Cluster], unlaunched: int) -> Violation:
    """The report for clusters that are stuck for good. If a role spins on a flag, it is a livelock."""
    kinds: dict[tuple[object, ...], list[list[Role]]] = {}
    for cluster in clusters:
        roles = live_roles(cluster)
        kinds.setdefault(tuple((role.name, role.step("").stack) for role in roles), []).append(roles)
    stuck = [roles for alike in kinds.values() for roles in alike]
    shown = [alike[0] for alike in kinds.values()][:MAX_CLUSTERS_SHOWN]

    notes = []
    if cycle := next(filter(None, map(wait_cycle, shown)), None):
        notes.append(f"Wait cycle: {' -> '.join(cycle)}")
    elif gone := [_short(role) for cta in shown[0][0].cta.cluster.ctas for role in cta.roles if role.exited]:
        notes.append(f"No wait cycle. These roles of {shown[0][0].cta.cluster} have returned: {', '.join(gone)}.")
    if len(stuck) > len(shown):
        alike = " at the same lines" * (len(kinds) == len(shown))
        notes.append(f"Other clusters stuck{alike}: {len(stuck) - len(shown)}.")
    steps = _own_first(step for roles in shown for step in _waits(roles))
    if any(map(_spins, (role for roles in stuck for role in roles))):
        notes += dict.fromkeys(line for roles in shown for role in filter(_spins, roles) for line in _last_write(role))
        notes += [NO_ROOM.format(unlaunched)] * bool(unlaunched)
        spin = Violation("livelock", "a role spins on a flag that nothing will set", steps, tuple(notes))
        spin.unlaunched = unlaunched
        return spin
    count = sum(map(len, stuck))
    message = f"{count} roles wait, and nothing can wake them" if count > 1 else "a role waits, and nothing can wake it"
    return Violation("deadlock", message, steps, tuple(notes))


def _waits(roles: Iterable[Role]) -> Iterator[Step]:
    """Single warps of a CTA that wait alike are one step."""
    alike: dict[object, list[Step]] = {}
    for role in roles:
        step = role.step(role.op.explain(role) if role.op else "has not run")
        alike.setdefault((role.cta, step.what, step.stack) if role.name.startswith("warp ") else role, []).append(step)
    for first, *others in alike.values():
        yield Step(f"{first.role}, like {len(others)} more," if others else first.role, first.what, first.stack)


def _spins(role: Role) -> bool:
    return isinstance(role.op, CounterOp) and role.op.spins


def _last_write(role: Role) -> list[str]:
    assert isinstance(role.op, CounterOp)
    if (step := role.op.last_write(role)) is None:
        return [f"Nothing in this launch has set {role.op.counter}."]
    return [f"The last write to {role.op.counter}:", *step.lines()]


def diagnose_endless(clusters: Iterable[Cluster], steps_taken: int) -> Violation:
    """The report for a kernel that keeps running and gets nowhere."""
    roles = [role for cluster in list(clusters)[:2] for role in live_roles(cluster)]
    return Violation(
        "livelock",
        f"the kernel does not end: in {steps_taken:,} steps nothing new was stored, and no id launched or cancelled",
        _own_first(role.step(role.op.explain(role) if role.op else RUNNING) for role in roles),
    )


def _own_first(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Roles that are at one of the user's own lines come first."""
    return tuple(sorted(steps, key=lambda step: not step.stack or step.stack[-1].is_built_in))


def live_roles(cluster: Cluster) -> list[Role]:
    return [role for cta in cluster.ctas for role in cta.roles if not role.exited]


def wait_cycle(roles: Sequence[Role]) -> list[str]:
    """Roles of one cluster that each wait for the next, or an empty list."""

    def search(path: list[Role], seen: set[Role]) -> list[Role]:
        for other in _could_wake(path[-1], roles):
            if other in path:
                return [*path[path.index(other) :], other]
            if other not in seen and (found := search([*path, other], seen)):
                return found
        seen.add(path[-1])
        return []

    seen: set[Role] = set()
    cycle = next(filter(None, (search([role], seen) for role in roles)), [])
    names = [_short(role) for role in cycle]
    waits = [
        f"{name} (on {getattr(role.op, 'barrier', 'the cluster')})" for name, role in zip(names, cycle, strict=True)
    ]
    return waits[:-1] + names[-1:]


def _short(role: Role) -> str:
    return f"{role.name}@{role.cta.rank}" if len(role.cta.cluster.ctas) > 1 else role.name


def _could_wake(role: Role, roles: Sequence[Role]) -> list[Role]:
    """The roles that have signalled this role's barrier, or another stage of it, in any cluster so far."""
    if isinstance(role.op, ClusterSync):
        return [other for other in roles if not isinstance(other.op, ClusterSync)]
    if not isinstance(role.op, Wait | Sync | TestWait):
        return []
    names = role.op.barrier.shared.signallers
    arrived = role.op.barrier.arrived if isinstance(role.op, Sync) else []
    others = [other for other in roles if other.name in names and other is not role and other not in arrived]
    return others or ([role] if role.name in names and not arrived else [])

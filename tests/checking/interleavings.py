"""A model checker for tiny protocols, which shares no code with tilesim.

It visits every interleaving of single steps and knows nothing of happens-before. A barrier or a buffer is a pair of a
CTA's rank and an index. Each role is a list of ops:

    ("wait", barrier, parity)    ("arrive", barrier, tx)    ("expect", barrier, tx)    ("load", buffer, barrier, ranks)
    ("read", buffer)    ("write", buffer)    ("add",)    ("spin", value)    ("draw", ops to skip unless first)

Loads, and arrivals at another CTA, land at any later time.
"""

from typing import NamedTuple

BYTES = 16


class Protocol(NamedTuple):
    counts: list  # of each CTA's barriers
    ranks: list  # of the roles
    roles: list


class Fault(Exception):
    pass


class State(NamedTuple):
    pcs: tuple
    barriers: tuple  # (phase, pending, tx, whether a wait has seen the last phase end)
    written: frozenset
    flying: frozenset  # (role, pc, target rank)
    flag: int
    drawn: int
    history: tuple  # the order of the atomics, which is the adversary's to choose
    phases: frozenset  # the phase in which each wait, and each signal with bytes, fell


def initial(protocol):
    barriers = tuple((0, count, 0, True) for count in protocol.counts) * 2
    return State((0,) * len(protocol.roles), barriers, frozenset(), frozenset(), 0, 0, (), frozenset())


def place(protocol, barrier):
    return barrier[0] * len(protocol.counts) + barrier[1]


def _replace(items, i, item):
    return (*items[:i], item, *items[i + 1 :])


def _signal(state, protocol, who, barrier, arrivals, tx):
    at = place(protocol, barrier)
    phase, pending, total, seen = state.barriers[at]
    pending, total = pending - arrivals, total + tx
    if pending < 0 or not (pending or total or seen):
        raise Fault  # a surplus arrival, or a phase ends and no wait has seen the one before
    after = (phase, pending, total, seen) if pending or total else (phase + 1, protocol.counts[barrier[1]], 0, False)
    phases = state.phases | {(who, phase)} if tx else state.phases
    return state._replace(barriers=_replace(state.barriers, at, after), phases=phases)


def run_op(state, protocol, role, op):
    """The state after a role's next op, or None if it blocks."""
    pc, (kind, *args) = state.pcs[role], op
    state = state._replace(pcs=_replace(state.pcs, role, pc + 1))
    if kind == "wait":
        at = place(protocol, args[0])
        phase, pending, total, _ = state.barriers[at]
        barriers = _replace(state.barriers, at, (phase, pending, total, True))
        passed = state._replace(barriers=barriers, phases=state.phases | {((role, pc), phase)})
        return passed if phase & 1 != args[1] else None
    if kind == "load" or (kind == "arrive" and args[0][0] != protocol.ranks[role]):
        targets = args[2] if kind == "load" else args[0][:1]
        return state._replace(flying=state.flying | {(role, pc, rank) for rank in targets})
    if kind in ("arrive", "expect"):
        return _signal(state, protocol, (role, pc), args[0], kind == "arrive", args[1])
    if kind == "read" and args[0] not in state.written:
        raise Fault
    if kind in ("read", "write"):
        return state._replace(written=state.written | {args[0]})
    state = state._replace(history=(*state.history, role))
    if kind == "add":
        return state._replace(flag=state.flag + 1)
    if kind == "spin":
        return state if state.flag >= args[0] else None
    return state._replace(drawn=state.drawn + 1, pcs=_replace(state.pcs, role, pc + 1 + args[0] * bool(state.drawn)))


def land(state, protocol, job, op):
    state, rank = state._replace(flying=state.flying - {job}), job[2]
    if op[0] == "arrive":
        return _signal(state, protocol, job, op[1], 1, op[2])
    state = state._replace(written=state.written | {(rank, op[1][1])})
    return _signal(state, protocol, job, (rank, op[2][1]), 0, -BYTES)


def is_safe(protocol):
    roles, seen, frontier, phases_by_history = protocol.roles, set(), [initial(protocol)], {}
    try:
        while frontier:
            state = frontier.pop()
            ready = [(role, roles[role][pc]) for role, pc in enumerate(state.pcs) if pc < len(roles[role])]
            flying = [(job, roles[job[0]][job[1]]) for job in state.flying]
            if {job[2] for job in state.flying} - {protocol.ranks[role] for role, _ in ready}:
                raise Fault  # a CTA has exited with something on its way to it
            if not ready and phases_by_history.setdefault(state.history, state.phases) != state.phases:
                raise Fault  # phases that depend on the interleaving
            accesses = [op for _, op in ready if op[0] in ("read", "write")]
            accesses += [("write", (job[2], op[1][1])) for job, op in flying if op[0] == "load"]
            for i, a in enumerate(accesses):
                if any(a[1] == b[1] and {a[0], b[0]} != {"read"} for b in accesses[:i]):
                    raise Fault  # a race: both can be next
            after = [run_op(state, protocol, *step) for step in ready]
            after += [land(state, protocol, *step) for step in flying]
            if ready and not any(after):
                raise Fault  # a hang
            frontier += [new for new in set(after) - seen if new]
            seen.update(after)
    except Fault:
        return False
    return True

"""Tiny random protocols, and a model checker for them that shares no code with tilesim.

It visits every interleaving of single steps and knows nothing of happens-before. A protocol is a list of barrier
counts and a list of roles, each a list of ops:

    ("wait", barrier, parity)    ("arrive", barrier, tx)    ("expect", barrier, tx)    ("load", buffer, barrier)
    ("read", buffer)    ("write", buffer)    ("add",)    ("spin", value)    ("draw", ops to skip unless first)
"""

from typing import NamedTuple

BYTES = 16


class Fault(Exception):
    pass


class State(NamedTuple):
    pcs: tuple
    barriers: tuple  # (phase, pending, tx, whether a wait has seen the last phase end)
    written: frozenset
    loads: frozenset  # in flight: (role, pc)
    flag: int
    drawn: int
    history: tuple  # the order of the atomics, which is the adversary's to choose
    phases: frozenset  # the phase in which each signal and wait fell


def initial(counts, roles):
    barriers = tuple((0, count, 0, True) for count in counts)
    return State((0,) * len(roles), barriers, frozenset(), frozenset(), 0, 0, (), frozenset())


def _replace(items, i, item):
    return (*items[:i], item, *items[i + 1 :])


def _signal(state, counts, who, barrier, arrivals, tx):
    phase, pending, total, seen = state.barriers[barrier]
    pending, total = pending - arrivals, total + tx
    if pending < 0 or not (pending or total or seen):
        raise Fault  # a surplus arrival, or a phase ends and no wait has seen the one before
    after = (phase, pending, total, seen) if pending or total else (phase + 1, counts[barrier], 0, False)
    return state._replace(barriers=_replace(state.barriers, barrier, after), phases=state.phases | {(who, phase)})


def run_op(state, counts, role, op):
    """The state after a role's next op, or None if it blocks."""
    pc, (kind, *args) = state.pcs[role], op
    state = state._replace(pcs=_replace(state.pcs, role, pc + 1))
    if kind == "wait":
        phase, pending, total, _ = state.barriers[args[0]]
        barriers = _replace(state.barriers, args[0], (phase, pending, total, True))
        passed = state._replace(barriers=barriers, phases=state.phases | {((role, pc), phase)})
        return passed if phase & 1 != args[1] else None
    if kind in ("arrive", "expect"):
        return _signal(state, counts, (role, pc), args[0], kind == "arrive", args[1])
    if kind == "load":
        return state._replace(loads=state.loads | {(role, pc)})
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


def land(state, counts, load, op):
    state = state._replace(loads=state.loads - {load}, written=state.written | {op[1]})
    return _signal(state, counts, load, op[2], 0, -BYTES)


def is_safe(counts, roles):
    seen, frontier, phases_by_history = set(), [initial(counts, roles)], {}
    try:
        while frontier:
            state = frontier.pop()
            ready = [
                (role, ops[pc]) for role, (ops, pc) in enumerate(zip(roles, state.pcs, strict=True)) if pc < len(ops)
            ]
            flying = [(load, roles[load[0]][load[1]]) for load in state.loads]
            if not ready and (flying or phases_by_history.setdefault(state.history, state.phases) != state.phases):
                raise Fault  # an exit with a load in flight, or phases that depend on the interleaving
            accesses = [op for _, op in ready if op[0] in ("read", "write")] + [op for _, op in flying]
            for i, a in enumerate(accesses):
                if any(a[1] == b[1] and {a[0], b[0]} != {"read"} for b in accesses[:i]):
                    raise Fault  # a race: both can be next
            after = [run_op(state, counts, *step) for step in ready] + [land(state, counts, *step) for step in flying]
            if ready and not any(after):
                raise Fault  # a hang
            frontier += [new for new in set(after) - seen if new]
            seen.update(after)
    except Fault:
        return False
    return True


def random_protocol(rng):
    """Grown along one interleaving that works, so that only the others can show a fault."""
    counts, roles = [rng.choice([1, 1, 2]) for _ in range(2)], [[] for _ in range(rng.choice([2, 2, 3]))]
    state = initial(counts, roles)
    for _ in range(rng.randint(3, 11)):
        role, barrier, buffer = rng.randrange(len(roles)), rng.randrange(2), rng.randrange(2)
        waiter, flipped = rng.randrange(len(roles)), state.barriers[barrier][0] & 1
        load, wait = ("load", buffer, barrier), ("wait", barrier, flipped)
        moves = rng.choice(
            [
                [(role, ("arrive", barrier, 0))],
                *[[(role, ("arrive", barrier, 0)), (waiter, wait)]] * 3,
                [(role, ("wait", barrier, flipped ^ 1))],
                [(role, ("arrive", barrier, BYTES)), (role, load), (waiter, wait)],
                [(role, load), (rng.randrange(len(roles)), ("arrive", barrier, BYTES)), (waiter, wait)],
                [(role, ("expect", barrier, BYTES)), (role, load), (waiter, ("arrive", barrier, 0)), (waiter, wait)],
                [(role, ("read", buffer))],
                [(role, ("write", buffer))],
                [(role, ("add",)), (waiter, ("spin", state.flag + 1))],
                [(role, ("draw", 1)), (role, ("write", buffer))],
            ]
        )
        try:
            trial = state
            for who, op in moves:
                pc = trial.pcs[who]
                trial = run_op(trial, counts, who, op)
                if trial is None:
                    raise Fault
                trial = land(trial, counts, (who, pc), op) if op[0] == "load" else trial
        except Fault:
            continue
        state = trial
        for who, op in moves:
            roles[who].append(op)
    return counts, roles

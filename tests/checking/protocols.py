"""Random protocols, in the form that `interleavings` takes."""

from checking.interleavings import BYTES, Fault, Protocol, initial, land, place, run_op


def grown(rng, ctas):
    """Grown along one interleaving that works, so that only the others can show a fault."""
    ranks = [0, ctas - 1, rng.randrange(ctas)][: rng.choice([2, 2, 3])]
    protocol = Protocol([rng.choice([1, 1, 2]) for _ in range(2)], ranks, [[] for _ in ranks])
    state = initial(protocol)
    for _ in range(rng.randint(3, 11)):
        moves = rng.choice(_moves(rng, protocol, state))
        try:
            trial = state
            for who, op in moves:
                if (trial := run_op(trial, protocol, who, op)) is None:
                    raise Fault
                for job in sorted(trial.flying):
                    trial = land(trial, protocol, job, op)
        except Fault:
            continue
        state = trial
        for who, op in moves:
            protocol.roles[who].append(op)
    return protocol


def _moves(rng, protocol, state):
    ranks, everyone = protocol.ranks, range(len(protocol.ranks))
    role, other, idx = rng.choice(everyone), rng.choice(everyone), rng.randrange(2)
    waiter, arriver = (rng.choice([i for i in everyone if ranks[i] == ranks[role]]) for _ in range(2))
    barrier, buffer = (ranks[role], idx), (ranks[role], rng.randrange(2))

    def wait(rank):
        return "wait", (rank, idx), state.barriers[place(protocol, (rank, idx))][0] & 1

    load, waits = ("load", buffer, barrier, barrier[:1]), (waiter, wait(ranks[role]))
    moves = [
        [(role, ("arrive", barrier, 0))],
        *[[(other, ("arrive", barrier, 0)), waits]] * 3,
        [(role, ("arrive", barrier, 0)), (other, ("arrive", barrier, 0)), waits],
        [(role, ("wait", barrier, waits[1][2] ^ 1))],
        [(role, ("arrive", barrier, BYTES)), (role, load), waits],
        [(role, load), (arriver, ("arrive", barrier, BYTES)), waits],
        [(role, ("expect", barrier, BYTES)), (role, load), (waiter, ("arrive", barrier, 0)), waits],
        [(role, ("read", buffer))],
        [(role, ("write", buffer))],
        [(role, ("add",)), (other, ("spin", state.flag + 1))],
        [(role, ("draw", 1)), (role, ("write", buffer))],
    ]
    if any(ranks):
        arm = [(rank, ("arrive", (rank, idx), BYTES)) for rank in (0, 1)]
        moves.append([*arm, (role, ("load", buffer, barrier, (0, 1))), (0, wait(0)), (1, wait(1))])
    return moves


def multicast_ring(rng):
    """One slot in two CTAs, which each consumer frees in both. Rank 0 multicasts B; the CTAs may load their own A."""
    steps, has_a, count = rng.choice([2, 2, 3]), rng.random() < 0.5, rng.choice([2, 2, 2, 1, 3])
    loaders, consumers = [[], []], [[], []]
    for rank in (0, 1):
        full, free, a, b = (rank, 0), (rank, 1), (rank, 0), (rank, 1)
        releases = [("arrive", (to, 1), 0) for to in rng.sample([0, 1], 2)]
        for k in range(steps):
            loaders[rank] += [("wait", free, k & 1 ^ 1), ("arrive", full, BYTES * (1 + has_a))]
            loaders[rank] += [("load", a, full, (rank,))] * has_a + [("load", b, full, (0, 1))] * (rank == 0)
            consumers[rank] += [("wait", full, k & 1), *[("read", a)] * has_a, ("read", b), *releases]
        loaders[rank].append(("wait", free, steps & 1 ^ 1))
    return Protocol([1, count], [0, 1, 0, 1], loaders + consumers)


def spoil(rng, protocol):
    """Drops an op, or swaps it with the one before."""
    if ops := rng.choice(protocol.roles):
        at = rng.randrange(len(ops))
        op = ops.pop(at)
        if at and "draw" not in (op[0], ops[at - 1][0]) and rng.random() < 0.5:
            ops.insert(at - 1, op)

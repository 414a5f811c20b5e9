"""The checker runs one interleaving for each set of choices. It must agree with trying them all."""

import functools
import random
from collections import Counter

import pytest

from checking.interleavings import BYTES, is_safe, random_protocol
from helpers import NO_OUTPUT
from tilesim import Violation
from tilesim.checking.cases.case import Case
from tilesim.checking.cases.exhaustive import all_runs
from tilesim.designs import Arrive, AtomicAdd, Block, Expect, Fence, Load, Read, SpinUntil, Wait, Write

pytestmark = pytest.mark.slow


def as_design(counts, roles):
    def design(kernel):
        barriers = [kernel.barrier(f"bar{i}", count) for i, count in enumerate(counts)]
        buffers = [kernel.buffer(f"buf{i}", BYTES) for i in range(2)]
        flag, ticket = kernel.counter("flag"), kernel.counter("ticket")

        def program(ops, cta):
            skip = 0
            for kind, *args in ops:
                if skip:
                    skip -= 1
                elif kind == "draw":
                    skip = args[0] * bool((yield AtomicAdd(ticket)))
                else:
                    yield {
                        "wait": lambda bar, parity: Wait(cta[barriers[bar]], parity),
                        "arrive": lambda bar, tx: Arrive(cta[barriers[bar]], tx=tx),
                        "expect": lambda bar, tx: Expect(cta[barriers[bar]], tx),
                        "load": lambda buf, bar: Load(cta[buffers[buf]], cta[barriers[bar]], Block("A", 0, 0, 0)),
                        "read": lambda buf: Read(cta[buffers[buf]]),
                        "write": lambda buf: Write(cta[buffers[buf]], 1),
                        "add": lambda: AtomicAdd(flag),
                        "spin": lambda value: SpinUntil(flag, value),
                    }[kind](*args)
                    yield Fence()  # the other checker has no proxies

        kernel.grid = 1
        for i, ops in enumerate(roles):
            kernel.role(f"role{i}", functools.partial(program, ops))

    return design


def verdict(counts, roles):
    case = Case({"gpu": "h100", "scheduler": as_design(counts, roles), **NO_OUTPUT}, seats=1)
    try:
        for run in all_runs(case):
            run.finish()
    except Violation as violation:
        return violation.kind
    return "pass"


def test_agreement_on_random_protocols():
    rng, verdicts = random.Random(0), Counter()
    for _ in range(4000):
        counts, roles = random_protocol(rng)
        if rng.random() < 0.2 and (ops := rng.choice(roles)):
            del ops[rng.randrange(len(ops))]
        found = verdict(counts, roles)
        assert (found == "pass") == is_safe(counts, roles), (found, counts, roles)
        verdicts[found] += 1
    assert all(verdicts[kind] >= 40 for kind in ("race", "barrier", "deadlock", "uninitialized")), verdicts
    assert verdicts["pass"] >= 800, verdicts

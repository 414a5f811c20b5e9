"""The checker runs one interleaving for each set of choices. It must agree with trying them all."""

import functools
import random
from collections import Counter

import pytest

from checking.interleavings import BYTES, is_safe
from checking.protocols import grown, multicast_ring, spoil
from helpers import NO_OUTPUT
from tilesim import Violation
from tilesim.checking import clocks, stepper
from tilesim.checking.cases.case import Case
from tilesim.checking.cases.exhaustive import all_runs
from tilesim.designs import Arrive, AtomicAdd, Block, Expect, Fence, Load, Read, SpinUntil, Wait, Write

pytestmark = pytest.mark.slow


def as_design(protocol):
    def design(kernel):
        barriers = [kernel.barrier(f"bar{i}", count) for i, count in enumerate(protocol.counts)]
        buffers = [kernel.buffer(f"buf{i}", BYTES) for i in range(2)]
        flag, ticket = kernel.counter("flag"), kernel.counter("ticket")

        def program(ops, cta):
            def bar(barrier):
                return cta[barriers[barrier[1]]].at(barrier[0])

            def load(buffer, barrier, ranks):
                return Load(cta[buffers[buffer[1]]], bar(barrier), Block("A", 0, 0, 0), ranks if ranks[1:] else None)

            skip = 0
            for kind, *args in ops:
                if skip:
                    skip -= 1
                elif kind == "draw":
                    skip = args[0] * bool((yield AtomicAdd(ticket)))
                else:
                    yield {
                        "wait": lambda barrier, parity: Wait(bar(barrier), parity),
                        "arrive": lambda barrier, tx: Arrive(bar(barrier), tx=tx),
                        "expect": lambda barrier, tx: Expect(bar(barrier), tx),
                        "load": load,
                        "read": lambda buffer: Read(cta[buffers[buffer[1]]]),
                        "write": lambda buffer: Write(cta[buffers[buffer[1]]], 1),
                        "add": lambda: AtomicAdd(flag),
                        "spin": lambda value: SpinUntil(flag, value),
                    }[kind](*args)
                    yield Fence()  # the other checker has no proxies

        kernel.grid = 1
        for i, (rank, ops) in enumerate(zip(protocol.ranks, protocol.roles, strict=True)):
            kernel.role(f"role{i}", functools.partial(program, ops), ranks=[rank])

    return design


def verdict(protocol):
    cluster = f"{1 + max(protocol.ranks)}x1"
    case = Case({"gpu": "h100", "scheduler": as_design(protocol), **NO_OUTPUT, "cluster": cluster}, seats=1)
    try:
        for run in all_runs(case):
            run.finish()
    except Violation as violation:
        return violation.kind
    return "exchanges" if run.adversary.exchanges.is_seen else "pass"


def agreed_verdicts(generate, count, spoilt_share):
    rng, verdicts = random.Random(0), Counter()
    for _ in range(count):
        protocol = generate(rng)
        if rng.random() < spoilt_share:
            spoil(rng, protocol)
        found = verdict(protocol)
        assert (found in ("pass", "exchanges")) == is_safe(protocol), (found, protocol)
        verdicts[found] += 1
    return verdicts


@pytest.mark.parametrize("ctas", [1, 2])
def test_agreement_on_random_protocols(ctas):
    verdicts = agreed_verdicts(functools.partial(grown, ctas=ctas), 2000, 0.2)
    assert all(verdicts[kind] >= 15 for kind in ("race", "barrier", "deadlock", "uninitialized")), verdicts
    assert verdicts["pass"] >= 300, verdicts


def test_agreement_on_multicast_rings_whose_arrivals_change_places():
    verdicts = agreed_verdicts(multicast_ring, 150, 0.7)
    assert verdicts["exchanges"] >= 25, verdicts
    assert verdicts["barrier"] >= 15, verdicts


def test_agreement_holds_when_the_bits_of_ended_events_are_reused_at_every_step(monkeypatch):
    monkeypatch.setattr(stepper, "STEPS_PER_TICK", 1)
    monkeypatch.setattr(clocks.Clocks, "should_sweep", True)
    assert agreed_verdicts(functools.partial(grown, ctas=2), 500, 0.2)["pass"] >= 75
    assert agreed_verdicts(multicast_ring, 25, 0.7)["exchanges"] >= 3

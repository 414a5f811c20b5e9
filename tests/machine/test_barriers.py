"""Barrier semantics, from PTX ISA section 9.7.13, as tiny designs."""

import pytest

from helpers import on, run_protocol
from tilesim import Violation
from tilesim.designs import Arrive, Block, ClusterSync, Compute, Expect, Load, Signal, Sync, Wait


def outcome(script, count=1):
    """How one role fares with `script(barrier, buffer)`, a list of ops."""

    def declare(kernel):
        barrier, buffer = kernel.barrier("bar", count), kernel.buffer("slot", 1024)

        def role(cta):
            for op in script(cta[barrier], cta[buffer]):
                _ = yield op

        return [role]

    try:
        run_protocol(declare)
    except Violation as violation:
        return str(violation)
    return "ends"


def load(bar, buffer):
    return Load(buffer, bar, Block("A", 0, 0, 0))


@pytest.mark.parametrize(
    ("script", "count", "expected"),
    [
        (lambda b, _: [Wait(b, 1)], 1, "ends"),
        (lambda b, _: [Wait(b, 0)], 1, "parity 0; phase 0 lacks 1 of 1 arrivals"),
        (lambda b, _: [Arrive(b), Wait(b, 0)], 1, "ends"),
        (lambda b, _: [Arrive(b), Wait(b, 0)], 3, "lacks 2 of 3 arrivals"),
        (lambda b, _: [Arrive(b), Arrive(b, 2), Wait(b, 0)], 3, "ends"),
        (lambda b, _: [Arrive(b), Arrive(b), Wait(b, 0)], 1, "phase 2 lacks"),  # aliasing
        (lambda b, _: [Arrive(b, 2)], 1, "surplus arrival"),
        (lambda b, s: [Arrive(b, tx=1024), load(b, s), Wait(b, 0)], 1, "ends"),
        (lambda b, s: [Expect(b, 1024), Arrive(b), load(b, s), Wait(b, 0)], 1, "ends"),
        (lambda b, s: [load(b, s), Compute(9999), Arrive(b, tx=1024), Wait(b, 0)], 1, "ends"),  # bytes come first
        (lambda b, s: [Arrive(b, tx=1040), load(b, s), Wait(b, 0)], 1, "lacks 16 bytes"),
        (lambda b, s: [Arrive(b, tx=1000), load(b, s), Wait(b, 0)], 1, "an expect for 24 bytes"),
        (lambda b, s: [load(b, s), Compute(9999), Wait(b, 0)], 1, "1 of 1 arrivals and an expect for 1024"),
        (lambda b, _: [Arrive(b, tx=16), Arrive(b)], 1, "surplus arrival"),
        (lambda b, _: [Expect(b, 2**20)], 1, "byte count"),
        (lambda b, s: [Arrive(b, tx=1024), load(b, s)], 1, "still in flight"),
    ],
)
def test_mbarrier(script, count, expected):
    assert expected in outcome(script, count)


def test_a_wait_polls_and_can_miss_two_flips():
    def declare(kernel):
        barrier = kernel.barrier("bar")

        def waiter(cta):
            yield Wait(cta[barrier], 0)

        def hasty(cta):
            yield Arrive(cta[barrier])
            yield Arrive(cta[barrier])

        return [waiter, hasty]

    with pytest.raises(Violation, match="phase 2 lacks"):
        run_protocol(declare)


def remote(act, linger):
    def declare(kernel):
        barrier = kernel.barrier("bar")

        @on(0)
        def owner(cta):
            yield Wait(cta[barrier], 0) if linger else Compute(1)

        @on(1)
        def peer(cta):
            yield Compute(50)
            yield act(cta[barrier].at(0))

        return [owner, peer]

    return run_protocol(declare, cluster="2x1")


def test_remote_barriers():
    assert remote(Arrive, linger=True).cycles == 1000 + 200 + 50
    with pytest.raises(Violation, match="CTA 0, which has exited"):
        remote(Arrive, linger=False)
    with pytest.raises(Violation, match="another CTA's"):
        remote(lambda barrier: Wait(barrier, 1), linger=True)


def named(count, arrivals):
    def declare(kernel):
        barrier = kernel.named_barrier("meet", count)

        def early(cta):
            for _ in range(arrivals):
                yield Signal(cta[barrier])

        def late(cta):
            yield Compute(70)
            yield Sync(cta[barrier])

        return [early, late]

    return run_protocol(declare)


def test_named_barriers():
    assert named(2, 1).cycles == 1270
    with pytest.raises(Violation, match="lacks 1 of 3"):
        named(3, 1)
    with pytest.raises(Violation, match="again before it has reset"):
        named(3, 2)


def test_the_cluster_barrier_does_not_count_roles_that_have_returned():
    def declare(_):
        def role(cta):
            if cta.rank:
                yield Compute(300)
            else:
                yield ClusterSync()
                yield Compute(40)

        return [role]

    assert run_protocol(declare, cluster="2x1").cycles == 1200 + 300 + 40


def test_a_deadlock_report_names_lines_barriers_and_the_cycle():
    def declare(kernel):
        ping, pong = kernel.barrier("ping"), kernel.barrier("pong")

        def left(cta):
            yield Arrive(cta[ping])
            yield Wait(cta[pong], 0)
            yield Wait(cta[pong], 1)

        def right(cta):
            yield Arrive(cta[pong])
            yield Wait(cta[ping], 0)
            yield Wait(cta[ping], 1)

        return [left, right]

    with pytest.raises(Violation) as caught:
        run_protocol(declare, grid=99)
    assert caught.value.kind == "deadlock"
    assert [step.site.code for step in caught.value.steps] == ["yield Wait(cta[pong], 1)", "yield Wait(cta[ping], 1)"]
    assert "left (on pong) -> right (on ping) -> left" in str(caught.value)

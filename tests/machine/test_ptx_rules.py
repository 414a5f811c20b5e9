"""What the PTX ISA forbids, each beside its nearest legal neighbour."""

import pytest

from helpers import NO_OUTPUT, protocol, toy, toy_hopper
from machine.verdicts import checked, script, timed
from tilesim import InputError
from tilesim import designs as d
from tilesim.designs.build import resolve
from tilesim.errors import DesignError
from tilesim.machine.findings import allowing
from tilesim.timing.reference.engine import Reference
from tilesim.work.options import parse_options

A, B = d.Block("A", 0, 0, 0), d.Block("B", 0, 0, 0)


def allocating(*sizes):
    """A negative size is freed."""
    return lambda _: script(lambda _: [d.AllocTmem(size) if size > 0 else d.FreeTmem(-size) for size in sizes])


@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ((256, 32, -256, -32), None),
        ((64, -64, 64, -64), None),
        ((32, 256, -256, -32), "allocates 256 TMEM columns after 32"),
        ((32, -32, 64, -64), "allocates 64 TMEM columns after 32"),
        ((256, 512), "allocates 512 TMEM columns after 256"),
        ((64, -32, -32), "frees 32 TMEM columns, of 64 allocated"),
        ((32, 32, -64), "frees 64 TMEM columns, of 32 + 32 allocated"),
    ],
)
def test_tmem_allocations_never_grow_and_are_freed_whole(sizes, problem):
    assert checked(allocating(*sizes)) == ("undefined" if problem else "pass")
    found = timed(allocating(*sizes))
    assert problem in found if problem else found == ("core", 1200)


@pytest.mark.parametrize(("second", "expected"), [(128, "pass"), (64, "undefined")])
def test_allocations_of_two_roles_can_come_in_either_order(second, expected):
    def declare(kernel):
        def other(_):
            yield from (d.AllocTmem(second), d.FreeTmem(second))

        return [*allocating(128, -128)(kernel), other]

    assert checked(declare) == expected


def sending(kernel):
    box, full = kernel.buffer("box", 16), kernel.barrier("full")
    return script(lambda cta: [d.Arrive(cta[full], tx=16), d.Send(cta[box], cta[full], 1), d.Wait(cta[full], 0)])


def test_a_send_needs_a_cluster():
    assert (checked(sending), checked(sending, cluster="2x1")) == ("undefined", "pass")
    assert "st.async in a cluster of one CTA" in timed(sending)


def loading_in_pairs(kernel):
    slot, full = kernel.buffer("slot", 1024), kernel.barrier("full")

    def role(cta):
        yield d.Load(cta[slot], cta[full], A, pair=True)
        if cta.rank % 2 == 0:
            yield from (d.Arrive(cta[full], tx=2048), d.Wait(cta[full], 0))
        yield d.ClusterSync()

    return [role]


def test_a_pairs_load_needs_blackwell_and_a_pair():
    assert checked(loading_in_pairs, cluster="2x1") == "pass"
    assert checked(loading_in_pairs) == "undefined"
    assert "a cluster of 3 gives its CTA no pair" in timed(loading_in_pairs, cluster="3x1")
    with pytest.raises(InputError, match="a 2-CTA load needs a Blackwell GPU"):
        timed(loading_in_pairs, cluster="2x1", gpu=toy_hopper())


@pytest.mark.parametrize(
    ("mmas", "allocation", "is_legal"),
    [
        ((True, True), True, True),
        ((False, False), False, True),
        ((True, False), None, False),
        ((False, True), None, False),
        ((True, True), False, False),
        ((False, False), True, False),
    ],
)
def test_a_kernel_has_one_cta_group(mmas, allocation, is_legal):
    def declare(kernel):
        a, b, acc = kernel.buffer("a", 1024), kernel.buffer("b", 1024), kernel.accumulators("acc")
        done = kernel.barrier("done")

        def role(cta):
            if allocation is not None:
                yield d.AllocTmem(256, pair=allocation)
            yield from (d.Write(cta[a], A), d.Write(cta[b], B), d.Fence(), d.ClusterSync())
            if cta.rank == 0:
                yield d.Repeat([d.Mma(cta[acc][0], cta[a], cta[b], False, pair) for pair in mmas], 1)
                yield from (d.Commit(cta[done]), d.Wait(cta[done], 0))
            yield d.ClusterSync()
            if allocation is not None:
                yield d.FreeTmem(256, cta[acc], pair=allocation)

        return [role]

    assert checked(declare, cluster="2x1") == ("pass" if is_legal else "undefined")
    found = timed(declare, cluster="2x1")
    assert found[0] == "core" if is_legal else "mixes cta_group::1 and ::2" in found


@pytest.mark.parametrize("make", [lambda slot, bar: d.Load(slot, bar, A, [1, 1]), lambda _, bar: d.Commit(bar, [1, 1])])
def test_a_mask_names_each_cta_once(make):
    def declare(kernel):
        slot, bar = kernel.buffer("slot", 1024), kernel.barrier("bar", 2)
        return script(lambda cta: [make(cta[slot], cta[bar])])

    with pytest.raises(DesignError, match="cannot name a rank twice"):
        timed(declare, cluster="2x1")


def initialising_again(before):
    def declare(kernel):
        bar = kernel.barrier("bar")

        def role(cta):
            yield from before(cta[bar])
            yield from (d.Init(cta[bar], 2), d.Wait(cta[bar], 1), d.Arrive(cta[bar], 2), d.Wait(cta[bar], 0))

        return [role]

    return declare


def test_an_init_over_a_live_barrier_starts_it_afresh_with_a_warning():
    declare = initialising_again(lambda bar: (d.Arrive(bar), d.Wait(bar, 0)))
    assert (checked(declare), timed(declare)) == ("pass", ("core", 1200))
    assert "resets bar with 16 bytes outstanding" in timed(initialising_again(lambda bar: (d.Expect(bar, 16),)))
    assert warnings_of(declare) == ["role of cluster 0 initialises bar, which is live"]


@pytest.mark.parametrize(
    ("arrives", "is_ordered", "expected"), [(0, 0, "deadlock"), (1, 0, "deadlock"), (1, 1, "pass")]
)
def test_an_init_must_follow_the_waits_on_the_old_barrier(arrives, is_ordered, expected):
    def declare(kernel):
        bar, seen = kernel.barrier("bar"), kernel.barrier("seen")

        def waiter(cta):
            yield from (d.Wait(cta[bar], 0), d.Arrive(cta[seen]))

        def resetter(cta):
            yield from [d.Arrive(cta[bar])] * arrives
            yield d.Wait(cta[seen], 0) if is_ordered else d.Compute(10)
            yield d.Init(cta[bar])

        return [waiter, resetter]

    assert checked(declare) == expected
    assert ("resets bar while waiter" in timed(declare)) == (not arrives)


def warnings_of(declare, *kinds):
    """From a run of the machine itself, with these kinds allowed."""
    recipe = resolve(parse_options({"gpu": toy(), "scheduler": protocol(declare), **NO_OUTPUT}))
    with allowing(frozenset(kinds)) as warnings:
        Reference([recipe.build()[1]], recipe.options, 1000, None).run()
    return [warning.message for warning in warnings.listed()]


def test_a_run_goes_on_past_the_kinds_that_are_allowed():
    def declare(kernel):
        acc, bar, flag = kernel.accumulators("acc"), kernel.barrier("bar"), kernel.counter("flag", None)

        def role(cta):
            yield from (d.AllocTmem(32), d.AllocTmem(64), d.FreeTmem(128), d.ArriveDrop(cta[bar]), d.Wait(cta[bar], 0))
            for op in (d.ClusterWait(), d.SpinUntil(flag, 5), d.ReadAcc(cta[acc][0])):
                _ = yield op

        return [role]

    found = warnings_of(declare, "undefined", "barrier", "uninitialized")
    expected = ["allocates 64", "frees 128", "drops the last", "no ClusterArrive", "reads flag", "reads acc", "with 96"]
    assert len(found) == len(expected)
    assert all(part in message for part, message in zip(expected, found, strict=True))

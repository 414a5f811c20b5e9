"""TMA copies to and from workspace, and counters that start with garbage."""

import pytest

from helpers import on
from machine.verdicts import checked, script, timed
from tilesim import designs as d
from tilesim.errors import DesignError

TILE = d.Tile(0, 0, 0)
PAIR = {"cluster": "2x1"}


def staged(buffer, value):
    return d.Write(buffer, value), d.Fence()


def handoff(wait, by_tma=False):
    def declare(kernel):
        slots, full = kernel.buffers("slot", 2, 6400), kernel.barrier("full")
        pieces, flag = kernel.workspace("piece", 6400), kernel.counter("flag")

        @on(0)
        def producer(cta):
            for i, slot in enumerate(cta[slots]):
                yield from (*staged(slot, i + 7), d.StoreWorkspace(slot, pieces[i]))
            yield from (wait, d.SetFlag(flag, 1), d.StoreWait(0))

        @on(1)
        def consumer(cta):
            yield d.SpinUntil(flag, 1)
            if by_tma:
                yield from (d.Arrive(cta[full], tx=6400), d.LoadWorkspace(cta[slots][0], cta[full], pieces[0]))
                yield d.Wait(cta[full], 0)
            yield d.Require((yield d.Read(cta[slots][0] if by_tma else pieces[0])) == 7)

        return [producer, consumer]

    return declare


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (d.FullStoreWait(0), "pass"),
        (d.FullStoreWait(1), "pass"),
        (d.FullStoreWait(2), "race"),
        (d.StoreWait(0), "race"),
    ],
    ids=str,
)
def test_only_a_full_wait_publishes_a_store(wait, expected, by_tma):
    assert checked(handoff(wait, by_tma), **PAIR) == expected


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize(("pending", "stores"), [(0, 2), (1, 1)])
def test_a_full_wait_lasts_until_the_write_has_arrived(pending, stores, by_tma):
    write, flag, read = stores * 6400 / 64 + 1000, 2 * 500, round(6400 / 1024) + 1000
    assert timed(handoff(d.FullStoreWait(pending), by_tma), **PAIR) == ("simpy", 1200 + write + flag + read)


def test_a_load_from_workspace_runs_on_the_core():
    def declare(kernel):
        slot, full, piece = kernel.buffer("slot", 1024), kernel.barrier("full"), kernel.workspace("piece", 1024)[0]

        def role(cta):
            yield from (d.Write(piece, 7), d.Fence(), d.Arrive(cta[full], tx=1024))
            yield from (d.LoadWorkspace(cta[slot], cta[full], piece), d.Wait(cta[full], 0))
            yield d.Require((yield d.Read(cta[slot])) == 7)

        return [role]

    assert timed(declare) == ("core", 1200 + 1024 / 64 + 1 + 1000)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("stage store read-wait", "pass"),  # the write may outlive its CTA
        ("stage store", "undefined"),
        ("write store read-wait", "proxy-fence"),
        ("stage store write read-wait", "race"),
        ("stage store read-wait stage", "pass"),
        ("stage store add read-wait", "race"),
        ("stage store full-wait add add full-wait look", "pass"),
        ("stage store full-wait add add read-wait look", "race"),
        ("stage store full-wait add store read-wait", "race"),
        ("stage store output all-but-one look read-wait", "pass"),
        ("stage add read-wait", "uninitialized"),
    ],
)
def test_one_roles_stores(words, expected):
    def declare(kernel):
        slot, piece = kernel.buffer("slot", 1024), kernel.workspace("piece", 1024)[0]

        def ops(cta):
            return {
                "write": [d.Write(cta[slot], d.Sum(TILE))],
                "stage": staged(cta[slot], d.Sum(TILE)),
                "store": [d.StoreWorkspace(cta[slot], piece)],
                "add": [d.StoreWorkspace(cta[slot], piece, reduce=True)],
                "output": [d.Store(cta[slot], TILE)],
                "read-wait": [d.StoreWait(0)],
                "full-wait": [d.FullStoreWait(0)],
                "all-but-one": [d.FullStoreWait(1)],
                "look": [d.Read(piece)],
            }

        return script(lambda cta: [op for word in words.split() for op in ops(cta)[word]])

    assert checked(declare) == expected


@pytest.mark.parametrize(("awaited", "expected"), [(2, "pass"), (1, "race")])
def test_reductions_need_no_order_but_their_reader_does(awaited, expected):
    def declare(kernel):
        slot, piece, count = kernel.buffer("slot", 1024), kernel.workspace("piece", 1024)[0], kernel.counter("count")

        def adder(cta):
            yield from (d.ClusterSync(), *staged(cta[slot], d.Sum(TILE, 1 << cta.rank)))
            yield from (d.StoreWorkspace(cta[slot], piece, reduce=True), d.FullStoreWait(0))
            yield d.AtomicAdd(count)

        @on(0)
        def reader(_):
            yield from (d.Write(piece, d.Sum(TILE)), d.ClusterSync())
            yield d.SpinUntil(count, awaited)
            yield d.Require((yield d.Read(piece)).steps == 0b11)

        return [adder, reader]

    assert checked(declare, **PAIR) == expected


@pytest.mark.parametrize(("slot_bytes", "piece_bytes", "text"), [(32, 64, "whole buffers"), (24, 24, "multiple of 16")])
def test_the_sizes_of_a_copy(slot_bytes, piece_bytes, text):
    def declare(kernel):
        slot, pieces = kernel.buffer("slot", slot_bytes), kernel.workspace("piece", piece_bytes)
        return script(lambda cta: [d.StoreWorkspace(cta[slot], pieces[0])])

    with pytest.raises(DesignError, match=text):
        timed(declare)


USES = [d.Poll, d.AtomicAdd, lambda flag: d.AtomicCas(flag, 0, 1), lambda flag: d.SpinUntil(flag, 0)]


@pytest.mark.parametrize("use", USES, ids=["poll", "add", "cas", "spin"])
@pytest.mark.parametrize(("syncs", "expected"), [(True, "pass"), (False, "uninitialized")])
def test_a_counter_must_be_set_before_it_is_read(use, syncs, expected):
    def declare(kernel):
        flag, between = kernel.counters("flag", None)[3], [d.ClusterSync()] * syncs
        return script(lambda cta: [*between, d.Compute(1), use(flag)] if cta.rank else [d.SetFlag(flag, 0), *between])

    assert checked(declare, **PAIR) == expected
    assert timed(declare, **PAIR) == ("core", 1200 + 500 * syncs + 501)  # where the store happens to come first


@pytest.mark.parametrize(("start", "expected"), [(0, "pass"), (None, "uninitialized")])
def test_garbage_can_end_a_spin_before_its_cluster_has_cleared_the_flag(start, expected):
    def declare(kernel):
        flag = kernel.counter("flag", start)
        kernel.assume(d.ALL_RESIDENT, d.IN_ORDER)
        return script(
            lambda cta: [d.SpinUntil(flag, 1)] if cta.cluster_idx else [d.SetFlag(flag, 0), d.AtomicAdd(flag)]
        )

    assert checked(declare, grid=2) == expected

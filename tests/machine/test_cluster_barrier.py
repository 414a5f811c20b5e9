"""The cluster barrier's arrival and wait, apart."""

import pytest

from machine.verdicts import checked, script, timed
from tilesim import designs as d


def two(*programs):
    def declare(kernel):
        piece = kernel.workspace("piece", 16)[0]
        ops = {
            "arrive": d.ClusterArrive(),
            "relaxed": d.ClusterArrive(relaxed=True),
            "wait": d.ClusterWait(),
            "sync": d.ClusterSync(),
            "write": d.Write(piece, 1),
            "read": d.Read(piece),
        }
        words = [program.split() for program in programs]
        return script(lambda cta: [ops.get(word) or d.Compute(int(word)) for word in words[cta.rank]])

    return declare


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("write arrive wait", "arrive wait read", "pass"),
        ("write arrive", "sync read", "pass"),
        ("write", "arrive wait read", "pass"),
        ("arrive write", "sync read", "race"),  # its exit adds nothing to its arrival
        ("arrive write", "sync sync read", "pass"),
        ("write arrive wait", "arrive read wait", "race"),
        ("write relaxed wait", "sync read", "race"),
        ("write sync", "relaxed wait read", "pass"),
        ("sync write arrive wait", "arrive 1 1 1 1 wait read sync", "race"),  # a late wait sees only its own phase
        ("arrive arrive wait", "sync", "barrier"),
        ("arrive sync", "sync", "barrier"),
        ("wait", "sync", "barrier"),
        ("arrive wait wait", "sync", "barrier"),
    ],
)
def test_what_it_orders_and_its_misuse(first, second, expected):
    assert checked(two(first, second), cluster="2x1") == expected


def test_work_between_the_two_hides_the_wait():
    assert timed(two("arrive 200 wait 40", "300 arrive wait"), cluster="2x1") == ("core", 1200 + 300 + 40)
    assert timed(two("arrive 900 wait", "300 sync 40"), cluster="2x1") == ("core", 1200 + 900)


@pytest.mark.parametrize(("waits", "expected"), [(True, "pass"), (False, "undefined")])
def test_a_relaxed_arrival_is_enough_to_keep_a_peer_alive(waits, expected):
    def declare(kernel):
        box = kernel.buffer("box", 16)

        def role(cta):
            yield d.Write(cta[box].at(0), 1) if cta.rank else d.Compute(1)
            yield d.ClusterArrive(relaxed=True)
            yield from [d.ClusterWait()] * waits

        return [role]

    assert checked(declare, cluster="2x1") == expected

"""Findings that are allowed, arrivals that change places, and what a report shows."""

import json

import pytest

import tilesim
from helpers import NO_OUTPUT, protocol, run_protocol, toy
from tilesim import designs as d
from tilesim.checking.cases.case import Case, Run

PINNED = {"gpu": "b200", "cluster": "1x1", "pair_mma": False, **NO_OUTPUT}


def check(declare, grid=1, **settings):
    return tilesim.check(scheduler=protocol(declare, grid), cases=10, **PINNED | settings)


def racy_and_stuck(kernel):
    slot, never = kernel.buffer("slot", 16), kernel.barrier("never")

    def first(cta):
        yield d.Write(cta[slot], 1)

    def second(cta):
        yield d.Write(cta[slot], 2)
        yield d.Wait(cta[never], 0)

    return [first, second]


def test_an_allowed_finding_is_a_warning_with_its_lines_and_the_next_fault_shows():
    assert check(racy_and_stuck).kind == "race"
    result = check(racy_and_stuck, allow=["race"])
    [warning] = result.warnings
    assert (result.kind, warning.kind) == ("deadlock", "race")
    assert [step.site.code for step in warning.steps] == ["yield d.Write(cta[slot], 1)", "yield d.Write(cta[slot], 2)"]
    result = check(racy_and_stuck, allow="race,deadlock")
    assert (result.verdict, [warning.kind for warning in result.warnings]) == ("pass", ["race", "deadlock"])


def test_a_replay_keeps_what_was_allowed(cli, tmp_path):
    (tmp_path / "two.py").write_text(
        "from checking.test_findings import *\n\ndef design(kernel):\n    protocol(racy_and_stuck)(kernel)\n"
    )
    status, out, _ = cli("check --scheduler two.py:design --cases 5 --allow race --save r.json")
    assert (status, "warning: race:" in out) == (1, True)
    replayed = json.loads(cli("check --replay r.json --json")[1])
    assert (replayed["kind"], replayed["warnings"][0]["kind"]) == ("deadlock", "race")
    assert cli("check --allow races")[0] == 2


def throttle(shares_data):
    """Two workers arrive once a lap on one barrier of count 2, and may be a lap ahead of the role that counts them."""

    def declare(kernel):
        done, go = kernel.barrier("done", 2), [kernel.barrier(f"go{i}") for i in range(2)]
        slots = [kernel.buffer(f"slot{i}", 16) for i in range(2)]

        def work(cta, i):
            yield d.Write(cta[slots[i]], 1)
            yield d.Arrive(cta[done])
            if i:
                yield d.Wait(cta[go[i]], 0)
            yield d.Arrive(cta[done])

        def eager(cta):
            yield d.Wait(cta[go[0]], 0)
            yield from work(cta, 0)

        def patient(cta):
            yield from work(cta, 1)

        def counter(cta):
            yield d.Arrive(cta[go[0]])
            yield d.Wait(cta[done], 0)
            yield d.Read(cta[slots[shares_data]])
            yield d.Arrive(cta[go[1]])
            yield d.Wait(cta[done], 1)

        return [patient, eager, counter]

    return declare


def test_arrivals_may_change_places_unless_a_wait_relies_on_the_one_that_is_left_behind():
    harmless = check(throttle(0))
    assert harmless.verdict == "pass"
    assert "even if no wait has seen" in harmless.to_dict()["coverage"]["hardware_assumptions"][0]
    harmful = check(throttle(1)).finding.violation
    assert (harmful.kind, "two phases of done can be confused" in harmful.message) == ("barrier", True)
    assert "a write and a read of slot1 can overlap" in harmful.notes[0]


def test_a_plain_ring_assumes_nothing_of_the_hardware():
    assert not tilesim.check(scheduler="static", gpu="h100", cluster="1x1", cases=20).coverage.hardware_assumptions


@pytest.mark.parametrize(("wanted", "is_room"), [(3, True), (4, False)])
def test_a_spin_shows_the_last_write_and_blames_residency_only_if_that_is_the_cause(wanted, is_room):
    def declare(kernel):
        count = kernel.counter("count")

        def meet(_):
            yield d.AtomicAdd(count)
            yield d.SpinUntil(count, wanted)

        return [meet]

    report = str(check(declare, grid=3))
    assert "The last write to count:\n  meet of cluster 0 changes it from 0 to 1" in report
    assert ("cannot launch until" in report) == is_room
    with pytest.raises(tilesim.Violation) as timed:
        run_protocol(declare, grid=3, gpu=toy(warps_per_sm=1), busy_sms=2)
    assert "changes it from 1 to 2" in str(timed.value)
    assert ("cannot launch until" in str(timed.value)) == is_room


def test_a_failed_assert_shows_the_finding_and_its_line():
    assert repr(check(racy_and_stuck)).startswith("<violation in design: race: a write and a write of slot can overlap")


def test_clocks_stay_as_short_as_the_machines_state_however_long_the_run():
    def bits(laps):
        def declare(kernel):
            slot, full, free = kernel.buffer("slot", 16), kernel.barrier("full"), kernel.barrier("free")

            def producer(cta):
                yield d.Repeat([d.Wait(cta[free], 1), d.Write(cta[slot], 1), d.Arrive(cta[full])], laps)

            def consumer(cta):
                yield d.Repeat([d.Wait(cta[full], 0), d.Read(cta[slot]), d.Arrive(cta[free])], laps)

            return [producer, consumer]

        run = Run(Case({"scheduler": protocol(declare), **PINNED}, seats=1))
        run.finish()
        return run.adversary.observer.clocks.num_bits

    assert bits(2500) < 1.2 * bits(250)

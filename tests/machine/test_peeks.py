"""`TestWait`."""

from helpers import run_protocol, toy
from machine.verdicts import checked, timed
from tilesim import designs as d


def handoff(consume, arrivals=1):
    def declare(kernel):
        slot, full = kernel.buffer("slot", 16), kernel.barrier("full")

        def producer(cta):
            yield d.Compute(1000)
            yield d.Write(cta[slot], 1)
            for _ in range(arrivals):
                yield d.Arrive(cta[full])

        def consumer(cta):
            yield from consume(cta[full], cta[slot])

        return [producer, consumer]

    return declare


def spins(full, slot, parity=0):
    while not (yield d.TestWait(full, parity)):
        pass
    yield d.Read(slot)


def peeks_first(full, slot):
    if not (yield d.TestWait(full, 0)):
        yield d.Wait(full, 0)
    yield d.Read(slot)


def test_a_test_that_passes_orders_like_a_wait():
    assert (checked(handoff(spins)), checked(handoff(peeks_first))) == ("pass", "pass")


def test_a_test_can_come_too_early_although_every_other_role_has_run_to_rest():
    def trusts(full, slot):
        yield d.TestWait(full, 0)
        yield d.Read(slot)

    assert checked(handoff(trusts)) == "race"


def test_both_answers_are_tried_only_where_both_can_be_given():
    def answers(waits_first):
        seen = set()

        def consume(full, _):
            if waits_first:
                yield d.Wait(full, 0)
            seen.add((yield d.TestWait(full, 0)))

        assert checked(handoff(consume)) == "pass"
        return seen

    assert (answers(False), answers(True)) == ({False, True}, {True})


def test_a_loop_of_tests_that_nothing_ends_is_a_hang():
    assert checked(handoff(spins, arrivals=0)) == "deadlock"
    assert "keeps testing full for parity 0" in timed(handoff(spins, arrivals=0))


def test_a_test_for_the_next_phase_can_pass_on_the_fresh_barrier():
    assert checked(handoff(lambda full, slot: spins(full, slot, 1))) == "deadlock"


def test_each_test_takes_a_barriers_latency():
    gpu, count = toy(barrier_cycles=300), []

    def counts(full, _):
        while not (yield d.TestWait(full, 0)):
            count.append(1)

    result = run_protocol(handoff(counts), gpu=gpu, engine="simpy", clock_mhz=1000)
    assert (len(count), result.cycles) == (3, 1000 + 200 + 4 * 300)  # the launch, the set-up, and the tests

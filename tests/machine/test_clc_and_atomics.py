import pytest

from helpers import run_protocol, toy_hopper
from tilesim import NotApplicable, Violation
from tilesim.designs import (
    Arrive,
    AtomicAdd,
    AtomicCas,
    ClusterSync,
    Compute,
    Poll,
    Read,
    SetFlag,
    SpinUntil,
    TryCancel,
    Wait,
)


def stealing(requests, use, multicast=False):
    def declare(kernel):
        full, slot = kernel.barrier("full"), kernel.buffer("response", 16)

        def thief(cta):
            for i in range(requests):
                yield Arrive(cta[full], tx=16)
                if cta.rank == 0:
                    yield TryCancel(cta[slot], cta[full], multicast)
                yield Wait(cta[full], i & 1)
                use(cta, (yield Read(cta[slot])))
                yield ClusterSync()

        kernel.buffer("ballast", 200_000)  # one CTA on each SM
        return [thief]

    return declare


def test_each_id_is_launched_or_cancelled_once():
    seen = []

    def note(cta, response):
        seen.append((cta.cluster_idx, response.cluster_idx if response.granted else None))

    result = run_protocol(stealing(1, note), grid=6)
    assert seen == [(0, 4), (1, 5), (2, None), (3, None)]
    assert (result.clusters_launched, result.steals, result.cycles) == (4, 2, 1200 + 800)


def test_a_multicast_response_reaches_every_cta():
    seen = []
    declare = stealing(1, lambda cta, response: seen.append((cta.rank, response.cluster_idx)), multicast=True)
    run_protocol(declare, grid=2, cluster="4x1")
    assert seen == [(0, 1), (1, 1), (2, 1), (3, 1)]


def test_undefined_uses():
    with pytest.raises(Violation, match="after its CTA has seen one fail"):
        run_protocol(stealing(2, lambda *_: None))
    with pytest.raises(Violation, match="failed try_cancel response is decoded") as caught:
        run_protocol(stealing(1, lambda _, response: response.cluster_idx))
    assert "response.cluster_idx" in caught.value.steps[0].site.code
    with pytest.raises(NotApplicable, match="Blackwell"):
        run_protocol(stealing(1, print), gpu=toy_hopper())


def test_atomics_give_the_old_value():
    seen = []

    def declare(kernel):
        counter = kernel.counter("c", 5)

        def role(_):
            for op in (AtomicAdd(counter, 2), AtomicCas(counter, 0, 9), AtomicCas(counter, 7, 9), Poll(counter)):
                seen.append((yield op))

        return [role]

    assert run_protocol(declare).cycles == 1200 + 4 * 500
    assert seen == [5, 7, 7, 9]


def flag_design(value, spin):
    def declare(kernel):
        flag = kernel.counter("flag")

        def role(cta):
            if cta.cluster_idx:
                yield Compute(5000)
                yield SetFlag(flag, value)
            elif spin:
                yield SpinUntil(flag, 2)
            else:
                while (yield Poll(flag)) < 2:
                    pass

        return [role]

    return declare


def test_a_spin_sees_the_flag_one_round_trip_later():
    assert run_protocol(flag_design(2, spin=True), grid=2).cycles == 1200 + 5000 + 500 + 500


@pytest.mark.parametrize("spin", [True, False])
def test_a_flag_that_never_comes_is_a_livelock(spin):
    with pytest.raises(Violation, match=r"livelock(.|\n)*stays at 1"):
        run_protocol(flag_design(1, spin), grid=2)

"""Each general invariant, on a protocol that breaks it and on its nearest correct neighbour."""

import pytest

import tilesim
from helpers import NO_OUTPUT, on, protocol
from tilesim.designs import (
    ALL_RESIDENT,
    AllocTmem,
    Arrive,
    ArriveDrop,
    AtomicAdd,
    AtomicCas,
    Block,
    ClusterSync,
    Commit,
    Compute,
    Fence,
    FreeTmem,
    Init,
    Load,
    Mma,
    Poll,
    Read,
    ReadAcc,
    Require,
    Send,
    SetFlag,
    SpinUntil,
    TryCancel,
    Wait,
    Write,
)


def kind(declare, grid=1, cluster="1x1"):
    """Both searches must agree."""
    pinned = {"gpu": "b200", "scheduler": protocol(declare, grid), "cluster": cluster, "pair_mma": False, **NO_OUTPUT}
    generated, enumerated = tilesim.check(**pinned, cases=60), tilesim.check(**pinned, exhaustive=True)
    assert generated.verdict == enumerated.verdict
    return enumerated.kind or enumerated.verdict


def handoff(release, acquire, resident=True):
    def declare(kernel):
        data, flag = kernel.workspace("data"), kernel.counter("flag")
        kernel.assume(*[ALL_RESIDENT] * resident)
        if kernel.max_workers < 2:
            raise tilesim.NotApplicable("needs two clusters")

        def role(cta):
            if cta.cluster_idx == 0:
                yield Write(data[0], 1)
                yield release(flag)
            else:
                yield from acquire(flag)
                yield Read(data[0])

        return [role]

    return declare


def spin(flag):
    yield SpinUntil(flag, 1)


def poll(flag, relaxed=False):
    while not (yield Poll(flag, relaxed=relaxed)):
        yield Compute(20)


def count_polls(flag):
    polls = 0
    while not (yield Poll(flag)):
        polls += 1


def poll_twice_on_one_line(flag):
    yield SpinUntil(flag, 1)
    for op in (Poll(flag), Poll(flag)):
        _ = yield op


def give_up(flag):
    for _ in range(50):
        if (yield Poll(flag)):
            return


@pytest.mark.parametrize(
    ("declare", "expected"),
    [
        (handoff(AtomicAdd, spin), "pass"),
        (handoff(AtomicAdd, poll), "pass"),
        (handoff(AtomicAdd, count_polls), "pass"),
        (handoff(AtomicAdd, poll_twice_on_one_line), "pass"),
        (handoff(AtomicAdd, give_up), "race"),
        (handoff(lambda flag: AtomicAdd(flag, relaxed=True), spin), "race"),
        (handoff(lambda flag: SetFlag(flag, 1), lambda flag: poll(flag, relaxed=True)), "race"),
        (handoff(lambda flag: SetFlag(flag, 0), poll), "livelock"),
        (handoff(lambda flag: SetFlag(flag, 0), count_polls), "livelock"),
        (handoff(AtomicAdd, spin, resident=False), "livelock"),
        (handoff(AtomicAdd, poll, resident=False), "livelock"),
    ],
)
def test_global_flags(declare, expected):
    assert kind(declare, grid=2) == expected


@pytest.mark.parametrize(("unlocks_first", "expected"), [(False, "pass"), (True, "race")])
def test_a_lock(unlocks_first, expected):
    def declare(kernel):
        data, lock = kernel.workspace("data"), kernel.counter("lock")

        def role(cta):
            while (yield AtomicCas(lock, 0, 1)):
                pass
            ops = [Write(data[0], cta.cluster_idx), SetFlag(lock, 0)]
            yield from reversed(ops) if unlocks_first else ops

        return [role]

    assert kind(declare, grid=3) == expected


def test_a_pulse_can_be_missed():
    def declare(kernel):
        flag = kernel.counter("flag")

        def pulse(_):
            yield SetFlag(flag, 1)
            yield SetFlag(flag, 0)

        def watch(_):
            yield SpinUntil(flag, 1)

        return [pulse, watch]

    assert kind(declare) == "livelock"


@pytest.mark.parametrize(
    ("fence", "expected"),
    [("none", "proxy-fence"), ("too early", "proxy-fence"), ("writer", "pass"), ("issuer", "pass")],
)
def test_a_proxy_fence_counts_anywhere_between(fence, expected):
    def declare(kernel):
        slot, free, full = kernel.buffer("slot", 128), kernel.barrier("free"), kernel.barrier("full")

        def writer(cta):
            yield from [Fence()] * (fence == "too early")
            yield Write(cta[slot], 0)
            yield from [Fence()] * (fence == "writer")
            yield Arrive(cta[free])

        def issuer(cta):
            yield Wait(cta[free], 0)
            yield from [Fence()] * (fence == "issuer")
            yield Arrive(cta[full], tx=128)
            yield Load(cta[slot], cta[full], Block("A", 0, 0, 0))
            yield Wait(cta[full], 0)

        return [writer, issuer]

    assert kind(declare) == expected


@pytest.mark.parametrize(("commits", "expected"), [(True, "pass"), (False, "race")])
def test_an_arrive_does_not_publish_an_mma(commits, expected):
    def declare(kernel):
        a, acc, done = kernel.buffer("a", 128), kernel.accumulators("acc"), kernel.barrier("done")

        def mma(cta):
            yield Write(cta[a], 0)
            yield Fence()
            yield Mma(cta[acc][0], cta[a], cta[a], accumulate=False)
            yield Commit(cta[done]) if commits else Arrive(cta[done])

        def epilogue(cta):
            yield Wait(cta[done], 0)
            yield ReadAcc(cta[acc][0])

        return [mma, epilogue]

    assert kind(declare) == expected


@pytest.mark.parametrize(
    ("ending", "expected"), [("wait", "pass"), ("cluster sync", "undefined"), ("slow", "undefined")]
)
def test_only_its_barrier_shows_that_a_send_has_landed(ending, expected):
    def declare(kernel):
        box, full = kernel.buffer("box", 16), kernel.barrier("full")

        @on(0)
        def sender(cta):
            yield Send(cta[box].at(1), cta[full].at(1), "hello")
            yield from [ClusterSync()] * (ending == "cluster sync")

        @on(1)
        def receiver(cta):
            yield Arrive(cta[full], tx=16)
            yield {"wait": Wait(cta[full], 0), "cluster sync": ClusterSync(), "slow": Compute(1e6)}[ending]

        return [sender, receiver]

    assert kind(declare, cluster="2x1") == expected


def test_a_later_request_in_flight_may_succeed_after_an_earlier_one_fails():
    def declare(kernel):
        slots, full = kernel.buffers("response", 2, 16), kernel.barrier("full")

        def thief(cta):
            yield Arrive(cta[full], tx=32)
            yield from [TryCancel(slot, cta[full]) for slot in cta[slots]]
            yield Wait(cta[full], 0)
            first, second = (yield Read(cta[slots][0])), (yield Read(cta[slots][1]))
            yield Require(first.granted or not second.granted, "a failure is final")

        return [thief]

    assert kind(declare, grid=2) == "invariant"


@pytest.mark.parametrize(("syncs", "expected"), [(True, "pass"), (False, "undefined")])
def test_a_peers_barrier_must_be_initialised_before_it_is_used(syncs, expected):
    def declare(kernel):
        barrier = kernel.barrier("bar", None)

        def role(cta):
            yield Init(cta[barrier], 1)
            yield from [ClusterSync()] * syncs
            yield Arrive(cta[barrier].at(cta.rank ^ 1))
            yield Wait(cta[barrier], 0)

        return [role]

    assert kind(declare, cluster="2x1") == expected


@pytest.mark.parametrize(("early", "expected"), [(1, "pass"), (2, "deadlock")])
def test_a_phase_may_begin_but_not_end_before_a_wait_has_seen_the_last(early, expected):
    """A peer makes `early` of the second phase's two arrivals, without knowing that the waiter has seen the first."""

    def declare(kernel):
        empty, ended = kernel.barrier("empty", 2), kernel.barrier("ended")

        @on(0)
        def waiter(cta):
            yield Arrive(cta[empty], 2)
            yield Arrive(cta[ended].at(1))
            yield Wait(cta[empty], 0)
            yield from [Arrive(cta[empty])] * (2 - early)
            yield Wait(cta[empty], 1)

        @on(1)
        def peer(cta):
            yield Wait(cta[ended], 0)
            yield Arrive(cta[empty].at(0), early)

        return [waiter, peer]

    assert kind(declare, cluster="2x1") == expected


@pytest.mark.parametrize(("waits", "expected"), [(True, "pass"), (False, "barrier")])
def test_no_phase_goes_unseen(waits, expected):
    def declare(kernel):
        credit = kernel.barrier("credit")

        def role(cta):
            yield Arrive(cta[credit])
            yield from [Wait(cta[credit], 0)] * waits
            yield Arrive(cta[credit])

        return [role]

    assert kind(declare) == expected


@pytest.mark.parametrize(("leave", "expected"), [(ArriveDrop, "pass"), (Arrive, "deadlock")])
def test_an_mbarrier_gives_no_credit_for_a_role_that_has_returned(leave, expected):
    def declare(kernel):
        barrier = kernel.barrier("bar", 2)

        def leaver(cta):
            yield leave(cta[barrier])

        def stayer(cta):
            for parity in (0, 1):
                yield Arrive(cta[barrier])
                yield Wait(cta[barrier], parity)

        return [leaver, stayer]

    assert kind(declare) == expected


@pytest.mark.parametrize(("ending", "expected"), [("waits", "pass"), ("frees at once", "race"), ("leaks", "undefined")])
def test_tmem_is_freed_after_its_last_use(ending, expected):
    def declare(kernel):
        a, acc, done = kernel.buffer("a", 128), kernel.accumulators("acc"), kernel.barrier("done")

        def role(cta):
            yield AllocTmem(256)
            yield Write(cta[a], 0)
            yield Fence()
            yield Mma(cta[acc][0], cta[a], cta[a], accumulate=False)
            yield Commit(cta[done])
            wait, free = Wait(cta[done], 0), FreeTmem(256, cta[acc])
            yield from {"waits": [wait, free], "frees at once": [free, wait], "leaks": [wait]}[ending]

        return [role]

    assert kind(declare) == expected


@pytest.mark.parametrize(("columns", "expected"), [(256, "pass"), (512, "deadlock")])
def test_who_gets_contended_tmem_is_a_choice(columns, expected):
    def declare(kernel):
        done = kernel.barrier("done")

        def first(cta):
            yield AllocTmem(columns)
            yield FreeTmem(columns)
            yield Arrive(cta[done])

        def second(cta):
            yield AllocTmem(columns)
            yield Wait(cta[done], 0)
            yield FreeTmem(columns)

        return [first, second]

    assert kind(declare) == expected


def test_a_later_commit_covers_an_earlier_one_to_the_same_cta():
    def declare(kernel):
        freed, done = kernel.barrier("freed"), kernel.barrier("done")

        def mma(cta):
            yield Commit(cta[freed])
            yield Commit(cta[done])
            yield Wait(cta[done], 0)

        return [mma]

    assert kind(declare) == "pass"


@pytest.mark.parametrize("make", [lambda _: Fence(), AtomicAdd])
def test_a_loop_with_no_end(make):
    def declare(kernel):
        counter = kernel.counter("next")

        def role(_):
            while True:
                yield make(counter)

        return [role]

    assert kind(declare) == "livelock"

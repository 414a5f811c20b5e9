"""A wrong design gets a report or an error with its own line, never a time."""

import pytest

import tilesim
from helpers import toy, toy_hopper
from tilesim import DesignError, Violation
from tilesim.designs import (
    Arrive,
    Block,
    Commit,
    Compute,
    Fence,
    Load,
    Mma,
    ReadAcc,
    Repeat,
    Scheduler,
    StoreDirect,
    Wait,
)
from tilesim.machine import watchdog


def scheduler(body):
    class Mine(Scheduler):
        def grid(self):
            return 1

        def tiles(self, cta, worker):
            return body(self.kernel.tiles, worker)

    return Mine


def run(body, gpu=None, **parameters):
    return tilesim.simulate(gpu=gpu or toy(), shape="384x256x640", scheduler=scheduler(body), **parameters)


def in_order(*ids):
    def body(space, worker):
        for idx in ids:
            yield from worker.run(space.work(idx))

    return body


def loader_stops_early(space, worker):
    yield from in_order(*range(2 if worker.is_loader else 3))(space, worker)


def loader_disagrees(space, worker):
    yield from in_order(*((1, 0, 2) if worker.is_loader else (0, 1, 2)))(space, worker)


def loader_runs_short(space, worker):
    for idx in range(3):
        yield from worker.run(space.work(idx).piece(0, 9 if worker.is_loader and idx == 2 else 10))


def half_of_k(space, worker):
    yield from worker.run(space.work(0).piece(0, 5))


@pytest.mark.parametrize("engine", ["core", "simpy"])
@pytest.mark.parametrize("gpu", [toy(), toy_hopper()], ids=["blackwell", "hopper"])
@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (in_order(0, 2), "lost-tile", "1 of 3 tiles missing; tile (group 0, m 1, n 0)"),
        (in_order(0, 1, 1, 2), "repeated-tile", "tile (group 0, m 1, n 0)"),
        (loader_stops_early, "deadlock", "waits on full[0] for parity 1"),
        (loader_runs_short, "deadlock", "waits on full[1] for parity 1"),
        (loader_disagrees, "wrong-tile", "it gets k-steps 0-9 of tile (group 0, m 1, n 0)"),
        (half_of_k, "wrong-tile", "lacks k-steps 5-9 of 10"),
    ],
)
def test_violations(engine, gpu, body, kind, text):
    with pytest.raises(Violation) as caught:
        run(body, gpu, engine=engine)
    assert caught.value.kind == kind
    assert text in str(caught.value)


def forever(make):
    def body(space, worker):
        while True:
            yield make()

    return body


def never_yields(space, worker):
    while True:
        pass
    yield


@pytest.mark.parametrize(
    "body", [forever(lambda: Compute(10)), forever(Fence), forever(lambda: Repeat([Fence()], 10**14)), never_yields]
)
def test_a_design_that_never_ends_is_stopped(body, monkeypatch):
    monkeypatch.setattr(watchdog, "CPU_SECONDS", 0.4)
    with pytest.raises(Violation) as caught:
        run(body)
    assert caught.value.kind == "livelock"
    assert caught.value.steps[0].site.file == __file__


def raises(space, worker):
    yield from worker.run(space.work(1 // 0))


def out_of_range(space, worker):
    yield from worker.run(space.work(3))


def forgets_from(space, worker):
    yield worker.run(space.work(0))


def yields_nonsense(space, worker):
    yield 42


def waits_on_nonsense(space, worker):
    yield Wait("full", 0)


def runs_none(space, worker):
    yield from worker.run(space.decode(3))


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (raises, "ZeroDivisionError"),
        (out_of_range, "work tile 3 is out of range"),
        (forgets_from, "use `yield from`"),
        (yields_nonsense, "yields 42, which is not an op"),
        (waits_on_nonsense, "must be a Barrier, not a str"),
        (runs_none, "must be a Work, not a NoneType"),
    ],
)
def test_errors_name_the_designs_own_line(body, text):
    with pytest.raises(DesignError) as caught:
        run(body)
    assert f"test_faulty.py:{body.__code__.co_firstlineno + 1}: " in str(caught.value)
    assert text in str(caught.value)


def unpipelined(k_of_b):
    def design(kernel):
        a, b, acc = kernel.buffer("a", 16384), kernel.buffer("b", 32768), kernel.accumulators("acc")
        full, done = kernel.barrier("full"), kernel.barrier("done")

        def everything(cta):
            work = kernel.tiles.work(0)
            for k in range(work.k_steps):
                yield Arrive(cta[full], tx=16384 + 32768)
                yield Load(cta[a], cta[full], Block("A", 0, 0, k))
                yield Load(cta[b], cta[full], Block("B", 0, 0, k_of_b(k)))
                yield Wait(cta[full], k & 1)
                yield Mma(cta[acc][0], cta[a], cta[b], accumulate=k > 0)
                yield Commit(cta[done])
                yield Wait(cta[done], k & 1)
            yield StoreDirect((yield ReadAcc(cta[acc][0])), cta.tile(work))

        kernel.grid = 1
        kernel.role("everything", everything)

    return tilesim.simulate(gpu=toy(), shape="128x256x192", scheduler=design)


def test_a_hand_written_mainloop_takes_each_step_in_turn():
    result = unpipelined(lambda k: k)
    assert result.cycles == 1200 + 3 * (1384 + 512 + 100) + 1024 + 1024 + 1000
    assert (result.engine, result.notes) == ("core", ())


def test_mismatched_operands_spoil_the_tile():
    with pytest.raises(Violation, match=r"multiplied A \(group 0, m 0, k 1\) by B \(group 0, n 0, k 0\)"):
        unpipelined(lambda _: 0)

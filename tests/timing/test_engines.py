"""The core gives what SimPy gives, with no tolerance. `make test-sanitized` runs these under the sanitizers too."""

import copy
import dataclasses
import gc
import random
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tilesim
from helpers import SCENARIOS, run_protocol, toy, toy_hopper
from random_kernels import kernels, triton_kernels
from tilesim import designs as d
from tilesim.designs.schedulers.atomic import Atomic
from tilesim.designs.schedulers.clc import Clc
from tilesim.designs.schedulers.split_k import SplitK
from tilesim.timing import engines


def outcome(engine, scenario=None, **parameters):
    try:
        result = tilesim.simulate(scenario, engine=engine, **parameters)
    except (tilesim.Violation, tilesim.InputError) as error:
        return None, (type(error), str(error))
    return result.engine, (dataclasses.replace(result, notes=result.notes[result.engine != engine :]), result.timeline)


def require_equal(scenario=None, **parameters):
    """Gives the engine that ran when the core was asked for, or None if the run fails."""
    (ran, found), (_, expected) = (outcome(engine, scenario, **parameters) for engine in ("core", "simpy"))
    assert found == expected
    return ran


RECORDINGS = [{}, {"timeline": True}, {"roles": True}, {"sm": 1}, {"roles": True, "sm": 0}]


@settings(max_examples=200)
@given(kernels(), st.sampled_from(RECORDINGS), st.sampled_from(["cold", "warm", "rotating-b"]), st.data())
def test_built_in_designs(p, recording, l2, data):
    p |= {"l2": l2, "accumulate": data.draw(st.booleans()), "clc_stages": data.draw(st.integers(1, 3))}
    p["gpu"] = p["gpu"].replace(l2_hit_mb=0.2, l2_miss_mb=data.draw(st.sampled_from([0.6, 50])))
    if "groups" not in p and p["k"] > 3:
        p |= {"k_slices": data.draw(st.sampled_from([1, 1, 3])), "swap_ab": data.draw(st.booleans())}
    ran = require_equal(**p, **recording)
    assume(ran)
    assert ran == "core"


@pytest.mark.parametrize(("gpu", "scheduler"), [("h100", "stream-k"), ("b200", "clc")])
def test_a_whole_chip_whose_memory_queues_are_long(gpu, scheduler):
    assert require_equal(gpu=gpu, shape="200x40000x640", tile="128x128x64", scheduler=scheduler) == "core"


def test_tile_is_another_name_for_slot():
    case = {"gpu": "gb300", "groups": [59, 0, 0, 0, 3, 59], "group_axis": "k", "m": 138, "n": 4619, "stages": 3}
    case |= {"scheduler": "split-k", "tile": "128x32x64", "pair_mma": True, "epilogue": "direct", "raster": "m"}
    assert tilesim.simulate(**case, detail="tile") == tilesim.simulate(**case, detail="slot")


@pytest.mark.parametrize("name", sorted(path.stem for path in (SCENARIOS / "bugs").glob("*.toml")))
def test_the_designs_of_public_bug_reports(name):
    gpu = toy_hopper() if "h100" in (SCENARIOS / f"bugs/{name}.toml").read_text() else toy()
    sizes = {"groups": [300, 0, 129], "n": 300, "k": 200, "capacity": 1024}
    assert require_equal(SCENARIOS / f"bugs/{name}.toml", gpu=gpu, **sizes, timeline=True) != "simpy"


def staggered(order):
    """A mainloop of one's own, in which each CTA takes its k-steps in runs, each of `order(first, count)`."""

    def design(kernel):
        a, b = kernel.buffers("a", 3, 16384), kernel.buffers("b", 3, 32768)
        full, empty, done = kernel.barriers("full", 3), kernel.barriers("empty", 3), kernel.barrier("done", None)
        acc, both, mail = kernel.accumulators("acc"), kernel.named_barrier("both", 2), kernel.buffer("mail", 16)

        def loader(cta):
            work, at = kernel.tiles.work(cta.cluster_idx), d.RingState(3)
            yield d.Init(cta[done], 1)
            yield d.Write(cta[mail], work)
            yield d.Repeat([d.Sync(cta[both]), d.Compute(np.float64(7.3))], 2)
            for first, count, k in order(cta.cluster_idx % work.k_steps, work.k_steps):
                lap = [d.Wait(cta[empty][at.slot], at.phase ^ 1), d.Expect(cta[full][at.slot], 49152)]
                for buffers, block in ((a, d.Block("A", 0, work.m, first)), (b, d.Block("B", 0, work.n, first))):
                    lap.append(d.Load(cta[buffers][at.slot], cta[full][at.slot], block))
                yield d.Repeat((*lap, d.Arrive(cta[full][at.slot])), np.int64(count), k=k)
                at.advance(count)

        def multiplier(cta):
            yield d.AllocTmem(256)
            yield d.Repeat([d.Sync(cta[both])], 2)
            work = yield d.Read(cta[mail])
            mma = d.Mma(cta[acc][0], cta[a][0], cta[b][0], False)
            yield d.Repeat([d.Wait(cta[full][0], 0), mma, d.Commit(cta[empty][0])], work.k_steps)
            yield d.Commit(cta[done])
            yield d.Wait(cta[done], 0)
            for part in (1, 0):
                read = d.ReadAcc(cta[acc][0], part, 2)
                yield d.Repeat([read, d.StoreDirect(read, cta.tile(work))], 1)
            yield d.FreeTmem(256, cta[acc])

        kernel.grid = kernel.tiles.num_work
        kernel.role("loader", loader)
        kernel.role("multiplier", multiplier)

    return design


@pytest.mark.parametrize(
    "order",
    [
        lambda first, steps: [(first, steps - first, 1), (0, first, 1)],
        lambda first, steps: [(steps - 1, steps, -1)],
        lambda first, steps: [(0, (steps + 1) // 2, 2), (1, steps // 2, 2)],
    ],
    ids=["rotated", "backwards", "even then odd"],
)
@pytest.mark.parametrize("recording", RECORDINGS[1:4])
def test_a_users_mainloop(order, recording):
    assert require_equal(gpu=toy(), shape="1000x500x4500", scheduler=staggered(order), **recording) == "core"


def test_sms_with_costs_of_their_own():
    case = {"gpu": toy(gpc_sms=(2, 1, 1)), "shape": "2048x1024x1024", "scheduler": "atomic", "timeline": True}
    assert require_equal(**case, sm_spread=40) == "core"
    assert tilesim.simulate(**case, sm_spread=40).time_us != tilesim.simulate(**case).time_us


@settings(max_examples=150)
@given(triton_kernels(), st.sampled_from(RECORDINGS))
def test_the_triton_pipeline(p, recording):
    ran = require_equal(**p, **recording)
    assume(ran)
    assert ran == "core"


# Ops that go wrong


def spoiled(op, rng, seen):
    """A copy of the op, or of one in its lap, with one field out of range, mistyped, or another op's."""
    op = copy.copy(op)
    if isinstance(op, d.Repeat) and rng.random() < 0.8:
        op.lap, i = list(op.lap), rng.randrange(len(op.lap))
        op.lap[i] = spoiled(op.lap[i], rng, seen) if rng.random() < 0.8 else rng.choice(seen)
        return op
    fields = sorted(vars(op))
    if not fields:
        return rng.choice(seen)
    name = rng.choice(fields)
    junk = [None, -1, 0, 1, 2, 17, 2**31, 2**70, 0.5, float("nan"), "x", True, np.int64(1), np.float32(3), [], [0, 0]]
    junk += [[1], [16], [-1], range(17), (None,), d.Block("C", 0, 0, 0), d.Block("A", -1, 2**40, 0), d.Tile(9, -1, 0)]
    others = [getattr(other, field) for other in seen for field in (name, "buffer") if hasattr(other, field)]
    value = rng.choice(rng.choice([junk, others or junk, others or junk]))
    if name in ("count", "cycles", "slots", "parts") and isinstance(value, int | float) and not value < 100:
        value = 99  # a run that is merely long proves nothing
    if rng.random() < 0.03:
        delattr(op, name)
    else:
        setattr(op, name, value)
    return op


def tampering(base, seed):
    class Tampered(base):
        def grid(self):
            rng, roles = random.Random(seed), self.kernel.roles
            i = rng.randrange(len(roles))
            self.rng, self.seen, self.countdown = rng, [], rng.randrange(12)
            if not hasattr(self, "original"):
                self.original, roles[i] = roles[i].program, dataclasses.replace(roles[i], program=self.program)
            return super().grid()

        def program(self, cta):
            program, value = self.original(cta), None
            while True:
                try:
                    op = program.send(value)
                except StopIteration:
                    return
                self.seen += op.lap if isinstance(op, d.Repeat) else [op]
                self.countdown -= 1
                value = yield spoiled(op, self.rng, self.seen) if self.countdown == -1 else op

    return Tampered


@pytest.mark.parametrize("first_seed", range(0, 900, 300))
@pytest.mark.slow
def test_no_op_crashes_the_core_or_passes_only_there(first_seed):
    cases = [
        (Atomic, {"gpu": toy_hopper(), "cluster": "2x1", "pipeline": "ping-pong"}),
        (SplitK, {"gpu": toy_hopper(), "epilogue": "direct"}),
        (Clc, {"gpu": toy(), "pair_mma": True}),
    ]
    endings = []
    for seed in range(first_seed, first_seed + 300):
        base, case = cases[seed % len(cases)]
        case = case | {"shape": "300x300x300", "tile": "64x128x64", "stages": 2, "clock_mhz": 1000}
        (ran, found), (_, expected) = (outcome(e, scheduler=tampering(base, seed), **case) for e in ("core", "simpy"))
        assert found == expected, seed
        endings.append(ran)
    assert min(endings.count("core"), endings.count(None)) > 50


def test_an_op_of_a_designs_own_runs_on_simpy_and_says_so():
    class Nap(d.Compute):
        def apply(self, machine, role):
            return super().apply(machine, role)

    class LongNap(d.Compute):
        def __init__(self):
            super().__init__(500)

    def run(op):
        return run_protocol(lambda kernel: [lambda cta: (yield op)])

    own, plain = run(Nap(500)), run(LongNap())
    assert (own.engine, plain.engine, own.cycles, plain.cycles) == ("simpy", "core", 1700, 1700)
    assert "Nap is an op of the design's own" in own.notes[0]


def test_a_run_keeps_nothing_alive():
    class Token:
        pass

    tokens = []

    def declare(kernel, hangs):
        mail, full = kernel.buffers("mail", 2, 16), kernel.barrier("full")

        def role(cta):
            tokens.append(weakref.ref(token := Token()))
            yield d.Repeat([d.Write(cta[mail][0], token)], 3)
            yield d.Send(cta[mail][0], cta[full], token)
            yield d.Arrive(cta[full], tx=16 + hangs)
            yield d.Wait(cta[full], 0)

        return [role]

    assert run_protocol(lambda kernel: declare(kernel, False), grid=9, cluster="2x1").engine == "core"
    with pytest.raises(tilesim.Violation, match="deadlock"):
        run_protocol(lambda kernel: declare(kernel, True), grid=9, cluster="2x1")
    gc.collect()
    assert len(tokens) > 9
    assert not any(token() for token in tokens)


def test_a_violation_too_large_for_simpy_is_still_reported(monkeypatch):
    class Stuck(Atomic):
        def draw(self, cta):
            yield from self.queue.producer(cta).acquire()

    monkeypatch.setitem(engines.MAX_STEPS, "simpy", 10)
    with pytest.raises(tilesim.Violation, match=r"deadlock(?s:.*)queue.py(?s:.*)use a smaller problem"):
        tilesim.simulate(gpu=toy(), shape="1024x1024x1024", scheduler=Stuck)


def test_with_no_core_simpy_runs_and_says_so(monkeypatch):
    case = {"gpu": toy(), "shape": "512x512x512"}
    expected = tilesim.simulate(**case)
    monkeypatch.delitem(engines.ENGINES, "core")
    result = tilesim.simulate(**case)
    assert (result.engine, result.time_us) == ("simpy", expected.time_us)
    assert "the core is not built" in result.notes[0]
    with pytest.raises(tilesim.InputError, match="C compiler"):
        tilesim.simulate(**case, engine="core")


ENDLESS = """
import tilesim
from tilesim.designs import Fence, Repeat
from tilesim.designs.schedulers.static import Static

class Announcing(Static):
    def tiles(self, cta, worker):
        if worker.is_loader and cta.cluster_idx == 0:
            print("running", flush=True)
            yield Repeat([Fence()], {fences})
        yield from super().tiles(cta, worker)

tilesim.simulate(shape="8192x8192x4194304", scheduler=Announcing, engine="core")
"""


@pytest.mark.parametrize("fences", [10**14, 0], ids=["in a loop with no event", "in a long mainloop"])
def test_an_interrupt_stops_the_core(fences):
    """Either would take half a minute or more, nearly all of it in C."""
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS.format(fences=fences)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "running\n"
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=10)
    assert (out, err.splitlines()[-1]) == ("", "KeyboardInterrupt")

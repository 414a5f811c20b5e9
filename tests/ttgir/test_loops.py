"""On the core a loop's regular laps are one `Repeat`. SimPy runs each lap as written, and must give the same."""

import itertools
import json
import math
import random
from functools import partial

import pytest
import torch

import tilesim
from products import multiply
from tilesim.compiled.runtime import laps, memo
from tilesim.machine.boxes import BoxLoad, Fetch
from tilesim.machine.repeat import Repeat
from tilesim.machine.tensor import Multiply
from ttgir.gemms import line_of, operands, places
from ttgir.kernels import hopper, plain, walks
from ttgir.kernels.dialect import VERSION, describe
from ttgir.test_device import EXAMPLE
from ttgir.test_results import KERNELS
from variants import Variant

pytest.importorskip("tilesim.timing.core._core", reason="the core is not built")

LOOPS = [
    *KERNELS,
    pytest.param("b200", partial(plain.pointers, num_stages=1), id="unpipelined tcgen05"),
    pytest.param("h100", partial(plain.persistent, num_stages=1), id="unpipelined descriptors"),
]
WITH_A_CLUSTER_BARRIER = {"Gluon with multicast", *["tl on a pair"] * (VERSION < (3, 8))}
LAPS, LANES, MIDDLE = 80, 64, 2048


@pytest.fixture
def repeats(monkeypatch):
    """Every `Repeat` that kernels yield."""
    made = []
    monkeypatch.setattr(laps, "Repeat", lambda *arguments: made.append(Repeat(*arguments)) or made[-1])
    return made


def on_both(gpu, launch, **settings):
    """Requires equal results, and gives one."""
    results = []
    for engine in ("simpy", "core"):
        with tilesim.simulated_gpu(gpu, **{"arithmetic": False, **settings}, engine=engine) as device:
            launch()
        results += device.launches
    simpy, core = results
    assert (simpy.engine, core.engine) == ("simpy", "core")
    assert core == simpy
    if core.timeline:
        assert vars(core.timeline) == vars(simpy.timeline)
    return core


@pytest.mark.parametrize(("gpu", "gemm"), LOOPS)
def test_the_engines_agree_to_the_last_bit(request, gpu, gemm):
    rng = random.Random(request.node.callspec.id)
    for arithmetic in (False, False, False, True):
        # Triton specialises on multiples of 16, so these compile to the kernels that other tests use.
        m, n, k = 16 * rng.randint(5, 30) + 8, 16 * rng.randint(2, 20), 16 * rng.randint(2, 20 if arithmetic else 90)
        settings = {"busy_sms": rng.choice([0, 3, 120]), "l2": rng.choice(["cold", "warm"]), "timeline": True}
        if settings["busy_sms"] and rng.random() < 0.5:
            settings |= {"busy_from_us": rng.uniform(0, 3), "busy_for_us": rng.uniform(1, 9)}
        on_both(gpu, partial(gemm, *operands((m, n, k))), arithmetic=arithmetic, **settings)


@pytest.mark.parametrize(("gpu", "gemm"), LOOPS)
def test_most_k_steps_are_repeated(request, repeats, gpu, gemm):
    result = on_both(gpu, partial(gemm, *operands((264, 80, 4112))), clock_mhz=1500)
    steps = [r.count for r in repeats if any(isinstance(op, Multiply) for op in r.lap)]
    if request.node.callspec.id in WITH_A_CLUSTER_BARRIER:
        assert not steps
    else:
        tile_k = int(result.config["tile"].split("x")[2])
        multiplied_at_least = 4112 // tile_k * 2  # every kernel has two tiles or more
        assert sum(count for count in steps if count > 3) > 0.8 * max(multiplied_at_least, sum(steps))


@pytest.mark.parametrize("variant", [Variant("h100", "static"), Variant("b200", "static", "", "nt")], ids=str)
def test_tilegemm_is_repeated_although_its_bands_share_a_ring(repeats, variant):
    matrices = variant.case(261, 264, 64 * 64).unfilled()
    on_both(variant.gpu, partial(multiply, *matrices, **variant.fields), clock_mhz=1500, timeline=True)
    loads = [r.count for r in repeats if any(isinstance(op, BoxLoad) for op in r.lap)]
    assert sum(loads) == 3 * 2 * 64
    assert len(loads) <= 3 * 2 + 2  # one for each tile, and the first looks ahead are short


@pytest.mark.parametrize("settings", [{"sm": 0}, {"roles": True}, {"check": True}, {"arithmetic": True}], ids=str)
def test_nothing_is_repeated_where_each_lap_is_looked_at(repeats, settings):
    on_both("h100", partial(hopper.static, *operands((72, 80, 512))), **settings)
    assert not repeats


def test_a_memo_that_keeps_filling_up_changes_nothing(monkeypatch):
    launch = partial(plain.pointers, *operands((200, 208, 400)))
    expected = on_both("h100", launch)
    monkeypatch.setattr(memo, "MAX_BYTES", 3000)
    assert on_both("h100", launch) == expected


def assert_ends_at(repeats, breaks):
    ends = set(itertools.accumulate(r.count for r in repeats))
    assert {*breaks, LAPS} <= ends
    assert len(ends) <= len(breaks) + 3  # the first looks ahead are short


def walker(x, stride=LANES, bend=0, shift=0, hole=-1):
    return partial(walks.walk[(1,)], x, torch.empty(LANES), LAPS, stride, bend, shift, hole)


def reads(repeats, x):
    """The first element and the number of elements of each load, by spelling the repeats out."""
    boxes = [box for r in repeats for op in r.expand() if isinstance(op, Fetch) for box in op.boxes]
    return [((box.address - x.data_ptr()) // 4, box.nbytes // 4) for box in boxes]


@pytest.mark.parametrize(
    ("arguments", "read", "breaks"),
    [
        pytest.param({}, lambda lap: (lap * 64, 64), [], id="regular"),
        pytest.param({"stride": -16}, lambda lap: (lap * -16, 64), [], id="backwards"),
        pytest.param({"bend": 1}, lambda lap: (lap * 64 + lap**2, 64), range(2, LAPS, 2), id="not affine"),
        pytest.param({"hole": 50}, lambda lap: (lap * 64, 16 if lap == 50 else 64), [50, 51], id="a mask changes"),
        pytest.param(
            {"stride": 1 << 26, "shift": 20}, lambda lap: (((lap + 32) % 64 - 32) * 64, 64), [32], id="int32 wraps"
        ),
    ],
)
def test_a_repeat_ends_where_the_loads_stop_being_regular(repeats, arguments, read, breaks):
    x = torch.empty(20_000)[MIDDLE:]
    on_both("h100", walker(x, **arguments), clock_mhz=1500)
    assert reads(repeats, x) == [read(lap) for lap in range(LAPS)]
    assert_ends_at(repeats, breaks)


def test_a_stray_access_in_a_late_lap_is_reported_with_its_line(repeats):
    x = torch.empty(70 * LANES + 5)
    with (
        pytest.raises(tilesim.Violation, match=f"reads element {71 * LANES - 1:,} of x") as caught,
        tilesim.simulated_gpu("h100", arithmetic=False, engine="core"),
    ):
        walker(x)()
    assert line_of(walks, "the walk's load") in places(caught.value)
    assert sum(r.count for r in repeats) == 70


def test_a_lane_that_is_masked_off_may_stray():
    x = torch.empty((LAPS - 1) * LANES + LANES // 4)
    assert on_both("h100", walker(x, hole=LAPS - 1)).dram_bytes == x.nbytes + 4 * LANES


def test_a_loop_that_branches_on_what_it_loads_is_not_repeated(repeats):
    flags = (torch.arange(LAPS) < 60).int()
    result = on_both(
        "h100", partial(walks.sparse_walk[(1,)], torch.empty(LAPS * LANES), torch.empty(LANES), flags, LAPS)
    )
    assert not repeats
    assert result.dram_bytes == 4 * (LAPS + 60 * LANES + LANES)


def ring_walker(slot_hop=1, barrier_hop=1, laps_per_phase=4, laps_per_tile=LAPS, peeks=0):
    a = describe(torch.empty(64, 64 * LAPS, dtype=torch.float16), 64, 64)
    return partial(walks.ring_walk[(1,)], a, LAPS, slot_hop, barrier_hop, laps_per_phase, laps_per_tile, peeks)


@pytest.mark.parametrize(
    ("arguments", "breaks"),
    [
        pytest.param({}, [], id="regular"),
        pytest.param({"slot_hop": 2}, range(1, LAPS), id="slots by two"),
        pytest.param({"slot_hop": 3}, range(1, LAPS), id="slots backwards"),
        pytest.param({"slot_hop": 0}, range(1, LAPS), id="one slot"),
        pytest.param({"barrier_hop": 2, "laps_per_phase": 2}, range(1, LAPS), id="barriers by two"),
        pytest.param({"barrier_hop": 3}, range(1, LAPS), id="barriers backwards"),
        pytest.param({"peeks": 1}, range(4, LAPS, 4), id="a phase that does not flip"),
        pytest.param({"laps_per_tile": 30}, [30, 60], id="the sum starts again"),
    ],
)
def test_a_repeat_ends_where_a_ring_stops_being_regular(repeats, arguments, breaks):
    result = on_both("h100", ring_walker(**arguments), clock_mhz=1500)
    assert result.tiles == math.ceil(LAPS / arguments.get("laps_per_tile", LAPS))
    assert_ends_at(repeats, breaks)


def test_a_wrong_phase_gets_the_same_diagnosis_from_both_engines():
    messages, gpu = [], tilesim.load_gpu("h100").replace(load_latency_cycles=10_000)  # so that the loop laps its loads
    for engine in ("simpy", "core"):
        with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu(gpu, arithmetic=False, engine=engine):
            ring_walker(laps_per_phase=LAPS)()
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_loop_is_not_repeated_over_a_barrier_that_another_partition_makes(repeats):
    on_both("h100", partial(walks.late_barrier[(1,)], LAPS))
    assert not repeats


def test_exec_runs_on_the_engine_that_it_is_asked_for(cli):
    command = "exec --gpu b200 --json --no-arithmetic --engine"
    [simpy], [core] = (json.loads(cli(command, name, EXAMPLE, "--", 264).out) for name in ("simpy", "core"))
    assert (simpy.pop("engine"), core.pop("engine")) == ("simpy", "core")
    assert core == simpy

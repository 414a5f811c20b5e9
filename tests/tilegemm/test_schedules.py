"""Which CTA runs which piece, as the instrumented build reports it."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tilegemm
import tilesim
from products import Case, assert_rounds
from ttgir.gemms import after_3_6
from variants import Variant, check_order

TILE = "64x16x32"


@st.composite
def schedules(draw):
    """Sizes in tiles, and an order for them."""
    groups = draw(st.lists(st.integers(0, 200), min_size=1, max_size=5).filter(any))
    fields = {
        "raster": draw(st.sampled_from([None, "m", "n"])),
        "swizzle": draw(st.sampled_from([None, 1, 2, 3, 8])),
        "num_sms": draw(st.integers(4, 40)),
        "splits": draw(st.integers(1, 4)),
        "min_k_steps": draw(st.integers(1, 8)),
    }
    return draw(st.integers(1, 7)), draw(st.integers(1, 7)), draw(st.integers(1, 20)), tuple(groups), fields


@pytest.mark.parametrize(
    "variant",
    [
        Variant("h100", "per-tile", "m", tile=TILE),
        Variant("h100", "static", tile=TILE, more=(("swap_ab", True), ("pipeline", "ping-pong"))),
        Variant("h100", "split-k", "k", "tn", tile=TILE),
        Variant("h100", "stream-k", "m", tile=TILE),
        pytest.param(Variant("b200", "stream-k", tile="128x32x32", ctas=2), marks=after_3_6),
    ],
    ids=str,
)
@settings(max_examples=12)
@given(schedules())
@example((5, 5, 11, (300,), {"num_sms": 132}))  # under stream-K, some units lose all their steps to their neighbours
def test_it_runs_the_same_pieces_in_the_same_order_as_its_twin(variant, drawn):
    (rows, columns, steps, groups, fields), (m, n, k) = drawn, map(int, variant.tile.split("x"))
    sizes = {"m": rows * m - 3, "n": columns * n - 8, "k": steps * k - 8}
    if variant.axis:
        sizes[variant.axis] = sum(groups) + 100
    check_order(variant, variant.case(*sizes.values(), groups), **fields)


def test_the_search_goes_on_past_128_groups():
    groups = (1, 0, 0) * 42 + (0, 70, 65) + (0,) * 140 + (3,)
    variant = Variant("h100", "stream-k", "m", tile=TILE)
    trace = check_order(variant, variant.case(200, 16, 32, groups))
    assert [record.group for record in trace.records][-6:] == [123, 127, 127, 128, 128, 269]


def test_a_trace_has_the_output_and_each_tiles_place_and_time():
    case = Case(130, 40, 64)
    a, b, _ = case.operands()
    with tilesim.simulated_gpu("h100", check=True, num_sms=2, clock_mhz=1000) as gpu:
        trace = tilegemm.trace(a, b, scheduler="static", tile=TILE, swizzle=2)
    assert_rounds(trace.output, case.reference(a, b))
    assert sorted(record[:5] for record in trace.records) == [(0, m, n, 0, 2) for m in range(3) for n in range(3)]
    assert len(trace.padding) == 4 * 4 - 3 * 3
    assert (
        len({(record.cta, record.sm) for record in trace.records}) == len({record.sm for record in trace.records}) == 2
    )
    for record in trace.records:
        assert 0 < record.start_ns < record.end_ns < 1000 * gpu.launches[0].time_us
        assert record.end_ns - record.start_ns == pytest.approx(record.end_cycles - record.start_cycles, abs=2)


@pytest.mark.parametrize("scheduler", ["split-k", "stream-k"])
def test_a_reduction_ends_on_the_one_sm_that_another_kernel_leaves(scheduler):
    case = Case(64, 48, 400, "k", (400,), layout="tn") if scheduler == "split-k" else Case(64, 48, 800, "m", (64,))
    a, b, offsets = case.operands()
    with tilesim.simulated_gpu("h100", busy_sms=131):
        trace = tilegemm.trace(a, b, offsets, scheduler=scheduler, tile=TILE, splits=3)
    assert_rounds(trace.output, case.reference(a, b))
    assert len(trace.records) >= 9 and len({record.sm for record in trace.records}) == 1

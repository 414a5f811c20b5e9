"""Races between the warps of one partition, and the scopes and fences of atomics."""

import numpy as np
import pytest
import torch
import triton

import tilesim
from tilesim.compiled.ttgir.irtypes import parse_type
from tilesim.compiled.ttgir.layouts import holders_of
from ttgir.gemms import after_3_6, finding, line_of, places
from ttgir.kernels import hazards
from ttgir.kernels.dialect import VERSION, describe


def integers(n):
    return torch.zeros(n, dtype=torch.int32)


def hand_over(steps=("",) * 5, sem="release", scope="gpu", n=512, **options):
    steps = tuple(map(hazards.STEP_NAMES.index, steps))
    return finding(
        lambda: hazards.hand_over[(2,)](integers(n), integers(1), integers(n), n, steps, sem, scope, **options)
    )


def test_a_flag_from_one_thread_needs_a_barrier_after_the_other_warps_stores():
    found = hand_over(sem="st.release")
    assert (found.kind, places(found)) == ("race", {line_of(hazards, "hands over"), line_of(hazards, "takes over")})
    assert "Put a barrier before it" in str(found)
    assert hand_over(("barrier", "", "", "", ""), "st.release") is None


def test_no_barrier_is_needed_where_the_first_warp_stores_it_all():
    assert hand_over(sem="st.release", n=32) is None
    assert hand_over(sem="st.release", num_warps=1) is None


def test_the_barrier_before_a_release_atomic_is_the_installed_compilers():
    with tilesim.simulated_gpu():
        kernel = hazards.hand_over[(2,)](integers(512), integers(1), integers(512), 512, (0,) * 5, "release", "gpu")
    lines = [line for line in kernel.asm["ptx"].splitlines() if "bar.sync" in line or ".global" in line]
    has_barrier = "bar.sync" in lines[next(i for i, line in enumerate(lines) if ".exch" in line) - 1]
    assert (hand_over() is None) == has_barrier
    assert has_barrier == (VERSION > (3, 6))


@pytest.mark.parametrize(
    ("steps", "is_right"),
    [
        (("barrier", "gpu", "", "", "gpu"), True),
        (("gpu", "barrier", "", "", "gpu"), True),
        (("gpu", "", "", "", "gpu"), False),
        (("barrier", "", "gpu", "", "gpu"), False),
        (("barrier", "gpu", "", "gpu", ""), False),
        (("barrier", "cta", "", "", "gpu"), False),
    ],
)
def test_relaxed_atomics_order_only_between_fences_in_the_right_places(steps, is_right):
    found = hand_over(steps, "relaxed")
    assert (found and found.kind) == (None if is_right else "race")


def test_an_atomic_of_cta_scope_races_with_another_ctas():
    assert "that scope does not reach another CTA" in str(hand_over(("barrier", "", "", "", ""), scope="cta"))
    xs = torch.ones(2, 128)
    assert "a CTA-scoped atomic" in str(finding(lambda: hazards.add_up[(2,)](torch.zeros(128), xs, "cta")))
    assert finding(lambda: hazards.add_up[(1,)](torch.zeros(128), xs, "cta")) is None
    assert finding(lambda: hazards.add_up[(2,)](torch.zeros(128), xs, "gpu")) is None


@after_3_6
def test_a_release_by_a_cluster_covers_all_its_ctas():
    assert hand_over(num_ctas=2, n=1024) is None


def test_a_counter_may_be_reset_only_after_every_update():
    assert finding(lambda: hazards.count_and_reset[(3,)](integers(1), "last to arrive")) is None
    assert "so one can be lost" in finding(lambda: hazards.count_and_reset[(3,)](integers(1), "last id")).message


@pytest.mark.parametrize(("shift", "syncs", "races"), [(0, False, False), (128, False, True), (128, True, False)])
def test_a_warp_may_read_back_only_its_own_stores(shift, syncs, races):
    found = finding(lambda: hazards.read_back[(1,)](integers(512), integers(512), shift, syncs))
    assert ("of one partition make them, with no barrier between" in str(found)) if races else found is None


def test_an_update_in_place_races_if_it_takes_another_warps_elements():
    assert finding(lambda: hazards.shift_in_place[(1,)](integers(128), 0)) is None
    assert "warps 3 and 0" in str(finding(lambda: hazards.shift_in_place[(1,)](integers(128), 32)))


@pytest.mark.parametrize(
    ("is_used", "syncs", "races"), [(False, False, False), (True, False, True), (True, True, False)]
)
def test_a_scalar_that_is_updated_in_place_races_only_if_other_warps_use_it(is_used, syncs, races):
    found = finding(lambda: hazards.bump[(1,)](integers(1), integers(128), is_used, syncs))
    assert (found and found.kind) == ("race" if races else None)


def test_gluon_layouts_say_whose_elements_are_whose():
    assert finding(lambda: hazards.transpose_through_memory[(1,)](integers(4096), integers(4096), False)).kind == "race"
    assert finding(lambda: hazards.transpose_through_memory[(1,)](integers(4096), integers(4096), True)) is None


BLOCKED = "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [2, 2], order = [1, 0]}>"
MMA = "#ttg.nvidia_mma<{{versionMajor = {}, versionMinor = 0, warpsPerCTA = {}, instrShape = {}}}>"
LINEAR = "#ttg.linear<{register = [[1]], lane = [[2], [4], [8], [16], [64]], warp = [[32], [0]], block = []}>"


@pytest.mark.parametrize(
    ("shape", "layout", "warps", "expected"),
    [
        ("16x64", BLOCKED, 4, lambda i, j: 1 << (j // 32 + i // 4 % 2 * 2)),
        ("16", f"#ttg.slice<{{dim = 1, parent = {BLOCKED}}}>", 4, lambda i: 0b11 << i // 4 % 2 * 2),
        ("128x128", MMA.format(3, [4, 2], [16, 64, 16]), 8, lambda i, j: 1 << (i // 16 % 4 + j // 64 * 4)),
        ("64x32", MMA.format(2, [2, 2], [16, 8]), 4, lambda i, j: 1 << (j // 8 % 2 + i // 16 % 2 * 2)),
        ("128", LINEAR, 4, lambda i: 0b101 << i // 32 % 2),
    ],
)
def test_holders_follow_the_layout(shape, layout, warps, expected):
    type_ = parse_type(f"tensor<{shape}xf32, {layout}>")
    assert np.array_equal(holders_of(type_, 1, warps), expected(*np.indices(type_.shape)))


@pytest.mark.parametrize(
    ("fence", "kind"),
    [
        ("shared", "proxy-fence"),
        ("fence.proxy.async.shared::cta;", "proxy-fence"),
        ("fence.proxy.async.global;", None),
        ("fence.proxy.async;", None),
    ],
)
def test_tma_after_an_ordinary_store_needs_a_proxy_fence_for_global_memory(fence, kind):
    data, out = torch.zeros(64, 64).half(), torch.zeros(64, 64).half()
    found = finding(lambda: hazards.store_then_tma[(1,)](data, describe(data, 64, 64), out, fence))
    assert (found and found.kind) == kind


def test_a_descriptor_must_not_be_rewritten_under_a_store():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))
    out = torch.zeros(3, 64, 64).half()
    found = finding(lambda: hazards.store_each_group[(1,)](out, 3, False))
    assert "of a TMA descriptor can overlap" in found.message
    assert line_of(hazards, "rewrites") in places(found)
    assert finding(lambda: hazards.store_each_group[(1,)](out, 3, True)) is None
    assert out.unique().tolist() == [3]

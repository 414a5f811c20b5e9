"""What the check says of kernels whose CTAs meet through global memory."""

import pytest
import torch

import tilesim
from ttgir.gemms import assert_is_product, line_of, operands, places
from ttgir.kernels import hopper, plain, small

RESIDENT = "all CTAs are resident at once"


def counter():
    return torch.zeros(1, dtype=torch.int32)


def test_two_programs_that_store_the_same_elements_race():
    with pytest.raises(tilesim.Violation, match="race: a write and a write of out") as caught:  # noqa: SIM117
        with tilesim.simulated_gpu(check=True):
            small.last_writer_wins[(2,)](torch.zeros(32, dtype=torch.int32))
    assert places(caught.value) == {line_of(small, "everyone stores")}


def test_a_result_that_follows_the_order_of_atomics_is_a_violation_and_the_timed_one_stays():
    out = torch.zeros(6, dtype=torch.int32)
    with pytest.raises(tilesim.Violation, match="depends on the schedule") as caught, tilesim.simulated_gpu(check=True):
        small.take_tickets[(6,)](counter(), out)
    assert places(caught.value) == {line_of(small, "a ticket")}
    assert out.tolist() == [0, 1, 2, 3, 4, 5]


def test_a_sum_under_a_lock_may_round_differently():
    xs, total = torch.randn(9, 64, generator=torch.Generator().manual_seed(0)), torch.zeros(64)
    with tilesim.simulated_gpu(check=True) as gpu:
        small.add_under_lock[(9,)](counter(), total, xs, 64, True)
    torch.testing.assert_close(total, xs.sum(0))
    assert gpu.launches[0].assumptions == (RESIDENT,)


def test_a_lock_that_is_never_released_is_a_livelock():
    with pytest.raises(tilesim.Violation, match=r"spins on lock\[0\], which stays at 1") as caught:  # noqa: SIM117
        with tilesim.simulated_gpu():
            small.add_under_lock[(2,)](counter(), torch.zeros(64), torch.ones(2, 64), 64, False)
    assert (caught.value.kind, places(caught.value)) == ("livelock", {line_of(small, "takes the lock")})


def test_the_last_arrival_may_reduce_and_reset_the_counter_without_any_assumption():
    count, total = counter(), torch.zeros(32)
    with tilesim.simulated_gpu(check=True) as gpu:
        small.last_one_reduces[(5,)](count, torch.empty(5, 32), total, torch.ones(5, 32), 32)
    assert (count.item(), total.tolist(), gpu.launches[0].assumptions) == (0, [5] * 32, ())


def test_a_grid_barrier_passes_if_the_grid_fits_and_hangs_if_it_cannot():
    out = torch.zeros(2, 8, dtype=torch.int32)
    with tilesim.simulated_gpu(check=True) as gpu:
        small.grid_barrier[(8,)](counter(), out)
    volatile, resident = gpu.launches[0].assumptions
    assert (out[1].tolist(), resident, volatile[:15]) == ([1, 2, 3, 4, 5, 6, 7, 0], RESIDENT, "a volatile load")
    with pytest.raises(tilesim.Violation, match="cannot launch until") as caught, tilesim.simulated_gpu(busy_sms=131):
        small.grid_barrier[(20,)](counter(), torch.zeros(40, dtype=torch.int32))
    assert places(caught.value) == {line_of(small, "waits for all")}


def test_stream_k_reports_its_assumption_and_a_plain_kernel_has_none():
    with tilesim.simulated_gpu() as gpu:
        plain.stream_k(*operands())
        hopper.atomic(*operands())
    assert [launch.assumptions for launch in gpu.launches] == [(RESIDENT,), ()]


def test_a_last_store_that_nothing_waits_for_is_an_assumption():
    a, b, c = operands()
    with tilesim.simulated_gpu(check=True) as gpu:
        hopper.static(a, b, c, bug="no last store wait")
    assert_is_product(a, b, c)
    assert "outlasts the TMA stores" in gpu.launches[0].assumptions[0]


def test_the_same_seed_gives_the_same_report():
    reports = []
    for seed in (3, 3, 4):
        with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu(check=True, seed=seed):
            small.take_tickets[(6,)](counter(), torch.zeros(6, dtype=torch.int32))
        reports.append(str(caught.value))
    assert reports[0] == reports[1] != reports[2]


def test_lost_work_is_found_even_if_the_output_was_right_already():
    with pytest.raises(tilesim.Violation, match="lost-tile: 32 elements of out"), tilesim.simulated_gpu(check=True):
        small.fill_if_first[(6,)](counter(), torch.ones(32))


def test_an_endless_loop_is_a_livelock():
    with pytest.raises(tilesim.Violation, match="livelock") as caught, tilesim.simulated_gpu():
        small.count_for_ever[(1,)](counter())
    assert places(caught.value) == {line_of(small, "never ends")}

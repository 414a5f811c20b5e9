"""Global memory that nothing has written: what a kernel reads of it, and what it leaves so."""

import pytest
import torch

import tilesim
from ttgir.gemms import finding, line_of, places
from ttgir.kernels import hazards, small


def partly_filled(dtype, n=100):
    xs = torch.empty(128, dtype=dtype)
    xs[:n] = 1
    return xs


@pytest.mark.parametrize(
    ("dtype", "how", "matters"),
    [
        (torch.float32, "mask", False),
        (torch.float32, "where", False),
        (torch.int32, "times zero", False),
        (torch.float32, "times zero", True),  # NaN times zero is NaN
        (torch.float32, "max", True),  # which passes over NaN, but not over a large number
        (torch.float16, "sum", True),
        (torch.int8, "sum", True),
    ],
)
def test_padding_matters_only_if_it_reaches_a_result(dtype, how, matters):
    out = torch.zeros(1)
    found = finding(lambda: hazards.padded_sum[(1,)](partly_filled(dtype), out, 100, how))
    if matters:
        assert (found.kind, "what xs holds" in found.message) == ("uninitialized", True)
        assert line_of(hazards, "reads padding") in places(found)
    else:
        assert (found, out.item()) == (None, 100)


def test_an_unwritten_index_must_not_address():
    def launch(is_masked):
        return lambda: hazards.gather[(1,)](torch.ones(4), partly_filled(torch.int32), torch.zeros(128), 100, is_masked)

    assert finding(launch(True)) is None
    assert finding(launch(False)).kind == "uninitialized"


def test_a_branch_on_unwritten_memory_is_tried_with_the_value_that_it_looks_for():
    found = finding(lambda: hazards.skip_if_done[(1,)](torch.empty(1, dtype=torch.int32), torch.zeros(1), 7919))
    assert (found.kind, "With 7919 there" in str(found)) == ("uninitialized", True)


@pytest.mark.parametrize("make", [torch.empty_like, lambda x: x.new_empty(128), lambda x: torch.empty_like(x).clone()])
def test_an_atomic_needs_something_to_add_to(make):
    found = finding(lambda: hazards.add_up[(2,)](make(torch.ones(128)), torch.ones(2, 128), "gpu"))
    assert (found.kind, "of total, which nothing has written" in found.message) == ("uninitialized", True)


def test_a_counter_needs_a_start():
    found = finding(lambda: small.take_tickets[(1,)](torch.empty(1, dtype=torch.int32), torch.zeros(1).int()))
    assert found.kind == "uninitialized"


@pytest.mark.parametrize("arithmetic", [True, False])
def test_the_host_or_an_earlier_launch_may_fill_a_workspace(arithmetic):
    with tilesim.simulated_gpu(check=True, arithmetic=arithmetic) as gpu:
        by_host, by_launch = torch.empty(128), torch.empty(128)
        by_host.numpy()[:] = 0
        hazards.fill[(1,)](by_launch, 128, 0.0)
        for total in (by_host, by_launch):
            hazards.add_up[(2,)](total, torch.ones(2, 128), "gpu")
    assert [launch.verdict for launch in gpu.launches] == ["pass"] * 3


def test_narrow_integers_that_equal_the_pattern_by_chance_are_written():
    def launch():
        xs = torch.empty(128, dtype=torch.int16).copy_(torch.arange(128) % 2 * -11)
        hazards.padded_sum[(1,)](xs, torch.zeros(1), 128, "sum")

    assert finding(launch) is None


def test_output_that_is_left_unwritten_is_a_note_or_a_lost_tile():
    with tilesim.simulated_gpu(check=True) as gpu:
        hazards.fill[(2,)](torch.zeros(3, 100), 300, 1.0)
    assert any(
        "44 of the 300 elements of out are never written, from [2, 56]" in note for note in gpu.launches[0].notes
    )
    assert finding(lambda: hazards.fill[(2,)](torch.zeros(3, 100), 300, 1.0), full_outputs=True).kind == "lost-tile"


def test_a_view_is_whole_without_the_rest_of_its_storage_and_workspace_need_not_be():
    assert finding(lambda: hazards.fill[(2,)](torch.zeros(900)[100:300], 200, 1.0), full_outputs=True) is None

    def reduce():
        counts, partials = torch.zeros(4, dtype=torch.int32), torch.empty(9, 32)
        small.last_one_reduces[(5,)](counts, partials, torch.zeros(32), torch.ones(5, 32), 32)

    assert finding(reduce, full_outputs=True) is None

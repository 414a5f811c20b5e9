"""Shared and tensor memory: their data, and the mistakes that are made with them."""

import pytest
import torch

import tilesim
from ttgir.gemms import line_of, places
from ttgir.kernels import memories
from ttgir.kernels.dialect import VERSION, describe

newest = pytest.mark.skipif(VERSION < (3, 9), reason="uses ops that Triton has from 3.9")


def block(*shape, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def test_a_store_in_flight_races_with_the_next_allocation_in_the_same_bytes():
    x, y = block(128, 64), torch.zeros(128, 64, dtype=torch.float16)
    with tilesim.simulated_gpu(check=True):
        memories.double_twice[(1,)](x, describe(y, 64, 64), True)
        assert torch.equal(y, 2 * x)
        with pytest.raises(tilesim.Violation, match="race") as caught:
            memories.double_twice[(1,)](x, describe(y, 64, 64), False)
    assert line_of(memories, "takes over the bytes") in places(caught.value)


def swap(mistake, **settings):
    x, y = block(64, 128), torch.zeros(64, 128, dtype=torch.float16)
    with tilesim.simulated_gpu(**settings) as gpu:
        memories.through_shared[(1,)](describe(x, 64, 128), describe(y, 64, 128), mistake)
    return torch.equal(y, x.roll(64, 1)), gpu.launches[0]


def test_slices_of_a_buffer_are_read_and_written_apart():
    assert swap("", check=True)[0]


@pytest.mark.parametrize(
    ("mistake", "kinds", "marker"),
    [
        ("invalidated", "barrier", "# arms"),
        ("no such slot", "undefined", "# arms"),
        ("no wait", "uninitialized race undefined", None),
    ],
)
def test_mistake_is_reported_at_its_line(mistake, kinds, marker):
    with pytest.raises(tilesim.Violation) as caught:
        swap(mistake, check=True)
    assert caught.value.kind in kinds.split()
    assert places(caught.value) & {line_of(memories, text) for text in ([marker] if marker else ["# loads", "# reads"])}


def test_a_launch_that_is_not_checked_waits_for_a_forgotten_load_and_says_so():
    assert "outlasts the TMA loads" in swap("leaves early")[1].assumptions[0]


def test_a_check_warns_of_a_forgotten_load_at_its_line():
    [warning] = swap("leaves early", check=True)[1].warnings
    assert (warning.kind, places(warning)) == ("undefined", {line_of(memories, "# loads")})


def test_a_missing_proxy_fence_is_reported_only_where_the_compiler_does_not_add_it():
    if VERSION >= (3, 9):
        assert swap("no fence", check=True)[0]
        return
    with pytest.raises(tilesim.Violation, match="proxy-fence") as caught:
        swap("no fence", check=True)
    assert line_of(memories, "# stores") in places(caught.value)


@pytest.mark.parametrize("is_counted", [False, True])
def test_cp_async_completes_on_a_barrier(is_counted):
    x, y = block(128, dtype=torch.float32), torch.zeros(128)
    with tilesim.simulated_gpu(check=True):
        memories.copy_with_barrier[(1,)](x, y, is_counted)
    assert torch.equal(x, y)


def test_copy_to_tensor_memory_and_slices_of_it():
    x, y = block(128, 128, dtype=torch.float32), torch.zeros(128, 128)
    with tilesim.simulated_gpu("b200", check=True):
        memories.through_tensor_memory[(1,)](describe(x, 128, 128), describe(y, 128, 64))
    assert torch.equal(y, x.roll(64, 1))


@newest
def test_a_flag_publishes_a_tma_store_only_after_a_full_wait():
    def run(is_read_only):
        y, out = torch.zeros(64, 64, dtype=torch.float16), torch.zeros(64, dtype=torch.float16)
        with tilesim.simulated_gpu(check=True):
            memories.publish_by_tma[(2,)](y, describe(y, 64, 64), torch.zeros(1, dtype=torch.int32), out, is_read_only)
        return out.tolist()

    assert run(False) == [1] * 64
    with pytest.raises(tilesim.Violation, match="read-only store wait") as caught:
        run(True)
    assert line_of(memories, "# publishes") in places(caught.value)


@newest
def test_shared_memory_is_read_across_ctas():
    x, y = block(8, 64, dtype=torch.float32), torch.zeros(8, 64)
    with tilesim.simulated_gpu("b200", check=True):
        memories.across_ctas[(1,)](x, y, num_ctas=2)
    assert torch.equal(x, y)


def test_a_buffer_can_be_reshaped():
    x, y = block(2, 64, 64), torch.zeros(64, 64, dtype=torch.float16)
    with tilesim.simulated_gpu(check=True):
        memories.through_a_reshape[(1,)](describe(x, 1, 64, 64), describe(y, 64, 64))
    assert torch.equal(y, x[1])

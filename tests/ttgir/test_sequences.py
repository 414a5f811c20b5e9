"""One launch after another."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

import tilesim
from ttgir.gemms import finding


@triton.jit
def scale(x, weights, out, EARLY: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    factors = tl.load(weights + at)
    if EARLY == "read":
        values = tl.load(x + at)
    if EARLY == "write":
        tl.store(out + at, factors)
        tl.debug_barrier()
    gdc_wait()
    gdc_launch_dependents()
    if EARLY != "read":
        values = tl.load(x + at)
    tl.store(out + at, values * factors)


def there_and_back(early="", ctas=2, between=lambda: None, **options):
    x, weights, y = torch.ones(3, 1024 * ctas)
    scale[(ctas,)](x, weights, y, "")
    between()
    scale[(ctas,)](y, weights, x, early, **options)


def test_an_output_stays_in_l2_and_a_dependent_launch_starts_early():
    with tilesim.simulated_gpu(arithmetic=False) as gpu:
        there_and_back(ctas=64)
        there_and_back(ctas=64, launch_pdl=True)
        there_and_back(ctas=64, launch_pdl=True, between=torch.cuda.synchronize)
    first, second, _, dependent, _, drained = gpu.launches
    assert first.dram_bytes - second.dram_bytes == pytest.approx(4 * 64 * 1024, rel=0.02)
    assert dependent.time_us < second.time_us - 0.5
    assert drained.time_us == second.time_us
    assert any("no kernel before it" in note for note in drained.notes)


@pytest.mark.parametrize("ptx", [False, True])
@pytest.mark.parametrize(("early", "words"), [("read", "which scale writes"), ("write", "which scale reads")])
def test_an_access_before_the_wait_is_a_race_only_under_dependent_launch(early, words, ptx):
    assert finding(lambda: there_and_back(early), ptx=ptx) is None
    found = finding(lambda: there_and_back(early, launch_pdl=True), ptx=ptx)
    assert found.kind == "race"
    assert words in str(found)


def test_weights_may_be_read_before_the_wait():
    assert finding(lambda: there_and_back(launch_pdl=True)) is None

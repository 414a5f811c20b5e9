"""Triton's PTX gets the verdicts of its TTGIR, and nearly its times."""

import pytest

import tilesim
from helpers import mostly_long
from products import multiply
from ttgir.gemms import after_3_6, operands, places
from ttgir.kernels.dialect import VERSION
from ttgir.test_planted_bugs import BUGS, SHAPE
from ttgir.test_results import KERNELS
from variants import FEW_SMS, Variant

# Triton 3.6 frees a pair's TMEM with no cluster barrier before, which only its PTX shows.
FREES_EARLY = [each for each in KERNELS if each.id == "tl on a pair" and VERSION < (3, 7)]
SOUND = [each for each in KERNELS if "device descriptors" not in each.id and each not in FREES_EARLY]
HOPPER, BLACKWELL = Variant("h100", "static"), Variant("b200", "clc", ctas=2)
TILEGEMM = [HOPPER, BLACKWELL, Variant("h100", "stream-k", "m"), Variant("b200", "atomic", "k", "tn", ctas=2)]


@pytest.mark.parametrize(("gpu", "gemm"), SOUND)
def test_a_sound_kernel_passes_and_computes_nothing(gpu, gemm):
    a, b, c = operands(SHAPE)
    with tilesim.simulated_gpu(gpu, full_outputs=True, schedules=1, ptx=True) as device:
        gemm(a, b, c)
    assert (device.verdict, device.warnings) == ("pass", ())
    assert c.isnan().all()


@pytest.mark.parametrize(("gpu", "gemm"), FREES_EARLY)
def test_a_pair_that_frees_its_tmem_early_is_a_race(gpu, gemm):
    with pytest.raises(tilesim.Violation, match=r"race.*TMEM"), tilesim.simulated_gpu(gpu, check=True, ptx=True):
        gemm(*operands(SHAPE))


@pytest.mark.parametrize(("gpu", "gemm", "kinds", "place"), BUGS)
def test_a_planted_bug_is_caught_at_its_line(gpu, gemm, kinds, place):
    with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu(gpu, check=True, ptx=True):
        gemm(*operands(SHAPE))
    assert caught.value.kind in kinds, str(caught.value)
    assert place in places(caught.value), str(caught.value)


@after_3_6
@pytest.mark.parametrize("variant", mostly_long(TILEGEMM, but=TILEGEMM[:2]), ids=str)
def test_tilegemm_passes_and_takes_the_same_time(variant):
    with tilesim.simulated_gpu(variant.gpu, check=True, schedules=1, ptx=True, num_sms=FEW_SMS) as gpu:
        multiply(*variant.hard_case().operands(), **variant.fields)
    assert gpu.verdict == "pass"
    times = []
    for ptx in (False, True):
        with tilesim.simulated_gpu(variant.gpu, arithmetic=False, ptx=ptx, num_sms=FEW_SMS) as gpu:
            multiply(*variant.case(1024, 512, 2048, (700, 0, 300)).unfilled(), **variant.fields)
        times.append(gpu.launches[0].time_us)
    assert times[1] == pytest.approx(times[0], rel=0.05)

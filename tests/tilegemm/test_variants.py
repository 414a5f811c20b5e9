"""Every scheduler on each architecture, with layouts, groups, types and tiles spread among them.

`benchmarks/kernel_matrix.py` runs the same checks on many more combinations.
"""

import re

import pytest
import torch

import tilesim
from helpers import mostly_long
from ttgir.kernels.dialect import VERSION
from variants import Variant, check_barriers, check_code, check_results, compile_for, times_us

HOPPER = [
    Variant("h100", "per-tile", "m", "nt", dtype=torch.float16),
    Variant("h100", "static"),
    Variant("h100", "atomic", "k", "tn"),
    Variant("h100", "split-k", "", "tt"),
    Variant("h100", "stream-k", "m", "nn"),
]
BLACKWELL = [Variant("b200", "static", "", "nt"), Variant("b200", "split-k", "k", "tn", dtype=torch.float16)]
NEWER = [
    Variant("h100", "static", "m", "nt", ctas=2),
    Variant("h100", "stream-k", "", "nn", ctas=2),
    Variant("b200", "per-tile", "", "tt"),
    Variant("b200", "atomic", "k", "tn", ctas=2),
    Variant("b200", "stream-k", "", "nt", ctas=2),
    Variant("b200", "clc", "", "nn", ctas=2),
    Variant("b200", "clc-exit", "m", "nn"),
    Variant("b200", "clc-drain", "m", "nt", ctas=2),
]
LARGE = HOPPER + BLACKWELL + NEWER * (VERSION >= (3, 8))
SMALL = [
    Variant("h100", "split-k", "k", "tn", "64x32x128", more=(("stages", 2),)),
    Variant("h100", "atomic", "", "tn", "256x64x32", more=(("clc_stages", 1), ("clc_throttle", False))),
]
CHECKED = *HOPPER[:2], HOPPER[4], BLACKWELL[1], NEWER[0], NEWER[3], *NEWER[5:], *SMALL  # every scheduler at least once
TIMED = HOPPER[1], HOPPER[4], BLACKWELL[1], NEWER[5]
SKEWED = 1500, 0, 300, 77, 900, 20, 128, 400


@pytest.mark.parametrize("variant", mostly_long(LARGE + SMALL, but=CHECKED), ids=str)
def test_its_code_is_as_meant_and_its_results_are_right_under_the_checker(variant):
    check_code(variant)
    check_results(variant, examples=4, schedules=2)


@pytest.mark.parametrize("after", [r"wait_group\.read\s+1", r"fence\.proxy\.async", r"wgmma\.wait_group\S*\s+1"])
def test_a_missing_barrier_between_warps_would_be_seen(after):
    with tilesim.simulated_gpu("h100"):
        ptx = compile_for(HOPPER[1].hard_case(), **HOPPER[1].fields).asm["ptx"]
    with pytest.raises(AssertionError, match=r"unguarded|before the others"):
        check_barriers(re.sub(rf"({after}.*?)bar\.sync", r"\1", ptx, flags=re.DOTALL))


@pytest.mark.parametrize("variant", mostly_long(LARGE, but=TIMED) if VERSION >= (3, 8) else HOPPER[1:2], ids=str)
def test_its_simulated_time_is_near_its_twins(variant):
    """A twin reads a partial sum at once and issues no instructions, so a reduction is dearer in the kernel."""
    sizes = {"": (2048, 3072, 2048), "m": (8192, 2048, 4096), "k": (2048, 2048, 8192)}[variant.axis]
    groups = tuple(size * (2 if variant.axis == "k" else 1) for size in SKEWED)
    kernel, twin = times_us(variant, variant.case(*sizes, groups))
    assert kernel == pytest.approx(twin, rel=0.12 if variant.fields["scheduler"].endswith("-k") else 0.05)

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

PING_PONG, SWAPPED = (("pipeline", "ping-pong"),), (("swap_ab", True),)
USUAL, STREAM_K = Variant("h100", "static"), Variant("h100", "stream-k", "m", "nn")
TMEM_SPLIT_K = Variant("b200", "split-k", "k", "tn", "128x192x64", dtype=torch.float16)
PAIRED_CLC = Variant("b200", "clc", "", "nn", ctas=2)
# Every scheduler, pipeline and kind of tile is among these at least once.
CHECKED = [
    USUAL,
    STREAM_K,
    TMEM_SPLIT_K,
    PAIRED_CLC,
    Variant("h100", "per-tile", "m", "nt", "192x96x64", dtype=torch.float16),
    Variant("h100", "split-k", "", "nt", "64x16x128", more=(("stages", 2), *SWAPPED)),
    Variant("h100", "atomic", "k", "tn", "128x64x32", more=(("clc_stages", 1), ("clc_throttle", False), *PING_PONG)),
    Variant("h100", "static", "m", "nt", ctas=2),
    Variant("b200", "clc-exit", "m", "nn", "64x16x64", more=SWAPPED),
    Variant("b200", "clc-drain", "m", "nt", ctas=2),
]
TIMED = [USUAL, STREAM_K, TMEM_SPLIT_K._replace(tile="128x256x64"), PAIRED_CLC]
OTHERS = [
    Variant("h100", "atomic", "k", "tn"),
    Variant("h100", "split-k", "", "tt"),
    Variant("h100", "static", "", "nt", "128x128x64", more=PING_PONG),
    Variant("h100", "static", "", "nt", "128x160x64"),
    Variant("h100", "stream-k", "", "nn", ctas=2),
    Variant("b200", "static", "", "nt"),
    Variant("b200", "per-tile", "", "tt"),
    Variant("b200", "atomic", "k", "tn", ctas=2),
    Variant("b200", "stream-k", "", "nt", ctas=2),
]
SKEWED = 1500, 0, 300, 77, 900, 20, 128, 400


def runnable(variants):
    return [each for each in variants if VERSION >= (3, 8) or (each.ctas == 1 and "clc" not in each.scheduler)]


@pytest.mark.parametrize("variant", mostly_long(runnable(CHECKED + OTHERS), but=CHECKED), ids=str)
def test_its_code_is_as_meant_and_its_results_are_right_under_the_checker(variant):
    check_code(variant)
    check_results(variant, examples=4, schedules=2)


@pytest.mark.parametrize("after", [r"wait_group\.read\s+1", r"fence\.proxy\.async", r"wgmma\.wait_group\S*\s+1"])
def test_a_missing_barrier_between_warps_would_be_seen(after):
    with tilesim.simulated_gpu("h100"):
        ptx = compile_for(USUAL.hard_case(), **USUAL.fields).asm["ptx"]
    with pytest.raises(AssertionError, match=r"unguarded|before the others"):
        check_barriers(re.sub(rf"({after}.*?)bar\.sync", r"\1", ptx, flags=re.DOTALL))


@pytest.mark.parametrize("variant", mostly_long(TIMED + OTHERS, but=TIMED) if VERSION >= (3, 8) else [USUAL], ids=str)
def test_its_simulated_time_is_near_its_twins(variant):
    """A twin moves a partial sum whole, and the kernel in parts between its stores, so those differ more."""
    sizes = {"": (2048, 3072, 2048), "m": (8192, 2048, 4096), "k": (2048, 2048, 8192)}[variant.axis]
    groups = tuple(size * (2 if variant.axis == "k" else 1) for size in SKEWED)
    kernel, twin = times_us(variant, variant.case(*sizes, groups))
    assert kernel == pytest.approx(twin, rel=0.12 if variant.fields["scheduler"].endswith("-k") else 0.05)

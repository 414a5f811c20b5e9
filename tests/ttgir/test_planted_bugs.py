"""Each bug is one line away from a kernel that test_results.py passes."""

from functools import partial

import pytest

import tilesim
from ttgir.gemms import after_3_6, line_of, operands, places
from ttgir.kernels import blackwell, clusters, hopper, plain

SEEDS = 20
SHAPE = 200, 144, 304


def planted(gpu, gemm, bug, kinds, module, marker, **more):
    gemm = partial(gemm, bug=bug) if isinstance(bug, str) else partial(gemm, **bug)
    return pytest.param(gpu, gemm, kinds.split(), line_of(module, marker), id=f"{bug} on {gpu}", **more)


LOAD_A, LOAD_B = "tma_load(a, [row, k]", "tma_load(b, [k, col]"
BUGS = [
    planted("h100", hopper.static, "initial phase", "deadlock", hopper, "planted: initial phase"),
    planted("b200", blackwell.static, "initial phase", "deadlock", hopper, "planted: initial phase"),
    planted("h100", hopper.static, "no back-pressure", "barrier", hopper, "mbarrier.expect(full.index(slot), nbytes)"),
    planted("h100", hopper.static, "early release", "race", hopper, LOAD_A),
    planted("b200", blackwell.static, "early release", "race", hopper, LOAD_A),
    planted("h100", hopper.static, "no store wait", "race", hopper, "planted: no store wait"),
    planted("h100", hopper.static, "too many bytes", "deadlock", hopper, "mbarrier.wait(full.index(slot)"),
    planted("h100", hopper.static, "too few bytes", "deadlock", hopper, "mbarrier.wait(full.index(slot)"),
    planted("h100", hopper.static, "unfinished sum", "race", hopper, "planted: no store wait, unfinished sum"),
    planted("b200", blackwell.static, "early drain", "race", blackwell, "tcgen05_mma(a_slots"),
    planted("h100", hopper.copying, {"pending": 2}, "race uninitialized", hopper, "x = a_slots.index("),
    planted("h100", plain.stream_k, {"sem": "relaxed"}, "race", plain, "total += tl.load(partials"),
    planted(
        "b200", partial(clusters.pairs, ctas=4), "own pair only", "race", clusters, "multicast=gl.num", marks=after_3_6
    ),
    planted("b200", blackwell.stealing, "failed id", "undefined", blackwell, "    while more:", marks=after_3_6),
    planted(
        "b200", blackwell.stealing, "cancel after failure", "undefined", blackwell, "planted: cancel", marks=after_3_6
    ),
]


@pytest.mark.parametrize(("gpu", "gemm", "kinds", "place"), BUGS)
def test_bug_is_caught_at_its_line_on_every_seed(gpu, gemm, kinds, place):
    for seed in range(SEEDS):
        with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu(gpu, check=True, seed=seed):
            gemm(*operands(SHAPE))
        assert caught.value.kind in kinds, str(caught.value)
        assert place in places(caught.value), str(caught.value)


@after_3_6
def test_clc_parity_from_the_tile_ring_is_caught_on_every_seed():
    for seed in range(SEEDS):
        with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu("b200", check=True, seed=seed):
            blackwell.stealing(*operands(SHAPE), bug="ring parity")
        assert {file for file, _ in places(caught.value)} == {blackwell.__file__}


def test_a_deadlock_names_each_partition_and_its_barrier():
    with pytest.raises(tilesim.Violation) as caught, tilesim.simulated_gpu("h100"):
        hopper.static(*operands(SHAPE), bug="initial phase")
    report = str(caught.value)
    assert "consumer of cluster 0 waits on full[0] for parity 0; phase 0 lacks 1 of 1 arrivals" in report
    assert "loader of cluster 0 waits on empty[0] for parity 0" in report
    assert "mbarrier.wait(empty.index(slot), lap & 1)" in report

"""Seeded samples of the rows that no fit saw. benchmarks/accuracy.py scores them all.

A limit is the larger of the target and the figure in docs/validation.md, plus for a sample room for its noise.
"""

import pytest

import tilesim
from helpers import ROOT

FOLDER = ROOT.parent / "shared" / "measurements"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the published timings are not in ../shared/measurements")


@pytest.mark.parametrize(("gpu", "limit"), [("h100", 6.5), ("h200", 6.5), ("b200", 8.8), ("gb200", 8.8)])
def test_library_kernels(gpu, limit):
    validation = tilesim.validate(FOLDER / "library_gemm.csv", gpu=gpu, held_out=True, sample=60, jobs=1)
    assert validation.mape < limit
    assert validation.mape < validation.overall.roofline.mape
    assert validation.overall.errors.rank_correlation > 0.98


def test_b200_mainloops():
    assert tilesim.validate(FOLDER / "b200_mainloop.csv", held_out=True, jobs=1).mape < 6


def test_h100_schedulers():
    assert tilesim.validate(FOLDER / "h100_schedulers.csv", held_out=True, sample=24, jobs=1).mape < 9


def test_gb300_padding_in_sample():
    assert tilesim.validate(FOLDER / "gb300_clc_padding.csv", where={"capacity": 131072}, jobs=1).mape < 10

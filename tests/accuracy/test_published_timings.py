"""Seeded samples of the rows that no fit saw. benchmarks/accuracy.py scores them all."""

import csv
import importlib.metadata

import pytest

import tilesim
from helpers import ROOT, mostly_long

pytestmark = pytest.mark.slow

FOLDER = ROOT.parent / "shared" / "measurements"
needs_folder = pytest.mark.skipif(not FOLDER.is_dir(), reason="the published timings are not in ../shared/measurements")
needs_extra = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="aiconfigurator-core")),
    reason="NVIDIA's library timings come with the tables extra: pip install '.[tables]'",
)

# The mean, median and 90th percentile of the error in docs/validation.md, and the room for a sample's noise.
PUBLISHED = {"h100": (5.3, 4.0, 12.0), "h200": (4.5, 3.2, 10.1), "b200": (6.6, 4.7, 14.1), "gb200": (7.3, 5.0, 15.8)}
ROOM = (0.8, 0.8, 3.5)
ROWS = 150


@needs_extra
@pytest.mark.parametrize("gpu", mostly_long(PUBLISHED, but=("h100",)))
def test_library_kernels(gpu):
    validation = tilesim.validate(f"aiconfigurator:{gpu}", held_out=True, sample=ROWS, seed=0, jobs=1)
    errors = validation.overall.errors
    assert errors.rows == ROWS
    for found, published, room in zip((errors.mape, errors.median, errors.p90), PUBLISHED[gpu], ROOM, strict=True):
        assert found < published + room
    assert errors.mape < 0.65 * validation.overall.roofline.mape
    assert errors.rank_correlation > 0.99


@needs_folder
def test_b200_mainloops():
    assert tilesim.validate(FOLDER / "b200_mainloop.csv", held_out=True, jobs=1).mape < 6


@pytest.mark.long
@needs_folder
def test_h100_schedulers():
    assert tilesim.validate(FOLDER / "h100_schedulers.csv", held_out=True, sample=24, jobs=1).mape < 9


@needs_folder
def test_gb300_padding_in_sample():
    assert tilesim.validate(FOLDER / "gb300_clc_padding.csv", where={"capacity": 131072}, jobs=1).mape < 10


@pytest.mark.long
@needs_folder
def test_a_triton_gemm_as_the_built_in_pipeline():
    errors = tilesim.validate(FOLDER / "h100_triton.csv", held_out=True, sample=40, jobs=1).overall.errors
    assert errors.mape < 9
    assert errors.rank_correlation > 0.98


@pytest.mark.long
@needs_folder
def test_cublas_on_the_same_card():
    assert tilesim.validate(FOLDER / "h100_triton_cublas.csv", held_out=True, sample=40, jobs=1).mape < 12


@needs_folder
def test_deepgemm_with_its_scales():
    assert tilesim.validate(FOLDER / "h800_deepgemm.csv", where={"k": 7168}, sample=4, jobs=1).mape < 12


@needs_folder
def test_an_exposed_steal_costs_what_was_measured():
    with (FOLDER / "gb200_clc_vs_static.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["k"]) <= 1024]
    points = tilesim.validate(rows, jobs=1).points
    assert len(points) == 6
    for stealing, static in zip(points[::2], points[1::2], strict=True):
        measured = stealing.measured_us / static.measured_us
        assert stealing.predicted_us / static.predicted_us == pytest.approx(measured, rel=0.05)

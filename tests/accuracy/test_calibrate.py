"""The "measurements" here are simulated on a GPU with known constants, which the fit has to find again."""

import random

import pytest

import tilesim
from tilesim.gpus.bounds import ALL_BOUNDS, MAX_FITTED
from tilesim.gpus.description import FIGURES

pytestmark = pytest.mark.slow

BASE = tilesim.load_gpu("h100").replace(gpc_sms=(8, 8), dram_peak_tbps=0.4, dram_efficiency=0.85, graph_launch_us=1.5)


def timings(gpu, count=40, noise=0.01):
    rng = random.Random(0)
    rows = [{axis: 16 * round(2 ** rng.uniform(0, 7.5)) for axis in "mnk"} for _ in range(count)]
    predictions = tilesim.predict(rows, gpu=gpu, jobs=1)
    return [
        row | {"latency_us": p.predicted_us * rng.gauss(1, noise)} for row, p in zip(rows, predictions, strict=True)
    ]


def test_it_finds_what_differs_and_leaves_what_the_rows_cannot_show(tmp_path):
    rows = timings(BASE.replace(graph_launch_us=3.5, dram_efficiency=0.6))
    calibration = tilesim.calibrate(rows, gpu=BASE, out=tmp_path / "mine.toml", jobs=1)
    gpu, (score,) = tilesim.load_gpu(tmp_path / "mine.toml"), calibration.scores
    assert gpu.graph_launch_us == pytest.approx(3.5, rel=0.1)
    assert gpu.dram_efficiency == pytest.approx(0.6, rel=0.05)
    assert score.is_held_out and score.fitted_rows + score.after.rows == 40
    assert score.after.mape < 3 < 20 < score.before.mape
    assert {"stream_launch_us", "atomic_cycles", "cta_gap_cycles"} <= set(calibration.undetermined)
    for name in (*calibration.undetermined, "boost_mhz", "dram_peak_tbps", "gpc_sms"):
        assert (getattr(gpu, name), gpu.sources[name]) == (getattr(BASE, name), BASE.sources[name])
    assert gpu.error_percent == round(score.after.mape, 1)
    assert tilesim.validate(rows, gpu=tmp_path / "mine.toml", held_out=True).mape == pytest.approx(score.after.mape)


def test_held_out_times_do_not_reach_the_fit():
    rows = timings(BASE.replace(graph_launch_us=3), count=12)
    held = [int(point.place.split()[-1]) - 1 for point in tilesim.validate(rows, gpu=BASE, held_out=True).points]
    spoilt = [row | {"latency_us": 1e4} if i in held else row for i, row in enumerate(rows)]
    honest, other = (tilesim.calibrate(table, gpu=BASE, fit="graph_launch_us", jobs=1) for table in (rows, spoilt))
    assert honest.fitted == other.fitted
    assert [constant.name for constant in honest.fitted] == ["graph_launch_us"]
    assert other.scores[0].after.mape > 90


def test_a_fit_that_is_worse_on_held_out_rows_keeps_the_base(tmp_path):
    right, wrong = timings(BASE, count=12), timings(BASE.replace(graph_launch_us=6), count=12)
    held = [int(point.place.split()[-1]) - 1 for point in tilesim.validate(right, gpu=BASE, held_out=True).points]
    rows = [(right if i in held else wrong)[i] for i in range(12)]
    calibration = tilesim.calibrate(rows, gpu=BASE, out=tmp_path / "mine.toml", jobs=1)
    assert tilesim.load_gpu(tmp_path / "mine.toml").graph_launch_us == BASE.graph_launch_us
    assert not calibration.fitted and "h100's figures are kept" in calibration.notes[-1]


def test_what_it_writes_does_not_depend_on_its_base(tmp_path):
    gpu = tilesim.calibrate(timings(BASE, count=2), gpu=BASE, out=(path := tmp_path / "mine.toml")).gpu
    path.write_text(path.read_text().replace('base = "h100"', 'base = "h200"'))
    assert [getattr(tilesim.load_gpu(path), key) for key in FIGURES] == [getattr(gpu, key) for key in FIGURES]


def test_a_card_with_other_memory_moves_the_datasheet_figure():
    calibration = tilesim.calibrate(timings(BASE, count=24), gpu=BASE.replace(dram_peak_tbps=1.6), jobs=1)
    assert calibration.gpu.dram_bytes_per_us == pytest.approx(0.4e6 * 0.85, rel=0.05)
    assert "dram_peak_tbps" in calibration.notes[-1]


def test_too_few_shapes_are_called_in_sample():
    calibration = tilesim.calibrate(timings(BASE, count=2), gpu=BASE)
    assert not calibration.scores[0].is_held_out
    assert "in-sample" in calibration.notes[-1]
    assert len(calibration.fitted) <= 1


@pytest.mark.parametrize("name", tilesim.GPU_NAMES)
def test_shipped_descriptions_have_few_fitted_constants_and_all_are_plausible(name):
    gpu = tilesim.load_gpu(name)
    fitted = [key for key, source in gpu.sources.items() if source.kind == "fitted"]
    assert 0 < len(fitted) <= MAX_FITTED
    for key in fitted:
        assert ALL_BOUNDS[key][0] <= getattr(gpu, key) <= ALL_BOUNDS[key][1]


def test_gb300_refits_at_most_four_of_b200s():
    gb300, b200 = tilesim.load_gpu("gb300"), tilesim.load_gpu("b200")
    assert sum(getattr(gb300, key) != getattr(b200, key) for key in ALL_BOUNDS if key != "boost_mhz") <= 4

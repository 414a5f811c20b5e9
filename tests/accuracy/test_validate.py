import pytest

import tilesim
from helpers import toy
from tilesim.accuracy import measured
from tilesim.accuracy.errors import errors_of, fit_roofline
from tilesim.tables.table import read_table


def test_errors_by_hand():
    """Errors of +10, -20, 0 and +50%. One pair of neighbours is out of order: 1 - 6 x 2 / (4 x 15)."""
    errors = errors_of([110, 88, 200, 600], [100, 110, 200, 400])
    assert (errors.rows, errors.mape, errors.median) == (4, pytest.approx(20), pytest.approx(15))
    assert (errors.p90, errors.bias) == (pytest.approx(41), pytest.approx(10))
    assert errors.rank_correlation == pytest.approx(0.8)
    assert errors_of([1], [2]).rank_correlation is None


def test_the_roofline_finds_a_true_roofline():
    flops, nbytes = [10.0**e for e in (6, 8, 10, 12, 6, 6, 6, 9)], [10.0**e for e in (3, 4, 5, 6, 7, 8, 9, 6)]
    times = [3 + max(f / 5e8, b / 2e6) for f, b in zip(flops, nbytes, strict=True)]
    assert fit_roofline(flops, nbytes, times) == pytest.approx(times, rel=1e-3)


def test_a_validation_scores_the_simulation():
    rows = [
        {"m": 512, "n": 256, "k": k, "tile": "128x256x64", "scheduler": name}
        for k in (64, 65536)
        for name in ("static", "atomic")
    ]
    factors = [1.25, 1, 1, 0.8]
    timed = [
        row | {"latency_us": tilesim.simulate(gpu=toy(), **row).time_us * f}
        for row, f in zip(rows, factors, strict=True)
    ]
    validation = tilesim.validate(timed, gpu=toy())
    assert [point.error for point in validation.points] == pytest.approx([-20, 0, 0, 25])
    assert validation.mape == pytest.approx(45 / 4)
    assert {name: group.errors.bias for name, group in validation.by_scheduler.items()} == pytest.approx(
        {"static": -10, "atomic": 12.5}
    )
    assert validation.by_regime["compute-bound"].errors.rows == 2
    assert validation.worst[0].place == "the table, line 4"
    # The simulator picks static both times, and atomic measured faster.
    assert validation.regrets == pytest.approx(
        [100 * (a["latency_us"] / b["latency_us"] - 1) for a, b in (timed[:2], timed[2:])]
    )


def shapes_held_out(shapes, time=1):
    table = read_table([{"shape": shape, "latency_us": time} for shape in shapes])
    return {row.task.options.shape for row in measured.split(measured.measured_rows(table, None, None, False)[0])[1]}


def test_a_family_of_shapes_is_held_out_whole_and_in_any_table():
    shapes = [(m, 64 * n, 64 * k) for m in (1, 2) for n in range(1, 21) for k in range(1, 21)]
    held = shapes_held_out(shapes)
    assert 0.2 < len(held) / len(shapes) < 0.3
    assert held == {(m, n, k) for m in (1, 2) for _, n, k in held}
    assert shapes_held_out(shapes[:250], time=7) == held & set(shapes[:250])


@pytest.mark.parametrize(("count", "held"), [(3, 0), (4, 1), (12, 3)])
def test_a_sweep_of_m_is_split_by_m(count, held):
    assert len(shapes_held_out([(m + 1, 64, 64) for m in range(count)])) == held


def test_a_description_takes_the_rows_of_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "h200"')
    rows = [{"gpu": gpu, "shape": "64x64x64", "latency_us": us} for gpu, us in (("h100", 1), ("h200", 2), ("b200", 3))]
    (point,) = tilesim.validate(rows, gpu=tmp_path / "mine.toml").points
    assert (point.gpu, point.measured_us) == ("mine", 2)
    with pytest.raises(tilesim.InputError, match="none for toy"):
        tilesim.validate(rows, gpu=toy())

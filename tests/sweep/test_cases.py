"""Which cases a sweep runs, and that each is the run that it stands for."""

import itertools

import pandas as pd
import pytest

import tilesim
from helpers import SCENARIOS
from tilesim.sweep.plan import USED_BY

QUICK = {"detail": "estimate"}


def columns(sweep, *names):
    return [tuple(row[name] for name in names) for row in sweep]


def test_every_combination_has_the_time_of_its_own_run():
    values = {"k": [256, 1024], "stages": [2, 4], "scheduler": ["static", "stream-k"]}
    sweep = tilesim.sweep(m=640, n=512, **values)
    assert sorted(columns(sweep, *values)) == sorted(itertools.product(*values.values()))
    for row in sweep:
        alone = tilesim.simulate(m=640, n=512, **{name: row[name] for name in values})
        assert (row["time_us"], row["cycles"]) == (pytest.approx(alone.time_us, rel=1e-8), alone.cycles)


def test_a_parameter_is_varied_only_under_the_schedulers_that_use_it():
    sweep = tilesim.sweep(shape="512x512x4096", scheduler="static,split-k", splits=[2, 4], **QUICK)
    assert columns(sweep, "scheduler", "splits") == [("static", None), ("split-k", 2), ("split-k", 4)]


@pytest.mark.parametrize("scheduler", ["per-tile", "static", "atomic", "split-k", "stream-k", "clc", "clc-exit"])
def test_the_parameters_that_are_left_out_change_nothing(scheduler):
    others = {"splits": 3, "min_k_steps": 1, "clc_stages": 1, "clc_throttle": False, "drain_batch": 1, "num_sms": 8}
    unused = {name: value for name, value in others.items() if scheduler not in USED_BY[name]}
    run = {"gpu": "b200", "shape": "2560x2048x256", "scheduler": scheduler, "clock_mhz": 1500}
    assert tilesim.simulate(**run, **unused).cycles == tilesim.simulate(**run).cycles


def test_a_parameter_that_no_scheduler_uses_gets_a_note():
    assert tilesim.sweep(shape="256", splits="2,4", **QUICK).notes == ["splits changes none of these schedulers"]


def test_a_hold_as_a_share_of_the_kernels_time():
    run = {"shape": "2048x2048x512", "busy_sms": 16}
    half_us = tilesim.simulate(shape=run["shape"], detail="estimate").time_us / 2
    (row,) = tilesim.sweep(**run, busy_for_us="50%")
    assert row["time_us"] == pytest.approx(tilesim.simulate(**run, busy_for_us=half_us).time_us)


def test_what_cannot_launch_is_counted_by_its_reason():
    sweep = tilesim.sweep(shape="1024x1024x1024", stages="3:6", scheduler="static,clc", **QUICK)
    assert sweep.counts == {"ok": 2, "skipped": 6, "violation": 0, "failed": 0}  # four 48 KiB stages fit
    assert [(reason.count, reason.text[:14]) for reason in sweep.reasons] == [
        (4, "5 stages x 48 "),
        (2, "Cluster Launch"),
    ]


def test_nothing_launching_is_an_error():
    with pytest.raises(tilesim.InputError, match="no case can run:\n2 x Cluster Launch Control needs Blackwell"):
        tilesim.sweep(shape="256,512", scheduler="clc")


def test_gpu_figures_as_factors_and_together():
    padded = {"groups": [128], "capacity": 65536, "n": 1024, "k": 128, "scheduler": "clc"}
    gpu = tilesim.load_gpu("gb300")
    sweep = tilesim.sweep(gpu="gb300", **padded, **{"clc_latency_cycles+clc_interval_cycles": "x0.5,x1"})
    halved = {name: getattr(gpu, name) / 2 for name in ("clc_latency_cycles", "clc_interval_cycles")}
    fast, usual = sweep
    assert {name: fast[name] for name in halved} == pytest.approx(halved)
    assert fast["time_us"] == pytest.approx(tilesim.simulate(gpu=gpu.replace(**halved), **padded).time_us)
    assert fast["time_us"] < usual["time_us"] == pytest.approx(tilesim.simulate(gpu=gpu, **padded).time_us)


def test_a_figure_out_of_bounds_skips_its_cases():
    sweep = tilesim.sweep(shape="256", dram_efficiency=[0.5, 2], **QUICK)
    assert "dram_efficiency" in sweep.reasons[0].text and sweep.counts["ok"] == 1


def test_two_gpus_of_one_name_stay_apart():
    h100 = tilesim.load_gpu("h100")
    sweep = tilesim.sweep(shape="2048", gpu=[h100, h100.replace(boost_mhz=900), h100.replace(boost_mhz=500)], **QUICK)
    assert [row["gpu"] for row in sweep] == ["h100", "h100 changed", "h100 changed (2)"]
    assert [row["time_us"] for row in sweep] == sorted({row["time_us"] for row in sweep})


def test_common_tiles_are_128_bytes_deep():
    sweep = tilesim.sweep(shape="1024", tile="common", dtype="bf16,fp8", **QUICK)
    assert {(row["dtype"], row["tile"].rpartition("x")[2]) for row in sweep} == {("bf16", "64"), ("fp8", "128")}


def test_flags_go_on_top_of_a_scenario_and_both_on_a_table(tmp_path):
    (tmp_path / "shapes.csv").write_text("Layer;M;N;K;stages\nup;4.096;256;64;2\ndown;8;512;64;2\nup;4.096;256;64;2\n")
    (tmp_path / "s.toml").write_text(
        'table = "shapes.csv"\nshape = "1x1x1"\nstages = "3:4"\ndetail = "estimate"\n'
        '[[case]]\nscheduler = "static"\n[[case]]\nlabel = "x"\nscheduler = "atomic"\nstages = 2\n'
    )
    sweep = tilesim.sweep(tmp_path / "s.toml", k=128)
    shapes = [("up", 4096, 256, 128), ("down", 8, 512, 128)]
    expected = [(*shape, *config) for shape in shapes for config in [("static", 3), ("static", 4), ("atomic", 2)]]
    assert sorted(columns(sweep, "name", "m", "n", "k", "scheduler", "stages")) == sorted(expected)
    assert "1 rows" in sweep.notes[0]


def test_a_scenario_for_compare_gives_the_same_times():
    scenario, smaller = SCENARIOS / "held-sms.toml", {"shape": "4096x2048x256"}
    times = [result.time_us for result in tilesim.compare(scenario, **smaller)]
    assert [row["time_us"] for row in tilesim.sweep(scenario, **smaller)] == pytest.approx(times)


def test_a_scenario_with_lists_points_compare_to_sweep(tmp_path):
    (tmp_path / "s.toml").write_text('shape = "64x64x64"\nstages = [2, 3]\n')
    with pytest.raises(tilesim.InputError, match="are for `tilesim sweep`"):
        tilesim.compare(tmp_path / "s.toml")


def test_a_data_frame_in_and_out():
    frame = tilesim.sweep(table=pd.DataFrame({"m": [64, 4096], "n": 512, "k": 512.0}), pair_mma=False).to_pandas()
    assert frame[["m", "k", "pair_mma"]].to_numpy().tolist() == [[64, 512, False], [4096, 512, False]]
    assert frame["time_us"].is_monotonic_increasing and frame["time_us"].dtype == float


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"stagse": 2}, "did you mean 'stages'"),
        ({"stages": "2,many"}, "stages = 'many'"),
        ({"scheduler": "static,statc"}, "did you mean 'static'"),
        ({"k": 64}, "k is given twice"),
        ({"shape": None, "n": 64}, "m, k are missing"),
        ({"boost_mhz": "fast"}, "should be a number, or a factor"),
        ({"stages": "1:1000:1", "swizzle": "1:1000:1", "batch": "1:100"}, "over the limit of 10,000,000"),
        ({"rank_by": "max"}, "mean or p95"),
        ({"jobs": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused_before_a_file_is_made(tmp_path, given, message):
    with pytest.raises(tilesim.InputError, match=message):
        tilesim.sweep(out=tmp_path / "out.csv", **{"shape": "64x64x64", **given})
    assert list(tmp_path.iterdir()) == []

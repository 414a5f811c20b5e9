import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import tilesim
from tilesim.sweep.tables import show_sweep

pytestmark = pytest.mark.slow

GRID = "sweep --gpu b200 --m 512:2048:x2 --n 1024,4096 --k 2048 --scheduler static,stream-k --detail estimate"


def test_the_report_and_its_json(cli):
    finished = cli(f"{GRID} --stages 3 --stages 9")
    assert "24 cases: 12 ran, 12 skipped" in finished.out and "12 skipped: 9 stages x 48 KiB" in finished.out
    (path,) = Path().glob("sweep-*.csv")
    found = json.loads(cli(f"sweep {path} --json").out)
    assert (found["ok"], found["complete"], len(found["best"])) == (12, True, 6)
    for best in found["best"]:
        run = {**best["problem"], "stages": 3}
        times = [tilesim.simulate(**run, scheduler=name).time_us for name in ("static", "stream-k")]
        assert best["time_us"] == pytest.approx(min(times))
    assert f"{found['overall']['regret_percent']:.1f}%" in finished.out


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("--pair-mma", [True]),
        ("--pair-mma off,on", [False, True]),
        ("--pair-mma=both", [False, True]),
        ("--vary pair-mma=true,false", [True, False]),
    ],
)
def test_switches_take_values(cli, flags, values):
    assert cli(f"sweep --gpu b200 {flags} --shape 512 --detail estimate --out o.csv").status == 0
    assert [row["pair_mma"] for row in tilesim.load_sweep("o.csv")] == values


def test_a_sweeps_times_are_not_taken_for_measured_ones(cli):
    cli("sweep --shape 256 --out o.csv")
    assert "no column is known to hold measured times" in cli("validate o.csv").err


def test_no_verdict_on_a_scheduler_that_never_ran(cli):
    out = cli("sweep --shape 256:1024:x2 --scheduler static,clc --detail estimate").out
    assert "Not ranked, for the reasons below: clc" in out and "crossover" not in out


def test_each_time_has_its_change_from_the_same_work(cli):
    out = cli("sweep --shape 2048,4096 --clock-mhz 1000,500 --scheduler static,atomic --l2 warm --detail estimate").out
    changes = [int(percent) for percent in re.findall(r"\(\+(\d+)%\)", out)]
    assert len(changes) == 4 and all(90 <= percent <= 100 for percent in changes)  # half the clock, less the launch


def test_a_users_text_stays_text(cli):
    Path("t.csv").write_text("name,m,n,k\n=1+1,64,64,64\n[red]$\\x{$ <b>\x1b[2J,128,64,64\n")
    finished = cli("sweep t.csv --stages 2,3 --detail estimate --out o.csv --plot o.svg --plot-kind winners")
    assert finished.status == 0 and "[red]$\\x{$ <b>\\x1b[2J" in finished.out
    assert ",'=1+1," in Path("o.csv").read_text()
    sweep = tilesim.load_sweep("o.csv")
    assert sweep.best[0].problem["name"] == "=1+1" and "&lt;b&gt;" in sweep._repr_html_()


def test_the_winners_map_and_the_curves_show_the_rows(cli):
    cli(f"{GRID} --out o.csv")
    sweep = tilesim.load_sweep("o.csv")
    frame = sweep.to_pandas().set_index(["scheduler", "n", "m"]).sort_index()
    stream_k_wins = (frame.loc["stream-k", "time_us"] < frame.loc["static", "time_us"]).unstack().to_numpy()
    (axes,) = tilesim.plot_sweep(sweep, kind="winners").axes
    assert axes.images[0].get_array().tolist() == stream_k_wins.astype(float).tolist()
    line = tilesim.plot_sweep(sweep, kind="curves", x="m").axes[0].lines[0]
    geometric_means = frame.loc["static", "tflops"].unstack().prod() ** 0.5
    assert list(line.get_ydata()) == pytest.approx(geometric_means.tolist())


@pytest.mark.parametrize(
    "flags",
    [
        "--shape 512",
        "--shape 512 --stages 2:4 --tile common",
        "--shape 256,512 --gpu h100,b200 --scheduler all --splits 2,3",
        "--groups 0;5,0,300 --n 64 --k 64 --scheduler static,atomic",
        "--tokens 256 --experts 4 --skew 0,1 --hidden 128 --intermediate 64 --routings 2 --stages 2,3",
    ],
)
def test_every_form_of_sweep_plots(cli, flags):
    assert cli(f"sweep {flags} --detail estimate --plot o.svg").status == 0
    assert "TFLOP/s" in Path("o.svg").read_text() or "Fastest first" in Path("o.svg").read_text()


VALUES = {
    "gpu": ["h100", "b200"],
    "n": [128, 4096],
    "dtype": ["fp8", "bf16"],
    "accumulate": [True, False],
    "tile": ["128x128x64", "default"],
    "stages": [3, 99],
    "cluster": ["2x1", "1x1"],
    "pair_mma": [True, False],
    "pipeline": ["ping-pong", "default"],
    "scheduler": ["split-k", "clc"],
    "splits": [2, "default"],
    "raster": ["m", "n"],
    "num_sms": [100, "default"],
    "busy_sms": [16, 0],
    "clock_mhz": [1200.5, "default"],
    "capacity": [4096, "default"],
    "l2_bytes_per_cycle": ["x0.5", 9000],
    "gpc_sms": ["16 16", "default"],
}
PROBLEMS = [{"m": 300}, {"m": [1, 9000]}, {"groups": "0,0;7,900"}, {"groups": [5, 600], "passes": "forward,wgrad"}]


@settings(max_examples=40)
@given(st.sampled_from(PROBLEMS), st.dictionaries(st.sampled_from(list(VALUES)), st.integers(1, 2), max_size=5))
def test_any_mix_of_fixed_and_swept_values_is_reported(problem, counts):
    swept = {name: VALUES[name][:count] for name, count in counts.items()}
    try:
        sweep = tilesim.sweep(**{"n": 256, "k": 512, "detail": "estimate", **problem, **swept})
    except tilesim.InputError as error:
        assert str(error).startswith("no case can run")
        return
    show_sweep(Console(file=(text := io.StringIO())), sweep)
    assert f"{sweep.counts['ok']} ran" in text.getvalue() and sweep.counts["failed"] == 0
    assert len(json.loads(json.dumps(sweep.to_dict()))["best"]) == sweep.num_problems
    assert f"{len(sweep)} cases" in sweep._repr_html_()
    assert not sweep.num_problems or tilesim.plot_sweep(sweep).axes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plot o.jpg", "must end in"),
        ("--x k", "need --plot"),
        ("--plot o.png --plot-kind pie", "choose from curves"),
        ("--plot o.png --x stages", "unknown swept parameter 'stages'"),
        ("--vary l2_mb", "NAME=VALUES"),
        ("--show o.csv", "takes no parameters"),
        ("--out .", "not an ordinary file"),
    ],
)
def test_bad_flags(cli, flags, message):
    finished = cli(f"sweep --shape 256,512 --detail estimate {flags}")
    assert finished.status == 2 and message in finished.err

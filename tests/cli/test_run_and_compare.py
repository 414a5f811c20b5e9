import json
import subprocess
import sys
from pathlib import Path

import pytest

import tilesim
from helpers import SCHEDULERS

SMALL = "--shape 512x512x256"


def test_run_json_is_the_python_result(cli):
    status, out, err = cli(f"run --gpu b200 {SMALL} --pair-mma --scheduler clc --no-clc-throttle --json")
    expected = tilesim.simulate(gpu="b200", shape=(512, 512, 256), pair_mma=True, scheduler="clc", clc_throttle=False)
    assert (status, err) == (0, "")
    assert json.loads(out) == json.loads(json.dumps(expected.to_dict()))
    assert {"time_us", "tflops", "cycles", "tiles", "empty_tiles", "clusters_launched", "steals"} <= set(
        json.loads(out)
    )


def test_run_shows_what_was_used(cli):
    out = " ".join(cli(f"run --gpu b200 {SMALL} --pair-mma").out.split())
    for text in ("128x256x64 per CTA", "256x256x64 per MMA", "cluster 2x1", "stages 6", "waiting for loads", "TFLOP/s"):
        assert text in out


def test_compare_says_why_a_scheduler_does_not_apply(cli):
    status, out, _ = cli(f"compare {SMALL}")
    assert status == 0
    assert "needs Blackwell" in out
    status, out, err = cli(
        "compare --gpu b200 --groups 300,0,100 --capacity 1536 --padding per-group --n 8 --k 8 --json"
    )
    assert [row["scheduler"] for row in json.loads(out)] == SCHEDULERS[:-1]
    assert "clc-drain" in err
    assert "real tiles lie behind empty ones" in err


@pytest.mark.parametrize("built_in", SCHEDULERS)
def test_a_copy_of_a_built_in_scheduler_takes_the_same_time(cli, built_in):
    assert cli(f"new mine.py --from {built_in}").status == 0
    problem = "--gpu b200 --groups 9000,0,700 --capacity 16384 --n 512 --k 1024"
    original, copy = json.loads(cli(f"compare {problem} --scheduler {built_in},mine.py:MyScheduler --json").out)
    assert (copy["scheduler"], copy["time_us"]) == ("mine.py:MyScheduler", original["time_us"])


def test_new_prints_a_command_that_works_and_replaces_nothing(cli):
    command = cli("new").out.splitlines()[-1].split(maxsplit=1)[1]
    assert "my_scheduler.py:MyScheduler" in cli(command).out
    Path("my_scheduler.py").write_text("edited")
    assert cli("new").status == 2
    assert Path("my_scheduler.py").read_text() == "edited"


def test_a_lost_tile_gets_a_report_and_no_time(cli):
    cli("new mine.py")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("range(first, end)", "range(first + 1, end)"))
    status, out, _ = cli(f"run {SMALL} --scheduler mine.py:MyScheduler --json --plot p.png")
    assert (status, json.loads(out)["kind"]) == (1, "lost-tile")
    assert "time_us" not in out
    assert not Path("p.png").exists()
    status, out, _ = cli(f"compare {SMALL} --scheduler static --scheduler mine.py:MyScheduler")
    assert status == 1
    assert "mine.py:MyScheduler has no time" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{SMALL} --stages 5", "5 stages x 48 KiB + 32 KiB epilogue + 1 KiB barriers = 273 KiB, over the 227 KiB"),
        (f"{SMALL} --stages 1", "at least 2 stages"),
        (f"{SMALL} --tile 256x256x64", "256 registers each"),
        (f"{SMALL} --gpu b200 --tile 256x512x16", "over the 512 columns of TMEM"),
        (f"{SMALL} --gpu b200 --acc-stages 3", "acc_stages = 2 fits"),
        (f"{SMALL} --cluster 8x4", "over the limit of 16"),
        (f"{SMALL} --cluster 3x1", "do not divide"),
        (f"{SMALL} --scheduler clc", "needs Blackwell"),
        (f"{SMALL} --pair-mma", "Blackwell"),
        (f"{SMALL} --gpu b200 --pair-mma --cluster 1x2", "even M"),
        (f"{SMALL} --gpu b200 --pipeline ping-pong", "takes pipeline tmem"),
        (f"{SMALL} --tile 100x256x64", "multiple of 64"),
        (f"{SMALL} --scheduler streamk", "did you mean 'stream-k'"),
        (f"{SMALL} --gpu h1000", "did you mean 'h100'"),
        (f"{SMALL} --gpu nowhere.toml", "cannot read nowhere.toml"),
        (f"{SMALL} --scheduler nowhere.py:S", "cannot read nowhere.py"),
        (f"{SMALL} --dtype int4", "'bf16', 'fp16', 'fp8', 'tf32'"),
        (f"{SMALL} --clock-mhz nan", "finite"),
        (f"{SMALL} --plot p.gif", ".png"),
        (f"{SMALL} --plot p.png --sm 132", "no SM 132"),
        (f"{SMALL} --plot p.png --window 5:1", "rising"),
        (f"{SMALL} --plot p.png --detail estimate", "no timeline"),
        (f"{SMALL} --m 7", "shape gives m = 512"),
        (f"{SMALL} --capacity 9", "give groups too"),
        ("", "m, n, k are missing"),
        ("--shape 512x512", "3 sizes"),
        ("--shape 0x512x512", "greater than or equal to 1"),
        ("--groups 5,-1 --n 8 --k 8", "greater than or equal to 0"),
        ("--groups 300,100 --capacity 399 --n 8 --k 8", "over the capacity"),
        ("--groups 300,100 --capacity 500 --padding per-group --n 8 --k 8", "a capacity of 600 fits"),
        ("--shape 2000000000x2000000000x64", "over the limit of 1,000,000"),
        ("--shape 128x128x2000000000", "over the limit of 65,536"),
        ("--shape 65536x65536x65536 --engine simpy", "over the limit of 20,000,000 on engine simpy"),
    ],
)
@pytest.mark.parametrize("command", ["run", "compare"])
def test_bad_input(cli, command, flags, message):
    status, out, err = cli(f"{command} {flags}")
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "mine.py:2: SyntaxError"),
        ("import nothing_by_this_name\n", "mine.py:1: ModuleNotFoundError"),
        ("class T: pass\n", "has no 'S'; it defines T"),
        ("class S: pass\n", "is not a scheduler"),
        ("def S(kernel):\n    kernel.barrier('b', 0)\n", "mine.py:2: ValueError"),
        ("def S(kernel):\n    kernel.grid = 1\n", "mine.py:1: ValueError: the design gives CTA 0 no role"),
        ("def S(kernel):\n    kernel.grid = 1\n    kernel.role('r', lambda cta: 3)\n", "mine.py:3: TypeError"),
    ],
)
def test_a_broken_design_file(cli, source, message):
    Path("mine.py").write_text(source)
    status, _, err = cli(f"run {SMALL} --scheduler mine.py:S")
    assert status == 2
    assert message in err


def test_a_case_that_cannot_launch_is_named(cli):
    Path("s.toml").write_text('shape = "512x512x512"\ncase = [{stages = 2}, {label = "deep", stages = 9}]')
    assert "error: deep: 9 stages" in cli("compare s.toml").err


def test_users_text_stays_text(cli):
    label = r"[bold]$\\oops$ \u001b[2J"
    Path("s.toml").write_text(
        f'about = "{label}"\nshape = "64x64x64"\nscheduler = "static"\n[[case]]\nlabel = "{label}"'
    )
    status, out, _ = cli("compare s.toml --plot new/folder/p.svg --trace t.json")
    assert status == 0
    assert "\x1b" not in out
    assert out.count(r"[bold]$\oops$ \x1b[2J") >= 3
    assert Path("new/folder/p.svg").stat().st_size > 1000


def test_gpus(cli):
    assert [gpu["num_sms"] for gpu in json.loads(cli("gpus --json").out)] == [132, 132, 132, 148, 152, 148, 152]
    assert "clc_latency_cycles" in cli("gpus b200").out


def test_help_loads_nothing_heavy():
    code = (
        "import sys, contextlib, tilesim.cli.main as m\n"
        "with contextlib.suppress(SystemExit): m.main(['run', '--help'])\n"
        "sys.exit(' '.join({'matplotlib', 'hypothesis', 'torch', 'triton', 'scipy'} & set(sys.modules)) or 0)"
    )
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "--pair-mma" in finished.stdout

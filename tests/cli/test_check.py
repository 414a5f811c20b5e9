import json
import shlex
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, SCENARIOS

pytestmark = pytest.mark.slow


def test_a_pass_says_what_it_covered_and_assumed(cli):
    status, out, _ = cli("check --scheduler clc-drain --cases 30")
    assert status == 0
    for text in ("pass: clc-drain", "30 generated cases", "steals", "Rings that wrapped", "granted in order"):
        assert text in " ".join(out.split())
    assert not list(Path().glob("*.json"))


def test_a_report_its_plot_and_its_replay(cli):
    shutil.copytree(SCENARIOS / "padded-story", "my story")
    status, out, _ = cli("check --plot hang.png", "my story/2-deadlock.toml")
    assert status == 1
    for text in ("deadlock:", "waits on clc_full@0 for parity", "lacks 1 of 1 arrivals", "step2.py:44", "Wait cycle"):
        assert text in out
    assert "Last steps that matter" in out
    assert Path("hang.png").stat().st_size > 10_000

    command = shlex.split(out.splitlines()[-1].partition("tilesim ")[2])
    status, again, _ = cli(" ".join(command))
    assert status == 1
    assert out.startswith(again.rstrip())

    shutil.copy("my story/step4.py", "my story/step2.py")
    status, fixed, _ = cli(" ".join(command))
    assert status == 0
    assert "Only this one case" in fixed


def test_json_verdicts_and_exit_statuses(cli):
    outcomes = [
        cli(f"check --json --scheduler clc-drain {flags}")
        for flags in ("--cases 10", "--drop-assumptions", "--drop in-order", "--cases 999999 --seconds 0.2")
    ]
    found = [(status, json.loads(out)["verdict"], json.loads(out).get("kind")) for status, out, _ in outcomes]
    assert found == [(0, "pass", None), *[(1, "violation", "lost-tile")] * 2, (3, "incomplete", None)]
    assert {path.name for path in Path().glob("*.json")} == {"check.replay.json", "check-2.replay.json"}


def test_a_replay_keeps_its_own_gpu_and_invariant(cli):
    shutil.copy(ROOT / "tests/timing/toy.toml", ".")
    Path("rules.py").write_text("def never_steals(history):\n    return not history.steals\n")
    assert cli("check --gpu toy.toml --scheduler clc --invariant rules.py:never_steals --save out/r.json").status == 1
    Path("toy.toml").unlink()
    assert json.loads(cli("check out/r.json --json").out)["kind"] == "invariant"


def test_an_exception_in_a_rare_case_gets_its_line(cli):
    cli("new mine.py")
    source = Path("mine.py").read_text().replace("space.work(idx))", "space.work(idx + 0 // (idx - 3)))")
    Path("mine.py").write_text(source)
    status, out, err = cli("check --scheduler mine.py:MyScheduler")
    assert (status, out) == (2, "")
    assert f"mine.py:{len(source.splitlines())}: ZeroDivisionError" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpu h100 --scheduler clc", "needs Blackwell"),
        ("--gpu h100 --shape 4096x4096x4096 --stages 9", "4 stages fit"),
        ("--tile 128x256x64 --stages 9", "stages fit"),
        ("--drop inorder", "did you mean 'in-order'"),
        ("--groups 300,0 --capacity 100", "over the capacity"),
        ("--cases 0", "above zero"),
        ("--exhaustive --max-tiles 99", "from 1 to 8"),
        ("--invariant rule", "FILE.py:NAME"),
        ("--replay r.json --stages 2", "no scenario or other parameters"),
        ("--replay nothing.json", "cannot read"),
    ],
)
def test_bad_input(cli, flags, message):
    status, out, err = cli(f"check {flags}")
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a replay"),
        ('{"format": 7}', "format 7"),
        ('{"seats": 1}', "parameters is missing"),
        ('{"seats": 1, "choices": [], "parameters": {"shape": "99999x99999x99999"}}', "over the limit"),
    ],
)
def test_bad_replays(cli, text, message):
    Path("r.json").write_text(text)
    status, _, err = cli("check r.json")
    assert status == 2
    assert message in err

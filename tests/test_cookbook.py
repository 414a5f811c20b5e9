"""The cookbook's commands run, and show what it says that they show."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

import pytest

import tilesim
from helpers import ROOT, SCENARIOS

pytestmark = pytest.mark.slow

RECIPES = (ROOT / "docs/cookbook.md").read_text().split("\n## ")[1:]


@pytest.fixture
def cook(cli):
    """Runs the commands of one recipe, and gives what each printed."""
    shutil.copytree(SCENARIOS, "scenarios")

    def run(number):
        lines = re.findall(r"^tilesim (.*)", RECIPES[number - 1], re.MULTILINE)
        finished = [cli("", *shlex.split(line, comments=True)) for line in lines]
        assert [each.status for each in finished] == [0] * len(lines), finished
        return [each.out for each in finished]

    return run


def last_sweep():
    (path,) = Path().glob("sweep-*.csv")
    return tilesim.load_sweep(path)


def test_static_or_clc(cook):
    two_slots, one_slot = cook(1)
    assert "clc overtakes static between k = 256 and 512" in two_slots
    assert "clc overtakes static between k = 1024 and 2048" in one_slot


def test_a_collective(cook):
    cook(2)
    alone, held = (contest.best_by("scheduler") for contest in last_sweep().contests())
    losses = {name: held[name].time_us / alone[name].time_us for name in alone}
    assert set(sorted(losses, key=losses.get)[-3:]) == {"static", "split-k", "stream-k"}


def test_token_counts(cook):
    assert "(32 in all)" in cook(3)[0]
    assert last_sweep().counts["ok"] == 16


def test_a_changed_scheduler(cook):
    assert "pass" in cook(4)[1].lower()
    assert {contest.lead_percent for contest in last_sweep().best} == {0}  # it is still the one that it started from


def test_a_profile(cook):
    """No card is at hand, so this profile is simulated, on an H100 with a slower clock."""
    card = tilesim.load_gpu("h100").replace(boost_mhz=1400)
    lines = ["Problem,Provider,Operation,Status,m,n,k,A,cta_m,cta_n,cta_k,cluster_m,cluster_n,stages,Runtime"]
    for m, n, k in itertools.product((256, 2048), (256, 1024, 2048), (256, 1024, 4096)):
        ms = tilesim.simulate(gpu=card, m=m, n=n, k=k, tile="128x256x64", launch="stream").time_us / 1000
        lines.append(f"1,CUTLASS,sm90_cooperative,success,{m},{n},{k},bf16:row,128,256,64,1,1,4,{ms:.6f}")
    Path("profile.csv").write_text("\n".join(lines))
    cook(5)
    before, after = (tilesim.validate("profile.csv", gpu=gpu, held_out=True).mape for gpu in ("h100", "mine.toml"))
    assert after < before / 2


@pytest.mark.long
def test_a_layer(cook):
    assert cook(6)[0].count("block_m=") == 9


def test_fusion_and_dependent_launch(cook):
    unfused, fused, early = map(float, re.findall(r"static +(\d+\.\d\d) ", cook(7)[0]))
    assert (round(100 * (1 - fused / unfused)), round(100 * (1 - early / fused))) == (9, 5)


def test_every_recipe_is_tested():
    assert len(RECIPES) == 7

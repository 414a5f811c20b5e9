"""Files of every released format still open, with nothing lost.

The folder `0.1.0` holds what that release wrote, and a scenario that it ran. Never edit or regenerate them: a new
format gets a new folder. No time in them is from hardware. Those of the campaign come from a stand-in timer, and
`calibrated.toml` was fitted to simulated ones.
"""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import pytest

import tilesim
from tilegemm.bench import journal
from tilegemm.bench.jobs import CampaignError, Card

FOLDER = Path(__file__).with_name("0.1.0")
CAMPAIGN = FOLDER / "campaign"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_scenario():
    comparison = tilesim.compare(FOLDER / "scenario.toml")
    shared = {"gpu": "calibrated", "capacity": 1024, "n": 512, "k": 256, "tile": "128x128x64"}
    assert all(shared.items() <= result.config.items() for result in comparison)
    assert all(list(result.config["groups"]) == [300, 0, 40] for result in comparison)
    assert [(r.case, r.scheduler, r.config["stages"], r.config.get("clc_stages")) for r in comparison] == [
        ("shallow", "atomic", 2, 3),
        ("shallow", "design.py:Short", 2, None),
        ("stages 4, epilogue direct", "atomic", 4, 3),
        ("stages 4, epilogue direct", "design.py:Short", 4, None),
    ]
    assert comparison[-1].config["epilogue"] == "direct"


@pytest.mark.parametrize("path", [FOLDER / "calibrated.toml", CAMPAIGN / "gpu.toml"], ids=lambda path: path.name)
def test_a_gpu_description(path):
    gpu = tilesim.load_gpu(path)
    written = {key: entry for key, entry in tomllib.loads(path.read_text()).items() if isinstance(entry, dict)}
    figures = gpu.model_dump(mode="json")
    assert written and {key: {"value": figures[key], **figures["sources"][key]} for key in written} == written
    assert (gpu.bases, gpu.l2_mb) == (("h100",), 50)


@pytest.mark.parametrize(("name", "kind"), [("replay.json", "lost-tile"), ("replay-dropped.json", "livelock")])
def test_a_replay_ends_as_it_did_and_is_saved_again_whole(tmp_path, name, kind):
    folder = shutil.copytree(FOLDER, tmp_path / "copy")
    result = tilesim.replay(folder / name)
    assert result.kind == kind
    tilesim.save_replay(result, folder / "again.json")
    stored, again = (json.loads((folder / each).read_text()) for each in (name, "again.json"))
    if isinstance(gpu := stored["parameters"]["gpu"], dict):  # later releases may have more figures
        again["parameters"]["gpu"] = {key: again["parameters"]["gpu"][key] for key in gpu}
    assert {key: again[key] for key in stored} == stored


def test_a_sweeps_results():
    sweep, rows = tilesim.load_sweep(FOLDER / "sweep.csv"), rows_of(FOLDER / "sweep.csv")
    assert list(sweep.text_rows()) == rows and sweep.is_complete
    assert [(best.problem["m"], best.winner.time_us) for best in sweep.best] == [(256, 7.53843939), (2048, 8.13053533)]


def test_an_unfinished_sweep_goes_on_and_its_old_and_new_rows_compete(tmp_path):
    lines = (FOLDER / "sweep.csv").read_text().splitlines(keepends=True)
    (path := tmp_path / "sweep.csv").write_text("".join(lines[:6]))
    sweep = tilesim.sweep(m=[256, 2048], n=512, k=512, stages=[3, 9], scheduler=["static", "stream-k"], out=path)
    assert path.read_text().startswith("".join(lines[:6])) and sweep.is_complete
    assert sweep.varying == ["m"]
    assert [len(contest.entries) for contest in sweep.contests()] == [2, 2]


def test_a_tile_trace():
    (written,) = json.loads((CAMPAIGN / "traces.json").read_text())["traces"]
    (pair,) = tilesim.compare_measured(CAMPAIGN / "traces.json", gpu=CAMPAIGN / "gpu.toml")
    pieces = [[getattr(piece, name) for name in written["columns"]] for piece in pair.trace.pieces]
    assert pieces == written["records"]
    assert (pair.trace.parameters, pair.trace.sm_mhz) == (written["parameters"], written["sm_mhz"])
    assert pair.trace.origin.startswith("NOT MEASURED")


def test_a_campaigns_table():
    timed = [row for row in rows_of(CAMPAIGN / "timings.csv") if row["status"] == "ok"]
    points = tilesim.validate(CAMPAIGN / "timings.csv", gpu=CAMPAIGN / "gpu.toml").points
    assert [point.measured_us for point in points] == [float(row["latency_us"]) for row in timed]
    for point, row in zip(points, timed, strict=True):
        keys = [key for key in ("m", "n", "k", "groups", "capacity", "busy_sms", "tile", "stages") if row[key]]
        assert [str(point.given[key]) for key in keys] == [row[key] for key in keys]


def test_a_campaigns_record(tmp_path, monkeypatch):
    """Only the source that began a campaign may go on with it, so the test stands in for that source."""
    record = json.loads((CAMPAIGN / "campaign.json").read_text())
    folder, card = shutil.copytree(CAMPAIGN, tmp_path / "copy"), Card(**record["card"])
    with pytest.raises(CampaignError, match="tilegemm or its cases have changed"):
        journal.open_journal(folder, card, [])
    monkeypatch.setattr(journal, "fingerprint", lambda jobs: record["fingerprint"])
    opened = journal.open_journal(folder, card, [])
    assert len(opened.outcomes) == 9
    for key, outcome in record["outcomes"].items():
        assert outcome.items() <= vars(opened.outcomes[key]).items()

"""Real worker processes, with faults planted in place of the kernels."""

import csv
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from stand_in import faulty

from tilegemm.bench.campaign import Settings, run_campaign
from tilegemm.bench.jobs import LIBRARY, CampaignError, Job, Problem, Variant


def job(m, *faults):
    return Job("suite", str(m), Problem(m, 64, 64), (LIBRARY, *map(faulty, faults)))


def run(folder, *jobs, tell=lambda _: None, **settings):
    settings = {"rig": "stand_in:Faulty", "compilers": 0, "variant_s": 60, **settings}
    return run_campaign(folder, Settings(planner=lambda *_: list(jobs), **settings), tell)


def table(folder):
    with (folder / "timings.csv").open() as file:
        return list(csv.DictReader(file))


def statuses(folder):
    return [(row["case"], row["variant"], row["status"]) for row in table(folder)]


def calls(folder):
    """The worker, the case and the fault of each call, in order."""
    lines = (folder / "workers.log").read_text().splitlines()
    return [tuple(line.split(" ", 3)[1:]) for line in lines if line.startswith("call ")]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


@pytest.mark.parametrize(("fault", "status", "cases"), [("faults", 1, ["8"]), ("works", 0, ["8", "16"])])
def test_nothing_runs_after_a_smoke_launch_that_fails(tmp_path, fault, status, cases):
    assert run(tmp_path, Job("smoke", "8", Problem(8, 64, 64), (faulty(fault),)), job(16))[0] == status
    assert [row["case"] for row in table(tmp_path)] == cases


def test_each_fault_costs_only_its_own_variant(tmp_path):
    first = job(16, "hangs later", "dies", "works", "faults", "loses a row", "loses a row later")
    too_deep = Variant("too deep", {"tile": (128, 256, 64), "stages": 9})
    status, summary = run(tmp_path, replace(first, variants=(*first.variants, too_deep)), variant_s=2)

    rows = {row["variant"]: row for row in table(tmp_path)}
    assert {name: row["status"] for name, row in rows.items()} == {
        "library": "ok",
        "hangs later": "hang",
        "dies": "crash",
        "works": "ok",
        "faults": "error",
        "loses a row": "wrong",
        "loses a row later": "wrong",
        "too deep": "refused",
    }
    assert [name for name, row in rows.items() if row["latency_us"]] == ["library", "works"]
    assert rows["hangs later"]["tile"], "a lost row still says which kernel it was"
    assert rows["dies"]["message"] == "the worker died: Killed"
    assert "illegal memory access" in rows["faults"]["message"]
    assert rows["loses a row"]["message"].startswith("64 of 1,024 elements are wrong; [15, 0] is nan")
    assert rows["loses a row later"]["message"].startswith("after it was timed")
    assert status == 1 and "hang: suite/16/hangs later: no answer within 2 s" in summary
    workers = {pid for pid, _, _ in calls(tmp_path)}
    assert len(workers) == 4 and not any(map(is_running, workers))


def test_a_variant_that_cost_a_worker_waits_until_the_rest_are_done(tmp_path):
    run(tmp_path, job(16, "dies", "works"), job(24, "dies", "works"), job(32, "works"))
    order = list(dict.fromkeys(call[1:] for call in calls(tmp_path)))
    assert order == [("16", "dies"), ("16", "works"), ("24", "works"), ("32", "works"), ("24", "dies")]
    assert len(table(tmp_path)) == 8


def test_the_deadline_blames_nobody(tmp_path):
    began = time.monotonic()
    run(tmp_path / "timing", job(16, "works"))
    budget_s = 1 + 2 * (time.monotonic() - began)
    began = time.monotonic()
    status, summary = run(tmp_path, job(16, "works"), job(24, "hangs"), minutes=budget_s / 60)
    assert time.monotonic() - began < budget_s + 2
    assert calls(tmp_path)[-1][2] == "hangs"
    assert status == 3 and "2 ok, 2 not run" in summary


def test_an_interrupted_run_resumes_with_no_row_lost_or_repeated(tmp_path):
    def interrupt(line):
        if "suite/24" in line:
            raise KeyboardInterrupt

    jobs = job(16, "works"), job(24, "works"), job(32, "works")
    assert run(tmp_path, *jobs, tell=interrupt)[0] == 3
    before, done = table(tmp_path), len(calls(tmp_path))
    assert run(tmp_path, *jobs)[0] == 0
    assert statuses(tmp_path) == [(m, name, "ok") for m in ("16", "24", "32") for name in ("library", "works")]
    assert table(tmp_path)[:4] == before
    assert {case for _, case, _ in calls(tmp_path)[done:]} == {"32"}


def test_killing_the_supervisor_ends_its_hung_worker_and_keeps_the_rows(tmp_path):
    script = f"""
import sys
from pathlib import Path
from tilegemm.bench.campaign import Settings, run_campaign
from tilegemm.bench.jobs import Job, Problem, Variant
sys.path.append({str(Path(__file__).parent)!r})
jobs = {[job(16, "works"), job(24, "hangs", "works")]!r}
run_campaign(Path({str(tmp_path)!r}), Settings(1, 60, 0, (), lambda *_: jobs, "stand_in:Faulty"), print)
"""
    (tmp_path / "workers.log").touch()
    with subprocess.Popen([sys.executable, "-c", script]) as supervisor:
        while not any(fault == "hangs" for _, _, fault in calls(tmp_path)):
            assert supervisor.poll() is None
            time.sleep(0.05)
        supervisor.send_signal(signal.SIGKILL)
    worker, deadline = calls(tmp_path)[-1][0], time.monotonic() + 10
    while is_running(worker):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert statuses(tmp_path) == [("16", "library", "ok"), ("16", "works", "ok")]

    run(tmp_path, job(16, "works"), job(24, "hangs", "works"), variant_s=1.5)
    assert statuses(tmp_path)[2:] == [("24", "library", "ok"), ("24", "hangs", "hang"), ("24", "works", "ok")]


def test_a_folder_of_another_card_or_campaign_is_left_alone(tmp_path):
    run(tmp_path, job(16, "works"))
    record = json.loads((tmp_path / "campaign.json").read_text())
    before = (tmp_path / "timings.csv").read_bytes()
    with pytest.raises(CampaignError, match="from another campaign"):
        run(tmp_path, job(24, "works"))
    for text, error in (
        (json.dumps({**record, "card": {**record["card"], "uuid": "GPU-1"}}), "uuid was 'GPU-1' and is 'GPU-0'"),
        (json.dumps({**record, "format": 2}), "has format 2"),
        (json.dumps(record)[:-9], "is not the record of a campaign"),
    ):
        (tmp_path / "campaign.json").write_text(text)
        with pytest.raises(CampaignError, match=error):
            run(tmp_path, job(16, "works"))
    (tmp_path / "campaign.json").unlink()
    with pytest.raises(CampaignError, match="would be overwritten"):
        run(tmp_path, job(16, "works"))
    assert (tmp_path / "timings.csv").read_bytes() == before


def test_two_campaigns_do_not_share_a_folder(tmp_path):
    handle = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    with pytest.raises(CampaignError, match="another campaign is running"):
        run(tmp_path, job(16, "works"))
    os.close(handle)

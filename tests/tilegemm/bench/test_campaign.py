"""The whole campaign with the real kernels, on the simulated GPU with tiny shapes and a stand-in timer."""

import csv
import os
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from stand_in import GPC_SMS, LIBRARY_US

import tilesim
from tilegemm.bench import worker
from tilegemm.bench.campaign import Settings, run_campaign
from tilegemm.bench.cases import plan_jobs, variant
from tilegemm.bench.jobs import LIBRARY, Job, Problem, Variant
from tilegemm.bench.supervisor import Supervisor

STATIC = variant("static", tile=(64, 64, 64))
JOBS = [
    Job("squares", "dense", Problem(192, 128, 128), (LIBRARY, STATIC, variant("clc"))),
    Job("skewed", "groups", Problem(256, 64, 64, (72, 0, 24), busy_sms=2), (LIBRARY, STATIC)),
    Job("probes", "card", None, (Variant("gpc"), Variant("relaunch"), Variant("atomic"))),
    Job("traces", "dense", Problem(320, 256, 128), (STATIC,), is_traced=True),
]


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a campaign")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "PRELOADED", ["tilesim.compiled.device.torch_cuda", "tilegemm.api"])
        settings = Settings(variant_s=120, compilers=0, planner=lambda *_: JOBS, rig="stand_in:StandIn")
        status, summary = run_campaign(folder, settings, print)
    assert status == 0, summary + (folder / "workers.log").read_text()
    return folder, summary


def test_a_rows_time_is_that_of_one_call(campaign):
    with (campaign[0] / "timings.csv").open() as file:
        library, static, refused, *_ = csv.DictReader(file)
    small = tilesim.load_gpu("h100").replace(gpc_sms=GPC_SMS)
    twin = {"gpu": small, "shape": "192x128x128", "tile": static["tile"], "stages": static["stages"]}
    assert float(static["latency_us"]) == pytest.approx(
        tilesim.chain([twin] * 2, pdl=True).kernels[1].time_us, rel=0.15
    )
    assert float(library["latency_us"]) == LIBRARY_US / 2  # the stand-in's for a replay, over two copies
    assert float(static["speedup"]) == pytest.approx(LIBRARY_US / 2 / float(static["latency_us"]), rel=1e-3)
    assert (library["tile"], refused["status"], refused["latency_us"]) == ("", "refused", "")


def test_the_commands_that_it_prints_run(campaign, cli):
    folder, summary = campaign
    commands = [shlex.split(line)[1:] for line in summary.splitlines() if line.startswith("  tilesim ")]
    assert [command[0] for command in commands] == ["validate", "calibrate", "validate", "timeline"]
    assert len(tilesim.validate(folder / "timings.csv", jobs=1).points) == 4
    fitted = folder / "fitted.toml"  # two rows determine no fit; test_outputs.py has one
    fitted.write_text('base = "gpu.toml"')
    assert cli("", *commands[3]).status == 0
    assert (folder / "timeline.png").exists()


def test_the_probes_and_the_trace_find_the_gpu_that_they_ran_on(campaign):
    folder = campaign[0]
    probed, h100 = tilesim.load_gpu(folder / "gpu.toml"), tilesim.load_gpu("h100")
    assert list(probed.gpc_sms) == GPC_SMS
    assert probed.atomic_cycles == pytest.approx(h100.atomic_cycles, rel=0.01)
    (pair,) = tilesim.compare_measured(folder / "traces.json", gpu=h100.replace(gpc_sms=GPC_SMS))
    assert sorted(piece.tile for piece in pair.trace.pieces) == [(0, m, n) for m in range(5) for n in range(4)]
    assert abs(pair.error_percent) < 25


def test_nothing_from_a_stand_in_passes_for_measured(campaign):
    folder, summary = campaign
    assert summary.startswith("NOT MEASURED") and summary == (folder / "summary.txt").read_text()
    assert all("NOT MEASURED" in line for line in (folder / "timings.csv").read_text().splitlines()[1:])
    assert tilesim.load_gpu(folder / "gpu.toml").sources["gpc_sms"].kind == "guess"
    assert tilesim.plot_measured(folder / "traces.json").axes[0].get_title("left").startswith("NOT MEASURED")


def test_compiling_ahead_leaves_nothing_to_compile(tmp_path):
    jobs = [Job("probes", "card", None, (Variant("relaunch"),)), JOBS[3]]
    log, rig = tmp_path / "workers.log", "stand_in:OwnCache"
    assert Supervisor(rig, log, float("inf"), 120).compile_ahead(jobs, 1, 120) == 0
    compiled = set(Path(tmp_path).rglob("*.cubin"))
    assert len(compiled) == 3
    assert run_campaign(tmp_path, Settings(8, 120, 0, (), lambda *_: jobs, rig), print)[0] == 0
    assert set(Path(tmp_path).rglob("*.cubin")) == compiled


def shrunk(job):
    if not (problem := job.problem):
        return job
    groups = tuple(min(size, 40 * (i + 1)) for i, size in enumerate(problem.groups[:3]))
    sizes = {"m": min(problem.m, 264), "n": min(problem.n, 264), "k": min(problem.k, 256 if groups else 136)}
    return replace(job, problem=replace(problem, **sizes, groups=groups, l2="warm"))


@pytest.mark.skipif("TILEGEMM_REHEARSE" not in os.environ, reason="takes minutes; set TILEGEMM_REHEARSE=1")
def test_every_case_of_the_real_plan(tmp_path):
    settings = Settings(60, 120, 1, (), lambda _, names: list(map(shrunk, plan_jobs(132, names))), "stand_in:StandIn")
    status, summary = run_campaign(tmp_path, settings, print)
    assert status == 0 and all("cluster=2x1" in line for line in summary.splitlines() if "refused:" in line), summary
    rows = (tmp_path / "timings.csv").read_text().count(",ok,")
    assert len(tilesim.validate(tmp_path / "timings.csv", jobs=1).points) == rows > 500

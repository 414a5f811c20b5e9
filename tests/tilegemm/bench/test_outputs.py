"""The real cases, and what is written for them. Every time here is made up by the test."""

import csv
import io
import shlex
from dataclasses import replace

import pytest

import tilegemm
import tilesim
from tilegemm.bench import outputs, summary
from tilegemm.bench.campaign import write_outputs
from tilegemm.bench.cases import HOPPER_SCHEDULERS, TARGET_SUITES, plan_jobs, variant, zipf
from tilegemm.bench.jobs import DEFAULT, LIBRARY, Card, Job, Outcome, Problem
from tilegemm.bench.journal import Journal, write_whole
from tilegemm.bench.operands import copies_needed, make_operands
from tilesim.accuracy.predict import prepare
from tilesim.tables.table import read_table

CARD = Card("Made-up H100", "GPU-0", "h100", 132, 80, list(HOPPER_SCHEDULERS), {"torch": "0"}, {"max_sm_mhz": 1755.0})
H100_JOBS = plan_jobs(132, HOPPER_SCHEDULERS)


def timed(us, config=None, **readings):
    return Outcome("ok", "", config or {}, {"samples_us": [us], "calls": 1, "copies": 1, **readings})


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_every_variant_can_run_and_so_can_its_twin(gpu, tmp_path):
    with tilesim.simulated_gpu(gpu) as card:
        jobs = plan_jobs(card.num_sms, tilegemm.schedulers())
        if gpu == "b200" and "clc" not in tilegemm.schedulers():
            pytest.skip("on Blackwell the campaign wants Triton 3.8")
        journal = Journal(tmp_path, replace(CARD, base=gpu), [replace(job, is_traced=False) for job in jobs], "")
        for job in filter(lambda job: job.problem, jobs):
            operands = make_operands(job.problem, "cpu", fill=False)
            for each in job.variants:
                try:
                    config = each != LIBRARY and tilegemm.plan(*operands[:3], tilegemm.Config(**each.config)).columns()
                except tilegemm.GemmError:
                    assert each.config["cluster"] == (2, 1)
                    config = tilegemm.Config(**each.config).columns()
                journal.outcomes[job.key(each)] = timed(1, config)
    write_outputs(replace(journal, jobs=[job for job in journal.jobs if job.suite != "probes"]))
    tasks, _ = prepare(read_table(tmp_path / "timings.csv"), skip_bad=False)
    assert len(tasks) == sum(len(job.variants) for job in jobs if job.problem), "no two variants share a key"
    for task, (job, each, _) in zip(tasks, journal.entries(), strict=True):
        options, problem = task.options, job.problem
        assert (options.tile is None) == (each == LIBRARY)
        assert (options.groups or (), options.busy_sms, options.l2) == (problem.groups, problem.busy_sms, problem.l2)
        assert options.clock_mhz is None
        assert all(getattr(options, key) == value for key, value in each.config.items())


def test_a_short_run_samples_every_suite_and_the_targets_finish_early():
    suites = [job.suite for job in H100_JOBS]
    assert suites[0] == "smoke" and len(set(suites[:14])) == len(set(suites)) == 14
    assert not set(suites[-12:]) & set(TARGET_SUITES)
    squares = [job.problem.m for job in H100_JOBS if job.suite == "squares"]
    assert (min(squares), max(squares)) == (512, 16384)


@pytest.mark.parametrize("num_sms", [114, 132, 148])
def test_cliffs_spill_less_than_a_row_of_tiles_into_a_new_wave(num_sms):
    cliffs = [job.problem for job in plan_jobs(num_sms, HOPPER_SCHEDULERS) if job.suite == "cliffs"]
    assert len(cliffs) == 6
    assert all(0 < (p.m // 128 * p.n // 256) % num_sms <= p.n // 256 for p in cliffs)


def test_groups_suit_torch_and_operands_fit_in_memory():
    assert zipf(1200, 3, 1) == (216, 320, 664)  # 1200 x (2, 3, 6) / 11, down to multiples of 8, and the rest on top
    problems = [job.problem for job in H100_JOBS if job.problem]
    assert all(size > 0 and size % 8 == 0 for p in problems if p.group_axis == "k" for size in p.groups)
    for problem in problems:
        one = sum(x.nbytes for x in make_operands(problem, "meta", fill=False) if x is not None)
        assert one < 3 << 30 and one * copies_needed(problem, 60 << 20) < 8 << 30


def test_a_row_has_the_median_and_the_spread_and_text_stays_text(tmp_path):
    job = Job("squares", "a", Problem(1000, 1000, 1000), (DEFAULT, variant("atomic")))
    outcomes = {
        "squares/a/default": timed(
            0, {"pair_mma": False}, samples_us=[11, 8, 10, 500, 9], library_us=12, sm_mhz=1500.0
        ),
        "squares/a/atomic": Outcome("error", '=cmd("a, b")\n\x1b[2J'),
    }
    journal = Journal(tmp_path, CARD, [job], "", outcomes)
    good, bad = csv.DictReader(io.StringIO(outputs.table_text(journal)))
    names = "latency_us", "spread_percent", "tflops", "speedup", "pair_mma", "sm_mhz", "max_sm_mhz", "device"
    assert [good[name] for name in names] == [
        *("10.0000", "20.00", "200.00", "1.2000", "false", "1500.0", "1755.0", "Made-up H100")
    ]
    assert bad["message"].startswith("'=cmd") and "\x1b" not in summary.summary_text(journal)


def test_the_summary_holds_the_default_to_the_targets(tmp_path):
    cases = {("squares", 1024): 0.8, ("llm", 2048): 1.5, ("squares", 512): 0.1, ("cliffs", 1536): 0.99}
    variants = LIBRARY, DEFAULT, variant("atomic")
    jobs = [Job(suite, str(m), Problem(m, 4096, 4096), variants) for suite, m in (*cases, ("cliffs", 3072))]
    journal = Journal(tmp_path, CARD, jobs, "")
    for job, ratio in zip(jobs, cases.values(), strict=False):
        for each, us in zip(variants, (100, 100 / ratio, 100 / 1.25), strict=True):
            journal.outcomes[job.key(each)] = timed(us, library_us=100)
    lines = [" ".join(line.split()) for line in summary.summary_text(journal).splitlines()]
    assert "dense, all sizes from 1024 2 of 2 1.095 0.800 1.369 1.00: met" in lines
    assert "wave-quantisation cliffs 1 of 2 0.990 0.990 1.250 1.05: missed on the cases timed" in lines
    assert "skewed groups 0 of 0 - - - 1.30: not timed" in lines
    assert "met" not in summary.summary_text(replace(journal, card=replace(CARD, stand_in="a test"))).split()


def test_tilesim_fits_the_table_as_it_is_from_the_probed_gpu(tmp_path, cli):
    """The made-up card is an h100 whose launches take 5 us, and each case has a failed row."""
    truth, config = tilesim.load_gpu("h100").replace(graph_launch_us=5, boost_mhz=1755), {"tile": "128x128x64"}
    sizes = [(m, n, k) for m in (256, 640) for n in (256, 512) for k in (64, 256, 1024)]
    jobs = [Job("llm", str(size), Problem(*size), (LIBRARY, DEFAULT, variant("atomic"))) for size in sizes]
    journal = Journal(tmp_path, CARD, [*jobs, *(job for job in H100_JOBS if job.suite == "probes")], "")
    journal.outcomes["probes/card/relaunch"] = Outcome("ok", readings={"cta_gap_cycles": 700})
    for job, size in zip(jobs, sizes, strict=True):
        us = tilesim.simulate(gpu=truth, shape=size, **config).time_us
        results = timed(us), timed(us, config, library_us=us), Outcome("hang", "no answer", {"tile": "1x1x1"})
        journal.outcomes |= dict(zip(map(job.key, job.variants), results, strict=True))
    write_outputs(journal)

    probed = tilesim.load_gpu(tmp_path / "gpu.toml")
    assert (probed.cta_gap_cycles, probed.sources["cta_gap_cycles"].kind, probed.boost_mhz) == (700, "measured", 1755)
    for command in summary.next_commands(journal)[:3]:
        words = shlex.split(command)[1:]
        finished = cli("", *(words[:-2] if words[0] == "validate" else words), "--jobs", 1)  # less the slow plots
        assert finished.status == 0, finished.err
    assert tilesim.load_gpu(tmp_path / "fitted.toml").graph_launch_us == pytest.approx(5, rel=0.05)


def test_a_write_that_fails_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write_whole(tmp_path / "record", "old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(Exception, match=r"cannot write .*record: No space left"):
        write_whole(tmp_path / "record", "new")
    assert (tmp_path / "record").read_text() == "old"

"""The campaign from start to end."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tilegemm.bench import outputs
from tilegemm.bench.cases import plan_jobs
from tilegemm.bench.jobs import FAULTS, SMOKE, CampaignError, Card, Job
from tilegemm.bench.journal import DESCRIPTION, LOG, SUMMARY, TABLE, TRACES, Journal, claimed, open_journal, write_whole
from tilegemm.bench.summary import speedups, summary_text
from tilegemm.bench.supervisor import NoWorker, OutOfTime, Supervisor
from tilegemm.bench.worker import RIG

FINE, FAULT, BAD_INPUT, INCOMPLETE = 0, 1, 2, 3
COMPILE_SHARE = 0.3  # of the time, at most
WIND_UP_SHARE = 0.02  # kept back for ending the worker and writing the files
MAX_COMPILERS = 8  # for a few dozen kernels of seconds each, more would only queue for their CUDA contexts
GIB_PER_COMPILER = 5  # of GPU memory: a context, and the largest case's operands

Planner = Callable[[int, Sequence[str]], list[Job]]


@dataclass(frozen=True)
class Settings:
    """`only` names suites, or cases as `suite/name`. `rig` is `module:name`."""

    minutes: float = 8
    variant_s: float = 20
    compilers: int | None = None
    only: Sequence[str] = ()
    planner: Planner = plan_jobs
    rig: str = RIG


def select(jobs: Sequence[Job], only: Sequence[str]) -> list[Job]:
    def matches(job: Job, word: str) -> bool:
        return word in (job.suite, f"{job.suite}/{job.name}")

    for word in only:
        if not any(matches(job, word) for job in jobs):
            suites = ", ".join(dict.fromkeys(job.suite for job in jobs))
            raise CampaignError(f"--only {word!r} names no suite or case; choose from {suites}, or a case in --list")
    return [job for job in jobs if not only or any(matches(job, word) for word in only)]


def run_campaign(folder: Path, settings: Settings, tell: Callable[[str], object]) -> tuple[int, str]:
    """Runs what the folder still lacks. Gives the exit status and the summary."""
    began, budget_s = time.monotonic(), 60 * settings.minutes
    supervisor = Supervisor(settings.rig, folder / LOG, began + (1 - WIND_UP_SHARE) * budget_s, settings.variant_s)

    def log(message: str) -> None:
        tell(f"{time.monotonic() - began:4.0f} s  {message}")

    def report(job: Job) -> None:
        write_outputs(journal)
        log(f"{job.suite}/{job.name}: {_in_brief(journal, job)}")

    def compile_ahead(left: list[Job], card: Card) -> None:
        count = settings.compilers
        if count is None:
            count = min(len(os.sched_getaffinity(0)), card.memory_gib // GIB_PER_COMPILER, MAX_COMPILERS)
        if count:
            missed = supervisor.compile_ahead(left, count, COMPILE_SHARE * budget_s)
            log(f"compiled in {count} processes" + f"; {missed} variants will compile as they run" * bool(missed))

    with claimed(folder):
        try:
            try:
                card = supervisor.start()
            except OutOfTime:
                raise CampaignError(f"the GPU was not ready within --minutes {settings.minutes:g}") from None
            journal = open_journal(folder, card, settings.planner(card.num_sms, card.schedulers))
            jobs = select(journal.jobs, settings.only)
            journal.save()
            left = [replace(job, variants=tuple(journal.pending(job))) for job in jobs]
            if card.stand_in:
                log(f"NOT MEASURED: every figure below comes from {card.stand_in}")
            log(f"{card.name}: {sum(len(job.variants) for job in left)} variants to run, {len(journal.outcomes)} done")
            try:
                supervisor.run(journal, smoke := [job for job in jobs if job.suite == SMOKE], report)
                if _has_fault(journal, smoke):
                    log(f"stopping, since every variant would fail as the {SMOKE} launch did; --only can leave it out")
                else:
                    compile_ahead([job for job in left if job.suite != SMOKE], card)
                    supervisor.run(journal, jobs, report)
            except OutOfTime:
                log("out of time; the same command goes on from here")
            except KeyboardInterrupt:
                log("interrupted; the same command goes on from here")
            except NoWorker as error:
                log(f"stopping, since no new worker starts: {error}")
        finally:
            supervisor.stop()
        journal.save()
        write_outputs(journal)
    if _has_fault(journal, jobs):
        return FAULT, summary_text(journal)
    return INCOMPLETE if any(map(journal.pending, jobs)) else FINE, summary_text(journal)


def _has_fault(journal: Journal, jobs: Sequence[Job]) -> bool:
    return any(outcome.status in FAULTS for job, _, outcome in journal.entries() if job in jobs)


def write_outputs(journal: Journal) -> None:
    writers = {
        TABLE: outputs.table_text,
        DESCRIPTION: outputs.description_text,
        TRACES: outputs.traces_text,
        SUMMARY: summary_text,
    }
    for name, text_of in writers.items():
        write_whole(journal.folder / name, text_of(journal))


def _in_brief(journal: Journal, job: Job) -> str:
    ratios = speedups(journal, job)
    statuses = {v.name: outcome.status for v in job.variants if (outcome := journal.outcomes.get(job.key(v)))}
    return ", ".join(
        f"{name} {f'{ratios[name]:.2f}x' if name in ratios else status}" for name, status in statuses.items()
    )

"""Runs jobs in workers under time limits, and records how each variant ended."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path

from tilegemm.bench.jobs import LIBRARY, LOSSES, Begun, CampaignError, Card, Ended, Idle, Job, Lost, Outcome, Variant
from tilegemm.bench.journal import Journal
from tilegemm.bench.worker import Worker

START_PATIENCE_S = 120  # a first import of torch from a cold disk


class OutOfTime(Exception):
    pass


class NoWorker(CampaignError):
    pass


@dataclass
class Supervisor:
    """`deadline` is on the monotonic clock. `variant_s` limits each step of a variant: its check, or one sample."""

    rig: str
    log: Path
    deadline: float
    variant_s: float
    worker: Worker | None = None

    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def start(self) -> Card:
        self.worker = Worker(self.rig, self.log)
        event = self.worker.receive(min(START_PATIENCE_S, self.left_s()))
        if isinstance(event, Card):
            return event
        self.stop()
        assert isinstance(event, Lost)
        raise OutOfTime if self.left_s() <= 0 else NoWorker(event.message)

    def stop(self) -> None:
        if self.worker:
            self.worker.kill()
        self.worker = None

    def run(self, journal: Journal, jobs: Sequence[Job], done: Callable[[Job], object]) -> None:
        """Variants that have cost workers wait for a second pass, so that one broken kernel cannot use up the time."""
        for is_first_pass in (True, False):
            for job in jobs:
                put_off = [v for v in job.variants if is_first_pass and is_suspect(journal, job, v)]
                if wanted := [variant for variant in journal.pending(job) if variant not in put_off]:
                    self._finish(journal, job, wanted)
                    done(job)

    def _finish(self, journal: Journal, job: Job, wanted: list[Variant]) -> None:
        """Tries again without each variant that is lost. A library that has its row runs again, as the baseline."""
        library = journal.outcomes.get(job.key(LIBRARY))
        again = [LIBRARY] if library and library.status == "ok" else []
        while wanted := [variant for variant in journal.pending(job) if variant in wanted]:
            if self._attempt(journal, replace(job, variants=(*again, *wanted))) == LIBRARY:
                again = []
            journal.save()

    def _attempt(self, journal: Journal, job: Job) -> Variant | None:
        """Gives the variant that the worker was lost to, if any."""
        if self.left_s() <= 0:
            raise OutOfTime
        if not self.worker:
            self.start()
        assert self.worker
        self.worker.send(job)
        step = Begun(None, {})
        while not isinstance(event := self.worker.receive(min(self.variant_s, self.left_s())), Idle):
            if isinstance(event, Begun):
                step = event
            elif isinstance(event, Ended):
                journal.outcomes.setdefault(job.key(event.variant), event.outcome)
            elif isinstance(event, Lost):
                is_cut_short = event.status == "hang" and self.left_s() <= 0
                self.stop()
                if is_cut_short:
                    raise OutOfTime
                for variant in [step.variant] if step.variant else job.variants:
                    journal.outcomes.setdefault(job.key(variant), Outcome(event.status, event.message, step.config))
                return step.variant
        return None

    def compile_ahead(self, jobs: Sequence[Job], count: int, patience_s: float) -> int:
        """Fills Triton's cache from `count` processes, and gives the number of variants that they did not get to.

        A failure here is not recorded: the variant meets it again when it runs.
        """
        tasks = deque(
            replace(job, variants=(variant,)) for job in jobs for variant in job.variants if variant != LIBRARY
        )
        deadline = time.monotonic() + min(patience_s, self.left_s())
        started = [Worker(self.rig, self.log, compiles_only=True) for _ in range(min(count, len(tasks)))]
        busy = {worker.pipe: worker for worker in started}
        try:
            while busy and (left_s := deadline - time.monotonic()) > 0:
                if not (ready := wait(list(busy), min(left_s, 2 * self.variant_s))):
                    break
                for worker in [worker for pipe, worker in busy.items() if pipe in ready]:
                    if isinstance(worker.receive(0), Idle) and tasks:
                        worker.send(tasks.popleft())
                    else:
                        del busy[worker.pipe]
        finally:
            for worker in started:
                worker.process.kill()  # all at once: each takes a while to let go of the GPU
            for worker in started:
                worker.kill()
        return len(tasks)


def is_suspect(journal: Journal, job: Job, variant: Variant) -> bool:
    """Whether, on this kind of job, the variant has cost two workers, or has cost one and never worked."""
    past = [
        outcome.status
        for other, same, outcome in journal.entries()
        if same.name == variant.name and other.kind == job.kind
    ]
    return sum(status in LOSSES for status in past) > ("ok" in past)

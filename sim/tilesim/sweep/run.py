"""Works through the cases that the file does not hold yet, and appends each result as it comes."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tilesim.sweep.evaluate import untimed
from tilesim.sweep.grid import Cells
from tilesim.sweep.journal import FAILED, SKIPPED, Journal
from tilesim.sweep.plan import Plan
from tilesim.workers import Progress

MAX_BATCH = 64
POLL_SECONDS = 1.0
DEATHS_ALLOWED = 2  # of workers that ran a case alone; one may have been killed from outside

Finished = tuple[int, list[Cells] | str]  # a batch's ticket, and its first outcomes or how its worker died


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many batches to keep in flight."""

    def submit(self, ticket: int, cases: Sequence[Cells]) -> None: ...

    def finished(self) -> list[Finished]:
        """Waits a moment for batches to end."""

    def close(self) -> None: ...


class Case(NamedTuple):
    idx: int
    cells: Cells
    deaths: int = 0


def run(plan: Plan, journal: Journal, workers: Workers, progress: Progress | None) -> None:
    fresh, tickets = _cases(plan, journal), itertools.count()
    returned, suspects = collections.deque[Case](), collections.deque[Case]()
    flying: dict[int, list[Case]] = {}

    def next_batch(width: int) -> list[Case]:
        if suspects:
            return [suspects.popleft()]
        size = min(MAX_BATCH, max(1, (plan.size - journal.count) // (4 * width)))
        batch = [returned.popleft() for _ in range(min(size, len(returned)))]
        return batch + list(itertools.islice(fresh, size - len(batch)))

    while journal.count < plan.size:
        if progress:
            progress("Sweeping", journal.count, plan.size)
        width = workers.width
        while len(flying) < width and (batch := next_batch(width)):
            flying[ticket := next(tickets)] = batch
            workers.submit(ticket, [case.cells for case in batch])
        for ticket, outcomes in workers.finished() if flying else ():
            batch = flying.pop(ticket)
            if not isinstance(outcomes, str):
                journal.append((case.idx, case.cells | found) for case, found in zip(batch, outcomes, strict=False))
                returned.extend(batch[len(outcomes) :])
            elif len(batch) > 1:
                suspects.extend(batch)
            elif (case := batch[0]).deaths + 1 < DEATHS_ALLOWED:
                suspects.append(case._replace(deaths=case.deaths + 1))
            else:
                journal.append([(case.idx, case.cells | untimed(FAILED, outcomes))])
    if progress:
        progress("Sweeping", plan.size, plan.size)


def _cases(plan: Plan, journal: Journal) -> Iterator[Case]:
    """In strides of the golden ratio. Any stretch is then a fair sample of the whole, and so is its pace."""
    stride = next(step for step in itertools.count(round(0.618 * plan.size)) if math.gcd(step, plan.size) == 1)
    for i in range(plan.size):
        if not journal.has(idx := i * stride % plan.size):
            cells, refusal = plan.case(idx)
            if refusal:
                journal.append([(idx, cells | untimed(SKIPPED, refusal))])
            else:
                yield Case(idx, cells)

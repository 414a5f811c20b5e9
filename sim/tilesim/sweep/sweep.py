"""Works through the cases that a sweep's file does not hold yet, and appends each result as it comes."""

import collections
import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilesim.errors import InputError
from tilesim.files import PathLike, check_input, check_output, is_dash
from tilesim.sweep.cluster import DaskWorkers
from tilesim.sweep.evaluate import Evaluator, untimed
from tilesim.sweep.grid import Cells
from tilesim.sweep.inventory import model_id
from tilesim.sweep.journal import FAILED, OK, SKIPPED, Journal, is_sweep_file, read_rows, write_rows
from tilesim.sweep.plan import Plan
from tilesim.sweep.ranking import Sweep, check_rank_by
from tilesim.sweep.request import read_request
from tilesim.tables.sources import TableSource
from tilesim.workers import Pool, Progress

CASE_SECONDS = 600.0
MAX_BATCH = 64
DEATHS_ALLOWED = 2  # of workers that ran a case alone; one may have been killed from outside


class Interrupted(KeyboardInterrupt):
    """Says where the rows so far are."""


class Unfinished(InputError):
    """The cluster or the disk failed on the way."""


def sweep(
    scenario: PathLike | None = None,
    *,
    table: TableSource | None = None,
    out: PathLike | None = None,
    restart: bool = False,
    rank_by: str = "mean",
    jobs: int | None = None,
    dask: object = None,
    case_seconds: float = CASE_SECONDS,
    where: Mapping[str, object] | None = None,
    decimal: str | None = None,
    skip_bad: bool = False,
    progress: Progress | None = None,
    **parameters: Any,
) -> Sweep:
    """Times every combination of the parameters' values, on one shape or on each row of `table`.

    Any parameter may be a list or a range, and so may a GPU's figures and an MoE layer's parameters.
    Rows go to the CSV file `out` as they come, and the same call goes on where an earlier one stopped. `{id}` in its
    name stands for the sweep's own. `dask` is a Dask client or a scheduler's address. A user's design gets
    `case_seconds` for each case. Cases with no time are counted in the result, with their reasons.
    """
    check_rank_by(rank_by)
    if not 0 < case_seconds <= 1e6:
        raise InputError(f"case_seconds must be above 0 and at most a million, not {case_seconds}")
    if scenario is not None and Path(scenario).suffix.lower() != ".toml" and table is None:
        scenario, table = None, scenario
    if isinstance(table, str | os.PathLike) and is_sweep_file(table):
        raise InputError(f"{table} holds a sweep's results, not shapes; load_sweep or --show reads it")
    request = read_request(None if scenario is None else Path(scenario), table, parameters, where, decimal, skip_bad)
    plan = Plan(request)
    evaluator = Evaluator(plan.inventory, case_seconds)

    with contextlib.ExitStack() as stack:
        kept = None if out is None or is_dash(out) else Path(os.fspath(out).replace("{id}", plan.id[:8]))
        check_output(kept, table, scenario)
        workers = Pool(evaluator.run_some, jobs) if dask is None else DaskWorkers(evaluator, dask)
        stack.callback(workers.close)
        path = kept or Path(stack.enter_context(tempfile.TemporaryDirectory()), "sweep.csv")
        journal = Journal(path, plan.columns, plan.size, model_id(), plan.id)
        stack.enter_context(journal.opened(restart))
        if resumed := journal.count:
            plan.resume_from(next(read_rows(path)))
        try:
            _run(plan, journal, workers, progress)
        except (KeyboardInterrupt, InputError) as error:
            if kept is None:
                raise
            state = f"{kept} holds {journal.count:,} of the {plan.size:,} cases, and the same sweep goes on from there"
            raise (Unfinished(f"{error}\n{state}") if isinstance(error, InputError) else Interrupted(state)) from None
        found = Sweep(read_rows(path), rank_by, kept)
        if out is not None:
            write_rows(kept or Path(out), journal.header, found.text_rows())

    if not found.counts[OK] and found.counts[SKIPPED] == len(found):
        raise InputError("no case can run:\n" + "\n".join(f"{r.count:,} x {r.text}" for r in found.reasons))
    found.about, found.notes = request.about, request.notes + plan.notes
    if resumed:
        found.notes.append(f"{kept} held {resumed:,} of the {plan.size:,} cases already")
    if found.models != [model_id()]:
        found.notes.append(f"rows of {kept} come from another release, whose times may differ; --restart runs all anew")
    return found


def load_sweep(path: PathLike, *, rank_by: str = "mean") -> Sweep:
    """The results in a sweep's file, whether it has ended or not. Nothing is run."""
    check_input(path)
    return Sweep(read_rows(Path(path)), rank_by, Path(path))


class Case(NamedTuple):
    idx: int
    cells: Cells
    deaths: int = 0


def _run(plan: Plan, journal: Journal, workers: Pool[Cells, Cells] | DaskWorkers, progress: Progress | None) -> None:
    fresh, tickets = _cases(plan, journal), itertools.count()
    left_over, to_run_alone = collections.deque[Case](), collections.deque[Case]()
    in_flight: dict[int, list[Case]] = {}

    def next_batch(width: int) -> list[Case]:
        if to_run_alone:
            return [to_run_alone.popleft()]
        size = min(MAX_BATCH, max(1, (plan.size - journal.count) // (4 * width)))
        batch = [left_over.popleft() for _ in range(min(size, len(left_over)))]
        return batch + list(itertools.islice(fresh, size - len(batch)))

    while journal.count < plan.size:
        if progress:
            progress("Sweeping", journal.count, plan.size)
        width = workers.width
        while len(in_flight) < width and (batch := next_batch(width)):
            in_flight[ticket := next(tickets)] = batch
            workers.submit(ticket, [case.cells for case in batch])
        for ticket, outcomes in workers.finished().items() if in_flight else ():
            batch = in_flight.pop(ticket)
            if not isinstance(outcomes, str):
                journal.append((case.idx, case.cells | found) for case, found in zip(batch, outcomes, strict=False))
                left_over.extend(batch[len(outcomes) :])
            elif len(batch) > 1:
                to_run_alone.extend(batch)
            elif (case := batch[0]).deaths + 1 < DEATHS_ALLOWED:
                to_run_alone.append(case._replace(deaths=case.deaths + 1))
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

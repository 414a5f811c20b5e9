"""Sweeps. Any keyword parameter may be a list or a range, and so may a GPU's figures and an MoE layer's parameters."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesim.accuracy.api import PathLike, Progress
from tilesim.errors import InputError, unknown
from tilesim.files import check_output
from tilesim.plotting.figures import finish_figure
from tilesim.sweep.journal import OK, SKIPPED, Journal, is_sweep_file, read_rows, write_rows
from tilesim.sweep.ranking import Sweep, check_rank_by
from tilesim.tables.table import TableSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_KINDS = ("curves", "heatmap", "winners", "ranking")
CASE_SECONDS = 600.0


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

    Rows go to the CSV file `out` as they come, and the same call goes on where an earlier one stopped. `{id}` in its
    name stands for the sweep's own. `dask` is a Dask client or a scheduler's address. A user's design gets
    `case_seconds` for each case. Cases with no time are counted in the result, with their reasons.
    """
    from tilesim.sweep.cluster import DaskWorkers
    from tilesim.sweep.evaluate import Evaluator
    from tilesim.sweep.local import LocalWorkers
    from tilesim.sweep.plan import Plan, model_id
    from tilesim.sweep.request import Reading, read_request
    from tilesim.sweep.run import run

    check_rank_by(rank_by)
    if not 0 < case_seconds <= 1e6:
        raise InputError(f"case_seconds must be above 0 and at most a million, not {case_seconds}")
    if scenario is not None and Path(scenario).suffix.lower() != ".toml" and table is None:
        scenario, table = None, scenario
    if isinstance(table, str | os.PathLike) and is_sweep_file(table):
        raise InputError(f"{table} holds a sweep's results, not shapes; load_sweep or --show reads it")
    reading = Reading(where or {}, decimal, skip_bad)
    request = read_request(None if scenario is None else Path(scenario), table, parameters, reading)
    plan = Plan(request)
    evaluator = Evaluator(plan.inventory, case_seconds)

    with contextlib.ExitStack() as stack:
        kept = None if out is None else Path(os.fspath(out).replace("{id}", plan.id[:8]))
        check_output(kept, table, scenario)
        workers = LocalWorkers(evaluator, jobs) if dask is None else DaskWorkers(evaluator, dask)
        stack.callback(workers.close)
        path = kept or Path(stack.enter_context(tempfile.TemporaryDirectory()), "sweep.csv")
        journal = Journal(path, plan.columns, plan.size, model_id(), plan.id)
        stack.enter_context(journal.opened(restart))
        resumed = journal.count
        try:
            run(plan, journal, workers, progress)
        except (KeyboardInterrupt, InputError) as error:
            if kept is None:
                raise
            state = f"{kept} holds {journal.count:,} of the {plan.size:,} cases, and the same sweep goes on from there"
            raise (Unfinished(f"{error}\n{state}") if isinstance(error, InputError) else Interrupted(state)) from None
        found = Sweep(read_rows(path), rank_by, kept)
        if kept:
            write_rows(kept, journal.header, found.text_rows())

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
    return Sweep(read_rows(Path(path)), rank_by, Path(path))


def check_plot_kind(kind: str | None) -> None:
    if kind not in (None, *PLOT_KINDS):
        raise unknown("kind of plot", str(kind), PLOT_KINDS)


def plot_sweep(
    results: Sweep,
    path: PathLike | None = None,
    *,
    kind: str | None = None,
    x: str | None = None,
    y: str | None = None,
    by: str | None = None,
) -> "Figure":
    """Draws `curves`, a `heatmap`, the `winners` or a `ranking`; by default all that suit the sweep.

    `x` and `y` name the swept parameters to draw along, and `by` the one whose values compete.
    """
    from tilesim.sweep.plot import sweep_figure

    check_plot_kind(kind)
    return finish_figure(sweep_figure(results, kind, x, y, by), path)

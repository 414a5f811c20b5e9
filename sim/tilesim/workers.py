"""Runs one function over many rows, on every core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from tilesim.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str, int, int], object]  # what is being done, how many rows are done, and of how many

MIN_ROWS_PER_JOB = 4
MAX_CHUNK = 8
_work: tuple[Callable[[Any], Any], Sequence[Any]] | None = None


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_jobs(asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InputError(f"jobs must be at least 1, not {asked}")
    return min(asked or count_cores(), count_cores())


def worker_context() -> Any:
    """Forked workers start at once, need no `__main__` guard, and inherit designs that pickle could not carry."""
    return multiprocessing.get_context("fork" if sys.platform == "linux" else None)


def map_rows(
    function: Callable[[T], R], items: Sequence[T], jobs: int | None, progress: Progress | None, what: str
) -> list[R]:
    """The results in order. If a row fails, the first to do so raises here."""
    jobs = min(count_jobs(jobs), len(items) // MIN_ROWS_PER_JOB)
    results: list[R] = []

    def keep(result: R) -> None:
        results.append(result)
        if progress:
            progress(what, len(results), len(items))

    if jobs < 2 or multiprocessing.current_process().daemon:
        for item in items:
            keep(function(item))
        return results
    pool = ProcessPoolExecutor(jobs, worker_context(), initializer=_start, initargs=(function, items))
    try:
        chunk = max(1, min(MAX_CHUNK, len(items) // (8 * jobs)))
        for i, outcome in enumerate(pool.map(_attempt, range(len(items)), chunksize=chunk)):
            keep(outcome[0] if outcome else function(items[i]))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _start(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _work
    _work = function, items
    become_worker()


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interrupt, once
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after their parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _attempt(i: int) -> tuple[Any, ...]:
    """Nothing if the row fails. The parent then runs it itself, and gets the error with all that it holds."""
    assert _work
    try:
        return (_work[0](_work[1][i]),)
    except Exception:
        return ()

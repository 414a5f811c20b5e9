"""Worker processes on this machine, for predicting, calibrating and sweeping on every core."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

from tilesim.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str, int, int], object]  # what is being done, how many rows are done, and of how many

MIN_ROWS_PER_JOB = 4
MAX_ROWS_PER_BATCH = 8
POLL_SECONDS = 1.0


def count_jobs(asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise InputError(f"jobs must be at least 1, not {asked}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(asked or cores, cores)


class Pool(Generic[T, R]):
    """Calls `function` on batches, of which the caller keeps up to `width` in flight.

    Each worker has a pipe of its own and shares no lock, so one that dies takes only its own batch with it.
    """

    def __init__(self, function: Callable[[Sequence[T]], list[R]], jobs: int | None) -> None:
        self.function, self.width = function, count_jobs(jobs)
        self.processes: dict[Connection, BaseProcess] = {}
        self.busy: dict[Connection, int] = {}
        self.done: dict[int, list[R] | str] = {}

    def submit(self, ticket: int, batch: Sequence[T]) -> None:
        if multiprocessing.current_process().daemon:  # which may start no process
            self.done[ticket] = self.function(batch)
            return
        pipe = next((pipe for pipe in self.processes if pipe not in self.busy), None) or self._start()
        self.busy[pipe] = ticket
        with contextlib.suppress(OSError):  # it died while idle, which `finished` finds
            pipe.send(batch)

    def finished(self) -> dict[int, list[R] | str]:
        """Waits a moment for batches to end. Each comes under its ticket, as its results or as how its worker died."""
        done, self.done = self.done, {}
        ready = wait(list(self.busy), POLL_SECONDS) if self.busy else []
        for pipe in [pipe for pipe in self.busy if pipe in ready]:
            ticket = self.busy.pop(pipe)
            try:
                done[ticket] = pipe.recv()
            except (EOFError, OSError):
                done[ticket] = f"its worker died with exit code {self._stop(pipe)}"
        return done

    def close(self) -> None:
        for pipe in list(self.processes):
            self._stop(pipe)

    def _start(self) -> Connection:
        # Forked workers start at once, need no `__main__` guard, and inherit designs that pickle could not carry.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        pipe, theirs = multiprocessing.Pipe()
        self.processes[pipe] = context.Process(target=_serve, args=(self.function, theirs), daemon=True)
        self.processes[pipe].start()
        theirs.close()
        return pipe

    def _stop(self, pipe: Connection) -> int | None:
        process = self.processes.pop(pipe)
        if process.pid is not None:
            process.kill()
            process.join()
        pipe.close()
        return process.exitcode


def _serve(function: Callable[[Any], object], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interrupt, once
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(function(pipe.recv()))


def _end_with_parent() -> None:
    """A worker would otherwise go on for ever after its parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def map_rows(
    function: Callable[[T], R], items: Sequence[T], jobs: int | None, progress: Progress | None, what: str
) -> list[R]:
    """The results in order. This process runs whatever no worker has finished, so the first row to fail raises here,
    with all that its error holds."""
    jobs = max(1, min(count_jobs(jobs), len(items) // MIN_ROWS_PER_JOB))
    size = max(1, min(MAX_ROWS_PER_BATCH, len(items) // (8 * jobs)))
    batches = [range(len(items))[first : first + size] for first in range(0, len(items), size)]
    waiting, done, results = enumerate(batches), dict[int, list[R] | str](), list[R]()
    with contextlib.closing(Pool(functools.partial(_until_failure, function, items), jobs)) as pool:
        for ticket, batch in enumerate(batches):
            while jobs > 1 and ticket not in done:
                for each in itertools.islice(waiting, jobs - len(pool.busy)):
                    pool.submit(*each)
                done |= pool.finished()
            found = done.pop(ticket, [])
            for place, i in enumerate(batch):
                results.append(found[place] if isinstance(found, list) and place < len(found) else function(items[i]))
                if progress:
                    progress(what, len(results), len(items))
    return results


def _until_failure(function: Callable[[T], R], items: Sequence[T], batch: Sequence[int]) -> list[R]:
    results = []
    with contextlib.suppress(Exception):
        for i in batch:
            results.append(function(items[i]))
    return results

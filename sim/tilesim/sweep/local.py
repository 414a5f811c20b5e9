"""Workers on this machine. Each has a pipe of its own, so that one that dies takes only its own batch with it."""

import contextlib
import multiprocessing
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from tilesim.sweep.evaluate import Evaluator
from tilesim.sweep.grid import Cells
from tilesim.sweep.run import POLL_SECONDS, Finished
from tilesim.workers import become_worker, count_jobs, worker_context


class LocalWorkers:
    def __init__(self, evaluator: Evaluator, jobs: int | None) -> None:
        self.evaluator, self.width = evaluator, count_jobs(jobs)
        self.processes: dict[Connection, BaseProcess] = {}
        self.busy: dict[Connection, int] = {}
        self.done: list[Finished] = []

    def submit(self, ticket: int, cases: Sequence[Cells]) -> None:
        if multiprocessing.current_process().daemon:  # which may start no process
            self.done.append((ticket, self.evaluator.run_some(cases)))
            return
        pipe = next((pipe for pipe in self.processes if pipe not in self.busy), None) or self._start()
        self.busy[pipe] = ticket
        with contextlib.suppress(OSError):  # it died while idle, which `finished` finds
            pipe.send(cases)

    def finished(self) -> list[Finished]:
        done, self.done = self.done, []
        ready = wait(list(self.busy), POLL_SECONDS) if self.busy else []
        for pipe in [pipe for pipe in self.busy if pipe in ready]:
            ticket = self.busy.pop(pipe)
            try:
                done.append((ticket, pipe.recv()))
            except (EOFError, OSError):
                done.append((ticket, f"its worker died with exit code {self._stop(pipe)}"))
        return done

    def close(self) -> None:
        for pipe in list(self.processes):
            self._stop(pipe)

    def _start(self) -> Connection:
        context = worker_context()
        pipe, theirs = multiprocessing.Pipe()
        self.processes[pipe] = context.Process(target=_serve, args=(self.evaluator, theirs), daemon=True)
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


def _serve(evaluator: Evaluator, pipe: Connection) -> None:
    become_worker()
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(evaluator.run_some(pipe.recv()))

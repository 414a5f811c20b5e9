"""A process that uses the GPU for the supervisor.

Nothing inside a process can interrupt a hung kernel or clear a CUDA fault. Ending the process does both, since the
driver then destroys its context, and that leaves the GPU's settings and its other users alone.
"""

import contextlib
import gc
import multiprocessing
import os
import pkgutil
import signal
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from tilegemm.bench.jobs import Begun, CampaignError, Card, Ended, Idle, Job, Lost

RIG = "tilegemm.bench.rig:Rig"
EXIT_PATIENCE_S = 10
MAX_MESSAGE = 300
# Forked from a server that has imported these, a worker starts seconds sooner. None of them may initialise CUDA.
PRELOADED = ["torch", "triton"]

Event = Card | Begun | Ended | Idle | Lost


class Worker:
    """It first sends its `Card`. Then it answers each job with events, the last of which is `Idle` or `Lost`.

    One that `compiles_only` launches nothing, and sends `Idle` in place of its card.
    """

    def __init__(self, rig: str, log: Path, compiles_only: bool = False) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, rig, log, compiles_only), daemon=True)
        self.process.start()
        far_end.close()

    def send(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # `receive` will say that it has died
            self.pipe.send(job)

    def receive(self, patience_s: float) -> Event:
        try:
            if not self.pipe.poll(max(0, patience_s)):
                return Lost("hang", f"no answer within {patience_s:.3g} s")
            event: Event = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(EXIT_PATIENCE_S)
            code = self.process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            return Lost("crash", f"the worker died: {cause}")
        return event

    def kill(self) -> None:
        """Waits for it to go, since until then its kernel may still share the GPU with the next worker's."""
        self.process.kill()
        self.process.join(EXIT_PATIENCE_S)
        self.pipe.close()


def _serve(pipe: Connection, rig: str, log: Path, compiles_only: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides what an interrupt ends
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    try:
        from tilegemm.bench import measure, precompile

        gpu = pkgutil.resolve_name(rig)()
        if compiles_only:
            precompile.suppress_launches()
        else:
            measure.load_libraries(gpu)
        pipe.send(Idle() if compiles_only else gpu.describe())
        gc.freeze()  # makes each collection below quick
        while True:
            job = pipe.recv()
            if compiles_only:
                precompile.compile_job(job, gpu)
            else:
                for event in measure.run_job(job, gpu):
                    pipe.send(event)
                gc.collect()  # now, since destroying a graph in the middle of a later capture would break that
            pipe.send(Idle())
    except CampaignError as error:
        pipe.send(Lost("error", str(error)))
    except Exception as error:
        traceback.print_exc()
        pipe.send(Lost("error", _in_one_line(error)))
    os._exit(1)  # an orderly exit would wait for a GPU that may never answer


def _end_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os._exit(1)


def _in_one_line(error: Exception) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= MAX_MESSAGE else f"{text[: MAX_MESSAGE // 2]} ... {text[-MAX_MESSAGE // 2 :]}"

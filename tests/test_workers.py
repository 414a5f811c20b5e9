"""The pool's promises. Sweeps rely on them too: see sweep/test_resume.py."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest

from tilesim import workers
from tilesim.workers import Pool, map_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and POSIX signals")

ENDLESS = """
import os, signal, time
from tilesim import workers

def row(item):
    os.write(1, b"working\\n")
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
workers.count_jobs = lambda asked: asked
workers.map_rows(row, range(8), 2, None, "")
"""


@pytest.fixture(autouse=True)
def enough_cores(monkeypatch):
    monkeypatch.setattr(workers, "count_jobs", lambda asked: asked)


def test_rows_come_in_order_from_other_processes_with_no_need_to_pickle_the_work():
    lock, reported = threading.Lock(), []
    items = [(i, lock) for i in range(101)]
    results = map_rows(lambda item: (item[0], os.getpid()), items, 2, lambda *said: reported.append(said), "Rows")
    assert [i for i, _ in results] == list(range(101))
    assert len({pid for _, pid in results} - {os.getpid()}) == 2
    assert reported == [("Rows", done, 101) for done in range(1, 102)]
    assert not multiprocessing.active_children()


def test_the_first_row_to_fail_raises_with_all_that_its_error_holds():
    lock = threading.Lock()

    def row(i):
        if i in (21, 22, 70):
            raise KeyError(i, lock)

    with pytest.raises(KeyError) as caught:
        map_rows(row, range(100), 2, None, "")
    assert caught.value.args == (21, lock) and caught.traceback[-1].name == "row"


def test_a_worker_that_dies_takes_only_its_own_batch():
    def doubled(batch):
        if 13 in batch:
            os.kill(os.getpid(), signal.SIGKILL)
        return [2 * i for i in batch]

    done = {}
    with contextlib.closing(Pool(doubled, 2)) as pool:
        for batches in ({0: [12, 13], 1: [1, 2]}, {2: [3], 3: [4]}):
            for ticket, batch in batches.items():
                pool.submit(ticket, batch)
            while pool.busy:
                done |= pool.finished()
    assert done == {0: "its worker died with exit code -9", 1: [2, 4], 2: [6], 3: [8]}


def test_the_rows_of_a_killed_worker_are_not_lost():
    parent = os.getpid()

    def row(i):
        if i == 13 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return i

    assert map_rows(row, range(100), 2, None, "") == list(range(100))


def test_a_daemon_process_runs_the_rows_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert map_rows(lambda _: os.getpid(), range(20), 2, None, "") == [os.getpid()] * 20


@pytest.mark.parametrize(("ending", "reports"), [("kill the parent", 0), ("Ctrl-C", 1)])
def test_workers_end_with_their_parent(ending, reports):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], **pipes, text=True, start_new_session=True) as parent:
        try:
            assert [parent.stdout.readline() for _ in range(2)] == ["working\n"] * 2
            os.killpg(parent.pid, signal.SIGINT) if ending == "Ctrl-C" else parent.kill()
            _, said = parent.communicate(timeout=30)  # the pipes close only when the last worker has ended
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert said.count("KeyboardInterrupt") == reports

"""Workers of a Dask cluster. They need the same tilesim, and no shared disk."""

import contextlib
import pickle
import threading
from collections.abc import Sequence
from typing import Any

from tilesim.errors import InputError
from tilesim.sweep.evaluate import Evaluator
from tilesim.sweep.grid import Cells
from tilesim.sweep.inventory import model_id
from tilesim.workers import POLL_SECONDS

CONNECT_SECONDS = 10
BATCHES_PER_THREAD = 2  # one runs while the next travels


class DaskWorkers:
    """Used as a `Pool` is. `cluster` is a scheduler's address, a cluster object, or a client, which is left open."""

    def __init__(self, evaluator: Evaluator, cluster: object) -> None:
        try:
            import distributed
            from distributed.protocol.pickle import dumps  # which carries a notebook's classes too
        except ImportError:
            raise InputError("a sweep on Dask needs the extra: pip install '.[dask]' in a checkout") from None
        self.dask, self.packed = distributed, dumps(evaluator)
        self.owns_client = not isinstance(cluster, distributed.Client)
        self.client: Any = cluster
        self.tickets: dict[Any, int] = {}
        self.batch_ended = threading.Event()
        if self.owns_client:
            try:
                self.client = distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"cannot reach the Dask scheduler {cluster}: {error}") from None

    @property
    def width(self) -> int:
        """Follows the cluster as it grows and shrinks."""
        try:
            return BATCHES_PER_THREAD * max(1, sum(self.client.nthreads().values()))
        except Exception as error:
            raise _lost(error) from None

    def submit(self, ticket: int, cases: Sequence[Cells]) -> None:
        def task(packed: bytes, model: str, cases: bytes) -> list[Cells]:
            # It travels by value, so that a worker with no tilesim fails in the task, where the error comes back.
            from tilesim.sweep.evaluate import run_packed

            return run_packed(packed, model, cases)

        try:
            future = self.client.submit(task, self.packed, model_id(), pickle.dumps(list(cases)), pure=False)
        except Exception as error:
            raise _lost(error) from None
        self.tickets[future] = ticket
        future.add_done_callback(lambda _: self.batch_ended.set())

    def finished(self) -> dict[int, list[Cells] | str]:
        self.batch_ended.wait(POLL_SECONDS)
        self.batch_ended.clear()
        done = {}
        for future in [future for future in self.tickets if future.done()]:
            try:
                outcomes = future.result(POLL_SECONDS)
            except TimeoutError:  # its worker died with the result, and Dask runs it again
                continue
            except self.dask.KilledWorker:
                outcomes = "its workers died, one after another"
            except ImportError as error:
                raise InputError(f"a Dask worker lacks a package; install tilesim and it there: {error}") from None
            except InputError:
                raise
            except Exception as error:
                raise _lost(error) from None
            done[self.tickets.pop(future)] = outcomes
        return done

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be gone
            self.client.cancel(list(self.tickets))
        if self.owns_client:
            self.client.close()


def _lost(error: Exception) -> InputError:
    return InputError(f"the Dask cluster failed: {type(error).__name__}: {error}")

"""Running cases, on whichever worker. Whatever goes wrong in one becomes its outcome."""

import contextlib
import ctypes
import functools
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilesim.designs.build import resolve
from tilesim.errors import DesignError, InputError
from tilesim.gpus import Gpu
from tilesim.machine.violation import Violation
from tilesim.run.measured_regimes import never_measured
from tilesim.run.simulate import simulate
from tilesim.sweep.grid import Cells
from tilesim.sweep.inventory import Inventory, model_id
from tilesim.sweep.journal import FAILED, OK, RESULTS, SKIPPED, USED, VIOLATION
from tilesim.sweep.names import GPU_FIGURES, text_of
from tilesim.work.options import Options, parse_options

BATCH_SECONDS = 0.5
MAX_REASON = 400


class OutOfTime(BaseException):
    """Not an `Exception`, so that a design's own handlers let it through."""


def untimed(status: str, reason: str) -> Cells:
    return {"status": status, "reason": " ".join(reason.split())[:MAX_REASON]}


@dataclass(frozen=True)
class Evaluator:
    inventory: Inventory
    case_seconds: float

    def run_some(self, cases: Sequence[Cells]) -> list[Cells]:
        """The outcomes of the first few: it stops early, so that results reach the file soon and cores stay even."""
        outcomes, deadline = [], time.monotonic() + BATCH_SECONDS
        for cells in cases:
            outcomes.append(self._outcome(cells))
            if time.monotonic() > deadline:
                break
        return outcomes

    def _outcome(self, cells: Cells) -> Cells:
        is_own = any(cells.get(name) in self.inventory.designs for name in ("scheduler", "pipeline"))
        try:
            with _time_limit(self.case_seconds) if is_own else contextlib.nullcontext():
                return self._timed(cells)
        except OutOfTime:
            status, reason = FAILED, f"it took over {self.case_seconds:g} s; --case-seconds allows more"
        except Violation as violation:
            status, reason = VIOLATION, f"{violation.kind}: {violation.message}"
        except InputError as error:
            status, reason = FAILED if isinstance(error, DesignError) else SKIPPED, str(error)
        except (Exception, SystemExit) as error:
            status, reason = FAILED, f"{type(error).__name__}: {error}"
        return untimed(status, self.inventory.with_own_paths(reason))

    def _timed(self, cells: Cells) -> Cells:
        given: dict[str, object] = {name: value for name, value in cells.items() if name in Options.model_fields}
        given |= {name: self.inventory.design(cells[name]) for name in ("scheduler", "pipeline") if name in cells}
        gpu = self._gpu(cells)
        given["gpu"] = gpu
        result = simulate(recipe := resolve(parse_options(given)))
        used = result.config | {"clock_mhz": result.clock_mhz, "detail": result.detail}
        found = {name: getattr(result, name) for name in RESULTS} | {f"used_{name}": used.get(name) for name in USED}
        found |= {"status": OK, "model_error_percent": None if never_measured(recipe) else gpu.error_percent or None}
        return {name: f"{v:.9g}" if isinstance(v, float) else text_of(name, v) for name, v in found.items()}

    def _gpu(self, cells: Cells) -> Gpu:
        gpu = self.inventory.gpu(cells["gpu"])
        figures = {
            name: cells[name].split() if name == "gpc_sms" else cells[name] for name in GPU_FIGURES if name in cells
        }
        return gpu.replace(**figures) if figures else gpu


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Stops a user's design in any thread. The machine's own watchdog needs the main one, which Dask keeps."""
    thread = ctypes.c_ulong(threading.get_ident())
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, ctypes.py_object(OutOfTime)))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def run_packed(packed: bytes, model: str, cases: bytes) -> list[Cells]:
    """What a Dask worker runs: a pickled evaluator on pickled cases."""
    if model != model_id():
        raise InputError("a Dask worker has another release of tilesim, whose times would differ; install this one")
    return _unpacked(packed).run_some(pickle.loads(cases))


@functools.lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Evaluator:
    evaluator: Evaluator = pickle.loads(packed)
    return evaluator

"""A cycle-level simulator and checker for GPU GEMM tile schedulers. Designs are written with `tilesim.designs`."""

import importlib
from typing import TYPE_CHECKING

# `check`, `layer` and `sweep` name packages too. Python binds a package's name when it first loads it, so they are
# loaded here, where the functions then take those names for good.
from tilesim.accuracy.results import Calibration, Predictions, Validation
from tilesim.autotune.perf_model import perf_model
from tilesim.check.check import check, replay
from tilesim.check.replay import save_replay
from tilesim.compiled.device.session import SimulatedGpu, simulated_gpu
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.layer.layer import layer
from tilesim.layer.results import LayerTable
from tilesim.machine.violation import Violation
from tilesim.results.check import CheckResult
from tilesim.results.run import Result
from tilesim.run.measured import MeasuredPair, compare_measured
from tilesim.run.perfetto import write_trace
from tilesim.run.scenarios import Comparison, chain, compare, simulate
from tilesim.sweep.ranking import Sweep
from tilesim.sweep.sweep import load_sweep, sweep

# These need NumPy, SciPy or matplotlib, so each is imported when it is first used.
_ON_DEMAND = {
    "calibrate": "accuracy.calibrate",
    "plot": "run.timeline_plot",
    "plot_measured": "run.measured_plot",
    "plot_sweep": "sweep.plot",
    "plot_validation": "accuracy.plot",
    "plot_violation": "check.plot",
    "predict": "accuracy.predict",
    "validate": "accuracy.validate",
    "write_report": "accuracy.page",
}

if TYPE_CHECKING:
    from tilesim.accuracy.calibrate import calibrate
    from tilesim.accuracy.page import write_report
    from tilesim.accuracy.plot import plot_validation
    from tilesim.accuracy.predict import predict
    from tilesim.accuracy.validate import validate
    from tilesim.check.plot import plot_violation
    from tilesim.run.measured_plot import plot_measured
    from tilesim.run.timeline_plot import plot
    from tilesim.sweep.plot import plot_sweep
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'tilesim' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tilesim.{_ON_DEMAND[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_DEMAND]


__all__ = [
    "GPU_NAMES",
    "Calibration",
    "CheckResult",
    "Comparison",
    "DesignError",
    "Gpu",
    "InputError",
    "LayerTable",
    "MeasuredPair",
    "NotApplicable",
    "Predictions",
    "Result",
    "SimulatedGpu",
    "Sweep",
    "Validation",
    "Violation",
    "calibrate",
    "chain",
    "check",
    "compare",
    "compare_measured",
    "layer",
    "load_gpu",
    "load_sweep",
    "perf_model",
    "plot",
    "plot_measured",
    "plot_sweep",
    "plot_validation",
    "plot_violation",
    "predict",
    "replay",
    "save_replay",
    "simulate",
    "simulated_gpu",
    "sweep",
    "validate",
    "write_report",
    "write_trace",
]

"""A cycle-level simulator and checker for GPU GEMM tile schedulers. Designs are written with `tilesim.designs`."""

from tilesim.accuracy.api import (
    Calibration,
    Predictions,
    Validation,
    calibrate,
    plot_validation,
    predict,
    validate,
    write_report,
)
from tilesim.autotune.api import perf_model
from tilesim.check.api import check, plot_violation, replay, save_replay
from tilesim.compiled.device.session import SimulatedGpu, simulated_gpu
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.machine.violation import Violation
from tilesim.results.check import CheckResult
from tilesim.results.run import Comparison, Result
from tilesim.run.api import compare, plot, simulate, write_trace
from tilesim.run.measured import MeasuredPair, compare_measured, plot_measured
from tilesim.sweep.ranking import Sweep
from tilesim.sweep.sweep import load_sweep, plot_sweep, sweep

__all__ = [
    "GPU_NAMES",
    "Calibration",
    "CheckResult",
    "Comparison",
    "DesignError",
    "Gpu",
    "InputError",
    "MeasuredPair",
    "NotApplicable",
    "Predictions",
    "Result",
    "SimulatedGpu",
    "Sweep",
    "Validation",
    "Violation",
    "calibrate",
    "check",
    "compare",
    "compare_measured",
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

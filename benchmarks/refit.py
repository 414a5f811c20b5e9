"""Fits the shipped GPU descriptions again, from the starting values below, and rewrites their fitted figures.

Usage: python benchmarks/refit.py MEASUREMENTS [GPU...]. MEASUREMENTS is the folder of docs/validation.md's tables.
`git diff sim/tilesim/gpus` then shows whether anything moved. benchmarks/accuracy.py scores the result.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import tilesim
from tilesim.accuracy.fit import Objective, likeliest
from tilesim.accuracy.fitting import MAX_ROWS, Fitting, Settings, rounded
from tilesim.accuracy.measured import measured_rows, sample_of, split
from tilesim.accuracy.predict import read_rows
from tilesim.gpus import Source, files

FOLDER = Path(files.__file__).parent
SETTINGS = Settings(constants=None, holds_out=True, sample=120, seed=0, jobs=None, progress=None)
MARK = "# benchmarks/refit.py writes the figures below."

# Round starting values. The closed form has kinks, so a start far from these may end in another minimum.
COMMON = {
    "graph_launch_us": 1.0,
    "graph_replay_us": 2,
    "dram_efficiency": 0.85,
    "dram_stall": 0.8,
    "clock_sag": 0.3,
    "sag_onset": 0.4,
    "sustained_sag": 0.15,
    "dram_extra_cycles": 400,
    "dram_queue_cycles": 700,
    "l2_write_cost": 4,
    "reduce_kernel_cycles": 5000,
}
HOPPER = COMMON | {
    "mma_instruction_cycles": 45,
    "smem_fill_share": 0.6,
    "intake_bytes_per_cycle": 70,
    "l2_hit_mb": 23,
    "l2_multicast_cost": 0.7,
}
H100 = HOPPER | {
    "stream_launch_us": 4,
    "workspace_clear_us": 2.5,
    "fence_cycles": 1000,
    "l2_atomic_cost": 2,
    "flush_dirty_mb": 30,
    "copy_bytes_per_cycle": 75,
    "copy_request_cycles": 1.6,
    "copy_issue_cycles": 3,
    "sync_issue_cycles": 8,
}
HBM2E = {"stream_launch_us": 4, "dram_efficiency": 0.95, "clock_sag": 0.4, "sag_onset": 0.4}
BLACKWELL = COMMON | {
    "dram_power": 0.3,
    "dram_extra_cycles": 900,
    "mma_instruction_cycles": 32,
    "drain_elements_per_cycle": 12,
    "store_bytes_per_cycle": 32,
    "l2_bytes_per_cycle": 15000,
    "l2_hit_mb": 45,
    "reduce_bytes_per_cycle": 1200,
    "cluster_setup_cycles": 400,
}
# Only the mainloop table shows these two well, so b200's siblings inherit them.
B200 = BLACKWELL | {"load_latency_cycles": 400, "mma_issue_cycles": 112}
GB300 = {"cta_gap_cycles": 2500, "clc_interval_cycles": 1.5, "clock_sag": 0.45}

# The GPUs of one fit, each with its tables and its own constants. A later one inherits the others from the first.
FITS = {
    "h100": {
        "h100": (["library_gemm", "h100_schedulers"], H100),
        "h100-hbm2e": (["h100_triton", "h100_triton_cublas"], HBM2E),
    },
    "h200": {"h200": (["library_gemm"], HOPPER)},
    "b200": {"b200": (["library_gemm", "b200_mainloop"], B200)},
    "gb200": {"gb200": (["library_gemm", "gb200_clc_vs_static"], BLACKWELL)},
    "gb300": {"gb300": (["gb300_clc_padding"], GB300)},
}


class Joint(Objective):
    """The misfit of several GPUs together. A constant is named `GPU:NAME`."""

    def __init__(self, fittings: Mapping[str, Fitting]) -> None:
        self.fittings, self.base = fittings, next(iter(fittings.values())).base

    def of(self, gpu: str, values: Mapping[str, float]) -> dict[str, float]:
        owners = (self.base.name, gpu)
        return {key.partition(":")[2]: value for key, value in values.items() if key.partition(":")[0] in owners}

    def bounds(self, name):
        return super().bounds(name.partition(":")[2])

    def start(self, name, values):
        gpu, _, key = name.partition(":")
        return float(np.clip(values.get(name, getattr(self.fittings[gpu].base, key)), *self.bounds(name)))

    def misfit(self, values, plans=None):
        parts = self.fittings.items()
        return np.concatenate([f.objective.misfit(self.of(gpu, values), plans and plans[gpu]) for gpu, f in parts])

    def winners(self, values):
        return {gpu: fitting.objective.winners(self.of(gpu, values)) for gpu, fitting in self.fittings.items()}


def fitting_of(measurements: Path, name: str, tables: list[str], starts: Mapping[str, float]) -> Fitting:
    gpu = tilesim.load_gpu(name).replace(**starts)
    read = (read_rows(measurements / f"{table}.csv", None, None, {"gpu": gpu}, one_gpu=True) for table in tables)
    rows = (split(measured_rows(table, None, None, False)[0])[0] for table in read)
    return Fitting(gpu, [sample_of(fitted, MAX_ROWS, SETTINGS.seed) for fitted in rows], SETTINGS)


def refit(measurements: Path, name: str) -> None:
    files.forget_shipped()  # its base may just have been rewritten
    gpus = FITS[name]
    joint = Joint(
        {gpu: fitting_of(measurements, gpu, tables, gpus[name][1] | own) for gpu, (tables, own) in gpus.items()}
    )
    names = [f"{gpu}:{key}" for gpu, (_, own) in gpus.items() for key in own]
    values = likeliest(joint, names, {})
    for step in ("rank", "rank", "correct", "correct"):
        for gpu, fitting in joint.fittings.items():
            if step == "rank":
                fitting.objective.plans = fitting.rank(joint.of(gpu, values))
            else:
                fitting.objective.corrections = fitting.corrections(joint.of(gpu, values))
        values = likeliest(joint, names, values)
    for gpu, fitting in joint.fittings.items():
        seen = [table for each in (gpus if gpu == name else [gpu]) for table in gpus[each][0]]
        write(gpu, {key: joint.of(gpu, values)[key] for key in gpus[gpu][1]}, seen)
        objective = fitting.objective
        errors = objective.times_us(joint.of(gpu, values)) * objective.corrections / objective.measured_us - 1
        means = (
            np.abs(part).mean() for part in np.split(errors, np.cumsum([len(rows) for rows in fitting.tables])[:-1])
        )
        print(gpu, "in-sample:", *(f"{table} {mean:.1%}" for table, mean in zip(gpus[gpu][0], means, strict=True)))
    at_bounds = [key for key in names if not 1.01 * joint.bounds(key)[0] < values[key] < joint.bounds(key)[1] / 1.01]
    print("at a bound:", *at_bounds or ["none"], flush=True)


def write(name: str, values: Mapping[str, float], tables: list[str]) -> None:
    source, path = Source(kind="fitted", source=", ".join(f"{table}.csv" for table in tables)), FOLDER / f"{name}.toml"
    gpu = (
        tilesim.load_gpu(name).replace(**rounded(values)).model_copy(update={"sources": dict.fromkeys(values, source)})
    )
    head, _, tail = path.read_text().partition(MARK)
    kept = [line for line in head.splitlines() if re.match(r"\w*", line)[0] not in values]
    stated = [line for line in tail.splitlines() if line.startswith("error_percent")]
    path.write_text("\n".join([*kept, MARK, *(files.figure_line(gpu, key) for key in values), *stated]) + "\n")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(FITS):
        sys.exit(__doc__)
    for gpu in sys.argv[2:] or FITS:
        refit(Path(sys.argv[1]), gpu)

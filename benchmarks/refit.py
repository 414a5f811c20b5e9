"""Fits the shipped GPU descriptions again, from the starting values below, and rewrites their fitted figures.

Usage: python benchmarks/refit.py MEASUREMENTS [GPU...]. MEASUREMENTS is the folder of docs/validation.md's tables.
`git diff sim/tilesim/gpus` then shows whether anything moved.
"""

import re
import sys
from pathlib import Path

import tilesim
from tilesim.cli.output import stdout
from tilesim.gpus import Source, files
from tilesim.report.accuracy_tables import show_calibration

FOLDER = Path(files.__file__).parent
SAMPLE = 150

# Published figures where there are any (docs/gpus.md), and otherwise round guesses.
COMMON = {
    "graph_launch_us": 1.3,
    "dram_efficiency": 0.9,
    "clock_sag": 0.3,
    "sag_onset": 0.5,
    "dram_power": 0.5,
    "sustained_sag": 0.15,
    "dram_extra_cycles": 374,
    "drain_elements_per_cycle": 24,
    "mma_instruction_cycles": 32,
    "smem_fill_share": 0.5,
    "l2_write_cost": 2,
    "reduce_kernel_cycles": 4000,
}
HOPPER = COMMON | {
    "stream_launch_us": 2.1,
    "intake_bytes_per_cycle": 64,
    "store_bytes_per_cycle": 48,
    "l2_hit_mb": 25,
    "l2_bytes_per_cycle": 6150,
    "workspace_clear_us": 2.1,
    "atomic_cycles": 555,
}
BLACKWELL = COMMON | {
    "load_latency_cycles": 506,
    "tma_request_cycles": 1.5,
    "tma_issue_cycles": 30,
    "mma_issue_cycles": 172,
    "l2_bytes_per_cycle": 9650,
    "reduce_bytes_per_cycle": 2000,
}
# What the library's kernels cannot show, or only a table that isolates it shows well, a sibling inherits.
INHERITED = {
    "stream_launch_us",
    "workspace_clear_us",
    "atomic_cycles",
    "tma_request_cycles",
    "tma_issue_cycles",
    "mma_issue_cycles",
}
H200 = {name: value for name, value in HOPPER.items() if name not in INHERITED}

# For each GPU: its tables, the GPU that it starts from, its starting values, and the constants to fit.
FITS = {
    "h100": (["library_gemm", "h100_schedulers"], "h100", HOPPER, list(HOPPER)),
    "h200": (["library_gemm"], "h100", H200, list(H200)),
    "b200": (["library_gemm", "b200_mainloop"], "b200", BLACKWELL, list(BLACKWELL)),
    "gb200": (["library_gemm"], "b200", {}, [name for name in BLACKWELL if name not in INHERITED]),
    "gb300": (["gb300_clc_padding"], "b200", {}, ["cta_gap_cycles", "clc_interval_cycles", "clock_sag"]),
}


def refit(measurements: Path, name: str) -> None:
    tables, parent, starts, constants = FITS[name]
    path = FOLDER / f"{name}.toml"
    files.forget_shipped()  # its parent may just have been rewritten
    inherited, results = tilesim.load_gpu(parent), [*constants, "error_percent"]
    values = {key: getattr(inherited, key) for key in results} | starts
    guess = Source(kind="guess", source="the tables do not determine it")
    sources = {key: inherited.sources[key] for key in results if key in inherited.sources}
    base = tilesim.load_gpu(name)
    base = base.replace(**values).model_copy(update={"sources": base.sources | sources | dict.fromkeys(starts, guess)})

    paths = [measurements / f"{table}.csv" for table in tables]
    calibration = tilesim.calibrate(*paths, gpu=base, fit=constants, sample=SAMPLE)
    print(f"\n{name}")
    show_calibration(stdout(), calibration)

    own = [*starts, *(constant.name for constant in calibration.fitted)]
    own += ["error_percent"] * any(score.is_held_out for score in calibration.scores)
    lines = [files.figure_line(calibration.gpu, key) for key in results if key in own]
    kept = [line for line in path.read_text().splitlines() if re.match(r"\w*", line)[0] not in results]
    path.write_text("\n".join(kept).rstrip() + "\n" + "\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(FITS):
        sys.exit(__doc__)
    for gpu in sys.argv[2:] or FITS:
        refit(Path(sys.argv[1]), gpu)

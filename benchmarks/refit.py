"""Fits the shipped GPU descriptions again, from the starting values below, and rewrites their fitted figures.

Usage: python benchmarks/refit.py MEASUREMENTS [GPU...]. MEASUREMENTS is the folder of docs/validation.md's tables.
`git diff sim/tilesim/gpus` then shows whether anything moved.
"""

import re
import sys
from pathlib import Path

import tilesim
from tilesim.accuracy.tables import show_calibration
from tilesim.cli.output import stdout
from tilesim.gpus import Source, files

FOLDER = Path(files.__file__).parent
SAMPLE = 150

# Round starting values. The closed form has kinks, so a start far from these may end in another minimum.
COMMON = {
    "graph_launch_us": 1.0,
    "graph_replay_us": 2,
    "dram_efficiency": 0.85,
    "dram_stall": 0.8,
    "clock_sag": 0.3,
    "sag_onset": 0.4,
    "sustained_sag": 0.15,
    "dram_extra_cycles": 600,
    "drain_elements_per_cycle": 16,
    "mma_instruction_cycles": 32,
    "l2_write_cost": 3,
    "reduce_kernel_cycles": 5000,
}
HOPPER = COMMON | {
    "mma_instruction_cycles": 48,
    "smem_fill_share": 0.5,
    "intake_bytes_per_cycle": 80,
    "store_bytes_per_cycle": 48,
    "l2_hit_mb": 25,
}
H200 = HOPPER | {"l2_bytes_per_cycle": 5000}
# h100 keeps its L2 bandwidth: left free, that falls below what a microbenchmark has reached.
H100 = HOPPER | {
    "drain_elements_per_cycle": 64,
    "store_bytes_per_cycle": 96,
    "stream_launch_us": 4,
    "workspace_clear_us": 2,
    "fence_cycles": 500,
}
BLACKWELL = COMMON | {"dram_power": 0.3, "l2_bytes_per_cycle": 16000, "reduce_bytes_per_cycle": 1500}
# Only the mainloop table shows these three well, so b200's siblings inherit them.
B200 = BLACKWELL | {"load_latency_cycles": 400, "mma_issue_cycles": 112, "idle_sag": 0.5}
GB200 = [*BLACKWELL, "l2_hit_mb", "cluster_setup_cycles"]

# For each GPU: its tables, the GPU that it starts from, its starting values, and the constants to fit.
FITS = {
    "h100": (["library_gemm", "h100_schedulers"], "h100", H100, list(H100)),
    "h200": (["library_gemm"], "h100", H200, list(H200)),
    "b200": (["library_gemm", "b200_mainloop"], "b200", B200, list(B200)),
    "gb200": (["library_gemm"], "b200", {}, GB200),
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

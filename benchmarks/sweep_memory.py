"""Peak memory of `tilesim sweep`, with its report, as the cases grow tenfold. They run at `estimate` detail.

Usage: python benchmarks/sweep_memory.py
"""

import os
import subprocess
import sys
import tempfile

CONFIGS = "--tile common --scheduler per-tile,static,atomic,split-k,stream-k --stages 2:6 --swizzle 1:16:x2"
SWEEPS = {
    "10 shapes x 1,000 configurations": f"--m 512:5120:512 --n 4096 --k 4096 {CONFIGS}",
    "100 shapes x 1,000 configurations": f"--m 512:5120:512 --n 512:5120:512 --k 4096 {CONFIGS}",
    "100,000 shapes": "--m 64:6400:64 --n 64:6400:64 --k 512:5120:512",
}

if __name__ == "__main__":
    for name, flags in SWEEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "tilesim", "sweep", "--detail", "estimate", *flags.split()]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            print(f"{name}: largest process {megabytes:.0f} MB, {usage.ru_utime:.0f} CPU s, exit status {status}")

"""How fast compiled kernels run, in CPU time as a multiple of the yardstick's, compilation aside."""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
import triton
import yardstick

import tilesim

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "scenarios/triton")]
import persistent_gemm  # noqa: E402

from ttgir.kernels import blackwell, hopper, plain  # noqa: E402

REPEATS = 3
CASES = {"512^3 run and checked": (512, {"check": True}), "4096^3 timed": (4096, {"arithmetic": False})}
LARGE = {"tile": (128, 256, 64), "stages": 3}
KERNELS = [
    ("h100", "Gluon, 128x256x64", partial(hopper.static, **LARGE, workers=132, warps=8)),
    ("b200", "Gluon, 128x256x64", partial(blackwell.static, **LARGE, workers=148)),
    ("h100", "Gluon, 128x128x64", partial(hopper.static, tile=(128, 128, 64), stages=4, workers=132)),
    ("h100", "tl descriptors, 128x256x64", lambda a, b, _: persistent_gemm.matmul(a, b)),
    ("b200", "tl specialised, 128x256x64", lambda a, b, _: persistent_gemm.matmul(a, b)),
    ("h100", "tl pointers, 128x256x64", partial(plain.pointers, tile=(128, 256, 64), num_warps=8)),
    ("h100", "tl pointers, 128x128x64", partial(plain.pointers, tile=(128, 128, 64))),
    ("h100", "tl pointers, 64x64x32", plain.pointers),
]


def cpu_seconds(gpu, gemm, size, settings):
    a, b, c = (torch.randn(64, 64).half().repeat(size // 64, size // 64) for _ in range(3))
    began = time.process_time()
    with tilesim.simulated_gpu(gpu, **settings):
        gemm(a, b, c)
    return time.process_time() - began


def main():
    torch.manual_seed(0)
    print(f"Triton {triton.__version__}; median of {REPEATS}, against a yardstick run beside it")
    for title, (size, settings) in CASES.items():
        print(title)
        for gpu, name, gemm in KERNELS:
            cpu_seconds(gpu, gemm, 256, settings)  # compiles it
            unit = yardstick.cpu_seconds()
            ratios = [cpu_seconds(gpu, gemm, size, settings) / unit for _ in range(REPEATS)]
            print(f"  {gpu} {name:28} {statistics.median(ratios):5.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()

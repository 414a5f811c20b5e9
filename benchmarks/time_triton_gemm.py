"""Times scenarios/triton_gemm.py on a real GPU with `do_bench`, and writes a table for `tilesim validate --kernel`.

python benchmarks/time_triton_gemm.py OUT.csv [SHAPES]; it needs only torch and Triton.
"""

import csv
import functools
import random
import sys
from pathlib import Path

import torch
import triton
from triton.testing import do_bench

sys.path.insert(0, str(Path(__file__).parents[1] / "scenarios"))
import triton_gemm

CONFIGURATIONS = [  # tile, stages and warps
    ((128, 256, 64), 3, 8),
    ((128, 128, 64), 4, 8),
    ((128, 128, 32), 3, 4),
    ((64, 128, 64), 3, 4),
    ((64, 64, 128), 3, 4),
    ((64, 64, 32), 2, 4),
    ((32, 64, 64), 5, 4),
    ((16, 32, 128), 4, 2),
]


def rows(shapes: int):
    """Sizes are drawn evenly in their logarithm."""
    rng, device = random.Random(0), torch.cuda.get_device_name()
    for _ in range(shapes):
        m, n, k = (unit * round(2 ** rng.uniform(low, 13) / unit) for unit, low in ((16, 5), (16, 8), (128, 8)))
        a, b = triton_gemm.operands(m, n, k)
        for tile, stages, warps in CONFIGURATIONS:
            call = functools.partial(triton_gemm.matmul, a, b, tile, stages, warps)
            torch.testing.assert_close(call().float(), a.float() @ b.float(), rtol=0.01, atol=0.1)
            ms = do_bench(call, warmup=2, rep=8, return_mode="median")
            row = {"gpu": "h200" if "H200" in device else "h100", "m": m, "n": n, "k": k, "dtype": "bf16"}
            row |= {"tile": "x".join(map(str, tile)), "stages": stages, "num_warps": warps, "group_m": 8}
            row |= {"launch": "stream", "l2": "cold", "latency_us": round(1000 * ms, 3)}
            yield row | {"device": device, "triton": triton.__version__}


if __name__ == "__main__":
    table = list(rows(int(sys.argv[2]) if sys.argv[2:] else 30))
    with open(sys.argv[1], "w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)

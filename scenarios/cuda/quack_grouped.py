"""quack's GEMM on groups of rows that differ in length, with tiles stolen by Cluster Launch Control on Blackwell.

tilesim exec scenarios/cuda/quack_grouped.py --gpu b200 --check
"""

import argparse
import itertools

import torch
from quack.gemm import gemm


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.replace("x", ",").split(",")]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--groups", type=sizes, default=[100, 300, 368], help="the rows of each")
parser.add_argument("--n", type=int, default=512)
parser.add_argument("--k", type=int, default=128)
parser.add_argument("--tile", type=sizes, default=[256, 256], help="of one MMA; 256 rows take a pair of CTAs")
parser.add_argument("--cluster", type=sizes, default=[2, 1])
parser.add_argument("--dense", action="store_true", help="one plain GEMM of all the rows")
given = parser.parse_args()

rows, ends = sum(given.groups), [0, *itertools.accumulate(given.groups)]
batch = (1,) * given.dense
a = torch.zeros(*batch, rows, given.k, dtype=torch.bfloat16, device="cuda")
b = torch.zeros(1 if given.dense else len(given.groups), given.n, given.k, dtype=torch.bfloat16, device="cuda")
d = torch.empty(*batch, rows, given.n, dtype=torch.bfloat16, device="cuda")
offsets = None if given.dense else torch.tensor(ends, dtype=torch.int32, device="cuda")
steals = torch.cuda.get_device_capability()[0] >= 10
gemm(a, b, d, None, None, *given.tile, *given.cluster, is_dynamic_persistent=steals, cu_seqlens_m=offsets)

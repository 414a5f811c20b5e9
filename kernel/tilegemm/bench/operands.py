"""Random operands for a problem, and the check of a result against a float32 reference."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from tilegemm.bench.jobs import Problem

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# In units of the type's epsilon. Rounding the output takes a half, and cuBLAS rounds its split-K partial sums too.
# One k-step lost from the longest K here is some twenty.
TOLERANCE = 4
L2_TURNOVER = 3  # L2 is not strictly LRU, so a copy comes round only after this many times its size


class Operands(NamedTuple):
    a: Any
    b: Any
    offsets: Any
    out: Any


def copies_needed(problem: Problem, l2_bytes: int) -> int:
    """How many copies of the operands a timing must cycle through for L2 to be as the problem says."""
    return 1 if problem.l2 == "warm" else 1 + math.ceil(L2_TURNOVER * l2_bytes / problem.touched_bytes)


def make_operands(problem: Problem, device: Any, fill: bool = True) -> Operands:
    """Normal values, padding included: zeros would draw less power, and hide wrong indexing."""
    m, n, k, count, dtype = problem.m, problem.n, problem.k, len(problem.groups), DTYPES[problem.dtype]

    def matrix(*shape: int, transposed: bool) -> Any:
        stored = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
        values = (torch.randn if fill else torch.empty)(stored, dtype=dtype, device=device)
        return values.mT if transposed else values

    weights, outputs = ([count] * (problem.kind == f"groups along {axis}") for axis in "mk")
    ends = list(itertools.accumulate(problem.groups))
    return Operands(
        matrix(m, k, transposed=problem.layout[0] == "m"),
        matrix(*weights, k, n, transposed=problem.layout[1] == "k"),
        torch.tensor(ends, dtype=torch.int32, device=device) if ends else None,
        torch.empty((*outputs, m, n), dtype=dtype, device=device),
    )


class Reference:
    """The right answer for one set of operands. Rows in the padding have none."""

    def __init__(self, problem: Problem, operands: Operands) -> None:
        a, b = operands.a, operands.b
        spans = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(problem.groups, initial=0))]
        self.tolerance = TOLERANCE * torch.finfo(a.dtype).eps
        if not spans:
            self.values = a.float() @ b.float()
        elif problem.group_axis == "m":
            self.values = torch.cat([a[span].float() @ b[group].float() for group, span in enumerate(spans)])
        else:
            self.values = torch.stack([a[:, span].float() @ b[span].float() for span in spans])
        # A sum of k products is typically the root of k, and that bounds the error where they happen to cancel.
        lengths = problem.groups if problem.kind == "groups along k" else (problem.k,)
        typical = torch.tensor(lengths, device=a.device).clamp(min=1).sqrt()
        self.scale = self.values.abs() + typical.reshape(-1, *[1] * (self.values.dim() - 1))

    def fault_in(self, out: Any) -> str:
        """What is wrong with a result, or nothing. A NaN is wrong, so a poisoned element that nothing wrote is too."""
        got = out[: len(self.values)]
        wrong = ((got - self.values).abs_().div_(self.scale) <= self.tolerance).logical_not_()
        if not wrong.any():
            return ""
        first = int(wrong.flatten().to(torch.uint8).argmax())
        place = tuple(map(int, np.unravel_index(first, tuple(wrong.shape))))
        return (
            f"{int(wrong.sum()):,} of {wrong.numel():,} elements are wrong; "
            f"{list(place)} is {float(got[place]):.4g} and should be {float(self.values[place]):.4g}"
        )

"""What is to be multiplied: the rules for operands, and the sizes that they give."""

from typing import NamedTuple

import torch

from tilegemm.errors import GemmError

DTYPES = (torch.bfloat16, torch.float16)
MAX_SIZE = 2**30  # of an axis: TMA's coordinates are 32-bit, and groups use the upper half


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Problem(NamedTuple):
    """`axis` is "m" or "k" for groups, whose capacity that size then is, and "" for one GEMM."""

    axis: str
    groups: int
    m: int
    n: int
    k: int

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (self.groups, self.m, self.n) if self.axis == "k" else (self.m, self.n)


def _shown(tensor: torch.Tensor) -> str:
    return f"[{', '.join(map(str, tensor.shape))}]"


def require_tensors(**named: object) -> None:
    for name, value in named.items():
        if not isinstance(value, torch.Tensor):
            raise GemmError(f"{name} should be a torch.Tensor, not {type(value).__name__}")
        if value.layout != torch.strided:
            raise GemmError(f"{name} should be a dense tensor, and its layout is {value.layout}")


def problem_of(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor | None) -> Problem:
    """Reads no data, and leaves symbolic sizes symbolic."""
    if a.dtype not in DTYPES or b.dtype != a.dtype:
        raise GemmError(f"a and b should both be bfloat16 or both float16, and are {a.dtype} and {b.dtype}")
    if b.device != a.device:
        raise GemmError(f"a is on {a.device} and b on {b.device}; they should be on one device")
    if offsets is None and (a.ndim, b.ndim) != (2, 2):
        raise GemmError(f"matmul takes a [m, k] and b [k, n], not {_shown(a)} and {_shown(b)}")
    if a.ndim != 2 or b.ndim not in (2, 3):
        raise GemmError(
            "grouped_matmul takes a [m, k] with b [groups, k, n] for groups along m, or with b [k, n] for groups "
            f"along k, not {_shown(a)} and {_shown(b)}"
        )
    (m, k), n = a.shape, b.shape[-1]
    if b.shape[-2] != k:
        raise GemmError(f"a {_shown(a)} and b {_shown(b)} differ in k: {k} and {b.shape[-2]}")
    if offsets is None:
        return Problem("", 1, m, n, k)
    if offsets.dtype != torch.int32 or offsets.ndim != 1:
        raise GemmError(f"offsets should be a 1-D int32 tensor of group ends, not {offsets.dtype} {_shown(offsets)}")
    if offsets.device != a.device:
        raise GemmError(f"offsets are on {offsets.device}, and should be with a and b on {a.device}")
    if b.ndim == 3 and b.shape[0] != offsets.shape[0]:
        raise GemmError(f"b {_shown(b)} has {b.shape[0]} groups, and offsets has {offsets.shape[0]}")
    return Problem("m" if b.ndim == 3 else "k", offsets.shape[0], m, n, k)


def check_out(out: torch.Tensor, problem: Problem, a: torch.Tensor) -> None:
    if (out.shape, out.dtype, out.device) != (problem.out_shape, a.dtype, a.device):
        raise GemmError(
            f"out should be {a.dtype} {list(problem.out_shape)} on {a.device}, "
            f"not {out.dtype} {_shown(out)} on {out.device}"
        )


def span_bytes(tensor: torch.Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return int(reach * tensor.element_size()) if tensor.numel() else 0

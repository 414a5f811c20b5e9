"""What is to be multiplied: the rules for operands, and the sizes that they give."""

from typing import NamedTuple

import torch

from tilegemm.errors import GemmError

DTYPES = (torch.bfloat16, torch.float16)
FP8, SCALE_BLOCK = torch.float8_e4m3fn, 128
MAX_SIZE = 2**30  # of an axis: TMA's coordinates are 32-bit, and groups use the upper half


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Extras(NamedTuple):
    """What a call gives beside its matrices, in the order of the operators' arguments."""

    bias: torch.Tensor | None = None
    rows: torch.Tensor | None = None
    a_scales: torch.Tensor | None = None
    b_scales: torch.Tensor | None = None
    swiglu: bool = False
    out_dtype: torch.dtype | None = None


class Fusion(NamedTuple):
    """The same, as far as a kernel is compiled for it. An output of no `out_dtype` has the operands' type."""

    has_bias: bool = False
    gathers: bool = False
    is_scaled: bool = False
    swiglu: bool = False
    out_dtype: torch.dtype | None = None

    @property
    def out_bytes(self) -> int:
        return 4 if self.out_dtype == torch.float32 else 2


NO_EXTRAS = Extras()


class Problem(NamedTuple):
    """`axis` is "m" or "k" for groups, whose capacity that size then is, "b" for a batch, and "" for one GEMM."""

    axis: str
    groups: int
    m: int
    n: int
    k: int
    fusion: Fusion = Fusion()

    @property
    def outputs(self) -> int:
        """How many matrices it makes."""
        return self.groups if self.axis in ("k", "b") else 1

    @property
    def out_shape(self) -> tuple[int, ...]:
        n = self.n // 2 if self.fusion.swiglu else self.n
        return (self.groups, self.m, n) if self.axis in ("k", "b") else (self.m, n)

    def new_out(self, a: torch.Tensor) -> torch.Tensor:
        return a.new_empty(self.out_shape, dtype=self.fusion.out_dtype)


def _shown(tensor: torch.Tensor) -> str:
    return f"[{', '.join(map(str, tensor.shape))}]"


def require_tensors(**named: object) -> None:
    for name, value in named.items():
        if not isinstance(value, torch.Tensor):
            raise GemmError(f"{name} should be a torch.Tensor, not {type(value).__name__}")
        if value.layout != torch.strided:
            raise GemmError(f"{name} should be a dense tensor, and its layout is {value.layout}")


def problem_of(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor | None, extras: Extras = NO_EXTRAS) -> Problem:
    """Reads no data, and leaves symbolic sizes symbolic."""
    problem, (bias, rows, a_scales, b_scales, swiglu, out_dtype) = _sizes_of(a, b, offsets), extras
    is_scaled, (axis, groups, m, n, k, _) = a.dtype == FP8, problem
    if axis == "k" and (is_scaled or swiglu or bias is not None or rows is not None):
        raise GemmError("groups along k take no bias, rows, scales or swiglu")
    if is_scaled != (a_scales is not None) or is_scaled != (b_scales is not None):
        raise GemmError(f"a_scales and b_scales go together, and with {FP8} operands; a and b are {a.dtype}")
    if out_dtype not in (None, torch.float32, *(DTYPES if is_scaled else [a.dtype])):
        raise GemmError(f"out_dtype = {out_dtype}: should be float32, or the operands' 16-bit type")
    if swiglu and n % 2:
        raise GemmError(f"swiglu takes pairs of columns, and b has {n}")
    each, blocks = (groups,) * bool(axis), ceil_div(k, SCALE_BLOCK)
    _require("bias", bias, (*each, n), (*DTYPES, torch.float32), a)
    _require("a_scales", a_scales, (*a.shape[:-1], blocks), (torch.float32,), a)
    _require("b_scales", b_scales, (*each, blocks, ceil_div(n, SCALE_BLOCK)), (torch.float32,), a)
    if rows is not None:
        _require("rows", rows, (rows.numel(),), (torch.int32, torch.int64), a)
        if axis == "b" or (rows.numel() and not m):
            raise GemmError(f"rows picks from a [m, k] with at least one row, not from {_shown(a)}")
        m = rows.shape[0]
    out_dtype = out_dtype or (torch.bfloat16 if is_scaled else None)
    return Problem(axis, groups, m, n, k, Fusion(bias is not None, rows is not None, is_scaled, swiglu, out_dtype))


def _require(
    name: str, given: torch.Tensor | None, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...], a: torch.Tensor
) -> None:
    if given is not None and (tuple(given.shape) != shape or given.dtype not in dtypes or given.device != a.device):
        raise GemmError(
            f"{name} should be {list(shape)} of {' or '.join(map(str, dtypes))} on {a.device}, "
            f"not {_shown(given)} of {given.dtype} on {given.device}"
        )


def _sizes_of(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor | None) -> Problem:
    if a.dtype not in (*DTYPES, FP8) or b.dtype != a.dtype:
        raise GemmError(
            f"a and b should both be bfloat16 or both float16, and are {a.dtype} and {b.dtype}; "
            "with scales, both may be float8_e4m3fn"
        )
    if b.device != a.device:
        raise GemmError(f"a is on {a.device} and b on {b.device}; they should be on one device")
    if offsets is None and ((a.ndim, b.ndim) not in ((2, 2), (3, 3)) or a.shape[:-2] != b.shape[:-2]):
        raise GemmError(f"matmul takes a [m, k] and b [k, n], or batches of one size, not {_shown(a)} and {_shown(b)}")
    if offsets is not None and (a.ndim != 2 or b.ndim not in (2, 3)):
        raise GemmError(
            "grouped_matmul takes a [m, k] with b [groups, k, n] for groups along m, or with b [k, n] for groups "
            f"along k, not {_shown(a)} and {_shown(b)}"
        )
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.shape[-2] != k:
        raise GemmError(f"a {_shown(a)} and b {_shown(b)} differ in k: {k} and {b.shape[-2]}")
    if offsets is None:
        return Problem("b", a.shape[0], m, n, k) if a.ndim == 3 else Problem("", 1, m, n, k)
    if offsets.dtype != torch.int32 or offsets.ndim != 1:
        raise GemmError(f"offsets should be a 1-D int32 tensor of group ends, not {offsets.dtype} {_shown(offsets)}")
    if offsets.device != a.device:
        raise GemmError(f"offsets are on {offsets.device}, and should be with a and b on {a.device}")
    if b.ndim == 3 and b.shape[0] != offsets.shape[0]:
        raise GemmError(f"b {_shown(b)} has {b.shape[0]} groups, and offsets has {offsets.shape[0]}")
    return Problem("m" if b.ndim == 3 else "k", offsets.shape[0], m, n, k)


def check_out(out: torch.Tensor, problem: Problem, a: torch.Tensor) -> None:
    dtype = problem.fusion.out_dtype or a.dtype
    if (out.shape, out.dtype, out.device) != (problem.out_shape, dtype, a.device):
        raise GemmError(
            f"out should be {dtype} {list(problem.out_shape)} on {a.device}, "
            f"not {out.dtype} {_shown(out)} on {out.device}"
        )


def span_bytes(tensor: torch.Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return int(reach * tensor.element_size()) if tensor.numel() else 0

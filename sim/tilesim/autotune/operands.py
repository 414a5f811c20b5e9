"""What a kernel's arguments say of its matrices. The first tensors or descriptors of numbers are A, B and C."""

from collections.abc import Mapping
from typing import Any

# An int8 MMA is as wide and as fast as an fp8 one.
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "tf32", "float8": "fp8", "int8": "fp8", "uint8": "fp8"}
_OUT_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "int32": "fp32"}


def describe_operands(arguments: Mapping[str, Any], n: object, k: object, has_dtype: bool) -> dict[str, str | None]:
    """`dtype`, `out_dtype`, `layout` and `loads`, each `None` where nothing shows it."""
    matrices = [value for value in arguments.values() if _type_of(value) and getattr(value, "ndim", 2) > 1]
    first = next((i for i, value in enumerate(matrices) if _type_of(value) in _DTYPES), len(matrices))
    a, b, c = [*matrices[first:], None, None, None][:3]
    named = {key.lower(): getattr(value, "value", value) for key, value in arguments.items()}
    is_b_turned = n != k and tuple(getattr(b, "shape", ()))[-2:] == (n, k)
    a_step = named.get("stride_ak", _stride(a, -1))
    b_step = named.get("stride_bk", _stride(b, -1 if is_b_turned else -2))
    is_tma = hasattr(a, "block_shape")
    return {
        "dtype": _DTYPES.get(_type_of(a)),
        "out_dtype": None if has_dtype else _OUT_DTYPES.get(_type_of(c)),
        "layout": None if is_tma else "km"[a_step != 1] + "kn"[b_step != 1],
        "loads": "tma" if is_tma else None,
    }


def _type_of(value: object) -> str:
    dtype = getattr(value, "dtype", None) or getattr(getattr(value, "base", None), "dtype", None)
    return str(dtype or "").removeprefix("torch.").partition("_")[0]


def _stride(tensor: Any, axis: int) -> int:
    return int(tensor.stride(axis)) if hasattr(tensor, "stride") else 1

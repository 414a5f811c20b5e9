"""The types of operands and outputs, and which GPUs multiply them."""

import re
from typing import NamedTuple

from tilesim.errors import InputError
from tilesim.gpus import Gpu

MMA_K_BYTES = 32
STEP_BYTES = 128  # of K in the usual k-step: one swizzle span


class Dtype(NamedTuple):
    """Each `block` values along K share a scale of `scale_bits`. One that `needs_blackwell` is scaled by the MMA."""

    bits: int
    block: int = 0
    scale_bits: int = 0
    needs_blackwell: bool = False

    @property
    def scale_share(self) -> float:
        """Bits of scale for each value."""
        return self.block and self.scale_bits / self.block

    @property
    def usual_depth(self) -> int:
        return 8 * STEP_BYTES // self.bits

    @property
    def least_depth(self) -> int:
        """One instruction's K, or what one word of each row's scales covers."""
        return self.block * 32 // self.scale_bits if self.block else 8 * MMA_K_BYTES // self.bits


DTYPES = {
    "bf16": Dtype(16),
    "fp16": Dtype(16),
    "tf32": Dtype(32),
    "fp32": Dtype(32),
    "fp8": Dtype(8),
    "int8": Dtype(8),
    "fp8-block": Dtype(8, 128, 32),
    "mxfp8": Dtype(8, 32, 8, True),
    "mxfp4": Dtype(4, 32, 8, True),
    "nvfp4": Dtype(4, 16, 8, True),
}


def usual_output(dtype: str, is_quantized: bool = False) -> str:
    """A quantized output is the next GEMM's operand, so it has this one's type if that is narrow."""
    if DTYPES[dtype].bits <= 8:
        return dtype if is_quantized else "bf16"
    return "fp8" if is_quantized else "fp32" if dtype == "tf32" else dtype


def require_supported(dtype: str, gpu: Gpu) -> None:
    if DTYPES[dtype].needs_blackwell and not gpu.is_blackwell:
        raise InputError(f"{dtype} needs Blackwell's block-scaled MMA, and {gpu.name} is a Hopper GPU; use fp8-block")
    if dtype == "int8" and not gpu.has_int8:
        raise InputError(f"{gpu.name} has no tcgen05 MMA for int8; use fp8")


OTHER_NAMES = {
    "bf16": "bfloat16",
    "fp16": "f16 float16 half",
    "fp32": "f32 float32 float",
    "tf32": "tfloat32 tensorfloat32",
    "fp8": "f8 float8 e4m3 e5m2 e4m3fn fe4m3 fe5m2 fp8e4m3 fp8e4m3fn fp8e5m2 f8e4m3 f8e5m2 float8e4m3 float8e4m3fn "
    "float8e5m2 fp8e4nv fp8e5 float8e4nv float8e5",
    "int8": "s8 i8",
    "fp8-block": "fp8block fp8blockwise fp8blockscale blockfp8",
    "mxfp8": "mxf8",
    "mxfp4": "mxf4",
    "nvfp4": "nvf4",
}
_BY_NAME = {other: name for name, others in OTHER_NAMES.items() for other in (name, *others.split())}


def dtype_named(text: str) -> str | None:
    """By the names that torch, Triton and CUTLASS have for it too."""
    return _BY_NAME.get(re.sub(r"^\w+(\.|::)|_t$|[-_ ]", "", text.strip().lower()))

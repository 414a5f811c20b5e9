"""The one vocabulary behind flags, scenario keys, table columns and Python arguments."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator, model_validator

from tilesim.errors import InputError, from_validation, unknown
from tilesim.gpus import Gpu
from tilesim.work.dtypes import DTYPES, dtype_named

MAX_SIZE = 2**31 - 1
MAX_GROUPS = 65_536
SHARES = ("busy_from_us", "busy_for_us")  # which may be a `Percent`
EPILOGUE_OPS = ("bias", "swiglu", "quantize")


class Percent(float):
    """A time in percent of what the kernel takes alone."""


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _keyword(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _dtype(value: object) -> object:
    return dtype_named(str(value)) or _keyword(str(value))


def _percent(value: object, parse: Callable[[object], object]) -> object:
    if isinstance(value, Percent):
        return value
    found = re.fullmatch(r" *(\d{1,6}(?:\.\d+)?) *% *", value) if isinstance(value, str) else None
    return Percent(str(parse(found[1]))) if found else parse(value)


def _epilogue_ops(value: object) -> object:
    """Gives them in the order in which they run, with + between."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
    names = set(re.findall(r"[^\s,+]+", text.lower().replace("quantise", "quantize"))) - {"none"}
    if not names <= set(EPILOGUE_OPS):
        raise ValueError(f"should be none, or some of {', '.join(EPILOGUE_OPS)}, as in bias+swiglu")
    return "+".join(name for name in EPILOGUE_OPS if name in names) or "none"


def _extents(example: str) -> Callable[[object], object]:
    count = example.count("x") + 1

    def parse(value: object) -> object:
        parts = re.split(r"\s*[xX\u00d7]\s*", value.strip()) if isinstance(value, str) else value
        if not isinstance(parts, list | tuple) or len(parts) != count:
            raise ValueError(f"should be {count} sizes, such as {example}")
        return parts

    return parse


def _sizes(value: object) -> object:
    if isinstance(value, str):
        return re.split(r"\s*,\s*|\s+", value.strip().strip("[]").strip().removesuffix(","))
    if hasattr(value, "tolist"):
        return value.tolist()
    return [value] if isinstance(value, int) else value


def _path_or_gpu(value: object) -> object:
    if not isinstance(value, str | os.PathLike | Gpu):
        raise ValueError("should be a GPU's name or the path of a TOML file")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Whole = Annotated[int, BeforeValidator(_not_bool)]
Size = Annotated[Whole, Field(ge=1, le=MAX_SIZE)]
Sizes = Annotated[tuple[Annotated[Whole, Field(ge=0, le=MAX_SIZE)], ...], BeforeValidator(_sizes)]
Shape = Annotated[tuple[Size, Size, Size], BeforeValidator(_extents("4096x4096x4096"))]
TileShape = Annotated[tuple[Size, Size, Size], BeforeValidator(_extents("128x256x64"))]
ClusterShape = Annotated[tuple[Size, Size], BeforeValidator(_extents("2x1"))]
OperandType = Literal["bf16", "fp16", "fp8", "tf32", "int8", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]
Keyword, Dtype = BeforeValidator(_keyword), BeforeValidator(_dtype)


class Options(BaseModel):
    """What the user asked for. `None` leaves a choice to its default, which may depend on the rest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    gpu: Annotated[str | Gpu, BeforeValidator(_path_or_gpu)] = Field(
        "h100", description="h100, h100-hbm2e, h200, b200, gb200, b300, gb300, or the path of a TOML description."
    )
    shape: Shape | None = Field(None, description="MxNxK, short for m, n and k.")
    m: Size | None = Field(None, description="Rows of the output.")
    n: Size | None = Field(None, description="Columns of the output.")
    k: Size | None = Field(None, description="Length of the reduction.")
    batch: Whole = Field(1, ge=1, le=MAX_GROUPS, description="Independent GEMMs of the same shape.")
    groups: Sizes | None = Field(
        None, min_length=1, max_length=MAX_GROUPS, description="Group sizes, by commas or spaces; zero is allowed."
    )
    group_axis: Annotated[Literal["m", "k"], Keyword] = Field(
        "m", description="The size that groups replace: m, or k for weight gradients."
    )
    capacity: Size | None = Field(None, description="Rows that the grouped buffer reserves in all.")
    padding: Annotated[Literal["tail", "per-group"], Keyword] = Field(
        "tail", description="Where the empty tiles lie: tail or per-group."
    )
    dtype: Annotated[OperandType, Dtype] = Field(
        "bf16", description="Type of A and B: bf16, fp16, tf32, fp8, int8, fp8-block, mxfp8, mxfp4 or nvfp4."
    )
    out_dtype: Annotated[Literal[OperandType, "fp32"] | None, Dtype] = Field(
        None, description="Type of the output, or fp32. By default as dtype, with bf16 for narrow types, fp32 for tf32."
    )
    accumulate: bool = Field(False, description="Read the output and add to it.")
    epilogue_op: Annotated[str, BeforeValidator(_epilogue_ops)] = Field(
        "none", description="What is done to the sums: none, bias, swiglu, quantize, or several, as in bias+swiglu."
    )
    gather: bool = Field(False, description="An index picks A's rows, as it picks an expert's tokens.")
    layout: Annotated[Literal["kk", "kn", "mk", "mn"], Keyword] = Field(
        "kk", description="The contiguous axis of A, then of B: kk, kn, mk or mn."
    )

    tile: TileShape | None = Field(
        None, description="MxNxK for each CTA; MxN is 128 bytes deep. By default up to 128x256."
    )
    mma_n: Size | None = Field(
        None, description="Where a k-step is two MMAs side by side, as in Triton, the first one's width."
    )
    stages: Whole | None = Field(
        None, ge=1, le=1024, description="Operand ring depth. By default as many as fit, or 3 for the triton pipeline."
    )
    cluster: ClusterShape | None = Field(None, description="CTAs along MxN. By default 1x1, or 2x1 with pair_mma.")
    pair_mma: bool = Field(False, description="Two CTAs share one MMA (Blackwell).")
    pipeline: Any = Field(
        None, description="cooperative or ping-pong (Hopper), tmem (Blackwell), triton (either), or FILE.py:NAME."
    )
    num_warps: Whole | None = Field(None, ge=1, le=32, description="Warps of the triton pipeline. By default 4 or 8.")
    loads: Annotated[Literal["pointers", "tma"], Keyword] = Field(
        "pointers", description="How the triton pipeline loads: pointers or tma."
    )
    epilogue: Annotated[Literal["staged", "direct"], Keyword] = Field(
        "staged",
        description="staged through shared memory, or direct, which is the default with pointers or promotion.",
    )
    fuse_epilogue: bool = Field(True, description="Do epilogue_op in the GEMM, and not in a second kernel.")
    acc_stages: Whole | None = Field(
        None, ge=1, le=64, description="Accumulators in TMEM. By default as many as fit, up to 4."
    )
    swap_ab: bool = Field(False, description="Compute the transposed product: the tile's M runs along n. For small m.")
    k_slices: Whole = Field(
        1, ge=1, le=1024, description="Cut K into this many GEMMs, whose fp32 outputs a second kernel adds up."
    )

    scheduler: Any = Field(
        "static", description="per-tile, static, atomic, split-k, stream-k, clc, clc-exit, clc-drain, or FILE.py:NAME."
    )
    clc_stages: Whole = Field(2, ge=1, le=32, description="Depth of the ring that hands out claimed tiles.")
    clc_throttle: bool = Field(True, description="Claim at most one tile beyond the one being loaded.")
    clc_release: Annotated[Literal["early", "after-tile"], Keyword] = Field(
        "early", description="When roles free a claimed tile's slot: early or after-tile."
    )
    drain_batch: Whole = Field(32, ge=1, le=32, description="Cancels that clc-drain keeps in flight.")
    splits: Whole | None = Field(
        None, ge=1, le=1024, description="Split-K factor. By default what fills the GPU, from 2 to 8."
    )
    split_order: Annotated[Literal["by-split", "by-tile"], Keyword] | None = Field(
        None, description="by-split, as CUTLASS; or by-tile, the default beside held SMs, where the other can hang."
    )
    reduction: Annotated[Literal["serial", "parallel"], Keyword] = Field(
        "serial",
        description="serial: a tile's pieces pass one sum on, as in CUTLASS. parallel: the last adds them all.",
    )
    min_k_steps: Whole = Field(8, ge=1, le=MAX_SIZE, description="Fewest k-steps in a stream-K piece.")
    raster: Annotated[Literal["m", "n"] | None, Keyword] = Field(
        None, description="m or n, as CUTLASS's AlongM and AlongN. By default along the shorter side."
    )
    swizzle: Whole | None = Field(
        None,
        ge=1,
        le=1024,
        description="Strip width; a dense grid is padded to it. By default up to 8, with no padding.",
    )
    group_m: Size | None = Field(
        None, description="Triton's order: groups of this many rows of tiles. Instead of raster and swizzle."
    )
    num_sms: Size | None = Field(None, description="A cap on a persistent grid.")

    busy_sms: Whole = Field(0, ge=0, description="SMs that a higher-priority kernel wants.")
    busy_from_us: Annotated[float, Field(ge=0, le=1e9), WrapValidator(_percent)] = Field(
        0, description="When it asks for them. 20% is that share of the kernel's time alone."
    )
    busy_for_us: Annotated[float, Field(gt=0, le=1e9), WrapValidator(_percent)] | None = Field(
        None, description="How long it keeps them, or a share such as 50%. By default throughout."
    )
    busy_dram_gbps: float = Field(0, ge=0, le=1e6, description="Its DRAM traffic meanwhile, in GB/s.")
    launch: Annotated[Literal["graph", "stream", "none"], Keyword] = Field(
        "graph", description="graph, stream, or none for the kernel's own time, as a profiler reports it."
    )
    loads_offsets: bool = Field(False, description="The first tile waits for the groups' ends to come from DRAM.")
    clears_counter: bool = Field(False, description="A small kernel zeroes the scheduler's counter before the launch.")
    pdl: bool = Field(False, description="Dependent launch: start early, and wait for the kernel before inside.")
    l2: Annotated[Literal["cold", "warm", "rotating-b"], Keyword] = Field(
        "cold", description="cold, warm, or rotating-b (B cycles through copies)."
    )
    sm_spread: float | None = Field(
        None, ge=0, le=50, description="Percent by which SMs differ in speed. By default the GPU's."
    )
    clock_mhz: float | None = Field(None, ge=100, le=10_000, description="Pin the SM clock. By default load sets it.")
    detail: Annotated[Literal["tile", "slot", "estimate"], Keyword] = Field(
        "slot", description="slot simulates every op, and estimate is a closed form. tile is another name for slot."
    )
    engine: Annotated[Literal["core", "simpy"] | None, Keyword] = Field(
        None, description="core (C; the default where it is built) or simpy. Both give the same result."
    )
    extrapolate: bool = Field(False, description="Skip steady waves of a regular grid of over 16. On in predict.")

    @model_validator(mode="before")
    @classmethod
    def _with_tile_depth(cls, given: Any) -> Any:
        if isinstance(given, dict) and re.fullmatch(r" *\d+ *[xX\u00d7] *\d+ *", str(given.get("tile"))):
            dtype = DTYPES.get(str(_dtype(given.get("dtype"))), DTYPES["bf16"])
            return given | {"tile": f"{given['tile']}x{dtype.usual_depth}"}
        return given

    @property
    def percents(self) -> dict[str, float]:
        return {name: float(value) for name in SHARES if isinstance(value := getattr(self, name), Percent)}

    @property
    def holds_for_a_while(self) -> bool:
        """Whether another kernel holds SMs, and not throughout."""
        return bool(self.busy_sms and (self.busy_from_us or self.busy_for_us))


def canonical_key(key: str) -> str:
    """The Python spelling of a parameter's name. A name that is not one is an error."""
    name = key.strip().lower().replace("-", "_")
    if name not in Options.model_fields:
        raise unknown("parameter", key, Options.model_fields)
    return name


def parse_options(given: Mapping[str, object]) -> Options:
    try:
        return Options.model_validate({canonical_key(key): value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise from_validation(error) from None


def overlay(base: Mapping[str, object], changes: Mapping[str, object]) -> dict[str, object]:
    """`base` with `changes` on top, where a size given one way replaces the same size given another way."""
    merged = dict(base)
    new = {canonical_key(key): value for key, value in changes.items() if value is not None}
    if "shape" in merged:
        merged.update(zip("mnk", parse_options({"shape": merged.pop("shape")}).shape or (), strict=True))
    axis = str(_keyword(new.get("group_axis", merged.get("group_axis", "m"))))
    replaced = ["m", "n", "k"] if "shape" in new else []
    if "groups" in new:
        replaced.append(axis)
    elif "shape" in new or axis in new:
        replaced += ["groups", "capacity", "padding", "group_axis"]
    return {key: value for key, value in merged.items() if key not in replaced} | new


def sizes_of(options: Options) -> dict[str, int | None]:
    """m, n and k, whether given one by one or as `shape`."""
    sizes = {"m": options.m, "n": options.n, "k": options.k}
    for axis, size in zip("mnk", options.shape or (), strict=False):
        if sizes[axis] not in (None, size):
            raise InputError(f"shape gives {axis} = {size}, but {axis} = {sizes[axis]} is given too")
        sizes[axis] = size
    return sizes

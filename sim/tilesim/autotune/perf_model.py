"""The closed form as a `perf_model` for Triton's autotuner. It needs no Triton itself."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tilesim.autotune.operands import describe_operands
from tilesim.designs.build import resolve
from tilesim.designs.pipelines.triton import Triton
from tilesim.errors import InputError
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan
from tilesim.estimate.scope import why_no_estimate
from tilesim.estimate.uneven import plan_of
from tilesim.files import PathLike
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.tables.columns import WORDS
from tilesim.work.dtypes import DTYPES
from tilesim.work.options import Options, canonical_key, parse_options
from tilesim.work.problem import problem_of

# What Triton's tutorials and most kernels after them call these, in any case.
_USUAL = {
    **{axis: (axis,) for axis in "mnk"},
    **{f"tile {a}": (f"block_{a}", f"block_size_{a}", f"tile_{a}", f"b{a}", f"{a}_block") for a in "mnk"},
    "stages": ("stages", "num_buffers", "num_stages"),
    "group": ("group_m", "group_size_m"),
    "k_slices": ("split_k",),
    "num_sms": ("num_sms",),
    "num_warps": ("num_warps",),
    "specialised": ("warp_specialize", "warp_specialization"),
}
MMA_ROWS, MIN_ROWS = 64, 16
MAX_SPILLED_BYTES = 100  # a thread's; more means that the accumulator itself does not fit

Arguments = Mapping[str, Any]


def perf_model(gpu: PathLike | Gpu | None = None, **parameters: Any) -> "PerfModel":
    """For `triton.autotune(..., prune_configs_by={"perf_model": tilesim.perf_model(), "top_k": 3})`.

    It finds `M`, `N`, `K`, `BLOCK_M`, `GROUP_M` and the like among the kernel's arguments. Any parameter of `simulate`
    may be given too: as a value, as the name of an argument, or as a function of the dict of arguments.
    By default the GPU is torch's current device.
    """
    return PerfModel({"gpu": gpu, **parameters})


class PerfModel:
    """Called with a kernel's arguments and one configuration, it gives milliseconds, or infinity if that cannot fit."""

    _gpu: Gpu | None

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = {canonical_key(key): value for key, value in given.items() if value is not None}
        gpu, self._gpu = self.given.pop("gpu", None), None
        self._constant = {key: value for key, value in self.given.items() if not _reads_arguments(key, value)}
        options = parse_options({key: value for key, value in self._constant.items() if value != "int8"})
        if reason := why_no_estimate(resolve(options)):
            raise InputError(f"a perf_model gives estimates, and there is none since {reason}")
        if gpu is not None:
            self._gpu = self._suitable(load_gpu(gpu))

    def __call__(self, /, **arguments: Any) -> float:
        gpu, options = self.gpu, parse_options(self._parameters(arguments))
        problem_of(options)  # a problem that makes no sense is an error, and not a slow configuration
        try:
            plan = _plan(gpu, options)
        except InputError:
            return math.inf
        return float(solve(gpu, plan).time_us) / 1000

    @property
    def gpu(self) -> Gpu:
        self._gpu = self._gpu or self._suitable(_current_gpu())
        return self._gpu

    def _suitable(self, gpu: Gpu) -> Gpu:
        """What no configuration could run with, such as CLC on Hopper, is an error."""
        design = {key: self._constant.get(key) for key in ("scheduler", "pipeline", "pair_mma", "cluster")}
        resolve(parse_options({"gpu": gpu, "shape": "1024x1024x1024", **design})).build()
        return gpu

    def _parameters(self, arguments: Arguments) -> dict[str, Any]:
        lowered = {key.lower(): value for key, value in arguments.items()}

        def usual(what: str, is_needed: bool = False) -> Any:
            found = next((lowered[key] for key in _USUAL[what] if lowered.get(key) is not None), None)
            if found is None and is_needed:
                way = 'tile=("BM", "BN", "BK")' if "tile" in what else f'{what}="NAME", or a function of the arguments'
                raise InputError(f"no argument of the kernel is known to be {what}; give perf_model {way}")
            return getattr(found, "value", found)  # out of a constexpr

        found = {key: _value(key, value, arguments) for key, value in self.given.items()}
        along = found.get("group_axis", "m") if "groups" in found else None
        for axis in () if "shape" in found else "mnk":
            if axis not in found and axis != along:
                found[axis] = usual(axis, True)
        found |= {key: max(1, found[key]) for key in "mnk" if isinstance(found.get(key), int)}
        if "tile" not in found:
            m, n, k = (usual(f"tile {axis}", True) for axis in "mnk")
            ctas = 1 if "cluster" in found else lowered.get("num_ctas") or 1  # they share the block between them
            along_m = max(1, min(ctas, m // MMA_ROWS))
            found["tile"] = (m // along_m, max(1, n * along_m // ctas), k)
            found |= {"cluster": (along_m, ctas // along_m)} if ctas > 1 else {}
        is_specialised = usual("specialised") or any(found.get(key) for key in ("pair_mma", "cluster", "acc_stages"))
        is_ordered = any(key in found for key in ("raster", "swizzle", "group_m"))
        defaults = {
            **describe_operands(arguments, found.get("n"), found.get("k"), has_dtype="dtype" in found),
            "pipeline": "triton" if found.get("num_warps", usual("num_warps")) and not is_specialised else None,
            "num_warps": usual("num_warps"),
            "group_m": None if is_ordered else usual("group") or None,
            "swizzle": None if "group_m" in found or (usual("group") and not is_ordered) else 1,
            "stages": usual("stages") or None,
            "k_slices": None if "groups" in found else usual("k_slices"),
            "scheduler": "static" if usual("num_sms") else "per-tile",
            "num_sms": usual("num_sms"),
        }
        return defaults | found | ({"dtype": "fp8"} if found.get("dtype") == "int8" else {})


def _reads_arguments(key: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_reads_arguments(key, each) for each in value)
    is_name = (
        isinstance(value, str) and value.isidentifier() and key not in WORDS and value.lower() not in ("true", "false")
    )
    return is_name or (callable(value) and not isinstance(value, type))


def _value(key: str, value: Any, arguments: Arguments) -> Any:
    if not _reads_arguments(key, value):
        return value
    if isinstance(value, list | tuple):
        return [_value(key, each, arguments) for each in value]
    if isinstance(value, str) and value not in arguments:
        raise InputError(f"{key} = {value!r}: the kernel has no such argument, only {', '.join(arguments)}")
    found = arguments[value] if isinstance(value, str) else value(arguments)
    return getattr(found, "value", found)


def _current_gpu() -> Gpu:
    try:
        import torch

        name = torch.cuda.get_device_name()
    except (ImportError, RuntimeError, AssertionError):
        raise InputError(f"there is no GPU to ask; give perf_model one of {', '.join(GPU_NAMES)}") from None
    if "h100" in name.lower() and "hbm2e" in name.lower():
        return load_gpu("h100-hbm2e")
    found = re.search(rf"\b({'|'.join(GPU_NAMES)})\b", name.lower())
    if not found:
        raise InputError(f"{name} has no description; give perf_model one of {', '.join(GPU_NAMES)}, or a TOML file")
    return load_gpu(found[0])


def _plan(gpu: Gpu, options: Options) -> Plan:
    """A block that no warp-specialised pipeline takes, such as one of 16 rows, is timed as Triton would pipeline it."""
    assert options.tile
    (m, n, k), depth = options.tile, DTYPES[options.dtype].least_depth
    tile = max(m, MIN_ROWS), max(n, MIN_ROWS // 2), max(k, depth)
    options = options.model_copy(update={"gpu": gpu, "tile": tile})
    try:
        kernel, _ = resolve(options).build()
    except InputError:
        if options.pipeline:
            raise
        plain = {"pipeline": "triton", "loads": "tma", "cluster": None, "pair_mma": False}
        kernel, _ = resolve(options.model_copy(update=plain)).build()
    if isinstance(kernel.pipeline, Triton) and kernel.pipeline.spilled_bytes > MAX_SPILLED_BYTES:
        raise InputError("its accumulator would spill")
    return plan_of(kernel)

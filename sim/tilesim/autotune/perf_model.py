"""The closed form as a `perf_model` for Triton's autotuner. It needs no Triton itself."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tilesim.designs.build import resolve
from tilesim.errors import InputError
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan
from tilesim.estimate.scope import why_no_estimate
from tilesim.estimate.uneven import plan_of
from tilesim.files import PathLike
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.machine.resources import KIB, MAX_CTAS_PER_SM
from tilesim.tables.columns import WORDS
from tilesim.work.config import MMA_K_BYTES
from tilesim.work.options import Options, canonical_key, parse_options
from tilesim.work.problem import DTYPE_BYTES, ceil_div, problem_of

# What Triton's tutorials and most kernels after them call these, in any case.
_USUAL = {
    **{axis: (axis,) for axis in "mnk"},
    **{f"tile {a}": (f"block_{a}", f"block_size_{a}", f"tile_{a}", f"b{a}", f"{a}_block") for a in "mnk"},
    "stages": ("stages", "num_buffers", "num_stages"),
    "group": ("group_m", "group_size_m"),
    "k_slices": ("split_k",),
    "num_sms": ("num_sms",),
}
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "tf32", "float8": "fp8"}
MMA_ROWS = 64
SPARE_REGISTERS = 40  # a thread's, beside its share of the accumulator
MAX_REGISTERS = 255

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
        options = parse_options(self._constant)
        if reason := why_no_estimate(resolve(options)):
            raise InputError(f"a perf_model gives estimates, and there is none since {reason}")
        if gpu is not None:
            self._gpu = self._suitable(load_gpu(gpu))

    def __call__(self, /, **arguments: Any) -> float:
        parameters, group = self._parameters(arguments)
        gpu, options = self.gpu, parse_options(parameters)
        problem_of(options)  # a problem that makes no sense is an error, and not a slow configuration
        try:
            plan = _plan(gpu, options, arguments.get("num_warps") if "pipeline" not in self.given else None)
        except InputError:
            return math.inf
        if group and not options.swizzle:  # Triton's groups of rows are strips that need no padding
            plan = plan._replace(along_m=False, swizzle=group)
        # Hopper's ring needs two stages. With one, no load overlaps the CTA's own MMAs.
        is_serial = plan.stages < 2 and not gpu.is_blackwell
        solution = solve(gpu, plan._replace(stages=2) if is_serial else plan)
        return float(solution.time_us + is_serial * solution.busy / plan.occupancy / solution.clock_mhz) / 1000

    @property
    def gpu(self) -> Gpu:
        self._gpu = self._gpu or self._suitable(_current_gpu())
        return self._gpu

    def _suitable(self, gpu: Gpu) -> Gpu:
        """What no configuration could run with, such as CLC on Hopper, is an error."""
        design = {key: self._constant.get(key) for key in ("scheduler", "pipeline", "pair_mma", "cluster")}
        resolve(parse_options({"gpu": gpu, "shape": "1024x1024x1024", **design})).build()
        return gpu

    def _parameters(self, arguments: Arguments) -> tuple[dict[str, Any], int | None]:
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
        defaults = {
            "dtype": None if "dtype" in found else _dtype_in(arguments),
            "stages": usual("stages") or None,
            "k_slices": None if "groups" in found else usual("k_slices"),
            "scheduler": "static" if usual("num_sms") else "per-tile",
            "num_sms": usual("num_sms"),
        }
        return defaults | found, usual("group")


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


def _dtype_in(arguments: Arguments) -> str | None:
    """That of the first tensor or descriptor of floats."""
    for value in arguments.values():
        dtype = getattr(value, "dtype", None) or getattr(getattr(value, "base", None), "dtype", None)
        if dtype and (name := str(dtype).removeprefix("torch.").partition("_")[0]) in _DTYPES:
            return _DTYPES[name]
    return None


def _current_gpu() -> Gpu:
    try:
        import torch

        name = torch.cuda.get_device_name()
    except (ImportError, RuntimeError, AssertionError):
        raise InputError(f"there is no GPU to ask; give perf_model one of {', '.join(GPU_NAMES)}") from None
    found = re.search(rf"\b({'|'.join(GPU_NAMES)})\b", name.lower())
    if not found:
        raise InputError(f"{name} has no description; give perf_model one of {', '.join(GPU_NAMES)}, or a TOML file")
    return load_gpu(found[0])


def _plan(gpu: Gpu, options: Options, num_warps: int | None) -> Plan:
    """Triton takes blocks that the built-in pipelines do not: under 64 rows, with one stage, or with operands that
    fill shared memory. So the grid comes from a design that does fit, and the plan is then given the real figures."""
    assert options.tile
    (m, n, k), element = options.tile, DTYPE_BYTES[options.dtype]
    rows, changes = MMA_ROWS * ceil_div(m, MMA_ROWS), dict[str, Any](gpu=_with_unlimited_smem(gpu))
    if rows != m and not options.swap_ab:
        sizes = problem_of(options.model_copy(update={"k_slices": 1})).ms
        grown = tuple(ceil_div(size, m) * rows for size in sizes)
        changes |= {"groups": grown} if options.groups and options.group_axis == "m" else {"m": grown[0]}
        changes |= {"capacity": None, "padding": "tail"}
        if options.shape:
            changes |= {"shape": None, "n": options.shape[1], "k": options.shape[2]}
    depth = MMA_K_BYTES // element
    changes |= {"tile": (rows, n, depth * ceil_div(k, depth)), "stages": 2, "swizzle": options.swizzle or 1}
    if options.stages is None:
        changes |= {"gpu": gpu, "stages": None}
    kernel, _ = resolve(options.model_copy(update=changes)).build()
    plan, problem = plan_of(kernel), problem_of(options)

    stages = options.stages or int(plan.stages)
    smem_bytes = stages * (m + n // (1 + options.pair_mma)) * k * element
    if smem_bytes > gpu.smem_per_cta_kib * KIB:
        raise InputError("its stages do not fit")
    real: dict[str, Any] = {"stages": stages, "tile_m": m, "a_bytes": problem.a_bytes, "out_bytes": problem.out_bytes}
    real |= {"bf16_flops": plan.bf16_flops * problem.flops / max(1, kernel.problem.flops)}
    if plan.relaunches:
        threads = 32 * (num_warps or kernel.resources.warps)
        registers = threads * SPARE_REGISTERS + (0 if gpu.is_blackwell else m * n)
        if num_warps and registers > MAX_REGISTERS * threads:
            raise InputError("its accumulator would spill")
        fit = [MAX_CTAS_PER_SM, gpu.smem_per_sm_kib * KIB // (smem_bytes + KIB), gpu.registers_per_sm // registers]
        fit += [gpu.warps_per_sm * 32 // threads, math.ceil(plan.pieces)]
        fit += [gpu.tmem_columns // kernel.accumulator_columns] * gpu.is_blackwell
        real |= {"occupancy": max(1, min(fit)), "resident": plan.seats * max(1, min(fit))}
    return plan._replace(**real)


def _with_unlimited_smem(gpu: Gpu) -> Gpu:
    return gpu.model_copy(update={"smem_per_cta_kib": 1 << 19, "smem_per_sm_kib": 1 << 19})

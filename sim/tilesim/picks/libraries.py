"""What each GEMM library can build, and a kernel in that library's own terms.

The limits are those of DeepGEMM's heuristics, CUTLASS's collective builders and tilegemm's `limits.py`.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tilesim.errors import unknown
from tilesim.gpus import Gpu
from tilesim.machine.resources import KIB
from tilesim.work.config import TileShape
from tilesim.work.dtypes import DTYPES
from tilesim.work.options import EPILOGUE_OPS
from tilesim.work.problem import ceil_div

Parameters = dict[str, Any]
MAX_STAGES = 16
SMALL_TILE = 64 * 64  # elements of a tile that also comes twice as deep, to halve its k-steps
_PAIRS = ({"cluster": "1x1"}, {"cluster": "2x1", "pair_mma": True})


class Kind(NamedTuple):
    """What decides which kernels there are, beside the GPU."""

    is_blackwell: bool
    dtype: str
    is_grouped: bool
    is_swapped: bool


def _tiles(
    kind: Kind, layouts: Iterable[Parameters], heights: Iterable[int], widths: Iterable[int]
) -> list[Parameters]:
    sizes, k = list(itertools.product(heights, widths)), DTYPES[kind.dtype].usual_depth
    return [{"tile": f"{m}x{n}x{k}", **layout} for layout in layouts for m, n in sizes]


def _hopper(pipeline: str, *clusters: str) -> list[Parameters]:
    return [{"cluster": cluster, "pipeline": pipeline} for cluster in clusters]


def _sizes(text: object) -> list[int]:
    return list(map(int, str(text).split("x")))


class Library:
    """Every warp-specialised kernel that the hardware allows, as a vendor's library is taken to have.

    It `fuses` those epilogue ops. `splitting` is what it does in place of `k_slices`, and `schedulers` are tried too.
    """

    name = ""
    dtypes: tuple[str, ...] = tuple(DTYPES)
    fuses: tuple[str, ...] = EPILOGUE_OPS
    gathers = has_slices = True
    splitting: Mapping[str, str] = {}
    schedulers: tuple[Mapping[str, str], ...] = ()

    def takes(self, dtype: str, gpu: Gpu) -> bool:
        return dtype in self.dtypes

    def kernels(self, kind: Kind) -> Iterable[Parameters]:
        layouts = _hopper("cooperative", "1x1", "2x1", "1x2", "2x2", "4x1") + _hopper("ping-pong", "1x1", "2x1")
        widths = (8, 16, 24, 32, *range(48, 257, 16))
        for kernel in _tiles(kind, _PAIRS if kind.is_blackwell else layouts, (64, 128, 192, 256), widths):
            m, n, k = _sizes(kernel["tile"])
            yield from (kernel, kernel | {"tile": f"{m}x{n}x{2 * k}"})[: 1 + (m * n <= SMALL_TILE)]

    def most_stages(self, gpu: Gpu, tile: TileShape, stage_bytes: int) -> int:
        return MAX_STAGES

    def describe(self, used: Mapping[str, Any], gpu: Gpu) -> str:
        """`used` is a result's configuration."""
        named = ("stages", "cluster", "pipeline", "scheduler", "splits", "k_slices")
        flags = [name for name in ("pair_mma", "swap_ab") if used.get(name)]
        return ", ".join([f"tile {used['tile']}", *(f"{name} {used[name]}" for name in named if name in used), *flags])


class DeepGemm(Library):
    name, dtypes, fuses, gathers, has_slices = "deepgemm", ("fp8-block", "bf16"), (), False, False

    def kernels(self, kind: Kind) -> Iterable[Parameters]:
        """Groups lie in its contiguous layout, whose blocks have 128 rows; on Blackwell it swaps their operands."""
        if not kind.is_blackwell:
            widths = [*range(16, 129, 16), 144, 160, 192] if kind.dtype == "fp8-block" else range(16, 257, 16)
            layouts = [] if kind.is_swapped else _hopper("cooperative", "1x1", "2x1", "1x2")
            kernels = _tiles(kind, layouts, (128,) if kind.is_grouped else (64, 128, 256), widths)
            return [kernel for kernel in kernels if min(_sizes(kernel["tile"])[:2]) <= 128]
        if kind.is_grouped:
            return _tiles(kind, _PAIRS * kind.is_swapped, [128], [128])
        return _tiles(kind, _PAIRS, [128], range(16, 257, 16) if kind.is_swapped else (16, *range(32, 257, 32)))

    def most_stages(self, gpu: Gpu, tile: TileShape, stage_bytes: int) -> int:
        """On Hopper it stages a whole tile of output."""
        staging = 32 * KIB if gpu.is_blackwell else ceil_div(2 * tile.m * tile.n, KIB) * KIB
        return min(MAX_STAGES, ((gpu.smem_per_cta_kib - 2) * KIB - staging) // stage_bytes)

    def describe(self, used: Mapping[str, Any], gpu: Gpu) -> str:
        order = -1 if used.get("swap_ab") else 1
        (*sides, k), (rows, columns) = _sizes(used["tile"]), _sizes(used["cluster"])[::order]
        m, n = sides[::order]
        blocks = f"block_m={m}, block_n={n}, block_k={k}, num_stages={used['stages']}"
        return f"{blocks}, cluster_m={rows}, cluster_n={columns}" + ", swap_ab=1" * (order < 0)


class Cutlass(Library):
    name, fuses, gathers, has_slices = "cutlass", ("bias", "quantize"), False, False
    splitting, schedulers = {"scheduler": "split-k"}, ({"scheduler": "stream-k"},)

    def takes(self, dtype: str, gpu: Gpu) -> bool:
        """Its Blackwell kernel for `fp8-block` promotes out of TMEM, which no pipeline here does."""
        return not (dtype == "fp8-block" and gpu.is_blackwell)

    def kernels(self, kind: Kind) -> Iterable[Parameters]:
        if kind.is_blackwell:
            layouts = (*_PAIRS, {"cluster": "2x2", "pair_mma": True})
            return _tiles(kind, layouts, (64, 128), (64, 128, 192, 256)[DTYPES[kind.dtype].block > 0 :])
        heights, widths = [64, 128, 256], [16, 32, 64, 128, 192, 256]
        if kind.dtype == "fp8-block":  # a tile has whole blocks of the weights' scales
            heights, widths = ([128, 256], widths) if kind.is_swapped else (heights, [128])
        clusters = "1x1", "2x1", "1x2", "2x2"
        cooperative = _tiles(kind, _hopper("cooperative", *clusters), [m for m in heights if m > 64], widths)
        return cooperative + _tiles(kind, _hopper("ping-pong", *clusters), heights, widths)

    def describe(self, used: Mapping[str, Any], gpu: Gpu) -> str:
        (m, n, k), (rows, columns), dtype = _sizes(used["tile"]), _sizes(used["cluster"]), used["dtype"]
        family = "KernelPtrArrayTmaWarpSpecialized" if "groups" in used else "KernelTmaWarpSpecialized"
        if gpu.is_blackwell:
            scaled = {"mxfp8": "Mxf8f6f4", "mxfp4": "Mxf4", "nvfp4": "Nvf4"}.get(dtype, "")
            schedule = f"{family}{1 + used['pair_mma']}Sm{scaled}Sm100"
        else:
            variant = {"fp8": "FP8FastAccum", "fp8-block": "FP8Blockwise"}.get(dtype, "")
            schedule = family + used["pipeline"].replace("-", "").capitalize() + variant
        static = "StaticPersistentScheduler" if gpu.is_blackwell else "PersistentScheduler"
        names = {"static": static, "clc": "PersistentScheduler", "stream-k": "StreamKScheduler"}
        names["split-k"] = f"StreamKScheduler with splits={used.get('splits')}"
        parts = [f"TileShape<{m * (1 + used['pair_mma'])},{n},{k}>", f"ClusterShape<{rows},{columns},1>"]
        parts += [f"StageCount<{used['stages']}>", schedule]
        parts += [names.get(used["scheduler"], used["scheduler"])] * ("groups" not in used)
        return ", ".join(parts + ["A and B exchanged"] * bool(used.get("swap_ab")))


class Tilegemm(Library):
    name, dtypes, fuses, gathers, has_slices = "tilegemm", ("bf16", "fp16", "fp8-block"), ("bias",), False, False
    splitting = {"scheduler": "split-k", "split_order": "by-tile", "reduction": "parallel"}  # noqa: RUF012
    schedulers = ({"scheduler": "stream-k", "reduction": "parallel"},)

    def takes(self, dtype: str, gpu: Gpu) -> bool:
        """Its Blackwell kernel for `fp8-block` promotes out of TMEM, which no pipeline here does."""
        return dtype in self.dtypes and not (dtype == "fp8-block" and gpu.is_blackwell)

    def kernels(self, kind: Kind) -> Iterator[Parameters]:
        """A width that is no power of two is two MMAs side by side."""
        widths = 8, 16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256
        if kind.dtype == "fp8-block":
            layouts = [] if kind.is_swapped else [{"cluster": "1x1", "pipeline": "cooperative", "epilogue": "staged"}]
            kernels = _tiles(kind, layouts, (64, 128), (16, 32, 64, 128))
        elif kind.is_blackwell:
            kernels = _tiles(kind, _PAIRS, (64, 128), widths[1:])
        else:
            kernels = _tiles(kind, _hopper("cooperative", "1x1", "2x1"), (64, 128, 192, 256), widths)
            kernels += _tiles(kind, _hopper("ping-pong", "1x1", "2x1"), (64, 128), widths)
        for kernel in kernels:
            m, n, _ = _sizes(kernel["tile"])
            threads = 128 if kernel.get("pipeline") == "ping-pong" else {64: 128, 192: 384}.get(m, 256)
            if kind.is_blackwell or m * n // threads <= (96 if threads == 384 else 192):
                yield kernel | ({"mma_n": 1 << n.bit_length() - 1} if n.bit_count() > 1 else {})

    def most_stages(self, gpu: Gpu, tile: TileShape, stage_bytes: int) -> int:
        staging = min(32 * KIB, 4 * tile.m * tile.n)
        return min(MAX_STAGES, ((gpu.smem_per_cta_kib - 3) * KIB - staging) // stage_bytes)

    def describe(self, used: Mapping[str, Any], gpu: Gpu) -> str:
        names = ("scheduler", "splits", "pipeline", "tile", "cluster", "stages", "swap_ab")
        shown = {"swap_ab": False} | dict(used)
        return f"Config({', '.join(f'{name}={shown[name]!r}' for name in names if name in shown)})"


class Triton(Library):
    """A plain `tl.dot` kernel with a program for each tile, as in vLLM's fused MoE."""

    name, has_slices = "triton", False

    def kernels(self, kind: Kind) -> Iterator[Parameters]:
        depth, fixed = DTYPES[kind.dtype].usual_depth, {"pipeline": "triton", "scheduler": "per-tile", "group_m": 8}
        sizes = itertools.product((16, 32, 64, 128, 256), (32, 64, 128, 256), (depth, 2 * depth))
        for (m, n, k), warps, stages in itertools.product(() if kind.is_swapped else sizes, (4, 8), (3, 4, 5)):
            if 8 * 128 * (warps - 4) <= m * n <= 128 * 32 * warps and (k == depth or m * n <= 64 * 128):
                yield {"tile": f"{m}x{n}x{k}", "num_warps": warps, "stages": stages, **fixed}

    def describe(self, used: Mapping[str, Any], gpu: Gpu) -> str:
        blocks = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), _sizes(used["tile"]), strict=True))
        blocks["GROUP_M"] = used["swizzle"]
        return f"Config({blocks}, num_warps={used['num_warps']}, num_stages={used['stages']})"


ANY = Library()
LIBRARIES = {library.name: library for library in (Tilegemm(), Triton(), Cutlass(), DeepGemm())}


def library_named(name: str | None) -> Library:
    if name is not None and name.strip().lower() not in LIBRARIES:
        raise unknown("library", name, LIBRARIES)
    return ANY if name is None else LIBRARIES[name.strip().lower()]

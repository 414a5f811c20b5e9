"""The kernels that a GEMM library chooses among, ranked for one problem by the closed form."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilesim.designs.build import resolve
from tilesim.designs.catalogue import built_in_name, find
from tilesim.errors import InputError
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan, conditions_of
from tilesim.estimate.scope import why_unknown
from tilesim.estimate.uneven import plan_of
from tilesim.gpus import Gpu
from tilesim.work.options import Options, parse_options
from tilesim.work.problem import DTYPE_BYTES, Problem, problem_of
from tilesim.work.tiles import DEFAULT_SWIZZLE

HEIGHTS = (64, 128, 192, 256)
WIDTHS = (8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256)
SLICES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24)
MAX_STAGES = 16
MIN_STAGES = 3
SMALL_TILE = 64 * 64  # elements of a tile that also comes twice as deep, to halve its k-steps
MIN_SLICE_STEPS = 4

# What a row may fix and still leave the tile open. The catalogue is built for each combination of them.
KERNEL_KEYS = ("dtype", "out_dtype", "stages", "cluster", "pair_mma", "pipeline", "epilogue", "acc_stages", "num_sms")
_CONFIGURATION = Plan._fields[: Plan._fields.index("groups")]


class Catalogue(NamedTuple):
    """Configurations that can launch, and as arrays their fields of a `Plan` and the clusters of a full grid."""

    parameters: list[dict[str, Any]]
    fields: dict[str, np.ndarray]
    workers: np.ndarray
    is_sliced: np.ndarray


class Shortlist(NamedTuple):
    """Fastest first: the parameters that each kernel adds to the row's, and all their plans as one."""

    parameters: list[dict[str, Any]]
    plan: Plan
    times_us: np.ndarray


def is_static(options: Options) -> bool:
    return built_in_name(find("scheduler", options.scheduler)[1]) == "static"


def shortlist(gpu: Gpu, options: Options, count: int) -> Shortlist:
    """The `count` kernels that would be fastest under the static scheduler. They keep what `options` sets."""
    catalogue = catalogue_for(gpu, options)
    problem = problem_of(options.model_copy(update={"swap_ab": False, "k_slices": 1}))
    idx, swapped, slices = _choices(catalogue, problem, options)
    plan = _plan(gpu, catalogue, (idx, swapped, slices), problem, options)
    times_us = solve(gpu, plan, np).time_us
    best = np.argsort(times_us, kind="stable")[:count]
    parameters = [
        catalogue.parameters[idx[i]] | {"swap_ab": bool(swapped[i]), "k_slices": int(slices[i])} for i in best
    ]
    return Shortlist(parameters, Plan(*(np.broadcast_to(field, idx.shape)[best] for field in plan)), times_us[best])


def catalogue_for(gpu: Gpu, options: Options) -> Catalogue:
    """Raises `InputError` if no kernel can launch with what `options` sets."""
    fixed = {key: value for key in KERNEL_KEYS if (value := getattr(options, key)) is not None}
    key = (gpu.arch, gpu.gpc_sms, gpu.smem_per_cta_kib, gpu.tmem_columns, gpu.registers_per_sm)
    return _catalogue(_Limits(key, gpu), tuple(item for item in fixed.items() if item[0] in options.model_fields_set))


@dataclasses.dataclass(frozen=True)
class _Limits:
    """A GPU as a cache key: what can launch does not depend on its timing constants."""

    key: tuple[object, ...]
    gpu: Gpu = dataclasses.field(compare=False)


def _configurations(gpu: Gpu, fixed: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    depth = 128 // DTYPE_BYTES[fixed.get("dtype", "bf16")]
    layouts: list[dict[str, Any]] = [{"cluster": "1x1"}, {"cluster": "2x1", "pair_mma": True}]
    if not gpu.is_blackwell:
        layouts = [{"cluster": shape, "pipeline": "cooperative"} for shape in ("1x1", "2x1", "1x2", "2x2", "4x1")]
        layouts += [{"cluster": shape, "pipeline": "ping-pong"} for shape in ("1x1", "2x1")]
    if ("cluster" in fixed and gpu.is_blackwell) or "pair_mma" in fixed:
        layouts = [layout | {"pair_mma": pair} for layout in layouts for pair in (False, True)[: 1 + gpu.is_blackwell]]
    open_layouts = [{key: value for key, value in layout.items() if key not in fixed} for layout in layouts]
    for i, layout in enumerate(open_layouts):
        for m, n in itertools.product(HEIGHTS, WIDTHS) if layout not in open_layouts[:i] else ():
            for k in (depth, 2 * depth) if m * n <= SMALL_TILE else (depth,):
                yield {"tile": f"{m}x{n}x{k}", **layout}


@functools.lru_cache(maxsize=64)
def _catalogue(limits: _Limits, fixed_items: tuple[tuple[str, Any], ...]) -> Catalogue:
    fixed, refusals = dict(fixed_items), list[InputError]()
    parameters: list[dict[str, Any]] = []
    plans, workers, sliced = [], [], []
    # Slices of K are stored in fp32, which takes other staging buffers and may leave fewer stages.
    for configuration, slices in itertools.product(_configurations(limits.gpu, fixed), (1, 2)):
        try:
            given = {"gpu": limits.gpu, "shape": "1x1x2", "k_slices": slices, **configuration, **fixed}
            recipe = resolve(parse_options(given))
            kernel, _ = recipe.build()
        except InputError as error:
            refusals.append(error)
            continue
        if why_unknown(recipe) or (plan := plan_of(kernel)).warps:
            raise InputError("a tile is picked for the built-in warp-specialised pipelines only; give one")
        if "stages" in fixed or plan.stages >= MIN_STAGES:
            plans.append(plan._replace(stages=fixed.get("stages", min(plan.stages, MAX_STAGES))))
            parameters.append(configuration | {"stages": plans[-1].stages})
            workers.append(kernel.max_workers)
            sliced.append(slices > 1)
    if all(sliced) or not any(sliced):
        raise refusals[0] if refusals else InputError(f"no tile leaves room for {MIN_STAGES} stages; give one")
    fields = {name: np.array([getattr(plan, name) for plan in plans], float) for name in _CONFIGURATION}
    return Catalogue(parameters, fields, np.array(workers, float), np.array(sliced))


def _choices(catalogue: Catalogue, problem: Problem, options: Options) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each kernel worth ranking: its place in the catalogue, whether it is swapped, and its slices of K."""
    given, fields = options.model_fields_set, catalogue.fields
    is_plain = not problem.is_grouped and is_static(options)
    swaps = [options.swap_ab] if "swap_ab" in given or problem.is_grouped else [False, True]
    cuts = [options.k_slices] if "k_slices" in given or not is_plain else SLICES
    heights, widths = fields["tile_m"] * fields["cluster_m"], fields["tile_n"] * fields["cluster_n"]
    steps = max(problem.ks) * problem.element_bytes / fields["row_bytes"]
    slices, found = np.array(cuts)[:, None], []
    for swapped in swaps:
        m, n = (problem.n, max(problem.ms)) if swapped else (max(problem.ms), problem.n)
        work = np.ceil(m / heights) * np.ceil(n / widths) * problem.num_groups
        fills = (slices == cuts[0]) | ((work * slices <= catalogue.workers) & (steps >= slices * MIN_SLICE_STEPS))
        fills &= catalogue.is_sliced == (slices > 1)
        fits = fills & (heights <= max(2 * m, heights.min())) & (widths <= max(2 * n, widths.min()))
        cut, idx = np.nonzero(fits if fits.any() else fills)
        found.append(np.array([idx, np.full_like(idx, swapped), slices[cut, 0]]))
    idx, is_swapped, counts = np.concatenate(found, axis=1)
    return idx, is_swapped.astype(bool), counts


def _plan(gpu: Gpu, catalogue: Catalogue, choices: tuple[np.ndarray, ...], problem: Problem, options: Options) -> Plan:
    """What `plan_of` gives for each of these kernels under the static scheduler, without building any."""
    idx, swapped, slices = choices
    own = {name: field[idx] for name, field in catalogue.fields.items()}
    sizes, counts = np.unique([m for m in problem.ms if m] or [1], return_counts=True)
    groups, k = counts.sum() * slices, np.ceil(np.mean(problem.ks) / slices)
    ms, n = np.where(swapped, problem.n, sizes[:, None]), np.where(swapped, sizes[-1], problem.n)
    tiles_m, tiles_n = np.ceil(ms / own["tile_m"]), np.ceil(n / own["tile_n"])
    rows, columns = counts @ np.ceil(tiles_m / own["cluster_m"]) / counts.sum(), np.ceil(tiles_n / own["cluster_n"])
    work, m, sliced = groups * rows * columns, counts @ ms.astype(float) * slices, slices > 1
    workers = np.minimum(catalogue.workers[idx], work)
    pieces, rotates = np.ceil(work / workers), options.l2 == "rotating-b"
    return Plan(
        **own,
        groups=groups,
        rows=rows,
        columns=columns,
        along_m=options.raster == "m" if options.raster or options.group_m else tiles_n > tiles_m[-1],
        swizzle=options.group_m or options.swizzle or DEFAULT_SWIZZLE,
        tiles=counts @ tiles_m * tiles_n * slices,
        a_bytes=m * k * problem.element_bytes,
        b_bytes=k * groups * n * problem.element_bytes,
        out_bytes=m * n * np.where(sliced, DTYPE_BYTES["fp32"], problem.out_element_bytes),
        accumulates=problem.accumulate & ~sliced,
        summed_bytes=sliced * float(problem.out_bytes * (1 + problem.accumulate)),
        bf16_flops=problem.bf16_flops,
        rotates_a=rotates & swapped,
        rotates_b=rotates & ~swapped,
        **conditions_of(gpu, options),
        workers=workers,
        pieces=pieces,
        steps=pieces * np.ceil(k * problem.element_bytes / own["row_bytes"]),
        waves=work / workers,
    )

"""The kernels that a GEMM library chooses among, ranked for one problem by the closed form."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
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
from tilesim.picks.libraries import ANY, Kind, Library, Parameters
from tilesim.work.dtypes import DTYPES
from tilesim.work.options import Options, parse_options
from tilesim.work.problem import Problem, problem_of
from tilesim.work.tiles import DEFAULT_SWIZZLE

SLICES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24)
MIN_STAGES = 3
MIN_SLICE_STEPS = 4

# What a row may fix and still leave the tile open. The catalogue is built for each combination of them.
KERNEL_KEYS = (
    *("dtype", "out_dtype", "epilogue_op", "fuse_epilogue", "gather"),
    *("stages", "cluster", "pair_mma", "pipeline", "epilogue", "acc_stages", "num_sms"),
)
_CONFIGURATION = Plan._fields[: Plan._fields.index("groups")]


class Catalogue(NamedTuple):
    """Configurations that can launch, and as arrays their fields of a `Plan` and the clusters of a full grid."""

    parameters: list[dict[str, Any]]
    fields: dict[str, np.ndarray]
    workers: np.ndarray
    is_sliced: np.ndarray
    rest_n: np.ndarray


class Shortlist(NamedTuple):
    """Fastest first: the parameters that each kernel adds to the row's, and all their plans as one."""

    parameters: list[dict[str, Any]]
    plan: Plan
    times_us: np.ndarray


def is_static(options: Options) -> bool:
    return built_in_name(find("scheduler", options.scheduler)[1]) == "static"


def shortlist(gpu: Gpu, options: Options, count: int, library: Library = ANY) -> Shortlist:
    """The `count` kernels that would be fastest under the static scheduler. They keep what `options` sets."""
    launched, parts, choices = problem_of(options.model_copy(update={"swap_ab": False, "k_slices": 1})), [], []
    for swapped, catalogue in catalogues_for(gpu, options, library).items():
        idx, slices = _choices(catalogue, launched, options, swapped, library)
        plan = _plan(gpu, catalogue, (idx, slices), swapped, launched, options)
        parts.append([np.broadcast_to(field, idx.shape) for field in plan])
        choices.append((catalogue, swapped, idx, slices))
    plan = Plan(*map(np.concatenate, zip(*parts, strict=True)))
    times_us = solve(gpu, plan, np).time_us
    best, parameters = np.argsort(times_us, kind="stable")[:count], []
    for i in best:
        is_second = i >= len(parts[0][0])
        (catalogue, swapped, idx, slices), at = choices[int(is_second)], i - is_second * len(parts[0][0])
        parameters.append(catalogue.parameters[idx[at]] | {"swap_ab": swapped, "k_slices": int(slices[at])})
    return Shortlist(parameters, Plan(*(field[best] for field in plan)), times_us[best])


def kinds_of(gpu: Gpu, options: Options) -> list[Kind]:
    swaps = [options.swap_ab] if "swap_ab" in options.model_fields_set else [False, True]
    return [Kind(gpu.is_blackwell, options.dtype, bool(options.groups), swapped) for swapped in swaps]


def catalogues_for(gpu: Gpu, options: Options, library: Library) -> dict[bool, Catalogue]:
    """By whether the operands are swapped. Raises `InputError` if no kernel can launch with what `options` sets."""
    given = ((key, getattr(options, key)) for key in KERNEL_KEYS if key in options.model_fields_set)
    fixed, found, refusals = tuple(item for item in given if item[1] is not None), {}, []
    limits = _Limits((gpu.arch, gpu.gpc_sms, gpu.smem_per_cta_kib, gpu.tmem_columns, gpu.registers_per_sm), gpu)
    is_symmetric = library is ANY and not options.gather and options.dtype != "fp8-block"
    for kind in kinds_of(gpu, options):
        shared = kind._replace(is_grouped=False, is_swapped=False) if is_symmetric else kind
        try:
            found[kind.is_swapped] = _catalogue(limits, library, shared, fixed)
        except InputError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    return found


@dataclasses.dataclass(frozen=True)
class _Limits:
    """A GPU as a cache key: what can launch does not depend on its timing constants."""

    key: tuple[object, ...]
    gpu: Gpu = dataclasses.field(compare=False)


def open_kernels(library: Library, kind: Kind, fixed: Mapping[str, Any]) -> list[Parameters]:
    """The library's kernels without what is `fixed`. Unless it is `ANY`, only those that agree with that."""
    kernels = list(library.kernels(kind))
    if library is not ANY:
        layout = {key: fixed[key] for key in ("cluster", "pair_mma", "pipeline") if fixed.get(key) is not None}
        usual = {"pipeline": "tmem", "pair_mma": False}
        kernels = [k for k in kernels if parse_options(usual | k).model_dump(include=set(layout)) == layout]
    elif kind.is_blackwell and "cluster" in fixed:
        kernels = [kernel | {"pair_mma": pair} for pair in (False, True) for kernel in kernels]
    opened = (tuple(item for item in kernel.items() if item[0] not in fixed) for kernel in kernels)
    return [dict(items) for items in dict.fromkeys(opened)]


@functools.lru_cache(maxsize=64)
def _catalogue(limits: _Limits, library: Library, kind: Kind, fixed_items: tuple[tuple[str, Any], ...]) -> Catalogue:
    fixed, refusals = dict(fixed_items), list[InputError]()
    parameters: list[Parameters] = []
    plans, workers, sliced = [], [], []
    # Slices of K are stored in fp32, which takes other staging buffers and may leave fewer stages.
    for configuration, slices in itertools.product(open_kernels(library, kind, fixed), (1, 2)):
        try:
            given = {"gpu": limits.gpu, "shape": "2x2x2", "k_slices": slices, "swap_ab": kind.is_swapped}
            recipe = resolve(parse_options(given | configuration | fixed))
            kernel, _ = recipe.build()
        except InputError as error:
            refusals.append(error)
            continue
        if why_unknown(recipe) or (plan := plan_of(kernel)).warps:
            raise InputError("a tile is picked for the built-in warp-specialised pipelines only; give one")
        assert kernel.ring
        most = library.most_stages(limits.gpu, kernel.tile, sum(map(math.prod, kernel.ring.loads)))
        stages = plan.stages if "stages" in fixed else min(plan.stages, most)
        if (stages <= most or library is ANY) if "stages" in fixed else stages >= MIN_STAGES:
            plans.append(plan._replace(stages=stages))
            parameters.append(configuration | {"stages": stages})
            workers.append(kernel.max_workers)
            sliced.append(slices > 1)
    if all(sliced) or not any(sliced):
        lack = f"{library.name} has no kernel with these settings" if library.name else ""
        raise refusals[0] if refusals else InputError(lack or f"no tile leaves room for {MIN_STAGES} stages; give one")
    fields = {name: np.array([getattr(plan, name) for plan in plans], float) for name in _CONFIGURATION}
    rest_n = np.array([plan.rest_n for plan in plans], float)
    return Catalogue(parameters, fields, np.array(workers, float), np.array(sliced), rest_n)


def _choices(
    catalogue: Catalogue, problem: Problem, options: Options, swapped: bool, library: Library
) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel worth ranking: its place in the catalogue, and its slices of K."""
    fields, may_cut = catalogue.fields, not problem.is_grouped and (library.has_slices or library.splitting)
    is_open = may_cut and "k_slices" not in options.model_fields_set and is_static(options)
    slices = np.array(SLICES if is_open else [options.k_slices])[:, None]
    heights, widths = fields["tile_m"] * fields["cluster_m"], fields["tile_n"] * fields["cluster_n"]
    steps = max(problem.ks) * problem.element_bytes / fields["row_bytes"]
    m, n = (problem.n, max(problem.ms)) if swapped else (max(problem.ms), problem.n)
    work = np.ceil(m / heights) * np.ceil(n / widths) * problem.num_groups
    fills = (slices == slices[0]) | ((work * slices <= catalogue.workers) & (steps >= slices * MIN_SLICE_STEPS))
    fills &= catalogue.is_sliced == (slices > 1)
    fits = fills & (heights <= max(2 * m, heights.min())) & (widths <= max(2 * n, widths.min()))
    cut, idx = np.nonzero(fits if fits.any() else fills)
    return idx, slices[cut, 0]


def _plan(
    gpu: Gpu, catalogue: Catalogue, choices: tuple[np.ndarray, ...], swapped: bool, problem: Problem, options: Options
) -> Plan:
    """What `plan_of` gives for each of these kernels under the static scheduler, without building any."""
    (idx, slices), asked, turn = choices, problem.asked or problem, slice(None, None, -1 if swapped else 1)
    own = {name: field[idx] for name, field in catalogue.fields.items()}
    sizes, counts = np.unique([m for m in problem.ms if m] or [1], return_counts=True)
    groups, k, sliced = counts.sum() * slices, np.ceil(np.mean(problem.ks) / slices), slices > 1

    # Along the problem's own axes first.
    height, width = (own["tile_m"], own["tile_n"])[turn]
    down, across = (own["cluster_m"], own["cluster_n"])[turn]
    tiles_m, tiles_n = np.ceil(sizes[:, None] / height), np.ceil(problem.n / width)
    rows, columns = counts @ np.ceil(tiles_m / down) / counts.sum(), np.ceil(tiles_n / across)
    work, m = groups * rows * columns, counts @ sizes.astype(float) * slices
    inputs, weights = (sum(x.bits for x in problem.operands if x.axis == axis) / 8 for axis in "mn")
    a_bytes, b_bytes = (m * k * inputs, k * groups * problem.n * weights)[turn]
    workers = np.minimum(catalogue.workers[idx], work)
    pieces, (longest, other) = np.ceil(work / workers), (tiles_m[-1], tiles_n)[turn]
    stored = np.where(sliced, DTYPES["fp32"].bits / 8, problem.out_element_bytes)
    return Plan(
        **own,
        groups=groups,
        rows=(rows, columns)[swapped],
        columns=(columns, rows)[swapped],
        along_m=options.raster == "m" if options.raster or options.group_m else other > longest,
        swizzle=options.group_m or options.swizzle or DEFAULT_SWIZZLE,
        tiles=counts @ tiles_m * tiles_n * slices,
        a_bytes=a_bytes,
        b_bytes=b_bytes,
        out_bytes=m * problem.n * stored,
        tile_out_bytes=np.minimum(height, sizes[-1]) * np.minimum(width, problem.n) * stored,
        accumulates=problem.accumulate & ~sliced,
        summed_bytes=np.where(sliced, float(asked.out_bytes * (1 + asked.accumulate)), float(problem.summed_bytes)),
        is_unfused=~sliced,
        bf16_flops=problem.bf16_flops,
        rotates_a=options.l2 == "rotating-b" and swapped,
        rotates_b=options.l2 == "rotating-b" and not swapped,
        **conditions_of(gpu, options),
        rest_n=catalogue.rest_n[idx],
        workers=workers,
        pieces=pieces,
        steps=pieces * np.ceil(k * problem.element_bytes / own["row_bytes"]),
        waves=work / workers,
    )

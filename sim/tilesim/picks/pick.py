"""The fastest kernel that a problem's options and a library allow: ranked by the closed form, and then simulated."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilesim.designs.build import Recipe, resolve
from tilesim.errors import InputError
from tilesim.estimate.closed_form import solve
from tilesim.estimate.plan import Plan
from tilesim.estimate.scope import why_unknown
from tilesim.estimate.uneven import plan_of
from tilesim.gpus import load_gpu
from tilesim.picks.candidates import Shortlist, catalogues_for, is_static, kinds_of, open_kernels, shortlist
from tilesim.picks.libraries import ANY, Library, Parameters, Triton
from tilesim.results.run import Result
from tilesim.run.simulate import check_recipe, simulate
from tilesim.work.dtypes import require_supported
from tilesim.work.options import Options, parse_options
from tilesim.work.problem import problem_of

FINALISTS = 3
CLOSE_ENOUGH = 1.02  # a finalist's estimate, against the best one
TILES_TO_SIMULATE = 450  # of the finalists together; the first always runs
WIDER = 8  # how many more kernels are ranked, where the scheduler may refuse or reorder them


def recipe_of(options: Options, picked: Mapping[str, Any]) -> Recipe:
    parsed = parse_options(picked)
    return resolve(options.model_copy(update={key: getattr(parsed, key) for key in picked}))


def suited(options: Options, library: Library) -> Options:
    """With an epilogue that the library cannot fuse in a second kernel. Raises if it cannot take the problem."""
    gpu, problem = load_gpu(options.gpu), problem_of(options)
    require_supported(options.dtype, gpu)
    if not library.takes(options.dtype, gpu):
        raise InputError(f"{library.name} has no kernel for {options.dtype} on {gpu.name} that tilesim models")
    if options.gather and not library.gathers:
        raise InputError(f"{library.name} cannot gather rows")
    if options.k_slices > 1 and not library.has_slices:
        raise InputError(f"{library.name} has no k_slices")
    if options.tile and library is not ANY:
        raise InputError(f"a tile is given, so there is none to pick for {library.name}")
    is_fused = set(problem.epilogue_ops) <= set(library.fuses)
    return options if is_fused else options.model_copy(update={"fuse_epilogue": False})


def require_kernel(options: Options, library: Library) -> None:
    """Raises unless some kernel can launch, with as little work as that takes."""
    if is_static(options) and not options.busy_sms and not isinstance(library, Triton):
        catalogues_for(load_gpu(options.gpu), options, library)
    else:
        rank(options, 1, library)


def rank(options: Options, count: int, library: Library = ANY) -> Shortlist:
    """The kernels that are allowed, fastest first by the closed form. With a tile given, that is the only one."""
    gpu = load_gpu(options.gpu)
    if options.tile is None and library is ANY and is_static(options) and not (options.groups or options.busy_sms):
        return shortlist(gpu, options, count)
    choices = [{}] if options.tile else list(_choices(options, WIDER * max(count, FINALISTS), library))
    plans: dict[int, Plan] = {}
    refusals = []
    for i, picked in enumerate(choices):
        try:
            recipe = recipe_of(options, picked)
            kernel = check_recipe(recipe)
        except InputError as error:
            refusals.append(error)
            continue
        if why_unknown(recipe):  # then the static scheduler's order stands
            kernel = recipe_of(options, {**picked, "scheduler": "static", "pipeline": None}).build()[0]
        if not (picked and "spilled_bytes" in kernel.used):
            plans[i] = plan_of(kernel)
    if not plans:
        raise refusals[0] if refusals else InputError(f"{library.name} has no kernel with these settings")
    fields = np.array(list(plans.values()), float)
    times_us = solve(gpu, Plan(*fields.T), np).time_us
    best = np.argsort(times_us, kind="stable")[:count]
    return Shortlist([choices[list(plans)[i]] for i in best], Plan(*fields[best].T), times_us[best])


def _choices(options: Options, count: int, library: Library) -> Iterator[Parameters]:
    """Where a library has no second kernel for slices of K, its own schedulers cut the same tiles."""
    gpu = load_gpu(options.gpu)
    if isinstance(library, Triton):
        given = dict.fromkeys(options.model_fields_set)
        yield from (kernel for kind in kinds_of(gpu, options) for kernel in open_kernels(library, kind, given))
        return
    is_open = "scheduler" not in options.model_fields_set and not options.groups
    for picked in shortlist(gpu, options, count, library).parameters:
        slices, whole = picked["k_slices"], picked | {"k_slices": 1}
        if slices == 1 or library.has_slices:
            yield picked
        elif is_open:
            yield whole | {**library.splitting, "splits": slices}
        yield from (whole | dict(scheduler) for scheduler in library.schedulers if is_open)
    if library.splitting:
        yield from shortlist(gpu, options.model_copy(update={"k_slices": 1}), FINALISTS, library).parameters


def fastest(options: Options, library: Library = ANY) -> tuple[Result, Parameters]:
    """Its result, and the parameters that were picked for it."""
    finalists: list[Parameters] = [{}]
    if not options.tile:
        parameters, plan, times_us = rank(options, FINALISTS, library)
        is_final = (times_us <= CLOSE_ENOUGH * times_us[0]) & (np.cumsum(plan.tiles) <= TILES_TO_SIMULATE)
        finalists = parameters[: max(1, is_final.sum())]
    runs = [(simulate(recipe_of(options, picked)), picked) for picked in finalists]
    return min(runs, key=lambda run: run[0].time_us)

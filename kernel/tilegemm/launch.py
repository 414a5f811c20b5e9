"""Running a plan: its workspace, its arguments and its launch.

Nothing here waits for the GPU or outlives a call. Workspace comes from torch's allocator each time and counters are
cleared on the stream, so calls can be captured in a CUDA graph, and can overlap on several streams.
"""

from typing import Any, NamedTuple

import torch

from tilegemm.config import Config
from tilegemm.kernels import blackwell, entry, hopper, plain
from tilegemm.kernels.record import RECORD_WORDS
from tilegemm.kernels.schedulers import PROGRAMS
from tilegemm.kernels.variant import Constants
from tilegemm.layouts import Layouts, aligned_copy, descriptors, layouts_of
from tilegemm.planning import Plan, make_plan
from tilegemm.problem import Problem, ceil_div
from tilegemm.target import current_target, on_device

_MAINLOOPS = {"cooperative": hopper.cooperative, "tmem": blackwell.tmem}
ZEROING_BLOCK = 4096


class Call(NamedTuple):
    """The arguments of a kernel, and Triton's options for it."""

    kernel: Any
    arguments: tuple[Any, ...]
    options: dict[str, int]


def run(
    problem: Problem,
    a: torch.Tensor,
    b: torch.Tensor,
    offsets: torch.Tensor | None,
    out: torch.Tensor,
    asked: Config,
    traces: bool = False,
) -> tuple[Plan, torch.Tensor | None]:
    """Fills `out`. Gives the plan and, if it `traces`, the rows that the kernel writes its records to."""
    with on_device(a.device):
        layouts = layouts_of(a, b, out, problem.axis)
        plan = make_plan(problem, layouts, current_target(a.device), asked, traces)
        records = _records(plan, a.device) if traces else None
        if not out.numel() or not problem.groups:
            return plan, records
        if not problem.k:
            out.zero_()
            return plan, records
        offsets = None if offsets is None else offsets.contiguous()
        c = out
        if plan.config.pipeline != "plain" and not all(layouts.fit):
            a, b, c = _repacked(a, b, out, layouts)
        kernel, arguments, options = call_of(plan, problem, a, b, c, offsets, records)
        kernel[(plan.clusters,)](*arguments, **options, enable_fp_fusion=True)
        if c is not out:
            out.copy_(c)
    return plan, records


def _repacked(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, layouts: Layouts) -> list[torch.Tensor]:
    """C is copied too, since the rows that no group has must come back as they were."""
    each = zip((a, b, c), layouts.fit, (layouts.a_transposed, layouts.b_transposed, False), strict=True)
    return [tensor if fits else aligned_copy(tensor, transposed) for tensor, fits, transposed in each]


def _records(plan: Plan, device: torch.device) -> torch.Tensor:
    serials = plan.grid.num_ids * (plan.config.splits or 1) + plan.workers
    return torch.full((serials * plan.variant.ctas, RECORD_WORDS.value), -1, dtype=torch.int64, device=device)


def _workspace(plan: Plan, device: torch.device) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """The partial sums, and the counters."""
    scheduler, v = plan.config.scheduler, plan.variant
    if not v.reduces:
        return None, torch.zeros(1, dtype=torch.int32, device=device) if scheduler == "atomic" else None
    cut = min(plan.grid.num_ids, 2 * plan.workers) if scheduler == "stream-k" else plan.grid.num_ids
    partials = torch.empty(cut * v.ctas * v.tile_m * v.tile_n, dtype=torch.float32, device=device)
    return partials, torch.zeros(cut * v.ctas * v.bands, dtype=torch.int32, device=device)


def _or_null(tensor: torch.Tensor | None) -> torch.Tensor | int:
    """Triton 3.6 cannot keep `None` in a tuple."""
    return 0 if tensor is None else tensor


def call_of(
    plan: Plan,
    problem: Problem,
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor,
    offsets: torch.Tensor | None,
    records: torch.Tensor | None = None,
) -> Call:
    config, v, grid = plan.config, plan.variant, plan.grid
    assert config.scheduler and config.pipeline
    capacity = problem.k if problem.axis == "k" else problem.m
    order = int(config.raster == "m"), config.swizzle
    space = _or_null(offsets), problem.groups, capacity, grid.rows, grid.columns, grid.k_steps, *order, grid.num_ids
    if config.pipeline == "plain":
        strides = a.stride(), (0, *b.stride())[-3:], (0, *c.stride())[-3:]
        options = {"num_warps": 8 if v.tile_m * v.tile_n >= 128 * 128 else 4, "num_stages": v.stages}
        return Call(
            plain.plain_gemm, (a, b, c, *strides, problem.m, problem.n, problem.k, *space, Constants(v)), options
        )
    program = PROGRAMS[config.scheduler]
    buffers = *descriptors(a, b, c, v), *map(_or_null, (*_workspace(plan, a.device), records))
    shares = plan.workers, config.splits or 1, config.min_k_steps or 1
    code = _MAINLOOPS[config.pipeline], program.prepare, program.schedule, Constants(v)
    return Call(entry.gemm, (*buffers, *space, *shares, *code), {"num_warps": 4, "num_ctas": v.ctas})


def zero_unused_rows(out: torch.Tensor, offsets: torch.Tensor) -> None:
    """`out` is contiguous."""
    if not out.numel() or not offsets.numel():
        out.zero_()
        return
    with on_device(out.device):
        ctas = min(4 * current_target(out.device).num_sms, ceil_div(out.numel(), ZEROING_BLOCK))
        plain.zero_unused_rows[(ctas,)](out, offsets[-1:], *out.shape, ZEROING_BLOCK, enable_fp_fusion=True)

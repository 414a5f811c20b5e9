"""Running a plan: its workspace, its arguments and its launch.

Nothing here waits for the GPU, and no GPU memory outlives a call. Workspace comes from torch's allocator each time and
counters are cleared on the stream, so calls can be captured in a CUDA graph, and can overlap on several streams.
"""

import functools
import secrets
from typing import Any

import torch
from torch import Tensor

from tilegemm.config import USERS, decode
from tilegemm.errors import GemmError
from tilegemm.kernels import blackwell, entry, hopper, plain
from tilegemm.kernels.fused import Fused, Matrix
from tilegemm.kernels.record import RECORD_WORDS
from tilegemm.kernels.schedulers import PROGRAMS, Program
from tilegemm.kernels.variant import Constants
from tilegemm.layouts import ALIGNMENT, Strided, aligned_copy, descriptor_makers, forms_of, layouts_of, strided
from tilegemm.planning import make_plan
from tilegemm.problem import NO_EXTRAS, Extras, Problem, ceil_div
from tilegemm.target import Target, current_target, on_device

_MAINLOOPS = {"cooperative": hopper.warpgroups, "ping-pong": hopper.warpgroups, "tmem": blackwell.tmem}
NULL = 0  # for a pointer that a variant does not use: Triton 3.6 cannot keep `None` in a tuple
ZEROING_BLOCK = 4096
KEY = 2**62 + secrets.randbits(61)  # of the flags of partial sums; always of 64 bits, which Triton compiles for


class Launcher:
    """All that is the same for calls with the same sizes, strides and alignment, including the compiled kernel.

    Planning, checking descriptors and Triton's search of its cache would each take longer than a small GEMM runs.
    """

    def __init__(
        self,
        problem: Problem,
        forms: tuple[Strided, ...],
        target: Target,
        asked: str,
        traces: bool,
        _specialised_on: object = None,
    ) -> None:
        """`_specialised_on` only keeps apart, in the cache of launchers, calls that Triton compiles differently."""
        self.problem, self.layouts = problem, layouts_of(*forms, axis=problem.axis)
        self.plan = plan = make_plan(problem, self.layouts, target, decode(asked), traces)
        config, v, grid = plan.config, plan.variant, plan.grid
        assert config.scheduler and config.pipeline
        self.is_plain, self.compiled, self.out_shape = config.pipeline == "plain", None, problem.out_shape
        program = PROGRAMS.get(config.scheduler) or Program(USERS[config.scheduler])
        capacity = problem.k if problem.axis == "k" else problem.m
        order = int((config.raster == "m") != v.swaps), config.swizzle
        space = problem.groups, capacity, grid.rows, grid.columns, grid.k_steps, *order, grid.num_ids
        # Only the device knows whether stream-K cuts any tile of a group, but for one GEMM the host does too.
        is_whole = problem.axis != "m" and (
            not grid.num_ids % plan.workers or grid.k_steps <= (config.min_k_steps or 0)
        )
        self.cuts = v.reduces and not (config.scheduler == "stream-k" and is_whole) and config.splits != 1
        self.rest: tuple[Any, ...]
        if self.is_plain:
            self.kernel, self.rest = plain.plain_gemm, (*space, Constants(v))
            self.options = {"num_warps": 8 if v.tile_m * v.tile_n >= 128 * 128 else 4, "num_stages": v.stages}
        else:
            shares = plan.workers, config.splits or 1, config.min_k_steps or 1
            code = _MAINLOOPS[config.pipeline], program.prepare, program.schedule, Constants(v)
            self.kernel, self.rest = entry.gemm, (*space, *shares, *code)
            self.options = {"num_warps": 4, "num_ctas": v.ctas, "launch_pdl": True}
            self.makers = descriptor_makers(forms, self.layouts, v)

    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        out: Tensor,
        offsets: Tensor | None,
        records: Tensor | None,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        if not out.numel() or not self.problem.groups:
            return
        if not self.problem.k and extras.bias is None:
            out.zero_()
            return
        if not self.problem.k:
            raise GemmError("with a bias, k must be at least 1")
        c = out
        if not self.is_plain and not all(fit := self.layouts.fit):  # C too: rows that no group has must stay the same
            if extras.rows is not None:
                a, extras = _gathered(a, extras)
                fit = (not self.problem.k * a.element_size() % ALIGNMENT, *fit[1:])
            each = zip((a, b, c), fit, self.layouts.transposed, strict=True)
            a, b, c = (tensor if fits else aligned_copy(tensor, transposed) for tensor, fits, transposed in each)
        arguments = self.arguments(a, b, c, offsets, records, extras)
        if self.compiled is None:
            self.compiled = self.compile(arguments)
        self.compiled[self.plan.clusters, 1, 1](*arguments)
        if c is not out:
            out.copy_(c)

    def compile(self, arguments: tuple[Any, ...]) -> Any:
        return self.kernel.warmup(*arguments, grid=(1,), enable_fp_fusion=True, **self.options)

    def arguments(
        self,
        a: Tensor,
        b: Tensor,
        c: Tensor,
        offsets: Tensor | None,
        records: Tensor | None,
        extras: Extras = NO_EXTRAS,
    ) -> tuple[Any, ...]:
        ends, (_, _, m, n, k, _) = NULL if offsets is None else offsets.contiguous(), self.problem
        fused = () if extras.bias is None and extras.a_scales is None else _fused(extras, m, n)
        if self.is_plain:
            index = (NULL, 0) if extras.rows is None else (extras.rows.contiguous(), len(a))
            return a, b, c, *map(_strides, (a, b, c)), m, n, k, index, fused, ends, *self.rest
        if self.plan.variant.swaps:
            a, b = b, a
        for_a, for_b, for_c, *for_rest = self.makers
        descriptors = for_a(a), for_b(b), for_c(c), for_rest[0](b) if for_rest else NULL
        return *descriptors, *self._workspace(a), KEY, NULL if records is None else records, fused, ends, *self.rest

    def _workspace(self, like: Tensor) -> tuple[Tensor | int, Tensor | int]:
        """The partial sums, and their flags or the scheduler's counter."""
        plan, v = self.plan, self.plan.variant
        if not v.reduces:
            return NULL, like.new_zeros(1, dtype=torch.int32) if plan.config.clears_counter else NULL
        places = plan.grid.num_ids * (plan.config.splits - 1) if plan.config.splits else plan.clusters
        ctas = places * v.ctas if self.cuts else 1
        partials = like.new_empty(ctas * v.tile_m * v.tile_n, dtype=torch.float32)
        return partials, like.new_empty(ctas * v.bands, dtype=torch.int64)

    def new_records(self, like: Tensor) -> Tensor:
        """For the instrumented build. A row that no piece writes stays negative."""
        plan = self.plan
        serials = plan.grid.num_ids * (plan.config.splits or 1) + plan.workers
        return like.new_full((serials * plan.variant.ctas, RECORD_WORDS.value), -1, dtype=torch.int64)


def _strides(tensor: Tensor) -> tuple[int, ...]:
    """With that of a group, or 0."""
    return (0, *tensor.stride())[-3:]


def _fused(extras: Extras, m: int, n: int) -> Fused:
    def matrix(tensor: Tensor | None) -> Matrix:
        return Matrix(NULL, 0, 0, 0) if tensor is None else Matrix(tensor, *(2 * step for step in _strides(tensor)))

    bias = None if extras.bias is None else extras.bias.unsqueeze(-2)
    return Fused(matrix(bias), matrix(extras.a_scales), matrix(extras.b_scales), 2 * m, 2 * n)


def _gathered(a: Tensor, extras: Extras) -> tuple[Tensor, Extras]:
    """The host never sees the indices, so they are clamped, as the plain kernel does too."""
    assert extras.rows is not None
    rows = extras.rows.clamp(0, len(a) - 1)
    a_scales = None if extras.a_scales is None else extras.a_scales[rows]
    return a.index_select(0, rows), extras._replace(rows=None, a_scales=a_scales)


_launcher = functools.lru_cache(maxsize=4096)(Launcher)


def launcher_for(
    problem: Problem,
    a: Tensor,
    b: Tensor,
    out: Tensor | None,
    asked: str,
    traces: bool = False,
    extras: Extras = NO_EXTRAS,
) -> Launcher:
    """Call this and the launcher `on_device`. Without `out`, it is for a new output."""
    more = len(a) * problem.fusion.gathers, *(x is not None and strided(x) for x in (a, *extras[:4]))
    return _launcher(problem, forms_of(problem, a, b, out), current_target(a.device), asked, traces, more)


def zero_unused_rows(out: Tensor, offsets: Tensor) -> None:
    """`out` is contiguous."""
    if not out.numel() or not offsets.numel():
        out.zero_()
        return
    with on_device(out.device):
        ctas = min(4 * current_target(out.device).num_sms, ceil_div(out.numel(), ZEROING_BLOCK))
        plain.zero_unused_rows[(ctas,)](out, offsets[-1:], *out.shape, ZEROING_BLOCK, enable_fp_fusion=True)

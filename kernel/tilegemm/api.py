"""The public functions."""

import functools
from typing import Any

import torch
from torch import Tensor

from tilegemm import launch, ops, tuning, unfused
from tilegemm.config import Config, encode
from tilegemm.errors import GemmError
from tilegemm.problem import NO_EXTRAS, Extras, Problem, problem_of, require_tensors
from tilegemm.records import Trace, read_trace
from tilegemm.target import current_target, on_device


def matmul(a: Tensor, b: Tensor, *, config: Config | None = None, out: Tensor | None = None, **fields: Any) -> Tensor:
    """`a [m, k] @ b [k, n]`, or a batch of those, with sums in fp32.

    `fields` are those of `Config`, which they override, and these: `bias [n]` is added to each row. With `swiglu`,
    columns 2j and 2j + 1 give `silu(first) * second`. `rows` picks the rows of `a`. fp8 operands have fp32
    `a_scales [m, k / 128]` and `b_scales [k / 128, n / 128]`. `out_dtype` may be float32.
    """
    require_tensors(a=a, b=b)
    return _multiply(a, b, None, config, fields, out, False)


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    *,
    config: Config | None = None,
    out: Tensor | None = None,
    zero_unused: bool = False,
    **fields: Any,
) -> Tensor:
    """One GEMM for each group. `offsets` holds the groups' cumulative ends as int32, and is read only on the device.

    With `b [groups, k, n]`, groups are rows of `a [m, k]` and of the output `[m, n]`. Rows from the last end on are not
    written, unless `zero_unused` is set. With `b [k, n]`, groups lie along k and the output is `[groups, m, n]`.
    Groups of rows take what `matmul` does, with a `bias` and `b_scales` for each group.
    """
    require_tensors(a=a, b=b, offsets=offsets)
    return _multiply(a, b, offsets, config, fields, out, zero_unused)


@functools.lru_cache(maxsize=1024)
def _text_of(config: Config) -> str:
    return encode(config, {})


def _encode(config: Config | None, fields: dict[str, Any]) -> str:
    is_kept = isinstance(config, Config) and not fields and not torch.compiler.is_compiling()
    return _text_of(config) if is_kept else encode(config, fields)


def _take_extras(fields: dict[str, Any]) -> Extras:
    given = {name: fields.pop(name) for name in Extras._fields if name in fields} if fields else {}
    require_tensors(**{name: given[name] for name in Extras._fields[:4] if given.get(name) is not None})
    if not isinstance(given.get("swiglu", False), bool):
        raise GemmError(f"swiglu = {given['swiglu']!r}: should be True or False")
    return Extras(**given) if given else NO_EXTRAS


def _multiply(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    asked: Config | None,
    fields: dict[str, Any],
    out: Tensor | None,
    zeroes: bool,
) -> Tensor:
    extras, config = _take_extras(fields), _encode(asked, fields)
    more, bias = () if extras is NO_EXTRAS else extras, extras.bias
    records = torch.is_grad_enabled() and (
        a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    )
    if out is None and more and records:
        return unfused.multiply(a, b, offsets, config, extras)
    if out is None:
        return ops.matmul(a, b, offsets, config, zeroes, *more)
    require_tensors(out=out)
    if records or (torch.is_grad_enabled() and out.requires_grad):
        raise GemmError("a call with out has no gradient, and one of its tensors requires one")
    if zeroes:
        raise GemmError("zero_unused is for a new output; with out, the unused rows stay as they are")
    ops.matmul_into(out, a, b, offsets, config, *more)
    return out


def _problem(a: Tensor, b: Tensor, offsets: Tensor | None, extras: Extras) -> Problem:
    require_tensors(a=a, b=b, **({} if offsets is None else {"offsets": offsets}))
    return problem_of(a, b, offsets, extras)


def plan(a: Tensor, b: Tensor, offsets: Tensor | None = None, config: Config | None = None, **fields: Any) -> Config:
    """The configuration that a call would run, with every default filled in. It compiles and launches nothing."""
    problem = _problem(a, b, offsets, extras := _take_extras(fields))
    with on_device(a.device):
        return launch.launcher_for(problem, a, b, None, encode(config, fields), extras=extras).plan.config


def autotune(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None = None,
    config: Config | None = None,
    *,
    candidates: int = 8,
    **fields: Any,
) -> Config:
    """Compiles and times the likeliest `candidates` that agree with `config`, and gives the fastest.

    The answer is kept in Triton's cache for these sizes, strides and card, so another process gets it at once.
    """
    if not isinstance(candidates, int) or candidates < 1:
        raise GemmError(f"candidates = {candidates!r}: should be a whole number from 1")
    problem = _problem(a, b, offsets, extras := _take_extras(fields))
    with on_device(a.device):
        return tuning.fastest(problem, a.detach(), b.detach(), offsets, extras, encode(config, fields), candidates)


def trace(a: Tensor, b: Tensor, offsets: Tensor | None = None, config: Config | None = None, **fields: Any) -> Trace:
    """Runs the instrumented build, waits for it, and gives the output with where and when each tile ran."""
    problem = _problem(a, b, offsets, extras := _take_extras(fields))
    with on_device(a.device):
        launcher = launch.launcher_for(problem, a, b, None, encode(config, fields), True, extras)
        out, rows = problem.new_out(a), launcher.new_records(a)
        launcher(a.detach(), b.detach(), out, offsets, rows, extras)
    return read_trace(out, launcher.plan.config, rows, problem, offsets)


def schedulers(device: torch.device | str | int | None = None) -> list[str]:
    """The schedulers that a device, by default the current one, can run with the installed Triton."""
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    with on_device(chosen):
        return current_target(None if chosen.type == "cuda" else chosen).schedulers

"""The `torch.ops.tilegemm` operators, with their shapes for tracing and their gradients."""

from typing import Any

import torch
from torch import Tensor

from tilegemm import calls, launch
from tilegemm.config import decode, encode
from tilegemm.errors import GemmError
from tilegemm.problem import NO_EXTRAS, Extras, check_out, problem_of

_LIBRARY = torch.library.Library("tilegemm", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)
_TAGS = (torch.Tag.pt2_compliant_tag,)
_EXTRAS = (
    "Tensor? bias=None, Tensor? rows=None, Tensor? a_scales=None, Tensor? b_scales=None, bool swiglu=False, "
    "ScalarType? out_dtype=None"
)
_COMMON = 'Tensor a, Tensor b, Tensor? offsets=None, str config=""'
_LIBRARY.define(f"matmul({_COMMON}, bool zero_unused=False, {_EXTRAS}) -> Tensor", tags=_TAGS)
_LIBRARY.define(f"matmul_into(Tensor(a!) out, {_COMMON}, {_EXTRAS}) -> ()", tags=_TAGS)


def _matmul(
    a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "", zero_unused: bool = False, *extras: Any
) -> Tensor:
    out = calls.multiply(a, b, offsets, None, config, Extras(*extras) if extras else NO_EXTRAS)
    if zero_unused and offsets is not None and b.ndim == 3:
        launch.zero_unused_rows(out, offsets)
    return out


def _matmul_into(
    out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "", *extras: Any
) -> None:
    calls.multiply(a, b, offsets, out, config, Extras(*extras) if extras else NO_EXTRAS)
    torch.autograd.graph.increment_version(out)


def _fake_matmul(a: Tensor, b: Tensor, offsets: Tensor | None = None, *rest: Any) -> Tensor:
    return problem_of(a, b, offsets, Extras(*rest[2:])).new_out(a)


def _fake_matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, *rest: Any) -> None:
    check_out(out, problem_of(a, b, offsets, Extras(*rest[1:])), a)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """The gradients have other shapes, so they get their own defaults. Only a carve-out of SMs holds for them too."""
    a, b, offsets, config, _, *tensors, swiglu, _ = inputs
    if swiglu or any(tensor is not None for tensor in tensors):
        raise GemmError("with scales there is no gradient; with bias, rows or swiglu, tilegemm's functions have one")
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, offsets)
    ctx.config, ctx.dtype = encode(None, {"num_sms": decode(config).num_sms}), a.dtype


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Capacity that no group uses does not reach the output, so its gradient is zero."""
    a, b, offsets = ctx.saved_tensors

    def product(x: Tensor, y: Tensor) -> Tensor:
        return torch.ops.tilegemm.matmul(x, y, offsets, ctx.config, True)

    grad, grad_a, grad_b = (
        grad.to(ctx.dtype).contiguous(),
        None,
        None,
    )  # that of a sum has no strides, and TMA needs them
    if b is not None:
        grad_a = product(b, grad.mT).mT if grad.ndim > b.ndim else product(grad, b.mT)
    if a is not None:
        grad_b = product(a.mT, grad)
    return grad_a, grad_b, *[None] * (len(ctx.needs_input_grad) - 2)


# Every device gets here, so that a wrong one has a clear error, and a simulated GPU can take CPU tensors.
_LIBRARY.impl("matmul", _matmul, "CompositeExplicitAutograd")
_LIBRARY.impl("matmul_into", _matmul_into, "CompositeExplicitAutograd")
torch.library.register_fake("tilegemm::matmul", _fake_matmul, lib=_LIBRARY)
torch.library.register_fake("tilegemm::matmul_into", _fake_matmul_into, lib=_LIBRARY)
torch.library.register_autograd("tilegemm::matmul", _backward, setup_context=_save, lib=_LIBRARY)


def _is_unobserved(*tensors: Tensor | None) -> bool:
    """Whether torch's dispatcher would only pass the call on. That takes it longer than the launch itself takes."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        return False
    if torch._C._are_functorch_transforms_active() or torch.autograd._profiler_enabled():
        return False
    records = torch.is_grad_enabled()
    for x in tensors:
        if x is not None and (type(x) not in _PLAIN or (records and x.requires_grad) or x.is_meta or x.is_neg()):
            return False
    return not torch.overrides.has_torch_function(tensors) and torch.autograd.forward_ad._current_level < 0


def matmul(a: Tensor, b: Tensor, offsets: Tensor | None, config: str, zero_unused: bool, *extras: Any) -> Tensor:
    run = _matmul if _is_unobserved(a, b, offsets, *extras[:4]) else torch.ops.tilegemm.matmul.default
    return run(a, b, offsets, config, zero_unused, *extras)


def matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None, config: str, *extras: Any) -> None:
    run = _matmul_into if _is_unobserved(out, a, b, offsets, *extras[:4]) else torch.ops.tilegemm.matmul_into.default
    run(out, a, b, offsets, config, *extras)

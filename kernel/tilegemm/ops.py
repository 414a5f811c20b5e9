"""The `torch.ops.tilegemm` operators, with their shapes for tracing and their gradients."""

from typing import Any

import torch
from torch import Tensor

from tilegemm import calls, launch
from tilegemm.config import decode, encode
from tilegemm.problem import check_out, problem_of

_LIBRARY = torch.library.Library("tilegemm", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)
_TAGS = (torch.Tag.pt2_compliant_tag,)
_LIBRARY.define(
    'matmul(Tensor a, Tensor b, Tensor? offsets=None, str config="", bool zero_unused=False) -> Tensor', tags=_TAGS
)
_LIBRARY.define(
    'matmul_into(Tensor(a!) out, Tensor a, Tensor b, Tensor? offsets=None, str config="") -> ()', tags=_TAGS
)


def _matmul(a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "", zero_unused: bool = False) -> Tensor:
    out = calls.multiply(a, b, offsets, None, config)
    if zero_unused and b.ndim == 3:
        launch.zero_unused_rows(out, offsets)
    return out


def _matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "") -> None:
    calls.multiply(a, b, offsets, out, config)
    torch.autograd.graph.increment_version(out)


def _fake_matmul(a: Tensor, b: Tensor, offsets: Tensor | None = None, *_: object) -> Tensor:
    return a.new_empty(problem_of(a, b, offsets).out_shape)


def _fake_matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, *_: object) -> None:
    check_out(out, problem_of(a, b, offsets), a)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """The gradients have other shapes, so they get their own defaults. Only a carve-out of SMs holds for them too."""
    a, b, offsets, config, _ = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, offsets)
    ctx.config = encode(None, {"num_sms": decode(config).num_sms})


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Capacity that no group uses does not reach the output, so its gradient is zero."""
    a, b, offsets = ctx.saved_tensors

    def product(x: Tensor, y: Tensor) -> Tensor:
        return torch.ops.tilegemm.matmul(x, y, offsets, ctx.config, True)

    grad, grad_a, grad_b = grad.contiguous(), None, None  # that of a sum has no strides, and TMA needs them
    if b is not None:
        grad_a = product(b, grad.mT).mT if grad.ndim == 3 else product(grad, b.mT)
    if a is not None:
        grad_b = product(a.mT, grad)
    return grad_a, grad_b, None, None, None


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


def matmul(a: Tensor, b: Tensor, offsets: Tensor | None, config: str, zero_unused: bool) -> Tensor:
    run = _matmul if _is_unobserved(a, b, offsets) else torch.ops.tilegemm.matmul.default
    return run(a, b, offsets, config, zero_unused)


def matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None, config: str) -> None:
    run = _matmul_into if _is_unobserved(out, a, b, offsets) else torch.ops.tilegemm.matmul_into.default
    run(out, a, b, offsets, config)

"""The `torch.ops.tilegemm` operators, with their shapes for tracing and their gradients."""

from typing import Any

import torch
from torch import Tensor

from tilegemm import launch
from tilegemm.config import decode, encode
from tilegemm.problem import check_no_overlap, check_out, problem_of

_LIBRARY = torch.library.Library("tilegemm", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag,)
_LIBRARY.define(
    'matmul(Tensor a, Tensor b, Tensor? offsets=None, str config="", bool zero_unused=False) -> Tensor', tags=_TAGS
)
_LIBRARY.define(
    'matmul_into(Tensor(a!) out, Tensor a, Tensor b, Tensor? offsets=None, str config="") -> ()', tags=_TAGS
)


def _matmul(a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "", zero_unused: bool = False) -> Tensor:
    problem = problem_of(a, b, offsets)
    out = a.new_empty(problem.out_shape)
    launch.run(problem, a, b, offsets, out, config)
    if zero_unused and problem.axis == "m":
        launch.zero_unused_rows(out, offsets)
    return out


def _matmul_into(out: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, config: str = "") -> None:
    problem = problem_of(a, b, offsets)
    check_out(out, problem, a)
    check_no_overlap(out, a=a, b=b)
    launch.run(problem, a, b, offsets, out, config)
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

matmul, matmul_into = torch.ops.tilegemm.matmul.default, torch.ops.tilegemm.matmul_into.default

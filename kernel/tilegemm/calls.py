"""One call on tensors that have memory. What follows from their forms is checked and planned only the first time."""

from typing import NamedTuple

from torch import Tensor

from tilegemm import launch
from tilegemm.errors import GemmError
from tilegemm.problem import NO_EXTRAS, Extras, Problem, check_out, problem_of, span_bytes
from tilegemm.target import active_driver, on_device

MAX_KNOWN = 4096


class _Known(NamedTuple):
    """`spans` has the bytes from the first element of A, B and C to past the last."""

    launcher: launch.Launcher
    spans: tuple[int, int, int]


_known: dict[object, _Known] = {}


def _form(tensor: Tensor | None) -> object:
    return tensor is not None and (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() % 16)


def multiply(
    a: Tensor, b: Tensor, offsets: Tensor | None, out: Tensor | None, config: str, extras: Extras = NO_EXTRAS
) -> Tensor:
    with on_device(a.device):
        more = extras is not NO_EXTRAS and (*map(_form, extras[:4]), *extras[4:])
        key = _form(a), _form(b), _form(offsets), _form(out), config, more, active_driver()
        launcher, spans = _known.get(key) or _prepare(key, problem_of(a, b, offsets, extras), a, b, out, config, extras)
        if out is None:
            out = a.new_empty(launcher.out_shape, dtype=launcher.problem.fusion.out_dtype)
        else:
            _check_apart(a, b, out, spans)
        launcher(a, b, out, offsets, None, extras)
    return out


def _prepare(
    key: object, problem: Problem, a: Tensor, b: Tensor, out: Tensor | None, config: str, extras: Extras
) -> _Known:
    if out is not None:
        check_out(out, problem, a)
        if out.numel() and any(size > 1 and not stride for size, stride in zip(out.shape, out.stride(), strict=True)):
            raise GemmError(f"out has strides {out.stride()}, so several of its elements are one")
    if len(_known) >= MAX_KNOWN:
        _known.clear()
    spans = span_bytes(a), span_bytes(b), 0 if out is None else span_bytes(out)
    known = _known[key] = _Known(launch.launcher_for(problem, a, b, out, config, extras=extras), spans)
    return known


def _check_apart(a: Tensor, b: Tensor, out: Tensor, spans: tuple[int, int, int]) -> None:
    """Tiles are stored while others are still being loaded."""
    begin = out.data_ptr()
    for name, first, span in (("a", a.data_ptr(), spans[0]), ("b", b.data_ptr(), spans[1])):
        if span and spans[2] and first < begin + spans[2] and begin < first + span:
            raise GemmError(f"out lies in the same memory as {name}")

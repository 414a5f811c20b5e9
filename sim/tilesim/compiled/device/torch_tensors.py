"""Tensors that say they are on "cuda", and lie in the host's memory.

torch's own code is told the truth, so that it takes its CPU paths. All other code is told of the GPU.
"""

import contextlib
import enum
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tilesim.compiled.device.driver import CUDA, Device
from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.host_tensors import bytes_of, is_in_memory
from tilesim.errors import InputError

Function = Callable[..., Any]
LARGE_PRODUCT = 1 << 30  # multiplications
_IDENTITY = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
_EMPTY = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(Tensor.new_empty, Tensor.new_empty_strided),
)
_PRODUCTS = torch.matmul, torch.mm, torch.bmm, Tensor.matmul, Tensor.__matmul__, torch.nn.functional.linear
_BACKWARD = Tensor.backward, torch.autograd.backward, torch.autograd.grad
_OPERATORS = torch._ops.OpOverload, torch._ops.OpOverloadPacket


class Place(enum.IntEnum):
    """Where a storage was asked for. A result goes to the first place among its operands'.

    Kernels take all three. One with no device named says "cuda" too, but is copied when it is sent there.
    """

    GPU = 0
    HOST = 1
    UNNAMED = 2


def place_named(device: object) -> Place | None:
    if isinstance(device, int) and not isinstance(device, bool):
        return Place.GPU
    kind = (
        device.type if isinstance(device, torch.device) else device.partition(":")[0] if isinstance(device, str) else ""
    )
    return {"cuda": Place.GPU, "cpu": Place.HOST}.get(kind)


def place_of(tensor: Any) -> Place | None:
    """A subclass that wraps tensors counts as on the GPU, and so does what was made before."""
    if is_in_memory(tensor):
        return getattr(tensor.untyped_storage(), "tilesim_place", Place.GPU)
    return Place.GPU if tensor.is_cpu else None


def _tensors_in(*values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from (each for each in value if isinstance(each, Tensor))


def _caller_is_told_the_truth() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_name == "__torch_function__" or frame.f_globals is globals()):
        frame = frame.f_back
    module = f"{frame.f_globals.get('__name__')}."
    return module.startswith(("torch.", "tilesim.")) and not module.startswith("torch.amp.")


class Usage:
    """The bytes of the tensors that were made for the GPU."""

    now = peak = 0

    def add(self, nbytes: int) -> None:
        self.now += nbytes
        self.peak = max(self.peak, self.now)

    def reset_peak(self, *_: object, **__: object) -> None:
        self.peak = self.now


class OnCuda(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.usage = device, Usage()
        self._libraries: dict[str, Any] = {}

    def close(self) -> None:
        for library in self._libraries.values():
            library._destroy()

    def __torch_function__(
        self, function: Function, types: Any, arguments: tuple[Any, ...] = (), named: Any = None
    ) -> Any:
        if function in _IDENTITY:
            is_told = not _caller_is_told_the_truth() and place_of(arguments[0]) in (Place.GPU, Place.UNNAMED)
            return _IDENTITY[function] if is_told else function(*arguments)
        if function in (Tensor.pin_memory, Tensor.record_stream):
            return arguments[0] if function is Tensor.pin_memory else None
        named = {key: value for key, value in (named or {}).items() if key != "pin_memory"}
        if function in (Tensor.cuda, Tensor.cpu):
            function, arguments, named = Tensor.to, (arguments[0], CUDA if function is Tensor.cuda else "cpu"), {}
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*(CUDA if isinstance(x, int) else x for x in arguments[:1]), *arguments[1:], **named)
        if named.get("device") is None and function in torch.utils._device._device_constructors():
            named["device"] = torch.utils._device.CURRENT_DEVICE
        if (place := place_named(named.get("device"))) is not None:
            named["device"] = "cpu"
        if function is Tensor.to and len(arguments) > 1:
            tensor, target, *rest = arguments
            if (named_first := place_named(target)) is not None:
                place, arguments = named_first, (tensor, "cpu", *rest)
            elif isinstance(target, Tensor):
                place = place_of(target)
        result = self._call(function, types, arguments, named)
        if function is Tensor.to and result is arguments[0] and place is not None and place_of(result) != place:
            result = result.clone()
        if isinstance(result, Tensor | list | tuple):
            self._note(function, result, list(_tensors_in(*arguments, *named.values())), place)
        return result

    def _call(self, function: Function, types: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """torch turns a mode off inside what it hands to it, and a backward pass or an operator runs users' code."""
        name = isinstance(function, _OPERATORS) and str(function).split(".")[0]
        if function in _BACKWARD or (name and name != "aten"):
            if name:
                self._prefer_cuda_kernels(function)
            if not hasattr(torch.overrides, "redispatch_function"):
                return function(*arguments, **named)
            with self:
                return torch.overrides.redispatch_function(function, types, arguments, named)
        if torch.is_autocast_enabled("cuda") and not torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", torch.get_autocast_dtype("cuda"), cache_enabled=False):
                return function(*arguments, **named)
        if function in _PRODUCTS and len(arguments) == 2 and not named:
            return self._multiply(function, *arguments)
        return function(*arguments, **named)

    def _multiply(self, function: Function, a: Any, b: Any) -> Any:
        """Many CPUs take minutes over a large product in 16 bits. In a benchmark nobody looks at it."""
        if not (is_in_memory(a) and is_in_memory(b) and a.dtype == b.dtype and a.is_floating_point() and b.ndim > 1):
            return function(a, b)
        if a.numel() * b.shape[-2 if function is torch.nn.functional.linear else -1] < LARGE_PRODUCT:
            return function(a, b)
        if self.device.is_in_trial and not (a.requires_grad or b.requires_grad):
            return torch.zeros(function(a.to("meta"), b.to("meta")).shape, dtype=a.dtype, device="cpu")
        return function(a.float(), b.float()).to(a.dtype) if a.element_size() == 2 else function(a, b)

    def _prefer_cuda_kernels(self, operator: Any) -> None:
        """An operator's Python kernel for CUDA serves CPU tensors too."""
        is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
        for overload in [getattr(operator, each) for each in operator.overloads()] if is_packet else [operator]:
            if (name := overload.name()) in self._libraries or not overload.has_kernel_for_dispatch_key("CUDA"):
                continue
            if f"{name.replace('::', '/')}/CUDA" in torch.library._impls:
                library = self._libraries[name] = torch.library.Library(overload.namespace, "IMPL")
                kernel = torch.library.get_kernel(overload, "CUDA")
                with warnings.catch_warnings(action="ignore"):  # of a CPU kernel that this hides for now
                    library.impl(overload, kernel.call_boxed, "CPU", with_keyset=True, allow_override=True)
            elif not torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU"):
                raise InputError(f"the operator {name} is compiled for CUDA only, and the simulated GPU cannot run it")

    def _note(self, function: Function, result: Any, operands: list[Any], place: Place | None) -> None:
        """Gives new storage its place. An op that computes is a kernel between two launches, which cannot overlap."""
        old = {each.untyped_storage().data_ptr() for each in operands if is_in_memory(each)}
        if place is None:
            place = min((own for each in operands if (own := place_of(each)) is not None), default=Place.UNNAMED)
        computes = function.__name__.endswith("_") and not function.__name__.endswith("__")
        for storage in (each.untyped_storage() for each in _tensors_in(result) if is_in_memory(each)):
            if storage.data_ptr() in old or hasattr(storage, "tilesim_place") or function.__name__ == "__get__":
                continue
            storage.tilesim_place, computes = place, function not in _EMPTY
            if place == Place.GPU:
                self.usage.add(storage.nbytes())
                weakref.finalize(storage, self.usage.add, -storage.nbytes())
            if function in _EMPTY and self.device.settings.schedules:
                unwritten.fill(bytes_of(storage))
        if computes and place != Place.HOST:
            self.device.stream.drain()


@contextlib.contextmanager
def tensors_on(device: Device) -> Iterator[Usage]:
    """A default device of "cuda" ends with it."""
    default = torch.utils._device.CURRENT_DEVICE
    try:
        with contextlib.closing(OnCuda(device)) as mode, mode:
            yield mode.usage
    finally:
        if (
            default != torch.utils._device.CURRENT_DEVICE
            and place_named(torch.utils._device.CURRENT_DEVICE) == Place.GPU
        ):
            torch.set_default_device(default)

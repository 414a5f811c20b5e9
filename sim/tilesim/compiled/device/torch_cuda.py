"""Lets a script that was written for a GPU run as it is: "cuda" tensors are made on the CPU, and `torch.cuda`
describes the simulated GPU."""

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton.testing
from torch.overrides import TorchFunctionMode
from triton._C.libtriton import nvidia

from tilesim.compiled.device.driver import Device, benchmark
from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.host_tensors import bytes_of, is_in_memory
from tilesim.machine.resources import KIB


def _is_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return isinstance(device, str) and device.partition(":")[0] == "cuda"


_EMPTY = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(torch.Tensor.new_empty, torch.Tensor.new_empty_strided),
)


class _OnCpu(TorchFunctionMode):  # type: ignore[misc]
    """With `marks_empty`, a new empty tensor gets the pattern by which a check knows that nothing has written it."""

    def __init__(self, marks_empty: bool) -> None:
        super().__init__()
        self.marks_empty = marks_empty

    def __torch_function__(
        self, function: Callable[..., Any], _: object, arguments: tuple[Any, ...] = (), named: Any = None
    ) -> Any:
        named = dict(named or {})
        if function is torch.Tensor.cuda:
            return arguments[0]
        if function == torch.Tensor.is_cuda.__get__:
            return True
        if _is_cuda(named.get("device")) or isinstance(named.get("device"), int):
            named["device"] = "cpu"
        if function is torch.Tensor.to:
            arguments = tuple("cpu" if _is_cuda(argument) else argument for argument in arguments)
        result = function(*arguments, **named)
        if self.marks_empty and function in _EMPTY and named.get("out") is None and is_in_memory(result):
            unwritten.fill(bytes_of(result.untyped_storage()))
        return result


class _Cublas:
    """The reference that Triton's tutorials set up wherever there is a GPU. It takes B as N x K."""

    def __init__(self, _workspace: object) -> None:
        pass

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        c.copy_(a.float() @ b.float().T)


@contextlib.contextmanager
def standing_in_for_cuda(device: Device) -> Iterator[None]:
    gpu = device.settings.gpu
    properties = SimpleNamespace(
        name=f"simulated {gpu.name}",
        major=device.capability[0],
        minor=device.capability[1],
        multi_processor_count=device.num_sms,
        max_threads_per_multi_processor=32 * gpu.warps_per_sm,
        regs_per_multiprocessor=gpu.registers_per_sm,
        shared_memory_per_multiprocessor=gpu.smem_per_sm_kib * KIB,
        shared_memory_per_block_optin=gpu.smem_per_cta_kib * KIB,
        L2_cache_size=round(gpu.l2_mb * KIB * KIB),
        warp_size=32,
    )
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_capability": device.capability,
        "get_device_name": properties.name,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_stream": SimpleNamespace(cuda_stream=0, synchronize=_answering(None)),
        "device": contextlib.nullcontext(),
        **dict.fromkeys(("set_device", "empty_cache", "_lazy_init")),
    }
    functions: dict[str, Any] = {name: _answering(answer) for name, answer in answers.items()}
    functions["synchronize"] = lambda *_, **__: device.stream.drain()
    with (
        mock.patch.multiple(torch.cuda, **functions),
        mock.patch.multiple(triton.testing, do_bench=benchmark, do_bench_cudagraph=benchmark),
        mock.patch.object(nvidia.cublas, "CublasLt", _Cublas),
        _OnCpu(device.settings.schedules > 0),
    ):
        yield


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer

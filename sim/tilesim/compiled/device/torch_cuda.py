"""Lets a script that was written for a GPU run as it is: `torch.cuda` describes the simulated GPU."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton.testing
from triton._C.libtriton import nvidia

from tilesim.compiled.device import torch_streams
from tilesim.compiled.device.driver import CUDA, Device, benchmark
from tilesim.compiled.device.torch_tensors import Place, Usage, place_named, tensors_on
from tilesim.errors import InputError
from tilesim.machine.resources import KIB

CUDA_VERSION = "12.8"  # the first that knows both architectures
REFUSED = (
    *("make_graphed_callables", "cudart", "ExternalStream", "MemPool", "memory_snapshot", "memory_summary"),
    *("utilization", "temperature", "power_draw", "clock_rate", "current_blas_handle"),
)
_Generator = torch.Generator


class _Cublas:
    """The reference that Triton's tutorials set up wherever there is a GPU. It takes B as N x K."""

    def __init__(self, _workspace: object) -> None:
        pass

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        c.copy_(a.float() @ b.float().T)


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)

    def __call__(cls, device: object = "cpu") -> Any:
        return _Generator("cpu" if place_named(device) == Place.GPU else device)


class _Current(contextlib.nullcontext[None]):
    """A context that makes a device or a stream the current one, which it already is."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


def _refusing(name: str) -> Callable[..., object]:
    def refuse(*_: object, **__: object) -> None:
        raise InputError(f"torch.cuda.{name} is not provided on the simulated GPU")

    return refuse


def _properties(device: Device) -> SimpleNamespace:
    gpu = device.settings.gpu
    return SimpleNamespace(
        name=f"simulated {gpu.name}",
        major=device.capability[0],
        minor=device.capability[1],
        total_memory=round(gpu.dram_gb * 1e9),
        multi_processor_count=device.num_sms,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=32 * gpu.warps_per_sm,
        regs_per_multiprocessor=gpu.registers_per_sm,
        shared_memory_per_block=48 * KIB,
        shared_memory_per_multiprocessor=gpu.smem_per_sm_kib * KIB,
        shared_memory_per_block_optin=gpu.smem_per_cta_kib * KIB,
        L2_cache_size=round(gpu.l2_mb * KIB * KIB),
        warp_size=32,
        is_integrated=0,
        gcnArchName=f"simulated {gpu.name}",
    )


def _functions(device: Device, usage: Usage) -> dict[str, Any]:
    properties, stream, random = _properties(device), torch_streams.Stream(), torch.default_generator
    answers = {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"), True),
        **dict.fromkeys(("current_device", "current_device_index", "_exchange_device", "_maybe_exchange_device"), 0),
        **dict.fromkeys(("current_stream", "default_stream"), stream),
        **dict.fromkeys(
            ("set_device", "set_device_index", "set_stream", "empty_cache", "init", "_lazy_init", "_sleep")
        ),
        "device_count": 1,
        "get_device_properties": properties,
        "get_device_capability": device.capability,
        "get_device_name": properties.name,
        "get_arch_list": [f"sm_{device.capability[0]}0"],
        "graph_pool_handle": (0, 0),
    }
    return {
        **{name: _answering(answer) for name, answer in answers.items()},
        **{name: _refusing(name) for name in REFUSED},
        **{name: getattr(torch_streams, name) for name in ("Stream", "Event", "CUDAGraph", "graph")},
        **dict.fromkeys(("device", "device_of", "device_index", "stream"), _Current),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda *_, **__: usage.now),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda *_, **__: usage.peak),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), usage.reset_peak),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: random.manual_seed(int(seed)) and None),
        "mem_get_info": lambda *_, **__: (properties.total_memory - usage.now, properties.total_memory),
        "memory_stats": lambda *_, **__: {
            "allocated_bytes.all.current": usage.now,
            "allocated_bytes.all.peak": usage.peak,
        },
        "synchronize": lambda *_, **__: device.stream.drain(),
        "is_current_stream_capturing": lambda: device.capture is not None,
        "initial_seed": random.initial_seed,
        "get_rng_state": lambda *_, **__: random.get_state(),
        "set_rng_state": lambda state, *_, **__: random.set_state(state),
        "default_generators": (random,),
    }


@contextlib.contextmanager
def _running_eagerly() -> Iterator[None]:
    """A compiled function would see the CPU, and take its path. Dynamo is slow to import, so that waits for its use."""
    original = torch.compile
    with contextlib.ExitStack() as stack:
        begin = functools.cache(lambda: stack.enter_context(torch.compiler.set_stance("force_eager")))

        @functools.wraps(original)
        def compile_(*arguments: Any, **named: Any) -> Any:
            begin()
            return original(*arguments, **named)

        if "torch._dynamo" in sys.modules:
            begin()
        with mock.patch.object(torch, "compile", compile_):
            yield


@contextlib.contextmanager
def standing_in_for_cuda(device: Device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        functions = _functions(device, stack.enter_context(tensors_on(device)))
        patches: dict[Any, dict[str, Any]] = {
            torch: {"Generator": _AnyGenerator("Generator", (), {})},
            torch.version: {"cuda": torch.version.cuda or CUDA_VERSION},
            torch.cuda: functions,
            torch.cuda.memory: functions,
            torch.accelerator: functions | {"current_accelerator": _answering(torch.device(CUDA.type))},
            torch.cuda.nvtx: dict.fromkeys(
                ("range_push", "range_pop", "range_start", "range_end", "mark"), _answering(0)
            ),
            triton.testing: {"do_bench": benchmark, "do_bench_cudagraph": benchmark},
            nvidia.cublas: {"CublasLt": _Cublas},
        }
        for module, values in patches.items():
            stack.enter_context(
                mock.patch.multiple(module, **{key: values[key] for key in values.keys() & vars(module)})
            )
        stack.enter_context(_running_eagerly())
        yield

"""The driver that Triton launches kernels through while a simulated GPU is in use."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from tilesim.compiled.device import triton_ptx
from tilesim.compiled.device.launcher import Launcher, Settings
from tilesim.compiled.runtime.host_tensors import HostTensors
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.ttgir import compiler
from tilesim.compiled.ttgir.translate import Translated, translate
from tilesim.errors import InputError
from tilesim.machine.resources import KIB
from tilesim.results.run import Result

MAX_THREADS = 1024
BUS_BITS = 5120  # scripts only multiply it by the memory's clock
CUDA = torch.device("cuda", 0)


class _Index(int):
    """Device 0. Triton keeps compiled kernels by it, so as a key it differs from a real GPU and unlike ones."""

    kind: object

    def __hash__(self) -> int:
        return hash(self.kind)


class Device(Launcher):
    """Its `get_...` methods and `utils` are what Triton asks of a driver."""

    def __init__(self, settings: Settings, report: Callable[[Result], object], is_cuda: bool = False) -> None:
        super().__init__(settings, report)
        self.utils, self.launcher_cls, self.is_cuda = self, _Launcher, is_cuda
        self.is_tuning, self._best_us = False, dict[object, float]()
        self._tuned: object = None
        self._index = _Index(0)
        self._index.kind = "tilesim", settings.gpu.arch, settings.gpu.smem_per_cta_kib

    @property
    def identity(self) -> str:
        """All that its times depend on, for whoever keeps them."""
        return f"{self.settings.gpu!r} {self.settings.options!r}"

    def get_current_device(self) -> int:
        return self._index

    def set_current_device(self, _: object) -> None:
        """There is only one."""

    def get_empty_cache_for_benchmark(self) -> None:
        """Triton's own `do_bench` flushes L2 with this, by `clear_cache`."""

    def clear_cache(self, _: object) -> None:
        self.stream.flush()

    def get_current_stream(self, _: object = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 10 * self.capability[0] + self.capability[1], 32)

    def get_device_capability(self, _: object = None) -> tuple[int, int]:
        return self.capability

    def get_active_torch_device(self) -> torch.device:
        return CUDA if self.is_cuda else torch.device("cpu")

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return functools.partial(benchmark, is_tuning=True)

    def get_device_properties(self, _: object = None) -> dict[str, int]:
        gpu = self.settings.gpu
        return {
            "max_shared_mem": gpu.smem_per_cta_kib * KIB,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": self.num_sms,
            "warpSize": 32,
            "sm_clock_rate": round(gpu.boost_mhz * 1000),
            "mem_clock_rate": round(gpu.dram_peak_tbps * 1e9 * 8 / 2 / BUS_BITS),
            "mem_bus_width": BUS_BITS,
        }

    def load_binary(self, _name: str, cubin: bytes, *_: object) -> tuple[None, None, int, int, int]:
        """With no module, Triton has nothing to unload later through whichever driver is active then."""
        registers, stack_bytes = compiler.resources_of(cubin)
        return None, None, registers, stack_bytes // 4, MAX_THREADS

    def time_us(self, function: Callable[[], object], is_tuning: bool) -> float:
        """Of one call's launches. An autotuner's stops once it has lost to the best so far, and is extrapolated."""
        was_tuning, self.is_tuning, self._tuned = self.is_tuning, is_tuning, None
        try:
            with self.trial() as results:
                function()
        finally:
            self.is_tuning = was_tuning
        time_us = sum(each.time_us * (each.grid / (each.clusters_launched + each.steals)) for each in results)
        if is_tuning and len(results) == 1:
            self._best_us[self._tuned] = min(time_us, self._best_us.get(self._tuned, math.inf))
        return time_us if results else math.nan

    def launch(self, source: Any, metadata: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        settings = self.settings
        if metadata.target.arch // 10 != self.capability[0]:
            raise InputError(f"{metadata.name} was compiled for sm_{metadata.target.arch}, not {settings.gpu.name}")
        if self.capture is not None:
            self.capture.append(functools.partial(self.launch, source, metadata, grid, arguments))
            return
        if settings.ptx:
            x, y, z = map(int, grid)
            if x * y * z:
                self.run_ptx(*triton_ptx.launch_of(source, metadata, (x, y, z), arguments))
            return
        code = _code_of(source, metadata, settings.arithmetic, settings.schedules > 0)
        memory, flat = HostTensors(), list(compiler.flatten_arguments(source, arguments))
        taken = [take(memory, *given) for given, take in zip(flat, code.parameters, strict=True)]
        call = Call(code, tuple(map(int, grid)), memory, taken, settings.gpu, settings.schedules > 0)
        if not call.clusters:
            return
        compiler.request_scratch(metadata, call.clusters)
        notes = []
        if not code.arithmetic:
            notes.append("Arithmetic was off, so its float outputs were not written.")
        elif not settings.arithmetic:
            notes.append("Its own results steer it or are stored as integers, so arithmetic stayed on.")
        signature = (id(code), *(_signature(value, memory, code.sees_addresses) for _, value in flat))
        if not self.is_tuning:
            self._best_us.clear()
        elif not code.spins:
            self._tuned = metadata.name, signature[1:]
            call.deadline_us = self._best_us.get(self._tuned, math.inf)
        variants = functools.partial(_variant, source, metadata)
        self.run(call, notes, metadata.launch_pdl, None if code.prints else signature, variants)


def _signature(value: Any, memory: HostTensors, is_absolute: bool) -> object:
    """What tells one argument from another, apart from its tensor's contents and its address."""
    if hasattr(value, "block_shape"):
        fields = {name: field for name, field in vars(value).items() if name != "base"}
        return repr(fields), _signature(value.base, memory, is_absolute)
    if not hasattr(value, "data_ptr"):
        return repr(value)
    places = enumerate(memory.allocations.values())
    address = value.data_ptr()
    return (
        address
        if is_absolute
        else next(((i, address - x.start) for i, x in places if x.start <= address < x.end), None)
    )


def _variant(source: Any, metadata: Any, without: str = "", **changes: int) -> Translated | None:
    """The kernel for timing alone, `without` one cost, or compiled again with changed options."""
    if changes and (
        source.language.name == "GLUON" or not (metadata := compiler.compiled_again(source, metadata, changes))
    ):
        return None
    return _code_of(source, metadata, False, False, without)


def current_device() -> Device:
    if not isinstance(device := compiler.current_driver(), Device):
        raise InputError("this was made on a simulated GPU, and can run only inside simulated_gpu()")
    return device


_CODES: dict[tuple[str, str, bool, bool, str], Translated] = {}


def _code_of(source: Any, metadata: Any, arithmetic: bool, is_checked: bool, without: str = "") -> Translated:
    key = metadata.hash, compiler.file_of(source), arithmetic, is_checked, without
    if key not in _CODES:
        _CODES[key] = translate(compiler.load(source, metadata), arithmetic, is_checked, without)
    return _CODES[key]


class _Launcher:
    """Triton keeps one with each compiled kernel, so it may outlive the device that made it."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        _stream, _function, _packed, launch_metadata, enter_hook, exit_hook, *arguments = rest
        if enter_hook:
            enter_hook(launch_metadata)
        current_device().launch(self.source, self.metadata, (x, y, z), tuple(arguments))
        if exit_hook:
            exit_hook(launch_metadata)


def benchmark(
    function: Callable[[], object],
    *rest: Any,
    quantiles: Sequence[float] | None = None,
    is_tuning: bool = False,
    **named: Any,
) -> Any:
    """Stands in for `do_bench`: the simulated milliseconds of one call's Triton launches, or NaN if it makes none."""
    device = compiler.current_driver()
    if not isinstance(device, Device):  # an autotuner keeps its benchmarker
        return triton.testing.do_bench(function, *rest, quantiles=quantiles, **named)
    ms = device.time_us(function, is_tuning) / 1000
    if quantiles is not None and len(quantiles) > 1:
        return [ms] * len(quantiles)
    return [ms] if named.get("return_mode") == "all" else ms

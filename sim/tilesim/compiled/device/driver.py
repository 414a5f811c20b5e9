"""The driver that Triton launches kernels through while a simulated GPU is in use."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from tilesim.compiled.runtime.cancel import UndefinedId
from tilesim.compiled.runtime.launch import Call, Code
from tilesim.compiled.runtime.timed import Timed, time_call
from tilesim.compiled.runtime.verdict import Budget, Check, Checked, explain_hang
from tilesim.compiled.ttgir import compiler
from tilesim.compiled.ttgir.translate import translate
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.findings import allowing, is_allowed, warn
from tilesim.machine.resources import KIB
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.timing.recorder import Recording
from tilesim.work.options import Options

MAX_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    """`schedules` is 0 if launches are not checked."""

    gpu: Gpu
    options: Options
    arithmetic: bool
    recording: Recording | None
    schedules: int
    seed: int
    allowed: frozenset[str]
    full_outputs: bool
    budget: Budget


class Device:
    """Its `get_...` methods and `utils` are what Triton asks of a driver. `report` gets each launch's result."""

    def __init__(self, settings: Settings, report: Callable[[Result], object]) -> None:
        self.settings, self.report, self.utils, self.launcher_cls = settings, report, self, _Launcher
        gpu = settings.gpu
        self.capability = (10, 0) if gpu.is_blackwell else (9, 0)
        self.num_sms = min(gpu.num_sms, settings.options.num_sms or gpu.num_sms)

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by this, so it must differ from a real GPU's and between unlike ones."""
        return f"tilesim {self.settings.gpu.arch} {self.settings.gpu.smem_per_cta_kib}"

    def get_current_stream(self, _: object = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 10 * self.capability[0] + self.capability[1], 32)

    def get_device_capability(self, _: object = None) -> tuple[int, int]:
        return self.capability

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return benchmark

    def get_device_properties(self, _: object = None) -> dict[str, int]:
        gpu = self.settings.gpu
        return {
            "max_shared_mem": gpu.smem_per_cta_kib * KIB,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": self.num_sms,
            "warpSize": 32,
            "sm_clock_rate": round(gpu.boost_mhz * 1000),
        }

    def load_binary(self, _name: str, cubin: bytes, *_: object) -> tuple[None, None, int, int, int]:
        """With no module, Triton has nothing to unload later through whichever driver is active then."""
        registers, stack_bytes = compiler.resources_of(cubin)
        return None, None, registers, stack_bytes // 4, MAX_THREADS

    def launch(self, source: Any, metadata: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        settings = self.settings
        if metadata.target.arch // 10 != self.capability[0]:
            raise InputError(f"{metadata.name} was compiled for sm_{metadata.target.arch}, not {settings.gpu.name}")
        code = _code_of(source, metadata, settings.arithmetic, settings.schedules > 0)
        flat = compiler.flatten_arguments(source, arguments)
        call = Call(code, tuple(map(int, grid)), flat, settings.gpu, settings.schedules > 0)
        if not call.clusters:
            return
        compiler.request_scratch(metadata, call.clusters)
        with np.errstate(all="ignore"), allowing(settings.allowed) as warnings:
            timed, checked = self._time(call), None
            if settings.schedules:
                check = Check(call, timed, settings.budget)
                checked = check.run(settings.schedules, settings.seed, settings.full_outputs)
        result, found = timed.result, warnings.listed()
        notes = (*result.notes, *self._notes(code, checked), *(warning.as_note() for warning in found))
        if checked:
            assumptions = (*result.assumptions, *sorted(checked.assumptions - set(result.assumptions)))
            verdict = "pass" if checked.is_complete else "incomplete"
            result = dataclasses.replace(result, verdict=verdict, assumptions=assumptions)
        self.report(dataclasses.replace(result, notes=notes, warnings=found))

    def _time(self, call: Call) -> Timed:
        try:
            return time_call(call, self.settings.options, self.settings.recording)
        except Violation as violation:
            if isinstance(violation, UndefinedId) and is_allowed(violation.kind):
                warn(violation)
                call.decodes_garbage = True
                return self._time(call)
            explain_hang(call, violation)
            stops = " It is allowed, but the run cannot go on past it." * is_allowed(violation.kind)
            violation.notes += (f"Found in the timed run of {call.code.compiled.name}.{stops}",)
            raise

    def _notes(self, code: Code, checked: Checked | None) -> Iterator[str]:
        if not code.arithmetic:
            yield "Arithmetic was off, so its float outputs were not written."
        elif not self.settings.arithmetic:
            yield "Its own results steer it or are stored as integers, so arithmetic stayed on."
        if checked:
            yield from checked.notes
            count = f"{checked.schedules} adversarial schedule{'s' * (checked.schedules != 1)}"
            if not checked.is_complete:
                yield f"The check is incomplete, which is not a pass: the time ran out after {count}."
            elif checked.all_there_are:
                yield f"No violation in {count}. With no atomic and no steal, that covers every order of its CTAs."
            else:
                yield f"No violation in {count}."

    @contextlib.contextmanager
    def trial(self) -> Iterator[list[Result]]:
        """Launches inside are only timed, and are listed apart."""
        settings, report = self.settings, self.report
        results: list[Result] = []
        self.settings = dataclasses.replace(settings, arithmetic=False, schedules=0, recording=None)
        self.report = results.append
        try:
            yield results
        finally:
            self.settings, self.report = settings, report


_CODES: dict[tuple[str, str, bool, bool], Code] = {}


def _code_of(source: Any, metadata: Any, arithmetic: bool, is_checked: bool) -> Code:
    key = metadata.hash, compiler.file_of(source), arithmetic, is_checked
    if key not in _CODES:
        _CODES[key] = translate(compiler.load(source, metadata), arithmetic, is_checked)
    return _CODES[key]


class _Launcher:
    """Triton keeps one with each compiled kernel, so it may outlive the device that made it."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        _stream, _function, _packed, launch_metadata, enter_hook, exit_hook, *arguments = rest
        if enter_hook:
            enter_hook(launch_metadata)
        if not isinstance(device := compiler.current_driver(), Device):
            raise InputError("this kernel was loaded on a simulated GPU, and can run only inside simulated_gpu()")
        device.launch(self.source, self.metadata, (x, y, z), tuple(arguments))
        if exit_hook:
            exit_hook(launch_metadata)


def benchmark(
    function: Callable[[], object], *rest: Any, quantiles: Sequence[float] | None = None, **named: Any
) -> Any:
    """Stands in for `do_bench`: the simulated milliseconds of one call's Triton launches, or NaN if it makes none."""
    device = compiler.current_driver()
    if not isinstance(device, Device):  # an autotuner keeps its benchmarker
        return triton.testing.do_bench(function, *rest, quantiles=quantiles, **named)
    with device.trial() as results:
        function()
    ms = sum(result.time_us for result in results) / 1000 if results else math.nan
    if quantiles is not None and len(quantiles) > 1:
        return [ms] * len(quantiles)
    return [ms] if named.get("return_mode") == "all" else ms

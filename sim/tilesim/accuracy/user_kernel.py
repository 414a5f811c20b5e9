"""A row's time from the user's own Triton kernel, which a function of theirs launches on the simulated GPU."""

import contextlib
import dataclasses
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesim.compiled.device.session import CONDITIONS, NothingLaunched, SimulatedGpu, simulated_gpu
from tilesim.designs.catalogue import find_function
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.violation import Violation
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.run.script import describe_failure
from tilesim.tables.columns import key_of
from tilesim.work.options import Options

KernelSource = str | Path | Callable[..., object]


class UserKernel:
    """The file runs once, on a simulated `gpu`, since it may ask for the device."""

    def __init__(self, source: KernelSource, gpu: Gpu) -> None:
        with _quietly_on(gpu):
            self.function = find_function("kernel", str(source) if isinstance(source, Path) else source)
        self.name = getattr(self.function, "__name__", "the kernel's function")
        if hasattr(self.function, "arg_names"):
            raise InputError(f"{self.name} is a Triton kernel; give a function that makes its tensors and launches it")
        parameters = inspect.signature(self.function).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.parameters = {key_of(p.name): p for p in named}
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def takes(self, column: str) -> bool:
        return self.takes_any or column in self.parameters

    def keywords(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that it takes, under its own spelling of their names."""
        if missing := [p.name for key, p in self.parameters.items() if p.default is p.empty and key not in columns]:
            raise InputError(f"{self.name} needs {', '.join(missing)}, and the row has only {', '.join(columns)}")
        spelt = {key: parameter.name for key, parameter in self.parameters.items()}
        return {spelt.get(key, key): value for key, value in columns.items() if self.takes(key)}

    def time(self, columns: Mapping[str, Any], options: Options) -> Result:
        conditions = options.model_dump(include=set(CONDITIONS), exclude_unset=True)
        with _quietly_on(options.gpu, **conditions) as gpu:
            try:
                self.function(**self.keywords(columns))
            except (InputError, Violation):
                raise
            except (Exception, SystemExit) as error:
                file = getattr(getattr(self.function, "__code__", None), "co_filename", "")
                raise InputError(describe_failure(Path(file), error)) from None
        if not gpu.launches:
            raise InputError(f"{self.name} launched no Triton kernel")
        return _in_sequence(gpu.launches)


@contextlib.contextmanager
def _quietly_on(gpu: str | Gpu, **conditions: Any) -> Iterator[SimulatedGpu]:
    with (
        warnings.catch_warnings(action="ignore", category=NothingLaunched),
        simulated_gpu(gpu, arithmetic=False, **conditions) as device,
        contextlib.redirect_stdout(sys.stderr),
    ):
        yield device


def _in_sequence(results: Sequence[Result]) -> Result:
    """Times and traffic add up, and the rest is the longest launch's."""
    longest, time_us = max(results, key=lambda result: result.time_us), sum(result.time_us for result in results)
    if len(results) == 1:
        return longest
    busy_us = sum(result.tensor_busy_us for result in results)
    return dataclasses.replace(
        longest,
        time_us=time_us,
        cycles=sum(result.cycles for result in results),
        tflops=sum(result.tflops * result.time_us for result in results) / time_us,
        tensor_busy_us=busy_us,
        tensor_utilisation=busy_us / time_us,
        idle_us={cause: sum(result.idle_us[cause] for result in results) for cause in IDLE_CAUSES},
        dram_bytes=sum(result.dram_bytes for result in results),
        notes=(*longest.notes, f"Its time is that of {len(results)} launches, one after another."),
    )

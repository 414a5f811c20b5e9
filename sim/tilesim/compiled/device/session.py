"""Compiled kernels on the simulated GPU. Only using it imports torch and Triton."""

import contextlib
import importlib.util
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesim.errors import InputError, unknown
from tilesim.files import PathLike
from tilesim.gpus import Gpu, load_gpu
from tilesim.machine.findings import kinds_named
from tilesim.machine.launch import Assumption
from tilesim.machine.sites import keep_own_frames
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.timing.recorder import Recording
from tilesim.work.options import Options, parse_options

if TYPE_CHECKING:
    from tilesim.compiled.device.launcher import Launcher

CONDITIONS = (
    *("num_sms", "busy_sms", "busy_from_us", "busy_for_us", "busy_dram_gbps"),
    *("launch", "l2", "clock_mhz", "sm_spread", "engine"),
)
DEFAULT_SCHEDULES = 6


class NothingLaunched(UserWarning):
    """A library may have taken another path than its kernel's."""


@dataclass
class SimulatedGpu:
    """`launches` has the result of each launch so far, and `num_sms` is what a kernel's host code is told."""

    description: Gpu
    num_sms: int
    launches: list[Result] = field(default_factory=list)
    _launcher: "Launcher" = field(init=False, repr=False, compare=False)

    def run_ptx(self, ptx: PathLike, launch: PathLike) -> Result:
        """Runs a kernel of a PTX file as its launch file says."""
        from tilesim.compiled.device.launch_file import read_kernels, read_launch

        self._launcher.run_ptx(*read_launch(Path(launch), read_kernels(Path(ptx))))
        return self.launches[-1]

    def run_program(
        self, program: PathLike, arguments: Sequence[object] = (), nvcc: Sequence[str] = (), quiet: bool = False
    ) -> int:
        """Runs a .cu file, which nvcc builds with those flags, or a built CUDA program. Gives its exit status.

        If it is to be `quiet`, it prints to stderr.
        """
        from tilesim.compiled.device.cuda_program import run_program

        return run_program(self._launcher, Path(program), list(map(str, arguments)), nvcc, quiet)

    @property
    def warnings(self) -> tuple[Violation, ...]:
        return tuple(warning for launch in self.launches for warning in launch.warnings)

    @property
    def violations(self) -> list[Violation]:
        """All that were raised, even if the script caught them."""
        return self._launcher.violations

    @property
    def verdict(self) -> str:
        """It is "incomplete" if any check ran out of time, otherwise "pass", or nothing if no launch was checked."""
        verdicts = {launch.verdict for launch in self.launches}
        return "incomplete" if "incomplete" in verdicts else "pass" * ("pass" in verdicts)


@contextlib.contextmanager
def simulated_gpu(
    gpu: str | os.PathLike[str] | Gpu = "h100",
    *,
    check: bool = False,
    arithmetic: bool = True,
    schedules: int = DEFAULT_SCHEDULES,
    seed: int = 0,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    patch_torch: bool = True,
    on_launch: Callable[[Result], object] | None = None,
    full_outputs: bool = False,
    allow: str | Iterable[str] = (),
    seconds: float | None = None,
    progress: Callable[[str], object] | None = None,
    drop: str | Iterable[str] = (),
    ptx: bool = False,
    triton: bool = True,
    profile: bool = False,
    what_if: bool = False,
    **conditions: Any,
) -> Iterator[SimulatedGpu]:
    """Inside, `kernel[grid](...)` on CPU tensors is compiled by Triton for that GPU, and is run and timed on the model.

    With `check`, each launch is also run under `schedules` adversarial schedules drawn from `seed`, and raises
    `Violation` if one goes wrong. `full_outputs` is a check under which a tensor that a launch writes only in part is a
    lost tile. Findings of the kinds in `allow` become warnings. Checks tell `progress` how far they are, and once they
    have taken `seconds` in all, they end as incomplete.

    With `what_if`, further runs test the limit that each kernel's first result names. `profile` does so for every
    launch, and adds the time of each source line.

    Without `arithmetic`, only what steers a kernel is computed. `timeline`, `roles` and `sm`
    record as in `simulate`. `patch_torch` puts "cuda" tensors on the CPU and makes `torch.cuda` describe this
    GPU. `conditions` are `num_sms`, `busy_sms`, `busy_from_us`, `busy_for_us`, `busy_dram_gbps`, `launch`, `l2`,
    `clock_mhz`, `sm_spread` and `engine`.

    CuTe DSL kernels, and those of `run_ptx` and `run_program`, go through PTX and compute no results. With `ptx`, so
    do Triton's. If such a kernel steals, it is taken to rely on ids that come in order, unless `drop` is "in-order".
    Without `triton`, only those two methods launch anything, and torch is not needed.
    """
    options = _options(gpu, conditions)
    description = load_gpu(options.gpu)
    for name, value, least in (("schedules", schedules, 1), ("seed", seed, 0), ("sm", 0 if sm is None else sm, 0)):
        if not isinstance(value, int) or isinstance(value, bool) or value < least:
            raise InputError(f"{name} = {value!r}: should be a whole number from {least}")
    if sm is not None and sm >= description.num_sms:
        raise InputError(f"there is no SM {sm}: {description.name} has 0 to {description.num_sms - 1}")
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise InputError(f"seconds = {seconds!r}: should be above zero")
    from tilesim.compiled.device.launcher import Launcher, Settings
    from tilesim.compiled.runtime.verdict import Budget

    def report(result: Result) -> None:
        handle.launches.append(result)
        if on_launch:
            on_launch(result)
        elif result.verdict == "incomplete":
            warnings.warn(f"the check of {result.scheduler} ran out of time, and is not a pass", stacklevel=2)

    recording = Recording(sm, roles) if timeline or roles or sm is not None else None
    schedules, budget = schedules * (check or full_outputs), Budget(seconds or math.inf, progress)
    checks = (
        schedules,
        seed,
        kinds_named(allow),
        full_outputs,
        budget,
        Assumption.named(drop),
        ptx,
        profile,
        what_if,
    )
    launcher = Launcher(Settings(description, options, arithmetic, recording, *checks), report)
    with _serving_python(launcher, patch_torch) if triton else contextlib.nullcontext(launcher) as device:
        handle = SimulatedGpu(description, device.num_sms)
        handle._launcher = device
        try:
            yield handle
        except Violation as violation:
            keep_own_frames(violation)
            raise
    if not device.num_launches:
        warnings.warn(NothingLaunched("no kernel was launched, so nothing was simulated or checked"), stacklevel=3)


@contextlib.contextmanager
def _serving_python(launcher: "Launcher", patch_torch: bool) -> Iterator["Launcher"]:
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        raise InputError(
            f"the simulated GPU needs the kernel extra, and lacks {', '.join(missing)}; "
            "in tilesim's source folder, run: pip install '.[kernel]'"
        )
    from tilesim.compiled.device import cute_dsl, driver, torch_cuda
    from tilesim.compiled.ttgir import compiler

    compiler.require_supported_release()
    device = driver.Device(launcher.settings, launcher.report, patch_torch)
    patched = torch_cuda.standing_in_for_cuda(device) if patch_torch else contextlib.nullcontext()
    with compiler.active_driver(device), patched, cute_dsl.capturing(device):
        yield device


def _options(gpu: object, conditions: dict[str, Any]) -> Options:
    for name in conditions:
        if name in Options.model_fields and name not in CONDITIONS:
            raise InputError(f"{name} is the kernel's own choice; a simulated GPU takes {', '.join(CONDITIONS)}")
        if name not in CONDITIONS:
            raise unknown("parameter", name, (*CONDITIONS, "check", "arithmetic", "schedules", "seed", "timeline"))
    options = parse_options({"gpu": gpu, **conditions})
    if options.percents:
        raise InputError(f"for a compiled kernel, give {' and '.join(options.percents)} in microseconds, not percent")
    if options.l2 == "rotating-b":
        raise InputError("l2 = 'rotating-b' needs to know which argument is B; use cold or warm")
    return options

"""`tilesim exec` and `tilesim ptx`."""

import dataclasses
import re
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.cli.flags import AllowFlag, JsonFlag, option, with_parameters
from tilesim.cli.output import BAD_INPUT, INCOMPLETE, VIOLATION, now_and_then, print_json, results_stream, stdout, tell
from tilesim.cli.report import reporting
from tilesim.cli.run import TimelineFiles, WhatIfFlag
from tilesim.compiled.device.session import CONDITIONS, DEFAULT_SCHEDULES, NothingLaunched, SimulatedGpu, simulated_gpu
from tilesim.errors import InputError
from tilesim.files import read_text
from tilesim.machine.violation import Violation
from tilesim.plotting.page import Page
from tilesim.plotting.terminal import say
from tilesim.results.run import Result
from tilesim.run.script import describe_failure, run_script
from tilesim.run.tables import show_launches, show_result
from tilesim.work.options import Options

MAX_DRAWN, MAX_REPORTED = 8, 16


_with_conditions = with_parameters(omit=Options.model_fields.keys() - {"gpu", *CONDITIONS})


@dataclasses.dataclass
class CheckFlags:
    check: Annotated[bool, option("Also run each launch under the adversary.", None, "--check")] = False
    schedules: Annotated[int, option("Schedules that --check tries.", "N")] = DEFAULT_SCHEDULES
    seed: Annotated[int, option("Where the schedules are drawn from.", "N")] = 0
    full_outputs: Annotated[bool, option("Check, and fail if a tensor is partly written.", None, "--full-outputs")] = (
        False
    )
    allow: AllowFlag = None
    drop: Annotated[list[str] | None, option("in-order: let PTX kernels steal ids in any order.", "NAME")] = None
    seconds: Annotated[float | None, option("Give up checking as incomplete after this long.", "N")] = None
    profile: Annotated[bool, option("Give the time of each role's source lines.", None, "--profile")] = False
    what_if: WhatIfFlag = None

    def keywords(self) -> dict[str, Any]:
        return vars(self) | {"allow": self.allow or (), "drop": self.drop or ()}


@_with_conditions
def execute(
    script: Annotated[
        Path, typer.Argument(metavar="PROGRAM", help="A Python script, a .cu file or a built CUDA program.")
    ],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The program's own, after --.")] = None,
    arithmetic: Annotated[bool, option("Compute Triton's results. Without, large problems time fast.")] = True,
    ptx: Annotated[bool, option("Run Triton's kernels from their PTX too.", None, "--ptx")] = False,
    nvcc: Annotated[str, option("More flags for nvcc, such as '-Iinclude -DTILE=128'.", "FLAGS")] = "",
    json: Annotated[bool, option("Print JSON; the program's output goes to stderr.", None, "--json")] = False,
    *,
    checks: CheckFlags,
    files: TimelineFiles,
    **parameters: Any,
) -> None:
    """Time a program's Triton, Gluon, CuTe DSL or CUDA kernels on the simulated GPU and, with --check, judge them."""
    from tilesim.compiled.device.cuda_program import is_program

    if nvcc and script.suffix != ".cu":
        raise InputError(f"--nvcc is for a .cu file, and {script} is none")
    try:
        flags = shlex.split(nvcc)
    except ValueError as error:
        raise InputError(f"--nvcc {nvcc!r}: {error}") from None

    is_quiet = json or results_stream() is sys.stderr

    def run(gpu: SimulatedGpu) -> BaseException | None:
        if is_script:
            return run_script(script, arguments or [], sys.stderr if is_quiet else results_stream())
        if (status := gpu.run_program(script, arguments or [], flags, is_quiet)) and gpu.launches:
            tell(f"{script} exited with {status}. If it checks its results: none were computed.", "yellow")
        return None if gpu.launches else SystemExit(status)

    if is_script := not is_program(script):
        read_text(script)
    ways = {"arithmetic": arithmetic, "ptx": ptx, "triton": is_script}
    _simulate(script, run, json, files, **ways, **checks.keywords(), **parameters)


@_with_conditions
def ptx(
    kernel: Annotated[Path, typer.Argument(metavar="KERNEL.ptx", help="PTX, from any compiler.")],
    launch_file: Annotated[Path, typer.Argument(metavar="LAUNCH.toml", help="Its grid, parameters, buffers and maps.")],
    json: JsonFlag = False,
    *,
    checks: CheckFlags,
    files: TimelineFiles,
    **parameters: Any,
) -> None:
    """Time one launch of a PTX kernel and, with --check, give a verdict. The GPU is by default that of its .target."""
    from tilesim.compiled.ptx.syntax import MAX_CHARACTERS

    def run(gpu: SimulatedGpu) -> None:
        gpu.run_ptx(kernel, launch_file)

    is_blackwell = re.search(r"^\s*\.target\s+sm_10", read_text(kernel, MAX_CHARACTERS), re.MULTILINE)
    settings = {"gpu": "b200" if is_blackwell else "h100"} | parameters
    _simulate(kernel, run, json, files, triton=False, **checks.keywords(), **settings)


def _simulate(
    path: Path, run: Callable[[SimulatedGpu], BaseException | None], json: bool, files: TimelineFiles, **settings: Any
) -> None:
    results, distinct = list[Result](), dict[object, tuple[int, Result]]()

    def report(result: Result) -> None:
        """One that was played back is the same object."""
        results.append(result)
        if id(result) not in distinct:
            distinct[id(result)] = len(results), result
            if not json:
                say(stdout(), f"\nLaunch {len(results)}: {result.scheduler}", "bold")
                show_result(stdout(), result)

    settings["what_if"] = not json if settings["what_if"] is None else settings["what_if"]
    settings["profile"] |= bool(files.report)
    with (
        warnings.catch_warnings(action="ignore", category=NothingLaunched),
        simulated_gpu(on_launch=report, progress=now_and_then("Checking"), **files.recording, **settings) as gpu,
    ):
        try:
            ending = run(gpu)
        except Violation as violation:
            ending = violation
    if json:
        found = [ending.to_dict()] if isinstance(ending, Violation) else []
        print_json([*(result.to_dict() for result in results), *found])
    elif len(results) > 1:
        say(stdout())
        show_launches(stdout(), results)
    if files.report:
        with reporting(files.report, f"{path.name} on {gpu.description.name}", [gpu.description.name]) as page:
            if ending and not (isinstance(ending, SystemExit) and not ending.code):
                say(page, ending if isinstance(ending, Violation) else describe_failure(path, ending), "red")
            _report_launches(page, results, list(distinct.values()), files)
    if len(results) > MAX_DRAWN and (files.plot or files.trace):
        tell(f"Drawing the last {MAX_DRAWN} of {len(results)} launches.")
    files.write(results[-MAX_DRAWN:])
    _conclude(path, ending, json)
    if not results:
        tell(f"{path} launched no kernel.", "yellow")
    if gpu.verdict == "incomplete":
        tell("incomplete: the time ran out, with no violation so far. Allow more with --seconds.", "yellow")
        raise typer.Exit(INCOMPLETE)


def _report_launches(
    page: Page, results: list[Result], distinct: list[tuple[int, Result]], files: TimelineFiles
) -> None:
    """`distinct` has those that were not played back, with their numbers."""
    if not results:
        say(page, "No launch ran to its end.", "yellow")
        return
    show_launches(page, results)
    longest = sorted(distinct, key=lambda pair: -pair[1].time_us)[:MAX_REPORTED]
    say(page, f"These are the {MAX_REPORTED} longest launches." * (len(distinct) > MAX_REPORTED))
    for number, result in sorted(longest, key=lambda pair: pair[0]):
        page.heading(f"Launch {number}: {result.scheduler}")
        show_result(page, result)
        files.draw(page, [result])


def _conclude(script: Path, ending: BaseException | None, json: bool) -> None:
    """Status 1 is kept for violations, so a script that fails in any other way gives 2."""
    if ending is None or (isinstance(ending, SystemExit) and not ending.code):
        return
    if isinstance(ending, Violation):
        if not json:
            say(stdout(), ending)
        raise typer.Exit(VIOLATION)
    if isinstance(ending, InputError):
        raise ending
    if isinstance(ending, SystemExit):
        raise InputError(f"{script} exited with {ending.code!r}")
    tell(f"error: {describe_failure(script, ending)}", "red")
    raise typer.Exit(BAD_INPUT)

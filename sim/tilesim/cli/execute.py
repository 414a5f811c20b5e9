"""`tilesim exec`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.cli.flags import AllowFlag, option, with_parameters
from tilesim.cli.output import BAD_INPUT, INCOMPLETE, VIOLATION, now_and_then, print_json, stdout, tell
from tilesim.cli.run import TimelineFiles
from tilesim.compiled.device.session import CONDITIONS, DEFAULT_SCHEDULES, simulated_gpu
from tilesim.errors import InputError
from tilesim.files import read_text
from tilesim.machine.violation import Violation
from tilesim.plotting.terminal import say
from tilesim.results.run import Result
from tilesim.run.script import describe_failure, run_script
from tilesim.run.tables import show_result
from tilesim.work.options import Options

MAX_DRAWN = 8


@with_parameters(omit=Options.model_fields.keys() - {"gpu", *CONDITIONS})
def execute(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="A script that launches Triton kernels.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own, after --.")] = None,
    check: Annotated[bool, option("Also run each launch under the adversary.", None, "--check")] = False,
    arithmetic: Annotated[bool, option("Compute the results. Without, large problems time fast.")] = True,
    schedules: Annotated[int, option("Schedules that --check tries.", "N")] = DEFAULT_SCHEDULES,
    seed: Annotated[int, option("Where the schedules are drawn from.", "N")] = 0,
    full_outputs: Annotated[
        bool, option("Check, and fail if a tensor is partly written.", None, "--full-outputs")
    ] = False,
    allow: AllowFlag = None,
    seconds: Annotated[float | None, option("Give up checking as incomplete after this long.", "N")] = None,
    json: Annotated[bool, option("Print JSON; the script's output goes to stderr.", None, "--json")] = False,
    *,
    files: TimelineFiles,
    **parameters: Any,
) -> None:
    """Run a script's Triton and Gluon kernels on the simulated GPU: results, time and, with --check, a verdict."""
    results = list[Result]()
    read_text(script)

    def report(result: Result) -> None:
        results.append(result)
        if not json:
            say(stdout(), f"\nLaunch {len(results)}: {result.scheduler}", "bold")
            show_result(stdout(), result)

    settings = {"check": check, "arithmetic": arithmetic, "schedules": schedules, "seed": seed, **files.recording}
    settings |= {"full_outputs": full_outputs, "allow": allow or (), "seconds": seconds}
    with simulated_gpu(on_launch=report, progress=now_and_then("Checking"), **settings, **parameters) as gpu:
        ending = run_script(script, arguments or [], is_quiet=json)
    if json:
        found = [ending.to_dict()] if isinstance(ending, Violation) else []
        print_json([*(result.to_dict() for result in results), *found])
    if len(results) > MAX_DRAWN and (files.plot or files.trace):
        tell(f"Drawing the last {MAX_DRAWN} of {len(results)} launches.")
    files.write(results[-MAX_DRAWN:])
    _conclude(script, ending, json)
    if not results:
        tell(f"{script} launched no Triton kernel.", "yellow")
    if gpu.verdict == "incomplete":
        tell("incomplete: the time ran out, with no violation so far. Allow more with --seconds.", "yellow")
        raise typer.Exit(INCOMPLETE)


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

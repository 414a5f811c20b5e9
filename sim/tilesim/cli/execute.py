"""`tilesim exec`."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.cli.flags import with_parameters
from tilesim.cli.output import BAD_INPUT, VIOLATION, print_json, stdout, tell
from tilesim.cli.timing import PlotFlag, SmFlag, TimelineFiles, TraceFlag, WindowFlag
from tilesim.compiled.device.session import CONDITIONS, DEFAULT_SCHEDULES, simulated_gpu
from tilesim.errors import InputError
from tilesim.files import read_text
from tilesim.machine.violation import Violation
from tilesim.results.run import Result
from tilesim.run.tables import say, show_result
from tilesim.work.options import Options

MAX_DRAWN = 8


@with_parameters(omit=Options.model_fields.keys() - {"gpu", *CONDITIONS})
def execute(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="A script that launches Triton kernels.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own, after --.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Also run each launch under the adversary.")] = False,
    arithmetic: Annotated[bool, typer.Option(help="Compute the results. Without, large problems time fast.")] = True,
    schedules: Annotated[int, typer.Option(metavar="N", help="Schedules that --check tries.")] = DEFAULT_SCHEDULES,
    seed: Annotated[int, typer.Option(metavar="N", help="Where the schedules are drawn from.")] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print JSON; the script's output goes to stderr.")] = False,
    plot: PlotFlag = None,
    trace: TraceFlag = None,
    sm: SmFlag = None,
    window: WindowFlag = None,
    **parameters: Any,
) -> None:
    """Run a script's Triton and Gluon kernels on the simulated GPU: results, time and, with --check, a verdict."""
    files, results = TimelineFiles(plot, trace, sm, window), list[Result]()
    read_text(script)

    def report(result: Result) -> None:
        results.append(result)
        if not json:
            say(stdout(), f"\nLaunch {len(results)}: {result.scheduler}", "bold")
            show_result(stdout(), result)

    settings = {"check": check, "arithmetic": arithmetic, "schedules": schedules, "seed": seed, **files.recording}
    ending: BaseException | None = None
    with simulated_gpu(on_launch=report, **settings, **parameters), _as_main(script, arguments or [], json):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except (Exception, SystemExit) as error:
            ending = error
    if json:
        verdict = {"verdict": "pass"} if check else {}
        found = [ending.to_dict()] if isinstance(ending, Violation) else []
        print_json([*(result.to_dict() | verdict for result in results), *found])
    if len(results) > MAX_DRAWN and (plot or trace):
        tell(f"Drawing the last {MAX_DRAWN} of {len(results)} launches.")
    files.write(results[-MAX_DRAWN:])
    _conclude(script, ending, json)
    if not results:
        tell(f"{script} launched no Triton kernel.", "yellow")


@contextlib.contextmanager
def _as_main(script: Path, arguments: list[str], is_quiet: bool) -> Iterator[None]:
    """What `python SCRIPT ARGS` would set up."""
    argv, path = sys.argv, sys.path[:]
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr if is_quiet else sys.stdout):
            yield
    finally:
        sys.argv, sys.path[:] = argv, path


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
    frames = traceback.extract_tb(ending.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).resolve().is_relative_to(script.resolve().parent)]
    own = [frame for frame in own if "site-packages" not in frame.filename and "<" not in frame.filename]
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    tell(f"error: {place}{''.join(traceback.format_exception_only(ending)).strip()}", "red")
    while (ending := ending.__cause__) is not None:  # Triton nests the error of each function that a kernel calls
        tell("".join(traceback.format_exception_only(ending)).strip(), "red")
    raise typer.Exit(BAD_INPUT)

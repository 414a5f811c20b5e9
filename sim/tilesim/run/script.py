"""Running a user's script, for `tilesim exec`."""

import contextlib
import runpy
import sys
import traceback
from pathlib import Path
from typing import TextIO


def run_script(script: Path, arguments: list[str], stdout: TextIO) -> BaseException | None:
    """Runs it as `python SCRIPT ARGS` would, and gives what it raised."""
    argv, path = sys.argv, sys.path[:]
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        with contextlib.redirect_stdout(stdout):
            runpy.run_path(str(script), run_name="__main__")
    except (Exception, SystemExit) as error:
        return error
    finally:
        sys.argv, sys.path[:] = argv, path
    return None


def describe_failure(script: Path, error: BaseException) -> str:
    """The user's own line, the error, and its causes: Triton nests the error of each function that a kernel calls."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).resolve().is_relative_to(script.resolve().parent)]
    own = [frame for frame in own if "site-packages" not in frame.filename and "<" not in frame.filename]
    chain = [error]
    while (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    lines = ("".join(traceback.format_exception_only(each)).strip() for each in chain)
    return (f"{own[-1].filename}:{own[-1].lineno}: " if own else "") + "\n".join(lines)

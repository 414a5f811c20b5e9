"""`--report`: what a command shows, with its plots, as one page."""

import contextlib
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from tilesim.cli.flags import option
from tilesim.cli.output import tell_written
from tilesim.errors import InputError
from tilesim.files import is_dash
from tilesim.gpus import GPU_NAMES, load_gpu
from tilesim.plotting.page import Page

ReportFlag = Annotated[Path | None, option("Write the results and their plots as one page.", "FILE.html")]
ARGUMENTS: list[str] = []  # of the command that is running
SIMULATED = "All times are simulated by tilesim. None was measured."


def command_line() -> str:
    return shlex.join(["tilesim", *ARGUMENTS])


def check_report(path: Path | None) -> None:
    if path and not is_dash(path) and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {path}: its name must end in .html")


@contextlib.contextmanager
def reporting(path: Path, title: str, gpus: Iterable[str] = ()) -> Iterator[Page]:
    """`gpus` names those that its times are for."""
    page = Page(title, command_line())
    for name in dict.fromkeys(gpus):
        about = ""
        if name in GPU_NAMES:
            gpu = load_gpu(name)
            about = f", as shipped, has {gpu.num_sms} SMs"
            if gpu.error_percent:
                about += f". Its figures have a mean error of {gpu.error_percent:g}% on dense 16-bit GEMMs"
                *_, scored = (each for each in (name, *gpu.bases) if load_gpu(each).error_percent == gpu.error_percent)
                about += f", as scored for {scored}" * (scored != name)
        page.text(f"{SIMULATED} The GPU is {name}{', which' * bool(about)}{about}.", "dim")
    yield page
    page.write(path)
    tell_written(path)

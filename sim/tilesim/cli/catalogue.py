"""`tilesim new` and `tilesim gpus`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tilesim.cli.flags import JsonFlag, option
from tilesim.cli.output import print_json, stdout
from tilesim.files import is_dash
from tilesim.gpus import GPU_NAMES, load_gpu
from tilesim.plotting.terminal import say
from tilesim.run.starter import write_starter
from tilesim.run.tables import show_gpu, show_gpus


def new(
    file: Annotated[Path, typer.Argument(help="The Python file to write.")] = Path("my_scheduler.py"),
    built_in: Annotated[str | None, option("Start from this built-in scheduler.", "NAME", "--from")] = None,
    force: Annotated[bool, option("Replace the file if it exists.", None, "--force")] = False,
    kernel: Annotated[bool, option("Add its form for tilegemm, and tests of both.", None, "--kernel")] = False,
) -> None:
    """Write a scheduler that runs, for you to edit."""
    spec = write_starter(file, built_in, force, kernel)
    if is_dash(file):
        return
    schedulers = shlex.quote(f"{built_in or 'static'},{spec}")
    say(
        stdout(),
        f"Wrote {spec}. Try it:\n\n  tilesim compare --gpu b200 --shape 4096x4096x4096 --scheduler {schedulers}"
        + f"\n  pytest {shlex.quote(str(file))}" * kernel,
    )


def gpus(
    gpu: Annotated[str | None, typer.Argument(help="A name or a TOML file, to see each figure and its source.")] = None,
    json: JsonFlag = False,
) -> None:
    """List the known GPUs, or show one's figures."""
    described = [load_gpu(name) for name in ([gpu] if gpu else GPU_NAMES)]
    if json:
        dumps = [{**one.model_dump(), "num_sms": one.num_sms} for one in described]
        print_json(dumps[0] if gpu else dumps)
    elif gpu:
        show_gpu(stdout(), described[0])
    else:
        show_gpus(stdout(), described)

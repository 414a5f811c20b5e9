"""A program's first launch through PTX, for benchmarks that run it many times."""

import argparse
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import tilesim
from tilesim.compiled.device.cuda_program import is_program
from tilesim.compiled.device.launcher import Launcher
from tilesim.run.script import run_script


class _Captured(BaseException):
    pass


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpu")
    parser.add_argument("program", type=Path, help="what `tilesim exec` takes")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def first_launch(given: argparse.Namespace, **conditions: Any) -> tuple[Any, ...]:
    """Its kernel and its launch."""

    def capture(_: Launcher, *launched: object) -> None:
        raise _Captured(*launched)

    is_script = not is_program(given.program)
    try:
        with (
            mock.patch.object(Launcher, "run_ptx", capture),
            tilesim.simulated_gpu(given.gpu, ptx=True, triton=is_script, **conditions) as gpu,
        ):
            if is_script:
                sys.exit(str(run_script(given.program, given.arguments, True) or "it launched nothing"))
            sys.exit(gpu.run_program(given.program, given.arguments) or "it launched nothing")
    except _Captured as captured:
        return captured.args

"""The `tilesim` command. Exit status: 0 fine, 1 a violation, 2 bad input, 3 incomplete."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from tilesim.cli import accuracy, catalogue, check, execute, layer, report, run, sweep
from tilesim.cli.output import BAD_INPUT, tell
from tilesim.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(run.run)
app.command()(run.compare)
app.command(cls=sweep.SweepCommand)(sweep.sweep)
app.command()(check.check)
app.command()(accuracy.predict)
app.command()(layer.layer)
app.command()(accuracy.validate)
app.command()(accuracy.calibrate)
app.command()(run.timeline)
app.command("exec")(execute.execute)
app.command()(execute.ptx)
app.command()(catalogue.new)
app.command()(catalogue.gpus)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilesim {importlib.metadata.version('tilesim')}")
        raise typer.Exit


@app.callback()
def tilesim(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Simulate and check GPU GEMM tile schedulers, with no GPU."""


def main(arguments: list[str] | None = None) -> None:
    report.ARGUMENTS[:] = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments, prog_name="tilesim")
    except InputError as error:
        tell(f"error: {error}", "red")
        sys.exit(BAD_INPUT)

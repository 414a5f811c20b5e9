"""The `tilesim` command. Exit status: 0 fine, 1 a violation, 2 bad input, 3 incomplete."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from tilesim.cli import accuracy, catalogue, check, execute, layer, report, run, sweep
from tilesim.cli.output import BAD_INPUT, abandon_stdout, guarded, tell
from tilesim.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(guarded(run.run))
app.command()(guarded(run.compare))
app.command(cls=sweep.SweepCommand)(guarded(sweep.sweep))
app.command()(guarded(check.check))
app.command()(guarded(accuracy.predict))
app.command()(guarded(layer.layer))
app.command()(guarded(accuracy.validate))
app.command()(guarded(accuracy.calibrate))
app.command()(guarded(run.timeline))
app.command("exec")(guarded(execute.execute))
app.command()(guarded(execute.ptx))
app.command()(guarded(catalogue.new))
app.command()(guarded(catalogue.gpus))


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
        try:
            app(arguments, prog_name="tilesim")
        finally:
            sys.stdout.flush()
    except OSError as error:
        abandon_stdout()
        tell(f"error: {error.filename or 'cannot write the output'}: {error.strerror or error}", "red")
        sys.exit(BAD_INPUT)
    except InputError as error:
        tell(f"error: {error}", "red")
        sys.exit(BAD_INPUT)

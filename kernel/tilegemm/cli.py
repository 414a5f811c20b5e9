"""The `tilegemm` command. Exit status: 0 fine, 1 a kernel was wrong, hung or failed, 2 bad input, 3 incomplete."""

import importlib.util
import math
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from tilegemm.bench.campaign import BAD_INPUT, Settings, run_campaign, select
from tilegemm.bench.cases import HOPPER_SCHEDULERS, plan_jobs
from tilegemm.bench.jobs import CampaignError

H100_SMS = 132
A_DAY_S = 86_400

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def tilegemm() -> None:
    """A Triton GEMM with the schedulers that tilesim simulates."""


@app.command()
def bench(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go. A run there is resumed.")] = None,
    minutes: Annotated[float, typer.Option(help="Stop after this long.")] = Settings.minutes,
    variant_seconds: Annotated[
        float, typer.Option(help="Kill a variant whose check or one of whose samples takes longer.")
    ] = Settings.variant_s,
    only: Annotated[str, typer.Option(metavar="NAMES", help="Suites or cases, between commas.")] = "",
    jobs: Annotated[
        int | None, typer.Option(min=0, max=256, metavar="N", help="Processes that compile ahead. Default: up to 8.")
    ] = None,
    list_: Annotated[bool, typer.Option("--list", help="Show the plan for an H100, and run nothing.")] = False,
) -> None:
    """Check and time every scheduler against cuBLAS, trace tiles and probe the GPU."""
    names = [name.strip() for name in only.split(",") if name.strip()]
    for flag, seconds in (("--minutes", 60 * minutes), ("--variant-seconds", variant_seconds)):
        if math.isnan(seconds) or not 0 < seconds <= A_DAY_S:
            raise CampaignError(f"{flag} must be above zero, and a day at most")
    if list_:
        _show_plan(names)
        return
    if out is None:
        raise CampaignError("give --out DIR for the results, or --list to see the plan")
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        raise CampaignError(
            f"the campaign needs {' and '.join(missing)}; in the source folder: pip install '.[kernel]'"
        )
    status, summary = run_campaign(out, Settings(minutes, variant_seconds, jobs, names), _tell)
    print(summary, end="")
    raise typer.Exit(status)


def _show_plan(only: list[str]) -> None:
    jobs = select(plan_jobs(H100_SMS, HOPPER_SCHEDULERS), only)
    table = Table("case", "m x n x k", "kind", "variants", box=box.SIMPLE_HEAD)
    for column in table.columns[:3]:
        column.no_wrap = True
    for job in jobs:
        sizes = "x".join(map(str, job.problem.used)) if job.problem else ""
        table.add_row(f"{job.suite}/{job.name}", sizes, job.kind, ", ".join(variant.name for variant in job.variants))
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, 140)
    console.print(table)
    console.print(f"{len(jobs)} cases and {sum(len(job.variants) for job in jobs)} variants, in this order.")


def _tell(message: str) -> None:
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in message), file=sys.stderr, flush=True)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="tilegemm")
    except CampaignError as error:
        _tell(f"error: {error}")
        sys.exit(BAD_INPUT)

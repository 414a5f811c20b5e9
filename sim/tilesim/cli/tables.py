"""What the commands that read a table share: their flags, their notes and their progress bar."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from tilesim.cli.output import tell
from tilesim.errors import InputError

LOG_SECONDS = 10  # between progress lines, where stderr is not a terminal
PACE_SECONDS = 600  # over which the time left is reckoned


def table_option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Table", show_default=False)


Where = Annotated[list[str] | None, table_option("Keep the rows with this value, or one of several.", "COLUMN=A,B")]
Decimal = Annotated[str | None, table_option("The decimal mark, where the numbers do not show it: . or ,", "MARK")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Pass over rows that cannot run.", rich_help_panel="Table")]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Cores to use. By default all.", show_default=False)]


def conditions(where: Sequence[str] | None) -> dict[str, object]:
    for text in where or ():
        if "=" not in text:
            raise InputError(f"--where takes COLUMN=VALUE, such as gpu=h100, not {text!r}")
    return {name: value for name, _, value in (text.partition("=") for text in where or ())}


def tell_notes(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        tell(f"note: {note}", "dim")


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and elsewhere a line now and then. Both give the time left."""
    console, logged_at = Console(stderr=True), time.monotonic()
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    # With no thread of its own to refresh it, the bar is safe to fork beside.
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        speed_estimate_period=PACE_SECONDS,
        disable=not console.is_terminal,
    )
    task_id = bar.add_task("Reading", total=None)
    task = bar.tasks[0]

    def update(what: str, done: int, total: int) -> None:
        nonlocal logged_at
        if (what, total) != (task.description, task.total) or done < task.completed:
            bar.reset(task_id, description=what, total=total, completed=done)
        bar.update(task_id, completed=done)
        if time.monotonic() - logged_at > (0.1 if console.is_terminal else LOG_SECONDS):
            logged_at, left = time.monotonic(), task.time_remaining
            ending = f", {datetime.timedelta(seconds=left)} left" if left else ""
            bar.refresh() if console.is_terminal else tell(f"{what}: {done:,} of {total:,}{ending}")

    with bar if console.is_terminal else contextlib.nullcontext():
        yield update

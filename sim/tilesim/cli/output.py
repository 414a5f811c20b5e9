"""Results go to stdout; progress, warnings and errors go to stderr."""

import contextlib
import datetime
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TextIO, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from tilesim.errors import InputError
from tilesim.files import PathLike, is_dash, writing_to
from tilesim.machine.violation import Violation
from tilesim.plotting.terminal import say
from tilesim.plotting.text import printable

VIOLATION, BAD_INPUT, INCOMPLETE = 1, 2, 3
BROKEN_PIPE = 141  # as a shell reports SIGPIPE
OUTPUT_FLAGS = ("out", "plot", "trace", "report", "save")
LOG_SECONDS = 10  # between progress lines, where stderr is not a terminal
PACE_SECONDS = 600  # over which the time left is reckoned


class _Reportable(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=_Reportable)


_results: list[TextIO] = []


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with the status of a violation."""
        raise BrokenPipeError


def results_stream() -> TextIO:
    return _results[-1] if _results else sys.stdout


def stdout() -> Console:
    return _Console(file=results_stream(), highlight=False)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Keeps stdout for the command's results, or for the file that is `-`. Whatever else is printed goes to stderr."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        outputs = [arguments[name] for name in OUTPUT_FLAGS if arguments.get(name)]
        is_piped = any(map(is_dash, outputs))
        if is_piped and arguments.get("json"):
            raise InputError("--json and the file - would share stdout; give the file a name")
        _results.append(sys.stderr if is_piped else sys.stdout)
        try:
            try:
                with writing_to(outputs), contextlib.redirect_stdout(sys.stderr):
                    command(**arguments)
            finally:
                _results.pop()
                sys.stdout.flush()
        except BrokenPipeError:  # its reader has had enough, as `head` does
            abandon_stdout()
            raise typer.Exit(BROKEN_PIPE) from None

    return run


def abandon_stdout() -> None:
    """Python would try to write what is left as it exits, and complain."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell_written(path: PathLike, what: str = "", hint: str = "") -> None:
    if not is_dash(path):
        tell(f"Wrote {f'{what} to ' * bool(what)}{path}{hint}")


def tell(message: object, style: str = "") -> None:
    say(Console(stderr=True), message, style)


def tell_notes(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        tell(f"note: {note}", "yellow" if note.startswith("doubtful") else "dim")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), file=results_stream())


def print_result(result: T, show: Callable[[Console, T], None], as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        show(stdout(), result)


@contextlib.contextmanager
def exiting_on_violation(as_json: bool) -> Iterator[None]:
    try:
        yield
    except Violation as violation:
        print_result(violation, say, as_json)
        raise typer.Exit(VIOLATION) from None


@contextlib.contextmanager
def progress(verb: str) -> Iterator[Callable[[str], None]]:
    """A status line, on a terminal only, and the function that updates it."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    with console.status(verb, refresh_per_second=4) as status:
        yield lambda what: status.update(Text(printable(f"{verb} {what}")))


def now_and_then(verb: str) -> Callable[[str], None]:
    """Progress as a line every few seconds, which leaves the terminal to a script's own output."""
    logged_at = time.monotonic()

    def update(what: str) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > LOG_SECONDS:
            logged_at = time.monotonic()
            tell(f"{verb} {what}", "dim")

    return update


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

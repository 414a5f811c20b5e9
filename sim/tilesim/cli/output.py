"""Results go to stdout; progress, warnings and errors go to stderr."""

import contextlib
import json
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from tilesim.plotting.text import printable
from tilesim.run.tables import say

VIOLATION, BAD_INPUT, INCOMPLETE = 1, 2, 3


def stdout() -> Console:
    return Console(highlight=False)


def tell(message: object, style: str = "") -> None:
    say(Console(stderr=True), message, style)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextlib.contextmanager
def progress(verb: str) -> Iterator[Callable[[str], None]]:
    """A status line, on a terminal only, and the function that updates it."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    with console.status(verb, refresh_per_second=4) as status:
        yield lambda what: status.update(Text(printable(f"{verb} {what}")))

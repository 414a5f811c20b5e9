"""Lines, paragraphs and tables for the terminal, or for a page."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilesim.plotting.page import Page
from tilesim.plotting.text import printable

TEXT_WIDTH = 110


def say(console: Console, text: object = "", style: str = "") -> None:
    """Prints text as it is: no markup, and no line breaks of its own."""
    if isinstance(console, Page):
        return console.text(text, style)
    return console.print(Text(printable(text), style=style), soft_wrap=True)


def paragraph(console: Console, text: str, style: str = "") -> None:
    if isinstance(console, Page):
        return console.text(text, style)
    width = min(console.width, TEXT_WIDTH) if console.is_terminal else TEXT_WIDTH
    return say(console, textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False), style)


def show_table(
    console: Console, header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)
) -> None:
    """Prints a table whole, even on a narrow terminal. The columns not in `left` are aligned right."""
    if isinstance(console, Page):
        return console.table(header, rows, left)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(header), collapse_padding=True)
    for i, title in enumerate(header):
        table.add_column(Text(title), justify="left" if i in left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    table.width = console.measure(table, options=console.options.update(max_width=10_000)).maximum
    return console.print(table, width=table.width, crop=False)


def show_records(console: Console, rows: Sequence[Mapping[str, object]], left: Sequence[int] = (0,)) -> None:
    """A table whose rows give each cell under its column's title."""
    show_table(console, list(rows[0]), [list(row.values()) for row in rows], left)

"""A validation as one HTML page that needs no other file."""

import base64
import html
from collections.abc import Sequence

from tilesim.accuracy.plot import plot_validation
from tilesim.accuracy.results import Validation
from tilesim.accuracy.tables import LEGEND, Cells, describe_regrets, error_table, headline, worst_table
from tilesim.files import PathLike, write_text
from tilesim.plotting.figures import png_of
from tilesim.plotting.text import printable

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1300px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em }
img { max-width: 100% }
table { border-collapse: collapse; margin: 1.5em 0; font-variant-numeric: tabular-nums }
th, td { padding: 0.2em 0.8em; text-align: right; border-bottom: 1px solid #ddd; white-space: pre-wrap }
th:first-child, td:first-child { text-align: left }
"""


def write_report(validation: Validation, path: PathLike, *, along: Sequence[str] | None = None) -> None:
    """Writes the tables and plots as one HTML page that needs no other file."""
    encoded = base64.b64encode(png_of(plot_validation(validation, along=along))).decode()
    title = f"{validation.table}: {headline(validation)}"
    notes = [describe_regrets(validation), *(f"Note: {note}." for note in validation.notes)]
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        _element("title", title),
        f"<style>{STYLE}</style>\n</head>\n<body>",
        _element("h1", title),
        _table(error_table(validation)),
        _element("p", LEGEND),
        *(_element("p", note) for note in notes if note),
        f'<img alt="Predicted against measured times" src="data:image/png;base64,{encoded}">',
        _table(worst_table(validation)),
        "</body>\n</html>\n",
    ]
    write_text(path, "\n".join(parts))


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(printable(text))}</{tag}>"


def _table(table: list[Cells]) -> str:
    rows = [("th", list(table[0])), *(("td", list(row.values())) for row in table)]
    lines = ("<tr>" + "".join(_element(tag, cell) for cell in cells) + "</tr>" for tag, cells in rows)
    return "<table>\n" + "\n".join(lines) + "\n</table>"

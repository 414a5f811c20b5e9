"""A table as cells of text, whatever file it came from, and as plain CSV."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilesim.errors import InputError

MAX_TABLE_BYTES = 64 << 20
MAX_ROWS = 200_000

Lines = list[tuple[int, list[str]]]


class NotModelled(InputError):
    """Another tool's row is right, but no design stands for its kernel."""


@dataclass
class Sheet:
    """`header` is empty if the file has none. Each row comes with its line in the file.

    `unmodelled` says, by line, why a row of another tool's is no kernel that can be simulated.
    """

    name: str
    header: list[str]
    rows: Lines
    decimal: str | None = "."  # the mark to assume where no cell shows it
    notes: list[str] = field(default_factory=list)
    delimiter: str = ""
    above: list[str] = field(default_factory=list)  # the line before the table: a title, or names that mean nothing
    unmodelled: dict[int, str] = field(default_factory=dict)

    def padded(self, rows: Lines) -> Lines:
        """With a cell for each column."""
        for line, cells in rows:
            if len(cells) > len(self.header):
                raise InputError(
                    f"line {line} has {len(cells)} values for {len(self.header)} columns; "
                    "quote a value that holds a comma"
                )
        return [(line, cells + [""] * (len(self.header) - len(cells))) for line, cells in rows]


def sheet_of(name: str, records: Sequence[tuple[int, Mapping[str, str]]]) -> Sheet:
    """With every column that any record has."""
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if len(header) * len(records) > MAX_TABLE_BYTES:
        raise InputError(f"{len(records):,} rows with {len(header):,} different columns are no table")
    return Sheet(name, header, [(line, [record.get(key, "") for key in header]) for line, record in records])


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it is over the limit of {MAX_ROWS:,} rows")


def sheet_text(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(map(csv_line, (header, *rows)))


def csv_line(cells: Iterable[str]) -> str:
    """Plain CSV, in which no cell is a formula to a spreadsheet."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerow(map(_escape_formula, cells))
    return out.getvalue()


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _escape_formula(cell[1:]) == cell else cell


def _escape_formula(cell: str) -> str:
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[+-][\d.,]*(e[+-]?\d+)?", cell
    )
    return f"'{cell}" if is_formula else cell

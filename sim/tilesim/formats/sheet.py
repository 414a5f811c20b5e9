"""A file's cells, below whatever title it has and whatever separates them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilesim.errors import InputError
from tilesim.textfiles import read_text

MAX_TABLE_BYTES = 64 << 20
MAX_ROWS = 200_000
HEADER_LINES = 50  # how far down a header is looked for
DELIMITERS = (",", ";", "\t", "|", " ")
INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"  # what copying from a page leaves around a value
SHAPE = re.compile(r"\d[\d.,' ]*([xX\u00d7] *\d[\d.,' ]*){2}")


@dataclass
class Sheet:
    """`header` is empty if the file has none. Each row comes with its line in the file."""

    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    decimal: str | None = "."  # the mark to assume where no cell shows it
    notes: list[str] = field(default_factory=list)


def read_sheet(path: Path, is_known: Callable[[str], bool]) -> Sheet:
    """The header is the line with the most known names above the first line of numbers."""
    text = read_text(path, MAX_TABLE_BYTES)
    if text.count("\n") > 2 * MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows")
    head = "\n".join(text.split("\n", HEADER_LINES)[:HEADER_LINES])
    starts = {delimiter: _find_start(_split(path, head, delimiter), is_known) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: starts[each][:2])
    known, numbers, start = starts[delimiter]
    if not known and not numbers:
        raise InputError(f"{path} has no table: it needs a header such as m,n,k, or a shape such as 64x64x64 a line")
    rows = [(line, cells) for line, cells in _split(path, text, delimiter) if line >= start]
    header = rows.pop(0)[1] if known else []
    rows = [(line, cells) for line, cells in rows if cells != header]  # files joined end to end repeat it
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has {len(rows):,} rows, over the limit of {MAX_ROWS:,}")
    return Sheet(str(path), header, rows, None if delimiter == ";" or ("," in text and delimiter != ",") else ".")


def _split(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are neither empty nor comments, without their trailing empty cells."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for raw in reader:
            cells = [_tidy(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = bool(cells) and cells[0].startswith("#") and len(cells[0]) > 1 and not cells[0][1:].isdigit()
            if any(cell.strip("-: ") for cell in cells) and not (is_comment and len(cells) < 3):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    return rows


def _tidy(cell: str) -> str:
    return cell.strip().strip(INVISIBLE).strip()


def _find_start(rows: list[tuple[int, list[str]]], is_known: Callable[[str], bool]) -> tuple[int, int, int]:
    """How many known names the header has, how many numbers the first row has if there is no header, and the line."""
    best = (0, 0, 0)
    for line, cells in rows:
        filled = [cell for cell in cells if cell]
        known = sum(map(is_known, filled))
        if known > best[0] and (known > 1 or 2 * known >= len(filled) or filled[0].lower() in ("m", "shape")):
            best = (known, 0, line)
        elif all(re.fullmatch(r"\d{1,3}(,\d{3})+|[\d.' ]+(,\d+)?", cell) or SHAPE.fullmatch(cell) for cell in filled):
            return best if best[0] else (0, sum(3 if SHAPE.fullmatch(cell) else 1 for cell in filled), line)
    return best


def sheet_text(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(map(csv_line, (header, *rows)))


def csv_line(cells: Iterable[str]) -> str:
    """Plain CSV, in which no cell is a formula to a spreadsheet."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerow(map(_inert, cells))
    return out.getvalue()


def from_inert(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def _inert(cell: str) -> str:
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[+-][\d.,]*(e[+-]?\d+)?", cell
    )
    return f"'{cell}" if is_formula else cell

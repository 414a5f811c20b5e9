"""A file's cells, below whatever title it has and whatever separates them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilesim.errors import InputError
from tilesim.files import read_text
from tilesim.tables.columns import is_expert, is_known

MAX_TABLE_BYTES = 64 << 20
MAX_ROWS = 200_000
HEADER_LINES = 50  # how far down a header is looked for
DELIMITERS = (",", ";", "\t", "|", " ")
INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"  # what copying from a page leaves around a value
_SPACES = " '\u00a0\u2009\u202f\u2019"  # between thousands
SHAPE = re.compile(rf"\d[\d.,{_SPACES}]*([xX\u00d7] *\d[\d.,{_SPACES}]*){{2}}")
_NUMBER = re.compile(rf"\d{{1,3}}(,\d{{3}})+(\.\d+)?|\d[\d.{_SPACES}]*(,\d+)?([eE][+-]?\d+)?")
_COMMENT = re.compile(r"#(?!\d*$|[A-Z/0]+[!?]$|N/A$)")  # but not a row's number, or a spreadsheet's error
_PRINTED = re.compile(
    r"\s*(\w+ *= *)?((torch\.)?tensor\(|(np\.)?array\()?[\[(][\s\[(]*\d"
)  # a list, as Python prints it


@dataclass
class Sheet:
    """`header` is empty if the file has none. Each row comes with its line in the file."""

    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    decimal: str | None = "."  # the mark to assume where no cell shows it
    notes: list[str] = field(default_factory=list)
    delimiter: str = ""
    above: list[str] = field(default_factory=list)  # the line before the table: a title, or names that mean nothing


def read_sheet(path: Path, any_names: bool = False) -> Sheet:
    """The header is the line with the most known names, or `any_names`, above the first line of numbers."""
    text = read_text(path, MAX_TABLE_BYTES)
    if text.count("\n") > 2 * MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows")
    if text.lstrip().startswith("{"):  # counts by expert, or one list under a key
        text = text[text.index("[") :] if "[" in text else " ".join(re.findall(r":\s*([^\s,}]+)", text))
    if _PRINTED.match(text):
        text = "\n".join(
            " ".join(each.replace(",", " ").split()) for each in re.findall(r"[\[(]([^\[\]()]*)[\])]", text)
        )
    head = "\n".join(text.split("\n", HEADER_LINES)[:HEADER_LINES])
    starts = {delimiter: _find_start(_split(path, head, delimiter), delimiter, any_names) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: starts[each][:3])
    known, numbers, _, start = starts[delimiter]
    if not known and not numbers:
        raise InputError(f"{path} has no table: it needs a header such as m,n,k, or a shape such as 64x64x64 a line")
    rows = _split(path, text, delimiter)
    above = next((cells for line, cells in reversed(rows[:HEADER_LINES]) if line < start), [])
    rows = [(line, cells) for line, cells in rows if line >= start]
    header = rows.pop(0)[1] if known else []
    rows = [(line, cells) for line, cells in rows if cells != header]  # files joined end to end repeat it
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has {len(rows):,} rows, over the limit of {MAX_ROWS:,}")
    decimal = None if delimiter == ";" or ("," in text and delimiter != ",") else "."
    return Sheet(str(path), header, rows, decimal, delimiter=delimiter, above=above)


def _split(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are neither empty nor comments, without their trailing empty cells."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for raw in reader:
            cells = [_tidy(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = bool(cells) and bool(_COMMENT.match(cells[0]))
            if any(cell.strip('-: ;,|\t"') for cell in cells) and not (is_comment and len(cells) < 3):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    return rows


def _tidy(cell: str) -> str:
    return cell.strip().strip(INVISIBLE).strip()


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _find_start(rows: list[tuple[int, list[str]]], delimiter: str, any_names: bool) -> tuple[int, int, int, int]:
    """How well a delimiter does, and the table's first line.

    That is: the header's known names, the first row's numbers if there is no header, and the rows that are all numbers.
    """

    def numbers(cells: list[str]) -> int:
        return sum(is_number(cell) or bool(SHAPE.fullmatch(cell)) for cell in cells)

    def worth(cells: list[str]) -> int:
        """A shape on its own beats the pieces that its thousands separators would cut it into."""
        return 100 if len(cells) == 1 and SHAPE.fullmatch(cells[0]) else len(cells)

    rows = [(line, [cell for cell in cells if cell]) for line, cells in rows]
    is_plain = [numbers(cells) == len(cells) for _, cells in rows]
    plain = sum(1 + worth(cells) // 100 for (_, cells), counts in zip(rows, is_plain, strict=True) if counts)
    most, start = 0, 0
    for i, (line, cells) in enumerate(rows):
        known = sum(is_known(cell) or (is_expert(cell) and delimiter != " ") for cell in cells)
        known += sum(any_names and delimiter != " " and cell.isidentifier() and not is_known(cell) for cell in cells)
        if known > most and (known > 1 or 2 * known >= len(cells) or cells[0].lower() in ("m", "shape", "expert")):
            most, start = known, line
        elif is_plain[i] and not most:
            while i and len(rows[i - 1][1]) == len(cells) and 2 * numbers(rows[i - 1][1]) > len(cells):
                i -= 1  # a row with a slip in it is no title
            return 0, worth(cells), plain, rows[i][0]
        elif is_plain[i]:
            break
    return most, 0, plain, start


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

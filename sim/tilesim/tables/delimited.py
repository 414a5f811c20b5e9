"""Text with one row a line, below whatever title it has and whatever separates its cells."""

import csv
import functools
import io
import re

from tilesim.errors import InputError
from tilesim.tables import columns, other_names
from tilesim.tables.numbers import SHAPE, is_number
from tilesim.tables.sheet import Lines, Sheet
from tilesim.tables.times import meaning_of

HEADER_LINES = 50  # how far down a header is looked for
LONGEST_NAME = 100
DELIMITERS = (",", ";", "\t", "|", " ")
INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"  # what copying from a page leaves around a value
_COMMENT = re.compile(r"#(?!\d*$|[A-Z/0]+[!?]$|N/A$)")  # but not a row's number, or a spreadsheet's error


def read_delimited(name: str, text: str, any_names: bool = False) -> Sheet:
    """The header is the line with the most known names, or `any_names`, above the first line of numbers."""
    searched = HEADER_LINES + len(text) - len(text.lstrip("\n"))
    head = "\n".join(text.split("\n", searched)[:searched])
    starts = {delimiter: _find_start(split(head, delimiter), delimiter, any_names) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: starts[each][:3])
    known, numbers, _, start = starts[delimiter]
    if not known and not numbers:
        raise InputError("it has no table: it needs a header such as m,n,k, or a shape such as 64x64x64 a line")
    rows = split(text, delimiter)
    above = next((cells for line, cells in reversed(rows[:HEADER_LINES]) if line < start), [])
    rows = [(line, cells) for line, cells in rows if line >= start]
    header = rows.pop(0)[1] if known else []
    rows = [(line, cells) for line, cells in rows if cells != header]  # files joined end to end repeat it
    for line, cells in rows if header else ():
        if cells[0][:1].isalpha() and {"m", "n", "k"} <= {cell.lower() for cell in cells}:
            raise InputError(f"line {line} begins a table with other columns; keep one table in a file")
    decimal = None if delimiter == ";" or ("," in text and delimiter != ",") else "."
    return Sheet(name, header, rows, decimal, delimiter=delimiter, above=above)


@functools.lru_cache(maxsize=4096)
def is_known(name: str) -> bool:
    if name.count("(") != name.count(")") or len(name) > LONGEST_NAME:  # part of a name, or several
        return False
    is_time = not name[:1].isdigit() and meaning_of(name) is not None
    return bool(columns.parameter_of(name) or columns.axes_of(name)) or other_names.is_other_name(name) or is_time


@functools.lru_cache(maxsize=4096)
def is_routing(name: str) -> bool:
    key = columns.key_of(name)
    return key in columns.EXPERT | columns.TOP_K_IDS | columns.TOKEN | columns.COUNT or columns.is_top_k(key)


def means_something(name: object) -> bool:
    return is_known(str(name)) or is_routing(str(name))


def _opens_a_table(names: list[str]) -> bool:
    is_size = names[0].lower() in ("m", "n", "k", "shape", "expert") or bool(columns.axes_of(names[0]))
    keys = list(map(columns.key_of, names))
    has_ids = keys[-1][-1:].isdigit() and not columns.TOKEN.isdisjoint(keys)
    return is_size or has_ids or "problem_sizes" in keys or not columns.EXPERT.isdisjoint(keys)


def split(text: str, delimiter: str) -> Lines:
    """The rows that are neither empty nor comments, without their trailing empty cells."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for raw in reader:
            cells = [tidy(cell) for cell in (_with_asides(raw) if delimiter == " " else raw)]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = bool(cells) and bool(_COMMENT.match(cells[0]))
            if any(cell.strip('-: ;,|\t"') for cell in cells) and not (is_comment and len(cells) < 3):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    return rows


def _with_asides(words: list[str]) -> list[str]:
    """`Latency (us)` is one name."""
    cells: list[str] = []
    for word in words:
        if cells and re.fullmatch(r"\(\D+\)|\[\D+\]", word.strip()):
            cells[-1] += f" {word}"
        else:
            cells.append(word)
    return cells


def tidy(cell: str) -> str:
    return cell.strip().strip(INVISIBLE).strip()


def _find_start(rows: Lines, delimiter: str, any_names: bool) -> tuple[int, int, int, int]:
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
        names = [cell for cell in cells if delimiter != " " or not re.search(r"[,;\t|]", cell)]
        known = sum(is_known(cell) or (is_routing(cell) and delimiter != " ") for cell in names)
        known += sum(any_names and delimiter != " " and cell.isidentifier() and not is_known(cell) for cell in cells)
        if known > most and (known > 1 or 2 * known >= len(cells) or _opens_a_table(cells)):
            most, start = known, line
        elif is_plain[i] and not most:
            while i and len(rows[i - 1][1]) == len(cells) and 2 * numbers(rows[i - 1][1]) > len(cells):
                i -= 1  # a row with a slip in it is no title
            return 0, worth(cells), plain, rows[i][0]
        elif is_plain[i]:
            break
    return most, 0, plain, start

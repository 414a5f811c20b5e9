"""Tables that were printed to be read: by Markdown's rules, by pandas as in Triton's reports, or by tabulate."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilesim.errors import InputError
from tilesim.tables.columns import axes_of, parameter_of
from tilesim.tables.delimited import means_something, tidy
from tilesim.tables.sheet import Lines, Sheet, sheet_of
from tilesim.work.dtypes import dtype_named

_RULE = re.compile(r"[\s|:+=-]*[-=][\s|:+=-]*")
_WORD = re.compile(r"(?:\([^()]*\)|\S)+(?: \([^(),]*\))?")  # a tuple is one, and so is a name or value with its aside


class _Block(NamedTuple):
    title: str
    header: list[str]
    rows: Lines


def read_printed(name: str, text: str) -> Sheet | None:
    """Several tables become one, with a column `table` for their titles. A type in a title is that of its rows."""
    blocks = [block for block in _blocks(text.split("\n")) if block.rows and any(map(means_something, block.header))]
    blocks = [block for block in blocks if any(parameter_of(x) or axes_of(x) for x in block.header)] or blocks
    if not blocks:
        return None
    records, notes = [], []
    for number, (title, header, rows) in enumerate(blocks, 1):
        if len(set(header)) < len(header):
            raise InputError(f"two columns of the table above line {rows[0][0]} have one name")
        shared = {"table": title or str(number)} if len(blocks) > 1 else {}
        types = {dtype for word in re.findall(r"\w+", title) if (dtype := dtype_named(word))}
        if len(types) == 1 and "dtype" not in map(parameter_of, header):
            shared["dtype"] = types.pop()
            notes.append(f"took dtype {shared['dtype']} from the title {title!r}")
        padded = Sheet(name, header, []).padded(rows)
        records += [(line, dict(zip(header, cells, strict=True)) | shared) for line, cells in padded]
    sheet = sheet_of(name, records)
    sheet.notes = notes + [f"read its {len(blocks)} tables as one; --where table=TITLE keeps one"] * (len(blocks) > 1)
    return sheet


def _blocks(lines: Sequence[str]) -> Iterator[_Block]:
    """A header is the line above a rule, or above a row that pandas has numbered 0."""
    end = 0
    for at in range(len(lines) - 1):
        line, below = lines[at], lines[at + 1]
        if at < end or not line.strip() or _RULE.fullmatch(line):
            continue
        is_ruled = "-" in below and bool(_RULE.fullmatch(below))
        if is_ruled and "|" in line and ("|" in below or "+" in below):
            end = _end(lines, at + 2, r".*\||\+[-=]")
            header, rows = _piped(line), [(i + 1, _piped(lines[i])) for i in range(at + 2, end)]
            rows = [(number, cells) for number, cells in rows if not _RULE.fullmatch(lines[number - 1])]
        elif is_ruled and len(spans := [each.span() for each in re.finditer("-+", below)]) > 1 and "|" not in line:
            end = _end(lines, at + 2, r"\s*\S")
            header, rows = _cut(line, spans), [(i + 1, _cut(lines[i], spans)) for i in range(at + 2, end)]
        elif line.startswith("  ") and re.match(r"0 +\S", below) and re.search("[A-Za-z]", line):
            end = _end(lines, at + 1, r"\d+ +\S")
            rows = [(i + 1, _WORD.findall(lines[i])[1:]) for i in range(at + 1, end)]
            ways = re.split(r" {2,}", line.strip()), _WORD.findall(line)
            if not (header := next((way for way in ways if len(way) == len(rows[0][1])), [])):
                end = at
                continue
            if re.match(r"\.\.|.*\.\.\. ", " ".join(lines[end : end + 1])) or {"...", "\\"} & set(header):
                raise InputError(f"pandas has cut short the table at line {at + 1}; save it with to_csv")
        else:
            continue
        title = next((each for each in reversed(lines[max(0, at - 2) : at]) if each.strip()), "")
        is_title = title.startswith("#") or title.rstrip().endswith(":")
        yield _Block(title.strip("#: ") * is_title, header, rows)


def _end(lines: Sequence[str], start: int, row: str) -> int:
    return next((i for i in range(start, len(lines)) if not re.match(row, lines[i])), len(lines))


def _piped(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [tidy(cell).strip("*`").replace("\\_", "_").replace("\\|", "|") for cell in cells]


def _cut(line: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    if len(cells := re.split(r" {2,}", line.strip())) == len(spans):
        return cells
    starts = [0, *(end for _, end in spans[:-1])]
    return [tidy(line[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]

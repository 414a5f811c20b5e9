"""Plain lists, which have no header or next to none: shapes, and tokens per expert."""

import re

from tilesim.errors import InputError, prefixed
from tilesim.tables import columns
from tilesim.tables.numbers import decimal_mark, parse_number, plain
from tilesim.tables.sheet import SHAPE, Sheet, is_number

Lines = list[tuple[int, list[str]]]


def name_columns(sheet: Sheet, lists_groups: bool, decimal: str | None) -> None:
    """Gives a list the header of a table. With `lists_groups`, bare numbers are tokens per expert."""
    if not sheet.rows:
        raise InputError("it has no rows")
    if sheet.header:
        _gather_experts(sheet, decimal)
        return
    if lists_groups:
        _keep_experts(sheet)
    sheet.rows = [(line, [cell for cell in cells if cell]) for line, cells in sheet.rows]
    line, first = sheet.rows[0]
    if SHAPE.fullmatch(first[0]) and len(first) == 1:
        sheet.header = ["shape"]
    elif lists_groups:
        _name_tokens(sheet, decimal)
    elif len(first) == 3:
        sheet.header = ["m", "n", "k"]
    else:
        raise InputError(
            f"line {line} has {len(first)} values and no header names them; add one such as m,n,k,latency_us, "
            "or give --n and --k if they are tokens per expert"
        )


def _keep_experts(sheet: Sheet) -> None:
    """Under titles such as `step,e0,e1`, or pandas's `,0,1`, only the numbered columns hold tokens."""
    titles, first = sheet.above, sheet.rows[0][1]
    filled = [cell for cell in first if cell]
    if (
        len(sheet.rows) > 1
        and filled == _numbered(0, len(filled))
        and sum(map(bool, sheet.rows[1][1])) > 1
        and (len(filled) > 2 or not first[0])
    ):
        titles, sheet.rows = first, sheet.rows[1:]
    kept = [i for i, title in enumerate(titles) if title[-1:].isdigit()]
    if len(titles) == len(sheet.rows[0][1]) and 1 < len(kept) < len(titles):
        dropped = ", ".join(title or "unnamed" for i, title in enumerate(titles) if i not in kept)
        sheet.notes.append(f"these columns are no experts: {dropped}")
        sheet.rows = [(line, [cells[i] for i in kept if i < len(cells)]) for line, cells in sheet.rows]


def _name_tokens(sheet: Sheet, decimal: str | None) -> None:
    """They run down a column, perhaps beside the experts' numbers, or along each line."""
    rows = _without_totals(sheet)
    widths, firsts = {len(cells) for _, cells in rows}, [re.sub(r"[.,]0$", "", cells[0]) for _, cells in rows]
    is_numbered = any(set(firsts) == set(_numbered(first, len(rows))) for first in range(1 + (len(rows) > 2)))
    if len(rows) > 1 and len(widths) == 1 and widths != {1} and is_numbered:
        rows = [(line, cells[1:]) for _, (line, cells) in sorted(zip(map(int, firsts), rows, strict=True))]
    elif len(rows) > 1:
        rows = _rejoined(rows, sheet.delimiter)
    sheet.header, sheet.rows = ["groups"], rows
    if all(len(cells) == 1 for _, cells in rows):
        _gather_experts(sheet, decimal)
    else:
        mark = decimal or decimal_mark((cell for _, cells in rows for cell in cells), whole=True) or sheet.decimal
        counted = ([_count(cell, mark, line, str(i)) for i, cell in enumerate(cells, 1)] for line, cells in rows)
        sheet.rows = [(line, [" ".join(counts)]) for (line, _), counts in zip(rows, counted, strict=True)]
        sheet.notes += [f"read each of its {len(rows):,} lines as the groups of one GEMM"] * (len(rows) > 1)


def _numbered(first: int, count: int) -> list[str]:
    return [str(first + i) for i in range(count)]


def _rejoined(rows: Lines, delimiter: str) -> Lines:
    """A column with 4,096 or 4 096 in it looks like lines of two numbers. Their lengths or a zero give it away."""
    if delimiter not in (",", " "):
        return rows
    if delimiter == "," and all(len(cells) == 2 and cells[1] in ("0", "00") for _, cells in rows):
        return [(line, cells[:1]) for line, cells in rows]  # a decimal comma
    texts = [(line, delimiter.join(cells), len(cells) > 1 or " " in cells[0]) for line, cells in rows]
    pairs = [(line, text) for line, text, is_pair in texts if is_pair]
    if not pairs or not all(re.fullmatch(r"[1-9]\d{0,2}[, ]\d{3}(\.0+)?", text) for _, text in pairs):
        return rows
    if len(pairs) < len(rows) or any(text.partition(".")[0][-3] == "0" for _, text in pairs):
        return [(line, [re.sub("[, ]", "", text) if is_pair else text]) for line, text, is_pair in texts]
    if "," in pairs[0][1]:
        line, text = pairs[0]
        raise InputError(f"line {line}: {text} may be one number or two; leave out the comma, or put a space for it")
    return rows


def _without_totals(sheet: Sheet) -> Lines:
    kept = []
    for line, cells in sheet.rows:
        if any(map(columns.is_total, cells)):
            sheet.notes.append(f"passed over line {line}, which is a total")
        else:
            kept.append((line, cells))
    if not kept:
        raise InputError("it has no rows")
    return kept


def _gather_experts(sheet: Sheet, decimal: str | None) -> None:
    """Lines of one expert each become one grouped GEMM. An expert that comes again begins the next."""
    header, names = sheet.header, [columns.parameter_of(name) for name in sheet.header]
    expert = next((i for i, name in enumerate(header) if columns.is_expert(name)), None)
    if expert is not None and any(map(is_number, header)):
        raise InputError("its columns are numbered; give each routing a line, with a column for each expert")
    unnamed = [i for i, name in enumerate(header) if name and not names[i] and i != expert]
    if expert is not None and "groups" not in names and "m" not in names and len(unnamed) == 1:
        names[unnamed[0]] = "groups"
    others = [i for i, name in enumerate(names) if name and name != "groups"]
    if names.count("groups") != 1 or any(map(columns.unit_of, header)) or (others and expert is None):
        return
    at = names.index("groups")
    rows = [(line, cells + [""] * (len(header) - len(cells))) for line, cells in _without_totals(sheet)]
    if len(header) == 1 and len(rows) > 1:
        rows = _rejoined(rows, sheet.delimiter)
    if any(len(cells) > len(header) or _is_list(cells[at]) for _, cells in rows) and expert is None:
        return  # each line is a GEMM of its own
    mark = decimal or decimal_mark((cells[at] for _, cells in rows), whole=True) or sheet.decimal
    gemms: list[tuple[int, list[str], list[str]]] = []
    seen: set[str] = set()
    for line, cells in rows:
        if len(cells) > len(header):
            raise InputError(
                f"line {line} has {len(cells)} values for {len(header)} columns; quote a value with a comma"
            )
        if expert is not None and not cells[expert]:
            if not gemms or _count(cells[at], mark, line, header[at]) != str(sum(map(int, gemms[-1][1]))):
                raise InputError(f"line {line}, column {header[expert]}: it names no expert, and is not the total")
            sheet.notes.append(f"passed over line {line}, which is a total")
            continue
        rest = [cells[i] for i in others]
        if not gemms or rest != gemms[-1][2] or (expert is not None and cells[expert] in seen):
            gemms.append((line, [], rest))
            seen.clear()
        seen.update([] if expert is None else [cells[expert]])
        gemms[-1][1].append(_count(cells[at], mark, line, header[at]))
    sheet.header = ["groups", *(header[i] for i in others)]
    sheet.rows = [(line, [" ".join(counts), *rest]) for line, counts, rest in gemms]
    if (count := sum(len(counts) for _, counts, _ in gemms)) > len(gemms):
        what = "one GEMM" if len(gemms) == 1 else f"{len(gemms):,} GEMMs"
        sheet.notes.append(f"read {count:,} lines as the groups of {what}")


def _is_list(cell: str) -> bool:
    return " " in cell or cell.startswith("[") or (cell.count(",") > 0 and not is_number(cell))


def _count(cell: str, mark: str | None, line: int, column: str) -> str:
    with prefixed(f"line {line}, column {column}"):
        if (count := parse_number(cell, mark, whole=True)) < 0:
            raise InputError(f"{cell!r} is below zero")
    return plain(count)

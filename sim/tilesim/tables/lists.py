"""Plain lists, which have no header or next to none: shapes, and tokens per expert."""

import re

from tilesim.errors import InputError
from tilesim.tables import columns
from tilesim.tables.numbers import SHAPE, decimal_mark
from tilesim.tables.routing import count_in, read_routing, rejoined, without_totals
from tilesim.tables.sheet import Sheet


def name_columns(sheet: Sheet, lists_groups: bool, decimal: str | None, any_names: bool) -> None:
    """Gives a list the header of a table. With `lists_groups`, bare numbers are tokens per expert.

    With `any_names`, a column such as `count` may mean anything, so only experts or groups make a routing.
    """
    if not any(cells for _, cells in sheet.rows):
        raise InputError("it has no rows")
    if sheet.header:
        named = (columns.key_of(x) in columns.EXPERT or columns.parameter_of(x) == "groups" for x in sheet.header)
        if not any_names or any(named):
            read_routing(sheet, decimal)
        return
    if lists_groups:
        _keep_experts(sheet)
    filled = sorted({i for _, cells in sheet.rows for i, cell in enumerate(cells) if cell})
    kept = range(filled[0], filled[-1] + 1) if lists_groups else filled  # an expert with an empty cell is a slip
    sheet.rows = [(line, [cells[i] for i in kept if i < len(cells)]) for line, cells in sheet.rows]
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
    if len(titles) == len(sheet.rows[0][1]) > 2 and not kept and sheet.delimiter != " ":
        raise InputError(
            f"its columns {', '.join(titles)} are not known; name them as in layer,expert,count or number the experts"
        )
    if len(titles) == len(sheet.rows[0][1]) and 1 < len(kept) < len(titles):
        dropped = ", ".join(title or "unnamed" for i, title in enumerate(titles) if i not in kept)
        sheet.notes.append(f"these columns are no experts: {dropped}")
        sheet.rows = [(line, [cells[i] for i in kept if i < len(cells)]) for line, cells in sheet.rows]


def _name_tokens(sheet: Sheet, decimal: str | None) -> None:
    """They run down a column, perhaps beside the experts' numbers, or along each line."""
    rows = without_totals(sheet)
    widths, firsts = {len(cells) for _, cells in rows}, [re.sub(r"[.,]0$", "", cells[0]) for _, cells in rows]
    is_numbered = any(set(firsts) == set(_numbered(first, len(rows))) for first in range(1 + (len(rows) > 2)))
    has_tokens = any(cell.strip("0") for _, cells in rows for cell in cells[1:])  # or those zeros are decimals
    if len(rows) > 1 and len(widths) == 1 and widths != {1} and is_numbered and has_tokens:
        rows = [(line, cells[1:]) for _, (line, cells) in sorted(zip(map(int, firsts), rows, strict=True))]
    elif len(rows) > 1:
        rows = rejoined(rows, sheet.delimiter)
    sheet.header, sheet.rows = ["groups"], rows
    if all(len(cells) == 1 for _, cells in rows):
        read_routing(sheet, decimal)
    else:
        mark = decimal or decimal_mark((cell for _, cells in rows for cell in cells), whole=True) or sheet.decimal
        counted = ([count_in(cell, mark, line, str(i)) for i, cell in enumerate(cells, 1)] for line, cells in rows)
        sheet.rows = [(line, [" ".join(counts)]) for (line, _), counts in zip(rows, counted, strict=True)]
        sheet.notes += [f"read each of its {len(rows):,} lines as the groups of one GEMM"] * (len(rows) > 1)


def _numbered(first: int, count: int) -> list[str]:
    return [str(first + i) for i in range(count)]

"""An MoE's routing, as tokens for each expert or as each token's top-k ids, becomes the groups of GEMMs."""

import collections
import functools
import re
from collections.abc import Sequence

from tilesim.errors import InputError, prefixed
from tilesim.tables import columns
from tilesim.tables.columns import key_of, parameter_of
from tilesim.tables.numbers import decimal_mark, is_number, parse_number, plain
from tilesim.tables.sheet import Lines, Sheet
from tilesim.tables.times import meaning_of
from tilesim.work.options import MAX_GROUPS

Gemm = tuple[int, list[str], list[str]]  # its first line, its groups, and its cells in the columns that are kept


def read_routing(sheet: Sheet, decimal: str | None) -> None:
    """Leaves any other table as it is. Each layer and step is a GEMM of its own, wherever its lines lie."""
    header, names = sheet.header, [parameter_of(name) for name in sheet.header]
    keys = [key_of(name) for name in header]
    if "m" in names or "shape" in names:
        return
    expert = next((i for i, key in enumerate(keys) if key in columns.EXPERT), None)
    counts = [i for i, key in enumerate(keys) if names[i] == "groups" or key in columns.COUNT]
    if expert is not None and any(map(is_number, header)):
        raise InputError("its columns are numbered; give each routing a line, with a column for each expert")
    if len(counts) > 1 and expert is not None:
        raise InputError(f"{' and '.join(repr(header[i]) for i in counts)} could each be the tokens; keep one")
    kept = [i for i, key in enumerate(keys) if (names[i] or key in columns.ROUTING_PLACES) and i not in counts]
    if (ids := _id_columns(sheet, keys, has_counts=bool(counts))) is not None:
        kept = [i for i in kept if keys[i] != "rank"]  # here an expert's place among a token's
        gemms = _from_ids(sheet, ids, kept)
    elif expert is not None and not counts:
        rest = ", ".join(repr(name) for i, name in enumerate(header) if i != expert and i not in kept)
        raise InputError(
            f"no column is known to hold each expert's tokens; name it count{f', not {rest}' * bool(rest)}"
        )
    elif len(counts) != 1:
        return
    elif expert is None and (any(map(meaning_of, header)) or any(names[i] for i in kept) or _has_lists(sheet, *counts)):
        if "groups" not in names and _has_lists(sheet, *counts):
            header[counts[0]] = "groups"
        return  # each line is a GEMM of its own
    else:
        kept = [i for i in kept if expert is not None or keys[i] != "name"]  # or it is the expert's
        gemms = _from_counts(sheet, expert, counts[0], kept, decimal)
    sheet.header = ["groups", *(header[i] for i in kept)]
    sheet.rows = [(line, [" ".join(groups), *rest]) for line, groups, rest in gemms]


def _id_columns(sheet: Sheet, keys: Sequence[str], has_counts: bool) -> list[int] | None:
    """`expert_0` is a count, unless each line is a token."""
    is_token = not columns.TOKEN.isdisjoint(keys)
    for i, key in enumerate(keys):
        if key in columns.TOP_K_IDS and (key != "experts" or _has_lists(sheet, i)):  # or it is how many there are
            return [i]
    found = [i for i, key in enumerate(keys) if columns.is_top_k(key)]
    if is_token and not has_counts:
        found += [i for i, key in enumerate(keys) if key in columns.EXPERT or re.fullmatch(r"e(xpert_?)?\d+", key)]
    return found or None


def _has_lists(sheet: Sheet, at: int) -> bool:
    def is_list(cell: str) -> bool:
        return " " in cell or cell.startswith("[") or ("," in cell and not is_number(cell))

    rows = rejoined(sheet.rows, sheet.delimiter) if len(sheet.header) == 1 < len(sheet.rows) else sheet.rows
    return any(len(cells) > len(sheet.header) or is_list("".join(cells[at : at + 1])) for _, cells in rows)


def _from_ids(sheet: Sheet, ids: Sequence[int], kept: Sequence[int]) -> list[Gemm]:
    """A cell that lists several tokens is a whole step. An id below zero is padding."""
    tallies: dict[object, tuple[int, collections.Counter[int], list[str]]] = {}
    for line, cells in sheet.padded(without_totals(sheet)):
        text, rest = " ".join(cells[i] for i in ids), [cells[i] for i in kept]
        with prefixed(f"line {line}, column {sheet.header[ids[0]]}"):
            if re.match(r"(\[\s*){3}", text):
                raise InputError("its ids have three axes; give a line to each layer")
            chosen = list(map(_id, re.findall(r"[^\s,;\[\]()]+", text)))
            if max(chosen, default=0) >= MAX_GROUPS:
                raise InputError(f"expert {max(chosen):,} is over the limit of {MAX_GROUPS:,} experts")
        if chosen := [each for each in chosen if each >= 0]:
            place = line if re.match(r"\[\s*\[", text) else tuple(rest)
            tallies.setdefault(place, (line, collections.Counter(), rest))[1].update(chosen)
    if not tallies:
        raise InputError(f"column {sheet.header[ids[0]]} names no expert")
    experts = 1 + max(max(tally) for _, tally, _ in tallies.values())
    named = ", ".join(sheet.header[i] for i in ids)
    sheet.notes.append(f"counted the ids in {named} as tokens of {experts:,} experts, for {_gemms(len(tallies))}")
    return [(line, [str(tally[i]) for i in range(experts)], rest) for line, tally, rest in tallies.values()]


@functools.lru_cache(maxsize=MAX_GROUPS)
def _id(word: str) -> int:
    return int(parse_number(word, ".", whole=True))


def _from_counts(sheet: Sheet, expert: int | None, at: int, kept: Sequence[int], decimal: str | None) -> list[Gemm]:
    """Within a layer, an expert that comes again begins the next GEMM."""
    header, rows = sheet.header, without_totals(sheet)
    rows = sheet.padded(rejoined(rows, sheet.delimiter) if len(header) == 1 < len(rows) else rows)
    mark = decimal or decimal_mark((cells[at] for _, cells in rows), whole=True) or sheet.decimal
    gemms: list[tuple[int, dict[str, str], list[str]]] = []
    latest: dict[tuple[str, ...], dict[str, str]] = {}
    for number, (line, cells) in enumerate(rows):
        rest, count = [cells[i] for i in kept], count_in(cells[at], mark, line, header[at])
        name, groups = str(number) if expert is None else cells[expert], latest.get(tuple(rest))
        if expert is not None and not name:
            if not gemms or int(count) != sum(map(int, gemms[-1][1].values())):
                raise InputError(f"line {line}, column {header[expert]}: it names no expert, and is not the total")
            sheet.notes.append(f"passed over line {line}, which is a total")
            continue
        if groups and name == next(reversed(groups)):
            raise InputError(f"line {line} repeats expert {name}; name the column that tells them apart layer or step")
        if groups is None or name in groups:
            gemms.append((line, groups := {}, rest))
            latest[tuple(rest)] = groups
        groups[name] = count
    if len(rows) > len(gemms):
        sheet.notes.append(f"read {sum(len(each[1]) for each in gemms):,} lines as the groups of {_gemms(len(gemms))}")
    return [(line, _in_order(groups), rest) for line, groups, rest in gemms]


def _in_order(groups: dict[str, str]) -> list[str]:
    return [groups[name] for name in (sorted(groups, key=int) if all(map(str.isdecimal, groups)) else groups)]


def _gemms(count: int) -> str:
    return "one GEMM" if count == 1 else f"{count:,} GEMMs"


def rejoined(rows: Lines, delimiter: str) -> Lines:
    """A column with 4,096 or 4 096 in it looks like lines of two numbers. Their lengths or a zero give it away."""
    if delimiter not in (",", " "):
        return rows
    if delimiter == "," and all(len(cells) == 2 and cells[1] in ("0", "00") for _, cells in rows):
        return [(line, cells[:1]) for line, cells in rows]  # a decimal comma
    texts = [(line, delimiter.join(cells), len(cells) > 1 or " " in cells[0]) for line, cells in rows]
    pairs = [(line, text) for line, text, is_pair in texts if is_pair]
    if not pairs or not all(re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+(\.0+)?", text) for _, text in pairs):
        return rows
    widths = {len(re.split("[, ]", text)) for _, text, _ in texts}
    if len(widths) > 1 or any(re.search(r"[, ]0", text) for _, text in pairs):
        return [(line, [re.sub("[, ]", "", text) if is_pair else text]) for line, text, is_pair in texts]
    if "," in pairs[0][1] and widths == {2}:
        line, text = pairs[0]
        raise InputError(f"line {line}: {text} may be one number or two; leave out the comma, or put a space for it")
    return rows


def without_totals(sheet: Sheet) -> Lines:
    kept = []
    for line, cells in sheet.rows:
        if any(map(columns.is_total, cells)):
            sheet.notes.append(f"passed over line {line}, which is a total")
        else:
            kept.append((line, cells))
    if not kept:
        raise InputError("it has no rows")
    return kept


def count_in(cell: str, mark: str | None, line: int, column: str) -> str:
    with prefixed(f"line {line}, column {column}"):
        if (count := parse_number(cell, mark, whole=True)) < 0:
            raise InputError(f"{cell!r} is below zero")
    return plain(count)

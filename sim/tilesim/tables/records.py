"""Tables that have a structure of their own: JSON, JSON lines, Parquet, DataFrames and lists of dicts."""

import ast
import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesim.errors import InputError
from tilesim.files import check_input
from tilesim.tables import columns
from tilesim.tables.delimited import is_known, is_routing, means_something
from tilesim.tables.sheet import MAX_ROWS, Sheet, check_rows, sheet_of

INSTALL = "install the extra: pip install 'tilesim[tables]', or pip install '.[tables]' in a checkout"
_NEXT = re.compile(r"\S")
Record = Mapping[Any, Any]


def parse_json(text: str) -> Any:
    """One value, or a list of those on each line. A dict as Python prints it is one too."""
    decoder, values, at = json.JSONDecoder(), [], 0
    try:
        if text.lstrip("[{ \n\t")[:1] in tuple("'0123456789") and "{" in text:
            return ast.literal_eval(text.strip())
        while (start := _NEXT.search(text, at)) is not None:
            value, at = decoder.raw_decode(text, start.start())
            values.append(value)
            if len(values) > MAX_ROWS:
                break
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None
    return values[0] if len(values) == 1 else values


def read_parquet(path: Path) -> dict[str, list[Any]]:
    """Its columns."""
    check_input(path)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"reading it needs pyarrow; {INSTALL}") from None
    try:
        file = pyarrow.parquet.ParquetFile(path)
        check_rows(file.metadata.num_rows)
        return dict(file.read(use_threads=False).to_pydict())
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read it as Parquet: {error}") from None


def by_row(by_column: Mapping[Any, Sequence[Any]]) -> list[Record]:
    if len({len(values) for values in by_column.values()}) > 1:
        lengths = ", ".join(f"{key} has {len(values):,}" for key, values in by_column.items())
        raise InputError(f"its lists differ in length: {lengths}")
    return [dict(zip(by_column, row, strict=True)) for row in zip(*by_column.values(), strict=True)]


def sheet_from_records(name: str, records: Sequence[Record]) -> Sheet:
    check_rows(len(records))
    return sheet_of(name, [(line, _cells(record)) for line, record in enumerate(records, 1)])


def sheet_from_json(name: str, value: Any, lists_groups: bool) -> Sheet:
    """With `lists_groups`, numbers under no known key are tokens for each expert, and otherwise shapes."""
    check_rows(len(value) if isinstance(value, list) else 0)
    try:
        records = _records(value, "groups" if lists_groups else "shape")
        return sheet_from_records(name, list(itertools.islice(records, MAX_ROWS + 1)))
    except RecursionError:
        raise InputError("it is nested too deeply to be a table") from None


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_nested(value: object) -> bool:
    return isinstance(value, list | tuple | dict)


@functools.lru_cache(maxsize=4096)
def _takes_a_list(key: object) -> bool:
    """Whether a list of numbers is one value of it."""
    name = columns.parameter_of(str(key))
    is_sizes = name in ("groups", "shape", "tile", "cluster") or bool(columns.axes_of(str(key)))
    return is_sizes or columns.key_of(str(key)) in columns.COUNT | columns.TOP_K_IDS


def _records(value: Any, bare: str) -> Iterator[Record]:
    """`bare` is the column of numbers that have no name."""
    if isinstance(value, dict):
        yield from _records_of_dict(value, bare)
    elif not _is_list(value):
        yield {bare: value}
    elif any(map(_is_nested, value)) or all(isinstance(item, str) for item in value):
        yield from (record for item in value for record in _records(item, bare))
    elif bare == "shape" and len(value) != 3:
        raise InputError(f"a list of {len(value)} numbers is no shape; give --n and --k if they are tokens per expert")
    else:
        yield dict(zip("mnk", value, strict=True)) if bare == "shape" else {bare: value}


def _records_of_dict(table: dict[Any, Any], bare: str) -> Iterator[Record]:
    """A dict is one record, or holds several: by column, by name, or in a list beside what they share."""
    plain = {key: value for key, value in table.items() if not _is_nested(value)}
    nested = {key: value for key, value in table.items() if _is_nested(value)}
    ours = {key: value for key, value in nested.items() if means_something(key)}
    if _is_list(table.get("columns")) and _is_list(table.get("data")):  # as pandas splits a frame
        yield from (dict(zip(table["columns"], row, strict=False)) for row in table["data"] if _is_list(row))
    elif plain and not nested and all(str(key)[-1:].isdigit() and not means_something(key) for key in plain):
        is_numbered = all(str(key).isdecimal() for key in plain)
        yield {"groups": [plain[key] for key in (sorted(plain, key=int) if is_numbered else plain)]}
    elif lists := [value for value in nested.values() if _is_list(value) and value and isinstance(value[0], dict)]:
        rest = {
            key: value for key, value in nested.items() if isinstance(value, dict) and any(map(means_something, value))
        }
        shared = {key: value for each in (plain, *rest.values()) for key, value in each.items()}
        yield from (shared | dict(record) for each in lists for record in _records(each, bare))
    elif not any(map(means_something, ours or plain)) and not (len(nested) > 1 and _are_sections(nested)):
        for key, value in nested.items():  # GEMMs or layers by their names
            yield from (({"name": key} if len(nested) > 1 else {}) | dict(each) for each in _records(value, bare))
        yield from [plain] * (not nested)
    elif not ours and not any(columns.parameter_of(str(key)) in ("m", "shape") for key in plain) and _has_rows(nested):
        yield from (plain | dict(record) for record in _records(nested, bare))
    elif len(ours) > 1 and all(isinstance(x, dict) and all(map(str.isdecimal, map(str, x))) for x in nested.values()):
        yield from by_row({key: list(value.values()) for key, value in nested.items()})  # pandas's default
    else:
        yield from _by_columns(table)


def _are_sections(nested: Mapping[Any, Any]) -> bool:
    """Whether they are parts of one record, such as its problem and its result, and not records by name."""
    keys = [key for value in nested.values() if isinstance(value, dict) for key in value if means_something(key)]
    return bool(keys) and len(set(keys)) == len(keys)


def _has_rows(nested: Mapping[Any, Any]) -> bool:
    return bool(nested) and all(_is_list(value) and value and _is_list(value[0]) for value in nested.values())


def _by_columns(table: dict[Any, Any]) -> Iterator[Record]:
    """A list is a column where its key takes one number. Beside the experts' numbers, their tokens are a column too."""
    keys = {key: columns.key_of(str(key)) for key in table}
    has_experts = any(keys[key] in columns.EXPERT and _is_list(value) for key, value in table.items())

    def is_column(key: object, value: Any) -> bool:
        if not _is_list(value) or not means_something(key):
            return False
        if keys[key] in columns.TOP_K_IDS:
            return any(_is_list(table[other]) for other in table if keys[other] in columns.TOKEN)
        is_numbers = all(isinstance(item, int | float) or str(item).isdecimal() for item in value)
        return has_experts or not (_takes_a_list(key) and is_numbers)

    lengths = {len(value) for key, value in table.items() if is_column(key, value)}
    varying = {
        key: value
        for key, value in table.items()
        if is_column(key, value) or (_is_list(value) and not means_something(key) and len(value) in lengths)
    }
    for record in by_row(varying) if varying else [{}]:
        is_deeper = any(_is_list(value) and keys[key] not in columns.TOP_K_IDS for key, value in record.items())
        yield from _by_columns(table | dict(record)) if is_deeper else [table | dict(record)]


def _cells(record: Record) -> dict[str, str]:
    """The keys of a dict within it are columns too, unless it has a column of their name."""
    cells = {}
    for key, value in record.items():
        if isinstance(value, dict) and _takes_a_list(key) and all(str(each).isdecimal() for each in value):
            value = [value[each] for each in sorted(value, key=int)]
        if isinstance(value, dict):
            is_time = not columns.parameter_of(str(key)) and is_known(str(key)) and "config" not in str(key)
            for inner, cell in _cells(value).items():
                cells[f"{key} {inner}" if inner in cells or inner in record or is_time else inner] = cell
        else:
            cells[str(key)] = _text(str(key), getattr(value, "tolist", lambda value=value: value)())
    return cells


def _text(key: str, value: Any) -> str:
    if not _is_list(value):
        return "" if value is None else str(value)
    if any(map(_is_nested, value)):
        return json.dumps(value, default=str)
    is_spaced = columns.parameter_of(key) in ("groups", "epilogue_op") or is_routing(key)
    return (" " if is_spaced else "x").join(map(str, value))

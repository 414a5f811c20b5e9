"""From whatever a user gives as a table to its cells. A text file's kind shows in its content."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tilesim.errors import InputError, prefixed
from tilesim.files import read_text
from tilesim.tables import aiconfigurator, autotuning, cutlass, nsight, records
from tilesim.tables.delimited import read_delimited
from tilesim.tables.printed import read_printed
from tilesim.tables.sheet import MAX_TABLE_BYTES, Sheet, check_rows

TableSource = str | os.PathLike[str] | Iterable[Mapping[str, object]]
_JSON = re.compile(r"""\s*(\[\s*)*(\{|\[\s*")""")
_LISTED = re.compile(r"\s*(\w+ *= *)?((torch\.)?tensor\(|(np\.)?array\()?[\[(][\s\[(]*\d")  # as Python prints it


def sheet_from(source: TableSource, decimal: str | None, lists_groups: bool, any_names: bool) -> Sheet:
    if isinstance(source, str) and source.startswith(aiconfigurator.PREFIX):
        return aiconfigurator.read_package(source)
    if not isinstance(source, str | os.PathLike):
        rows = source.to_dict("records") if hasattr(source, "to_dict") else list(source)  # a pandas DataFrame
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("a table is a path, a DataFrame, or a list of dicts with one for each row")
        return records.sheet_from_records("the table", rows)
    path = Path(source)
    if path.suffix.lower() in (".parquet", ".pq"):
        with prefixed(path):
            columns = records.read_parquet(path)
            sheet = aiconfigurator.sheet_of_timings(str(path), columns)
            return sheet or records.sheet_from_records(str(path), records.by_row(columns))
    text = read_text(path, MAX_TABLE_BYTES)
    with prefixed(path):
        sheet = _from_text(path, text, decimal, lists_groups, any_names)
        check_rows(len(sheet.rows))
        return sheet


def _from_text(path: Path, text: str, decimal: str | None, lists_groups: bool, any_names: bool) -> Sheet:
    name, text = str(path), re.sub("\x1b\\[[\\d;]*m", "", text)  # a terminal's colours
    if sheet := autotuning.read_log(name, text):
        return sheet
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON.match(text):
        value = records.parse_json(text)
        return autotuning.read_stored(name, value) or records.sheet_from_json(name, value, lists_groups)
    check_rows(text.count("\n") // 2)  # before it is split; every second line may be empty
    if sheet := nsight.read_profile(name, text, decimal) or read_printed(name, text):
        return sheet
    if _LISTED.match(text):
        lists = re.findall(r"[\[(]([^\[\]()]*)[\])]", text)
        text = "\n".join(" ".join(each.replace(",", " ").split()) for each in lists)
    return read_delimited(name, cutlass.from_header(text), any_names)

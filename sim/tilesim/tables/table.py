"""A table of GEMMs, one a row, with or without measured times."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tilesim.errors import InputError, prefixed, unknown
from tilesim.gpus import Gpu
from tilesim.gpus.files import names_a_file, shipped_name
from tilesim.tables import columns, cutlass, other_names, times
from tilesim.tables.lists import name_columns
from tilesim.tables.numbers import SHAPE, decimal_mark, parse_number, plain
from tilesim.tables.scenario import located
from tilesim.tables.sheet import NotModelled, Sheet
from tilesim.tables.sources import TableSource, sheet_from
from tilesim.work.dtypes import dtype_named
from tilesim.work.options import SHARES, overlay, parse_options
from tilesim.work.problem import problem_of

_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "<na>", "none", "null", "auto")
# Many tables have columns of these names that mean something else. They are parameters only if they hold these words.
_OWN_WORDS = {"engine": ("core", "simpy"), "layout": ("kk", "kn", "mk", "mn"), "loads": ("pointers", "tma")}
_NAMING = {*columns.LABELS, *columns.ROUTING_PLACES, "id", "table"}  # columns that only say which row it is
_SIZES = ("m", "n", "k", "shape", "groups")


@dataclass(frozen=True)
class Row:
    """`place` names it in messages. `fault` says why it gives no parameters, and `failure` why it has no time.

    One with a `failure` is no slip of the user's, so it is passed over unasked.
    """

    place: str
    cells: list[str]
    parameters: dict[str, object]
    fault: str = ""
    failure: str = ""
    stages_may_not_fit: bool = False  # another library's count, beside its own smaller epilogue buffers


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[Row]
    marks: list[str | None]  # each column's decimal mark
    is_profile: bool = False
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # the titles of the columns that mean nothing here

    def keeping(self, rows: Iterable[Row], note: str = "") -> "Table":
        return replace(self, rows=list(rows), notes=self.notes + [note] * bool(note))

    def using(self, title: str) -> "Table":
        """With a column no longer named as one that means nothing."""
        unused, said = [each for each in self.unused if each != title], unused_note(self.unused)
        return replace(
            self, notes=[note for note in self.notes if note not in said] + unused_note(unused), unused=unused
        )

    def where(self, conditions: Mapping[str, object]) -> "Table":
        """The rows that have, in each of these columns, the value or one of the values between commas."""
        rows, keys = self.rows, [columns.key_of(name) for name in self.header]
        for name, wanted in conditions.items():
            if columns.key_of(name) not in keys:
                raise unknown("column", name, self.header)
            i, values = keys.index(columns.key_of(name)), [part.strip().lower() for part in str(wanted).split(",")]
            rows = [row for row in rows if {row.cells[i].lower(), row.parameters.get(keys[i])} & set(values)]
            if not rows:
                raise InputError(f"{self.name} has no row left with {name} = {wanted}")
        return self.keeping(rows)

    def of_gpu(self, gpu: Gpu) -> "Table":
        """If it has several GPUs, the rows of this one, or else of the nearest that it is based on."""
        names = [str(row.parameters.get("gpu", "")).lower() for row in self.rows]
        present = sorted(set(names) - {""})
        if len(present) < 2:
            return self
        name = next((name for name in (gpu.name.lower(), *gpu.bases) if name in present), None)
        if name is None:
            raise InputError(
                f"{self.name} has rows for {', '.join(present)}, but none for {gpu.name}; choose with --where gpu=NAME"
            )
        rows = [row for row, own in zip(self.rows, names, strict=True) if own in (name, "")]
        return self.keeping(rows, f"took the {len(rows):,} rows of {self.name} for {name}")

    def others(self, row: Row, time_column: str | None = None) -> dict[str, object]:
        """The row's cells that are no times and are not among its parameters, as numbers, truths or text."""
        found: dict[str, object] = {}
        for title, cell, mark in zip(self.header, row.cells, self.marks, strict=True):
            key = columns.key_of(title)
            is_given = key in (*row.parameters, columns.key_of(time_column or ""))
            if (_is_other(title) or columns.parameter_of(title)) and not is_given and cell.lower() not in _BLANKS:
                found[key] = {"true": True, "false": False}.get(cell.lower(), cell)
                with contextlib.suppress(InputError):
                    number = parse_number(cell, mark)
                    found[key] = int(number) if number % 1 == 0 else number
        return found

    def changed(self, parameters: Mapping[str, object]) -> "Table":
        """The table with `parameters` on top of every row, as flags go on top of a scenario."""
        parse_options(parameters)
        rows = []
        for row in self.rows:
            with prefixed(row.place):
                rows.append(row if row.fault else replace(row, parameters=overlay(row.parameters, parameters)))
        return self.keeping(rows)


def unused_note(titles: Sequence[str]) -> list[str]:
    return [f"these columns are not parameters, and change no prediction: {', '.join(titles)}"] * bool(titles)


def read_table(
    source: TableSource, decimal: str | None = None, lists_groups: bool = False, any_names: bool = False
) -> Table:
    """With `lists_groups`, the numbers on a line with no header are the groups of one GEMM. With `any_names`, a
    header need not name a parameter, and other tools' names stay as they are, for a kernel of the user's."""
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")
    sheet = sheet_from(source, decimal, lists_groups, any_names)
    folder = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    with prefixed(sheet.name):
        name_columns(sheet, lists_groups, decimal, any_names)
        sheet.rows = sheet.padded(sheet.rows)
        other_names.split_sizes(sheet)
        return _Reader(sheet, folder, decimal, any_names).table()


def time_column_of(table: Table, column: str | None, unit: str | None) -> tuple[int, str]:
    """Its place, and its unit."""
    if table.is_profile and column is None:
        column, unit = cutlass.TIME_COLUMN, unit or cutlass.TIME_UNIT
    with prefixed(table.name):
        try:
            return times.find_times(table.header, column, unit)
        except times.NoUnit as error:
            named = (times.split_unit(row.cells[error.column])[1] for row in table.rows)
            if found := next(filter(None, named), None):
                return error.column, found
            raise


def measured_us(table: Table, column: str | None, unit: str | None) -> list[float | None]:
    """Each row's time, or `None` where it has none. A cell may name a unit of its own."""
    i, usual = time_column_of(table, column, unit)

    def time_us(row: Row) -> float | None:
        if row.fault or row.failure or row.cells[i].lower() in _BLANKS:
            return None
        with prefixed(f"{row.place}, column {table.header[i]}"):
            number, unit = times.split_unit(row.cells[i])
            value, unit = parse_number(number, table.marks[i]), unit or usual
            if not 1e-12 <= value <= 1e15:
                raise InputError(f"{row.cells[i]!r} is not a time or rate above zero")
            if unit in times.US_PER_UNIT:
                return value * times.US_PER_UNIT[unit]
            problem = problem_of(parse_options(row.parameters))
            return (problem.asked or problem).flops / value / times.FLOPS_PER_US[unit]

    return [time_us(row) for row in table.rows]


def _is_other(title: str) -> bool:
    return bool(title) and not (columns.parameter_of(title) or times.meaning_of(title) or columns.is_output(title))


class _Reader:
    def __init__(self, sheet: Sheet, folder: Path, decimal: str | None, keeps_names: bool) -> None:
        self.sheet, self.folder, header = sheet, folder, sheet.header
        self.keys = [columns.key_of(name) for name in header]
        self.is_profile = cutlass.is_profile(self.keys)
        self.names = [columns.parameter_of(name) for name in header]
        for i, words in enumerate(_OWN_WORDS.get(name or "") for name in self.names):
            if words and any(cells[i].lower() not in (*_BLANKS, *words) for _, cells in sheet.rows):
                self.names[i] = None
        self.settings = []
        if not keeps_names and not self.is_profile:
            self.settings = [i for i, name in enumerate(header) if other_names.is_other_name(name)]
            for i, name in other_names.parameters_by_value(sheet).items():
                self.names[i] = name
        for name in filter(None, self.names):
            if self.names.count(name) > 1:
                raise InputError(f"{self.names.count(name)} columns give {name}; keep one")
        shown = [
            None if name == "groups" else decimal_mark((cells[i] for _, cells in sheet.rows), name in columns.WHOLE)
            for i, name in enumerate(self.names)
        ]
        everywhere = set(filter(None, shown))
        common = everywhere.pop() if len(everywhere) == 1 and sheet.decimal is None else sheet.decimal
        self.marks = [decimal or mark or common for mark in shown]

    def table(self) -> Table:
        sheet, notes = self.sheet, list(self.sheet.notes)
        sized = [i for i, name in enumerate(self.names) if name in _SIZES]
        rows = []
        for line, cells in sheet.rows:
            filled = [cell for cell in cells if cell]
            has_no_size = bool(sized) and not any(cells[i][:1].isdigit() or cells[i][:1] in tuple("[+-") for i in sized)
            labels = filled if has_no_size else [cell for cell in filled[:1] if len(cell.split()) == 1]
            if any(map(columns.is_total, labels)):
                notes.append(f"passed over line {line}, which is a total")
            elif has_no_size and filled and (len(filled) == 1 or filled[0].startswith("# ")):
                notes.append(f"passed over line {line}, which gives no size: {filled[0][:40]!r}")
            else:
                rows.append(self._row(line, cells))
        if not rows:
            raise InputError("it has no rows")
        left = [title for i, title in enumerate(sheet.header) if not self.names[i] and i not in self.settings]
        unused = [title for title in left if _is_other(title) or columns.parameter_of(title)]
        unused = [title for title in unused if columns.key_of(title) not in _NAMING]
        if "pipeline" not in self.names and any(row.parameters.get("pipeline") == "triton" for row in rows):
            notes.append(other_names.TRITON_NOTE)
        unused *= not self.is_profile
        return Table(sheet.name, sheet.header, rows, self.marks, self.is_profile, notes + unused_note(unused), unused)

    def _row(self, line: int, cells: list[str]) -> Row:
        place, by_key = f"{self.sheet.name}, line {line}", dict(zip(self.keys, cells, strict=True))
        failure = cutlass.failure(by_key) if self.is_profile else ""
        try:
            if line in self.sheet.unmodelled:
                raise NotModelled(self.sheet.unmodelled[line])
            if self.is_profile:
                given = cutlass.parameters(
                    by_key, lambda key: self._number(by_key[key], self.keys.index(key), key != "beta")
                )
                given |= {"gpu": self._value(cells, self.names.index("gpu"))} if "gpu" in self.names else {}
            else:
                given = {name: self._value(cells, i) for i, name in enumerate(self.names) if name}
            parameters = {name: value for name, value in given.items() if value is not None}
            if settings := {self.sheet.header[i]: cells[i] for i in self.settings if cells[i].lower() not in _BLANKS}:
                parameters |= other_names.configuration(settings, parameters)
        except InputError as error:
            return Row(place, cells, {}, str(error), failure or str(error) * isinstance(error, NotModelled))
        return Row(place, self._with_points(cells), parameters, "", failure, self.is_profile)

    def _number(self, cell: str, i: int, whole: bool) -> float:
        with prefixed(f"column {self.sheet.header[i]}"):
            return parse_number(cell, self.marks[i], whole)

    def _value(self, cells: list[str], i: int) -> object:
        name, cell = self.names[i], cells[i]
        if cell.lower() in _BLANKS and (name, cell.lower()) != ("launch", "none"):
            return None
        if name in columns.WHOLE:
            return (
                int(cell) if cell.isascii() and cell.isdigit() and len(cell) < 19 else int(self._number(cell, i, True))
            )
        if name in columns.REAL and not (name in SHARES and cell.endswith("%")):
            return self._number(cell, i, False)
        if name == "shape" and SHAPE.fullmatch(cell):
            parts = cell.lower().replace("\u00d7", "x").split("x")
            sizes = (re.sub(r"[.,](?=\d{3}\b)", "", part.strip()) for part in parts)  # a size has no three decimals
            return "x".join(plain(self._number(size, i, True)) for size in sizes)
        if name in ("dtype", "out_dtype"):
            return dtype_named(cell) or cell
        return (name == "gpu" and not names_a_file(cell) and shipped_name(cell)) or located(
            str(name), cell, self.folder
        )

    def _with_points(self, cells: list[str]) -> list[str]:
        """The cells, with numbers as a plain CSV has them, where the file's are written another way."""
        written = list(cells)
        for i, (name, cell) in enumerate(zip(self.names, cells, strict=True)):
            is_foreign = "," in cell or (self.marks[i] == "," and "." in cell)
            if (name in columns.WHOLE and not cell.isdigit()) or (is_foreign and (not name or name in columns.REAL)):
                with contextlib.suppress(InputError):
                    text = plain(parse_number(cell, self.marks[i], name in columns.WHOLE))
                    written[i] = text + "0" * (len(text.partition(".")[2]) == 3)  # 1.234 would read two ways
        return written

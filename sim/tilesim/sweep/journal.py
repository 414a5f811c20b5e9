"""A sweep's results: plain CSV with one line for each case, which grows as they come.

The last column names the format and the sweep. A line that lacks it was cut short by a crash, and does not count.
"""

import contextlib
import csv
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from tilesim.errors import InputError, prefixed
from tilesim.files import check_format, replacing
from tilesim.tables.numbers import parse_number, plain
from tilesim.tables.sheet import csv_line, unescape_formula

FORMAT = 1
OK, SKIPPED, VIOLATION, FAILED = STATUSES = ("ok", "skipped", "violation", "failed")
RESULTS = (
    "time_us",
    "tflops",
    "cycles",
    "tensor_utilisation",
    "waves",
    "tiles",
    "empty_tiles",
    "steals",
    "l2_hit_rate",
    "busy_wait_us",
)
USED = ("tile", "stages", "cluster", "splits", "raster", "swizzle", "clock_mhz", "detail")
OUTCOME = ("status", *RESULTS, *(f"used_{name}" for name in USED), "model_error_percent", "reason")
STAMP = ("cases", "model", "sweep")
SYNC_SECONDS = 5
_HEADER_LINES = 20
_SWEEP = re.compile(r"v(\d+)-[0-9a-f]{12}")
_TEXT = ("name", "reason", "gpu", "scheduler", "pipeline", "groups")

Row = dict[str, str]


def is_sweep_file(path: str | os.PathLike[str]) -> bool:
    with contextlib.suppress(InputError), _opened(Path(path)) as file:
        return _find_header(file) is not None
    return False


def read_rows(path: Path) -> Iterator[Row]:
    """The whole rows, one at a time, as this module writes them even if a spreadsheet has saved the file since."""
    with _opened(path) as file:
        found = _find_header(file)
        if found is None:
            raise InputError(f"{path} does not hold a sweep's results")
        header, delimiter, above = found
        for number, line in enumerate(file, above + 1):
            try:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
                row = dict(zip(header, cells, strict=False))
                if stamp := _SWEEP.fullmatch(row.get("sweep", "")):
                    check_format(path, int(stamp[1]), FORMAT)
                    yield _checked(row, "," if delimiter != "," and "," in row["time_us"] else None)
                elif len(cells) > len(header):
                    raise InputError(f"it has {len(cells)} values for {len(header)} columns")
            except (csv.Error, InputError) as error:
                raise InputError(f"{path}, line {number}: {error}") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))  # by its byte-order mark; the file may not fit in memory
        with path.open(encoding=encoding, errors="replace") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _find_header(file: IO[str]) -> tuple[list[str], str, int] | None:
    """The columns, what separates them, and the lines read."""
    for number, delimiter, line in (
        (number, delimiter, line)
        for number, line in enumerate(itertools.islice(iter(lambda: file.readline(1 << 16), ""), _HEADER_LINES), 1)
        for delimiter in ",;\t"
    ):
        header = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
        if {"case", "status", "time_us", "tflops", *STAMP} <= set(header):
            return header, delimiter, number
    return None


def _checked(row: Row, mark: str | None) -> Row:
    row.pop("", None)
    for name, cell in row.items():
        if name in _TEXT:
            row[name] = unescape_formula(cell)
        elif cell in ("TRUE", "FALSE", "True", "False"):
            row[name] = cell.lower()
        elif cell[:1].isdigit() and ("," in cell or cell.endswith(".0") or (mark and "." in cell)):
            with contextlib.suppress(InputError):
                row[name] = plain(parse_number(cell, mark or "."))
    if row["status"] not in STATUSES:
        raise InputError(f"column status: {row['status'][:40]!r} is none of {', '.join(STATUSES)}")
    for name in ("case", "cases"):
        if not (row[name].isascii() and row[name].isdigit() and len(row[name]) < 10):
            raise InputError(f"column {name}: {row[name][:40]!r} is not a whole number")
    for name in ("time_us", "tflops") if row["status"] == OK else ():
        with prefixed(f"column {name}"):
            if parse_number(row[name], ".") <= (0 if name == "time_us" else -1):
                raise InputError(f"{row[name]!r} is not above zero")
    return row


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Mapping[str, str]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(header))
        file.writelines(csv_line(row.get(name, "") for name in header) for row in rows)


class Journal:
    """The file of one sweep, open for more rows. It knows which cases it holds, in one byte each."""

    def __init__(self, path: Path, columns: Sequence[str], size: int, model: str, sweep_id: str) -> None:
        self.path, self.header = path, ["case", *columns, *OUTCOME, *STAMP]
        self.stamp = {"cases": str(size), "model": model, "sweep": f"v{FORMAT}-{sweep_id}"}
        self.count, self._held, self._synced_at = 0, bytearray(size), time.monotonic()

    @contextlib.contextmanager
    def opened(self, restart: bool) -> Iterator[None]:
        """Takes over what the file holds, or with `restart` drops it. A file of anything else is left as it is."""
        with _locked(self.path):
            is_new = not self.path.exists() or not self.path.stat().st_size
            if not is_new and not is_sweep_file(self.path):
                raise InputError(f"{self.path} holds something other than a sweep's results; choose another --out")
            if not is_new and not restart:  # columns that the user has added are kept
                added = [name for name in next(read_rows(self.path), {}) if name not in self.header]
                self.header[-len(STAMP) : -len(STAMP)] = added
            write_rows(self.path, self.header, () if is_new or restart else self._own_rows())
            with self.path.open("ab", buffering=0) as self._file:
                yield

    def _own_rows(self) -> Iterator[Row]:
        for row in read_rows(self.path):
            if row["sweep"] != self.stamp["sweep"]:
                raise InputError(
                    f"{self.path} belongs to another sweep: its parameters, table, GPU files or designs differ. "
                    "Choose another --out, or replace it with --restart"
                )
            if int(row["case"]) >= len(self._held):
                raise InputError(f"{self.path} has a case {row['case']}, and the sweep has only {len(self._held):,}")
            if not self.has(int(row["case"])):
                self._mark(int(row["case"]))
                yield row

    def has(self, idx: int) -> bool:
        return bool(self._held[idx])

    def _mark(self, idx: int) -> None:
        self._held[idx] = 1
        self.count += 1

    def append(self, rows: Iterable[tuple[int, Mapping[str, str]]]) -> None:
        try:
            for idx, cells in rows:
                row = {"case": str(idx), **cells, **self.stamp}
                line = csv_line(row.get(name, "") for name in self.header).encode(errors="replace")
                while line:
                    line = line[self._file.write(line) :]
                self._mark(idx)
            if time.monotonic() - self._synced_at > SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keeps a second sweep out of the file. The lock ends with its process, however that ends."""
    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name}.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("a")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by workers
            except (BlockingIOError, PermissionError):
                raise InputError(f"another sweep is writing to {path}") from None
            except OSError:  # a file system with no locks
                pass
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()

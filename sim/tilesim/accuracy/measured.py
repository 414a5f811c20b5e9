"""The rows of a table that have a measured time, and which of them are kept out of fits."""

import math
import random
import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tilesim.accuracy.predict import Task, notes_on, prepare
from tilesim.accuracy.user_kernel import KernelSource
from tilesim.errors import InputError
from tilesim.tables.table import Table, measured_us
from tilesim.work.options import sizes_of

T = TypeVar("T")
ONE_IN = 4  # families of shapes is held out
MANY_FAMILIES = 100


class Measured(NamedTuple):
    task: Task
    time_us: float


def measured_rows(
    table: Table, time_column: str | None, time_unit: str | None, skip_bad: bool, kernel: KernelSource | None = None
) -> tuple[list[Measured], list[str]]:
    """The rows, and notes on what was left out."""
    times = measured_us(table, time_column, time_unit)
    pairs = zip(table.rows, times, strict=True)
    timed = [(row, time) for row, time in pairs if time or (row.fault and not row.failure)]
    if not timed:
        raise InputError(f"{table.name} has no row with a measured time")
    prepared, notes = prepare(table.keeping(row for row, _ in timed), skip_bad, kernel, time_column)
    notes += notes_on(prepared)
    if missing := len(table.rows) - len(timed):
        notes.append(f"left out {missing:,} rows with no usable time")
    rows = [
        Measured(task, time or 0) for task, (_, time) in zip(prepared, timed, strict=True) if isinstance(task, Task)
    ]
    return rows, notes


def split(rows: Sequence[Measured]) -> tuple[list[Measured], list[Measured]]:
    """The rows to fit, and about a quarter to hold out. Times play no part in it.

    Rows with the same n and k are near-duplicates, so such a family stays together. Among many families, its own hash
    decides, and every table with that family agrees. Among few, the tile counts too; and with under four, m and then
    the batch.
    """
    for depth, enough in ((2, MANY_FAMILIES), (3, ONE_IN), (4, ONE_IN), (5, ONE_IN)):
        families = [" ".join(map(str, _shape(row.task)[:depth])) + " " * (depth == 2) for row in rows]
        hashes = {family: zlib.crc32(family.encode()) for family in families}
        if len(hashes) >= enough:
            break
    if len(hashes) >= MANY_FAMILIES:
        held = {family for family, value in hashes.items() if value % ONE_IN == 0}
    else:
        held = set(sorted(hashes, key=hashes.__getitem__)[: math.floor(len(hashes) / ONE_IN + 0.5 * (len(hashes) > 3))])
    pairs = list(zip(rows, families, strict=True))
    return [row for row, family in pairs if family not in held], [row for row, family in pairs if family in held]


def _shape(task: Task) -> tuple[object, ...]:
    options, sizes = task.options, sizes_of(task.options)
    return sizes["n"], sizes["k"], options.tile or "", options.groups or sizes["m"], options.batch


def sample_of(rows: Sequence[T], count: int | None, seed: int) -> list[T]:
    """At most `count` of the rows, in their order."""
    if count is not None and count < 1:
        raise InputError(f"sample must be at least 1, not {count}")
    if count is None or count >= len(rows):
        return list(rows)
    return [rows[i] for i in sorted(random.Random(seed).sample(range(len(rows)), count))]

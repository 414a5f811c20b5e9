"""The rows of a table that have a measured time, and which of them are kept out of fits."""

import math
import random
import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tilesim.accuracy.predict import Task, by_reason, notes_on, prepare
from tilesim.accuracy.tables import rows_text
from tilesim.accuracy.user_kernel import KernelSource
from tilesim.errors import InputError
from tilesim.gpus import load_gpu
from tilesim.tables.table import Table, measured_us, time_column_of
from tilesim.work.options import sizes_of
from tilesim.work.problem import Problem, problem_of

T = TypeVar("T")
ONE_IN = 4  # families of shapes is held out
MANY_FAMILIES = 100
SHORTEST_US = 0.5  # of any kernel
FAR = 60  # times a slow roofline; the worst of 15,785 measured Triton configurations takes 49


class Measured(NamedTuple):
    task: Task
    time_us: float


def measured_rows(
    table: Table, time_column: str | None, time_unit: str | None, skip_bad: bool, kernel: KernelSource | None = None
) -> tuple[list[Measured], list[str]]:
    """The rows, and notes on what was left out."""
    (at, unit), times = time_column_of(table, time_column, time_unit), measured_us(table, time_column, time_unit)
    pairs = list(zip(table.rows, times, strict=True))
    timed = [(row, time) for row, time in pairs if time or (row.fault and not row.failure)]
    untimed = [row for row, time in pairs if not time and (row.failure or not row.fault)]
    left_out = by_reason((row.place, row.failure or f"{table.header[at]} is empty") for row in untimed)
    if not timed:
        raise InputError(f"{table.name} has no row that can be scored:\n" + "\n".join(left_out))
    prepared, notes = prepare(
        table.using(table.header[at]).keeping(row for row, _ in timed), skip_bad, kernel, time_column
    )
    rows = [
        Measured(task, time or 0) for task, (_, time) in zip(prepared, timed, strict=True) if isinstance(task, Task)
    ]
    notes = [f"took column {table.header[at]!r} as the measured time, in {unit}", *notes, *notes_on(prepared)]
    return rows, notes + [f"passed over {line}" for line in left_out] + doubts(rows, table.header[at], unit)


def doubts(rows: Sequence[Measured], column: str, unit: str) -> list[str]:
    """Times that their GPU cannot have, which mostly come from a wrong unit, type or card."""
    fast, slow = list[str](), list[str]()
    for task, time_us in rows:
        if bounds := _bounds_us(task):
            shown = f"{task.row.place} has {time_us:.4g} us, and the roofline of {task.given['gpu']} {bounds[0]:.4g} us"
            fast += [shown] * (time_us < bounds[0])
            slow += [shown] * (time_us > bounds[1])
    return [
        f"doubtful: {rows_text(len(found))} {side} the roofline; {found[0]}. "
        f"Is {column!r} really in {unit}, and are the sizes, dtype and gpu right?"
        for side, found in (("faster than", fast), ("far slower than", slow))
        if found
    ]


def asked_problem(task: Task) -> Problem | None:
    """A table for a user's kernel need not describe GEMMs."""
    try:
        return (problem := problem_of(task.options)).asked or problem
    except InputError:
        return None


def _bounds_us(task: Task) -> tuple[float, float] | None:
    """The least is at the datasheet's rates, with L2 full of operands. The most allows for few tiles, and a launch."""
    if (problem := asked_problem(task)) is None:
        return None
    gpu, tile = load_gpu(task.options.gpu), task.options.tile
    math_us = problem.bf16_flops / (gpu.flops_per_cycle * gpu.num_sms * gpu.boost_mhz)
    nbytes, rate = problem.a_bytes + problem.b_bytes + problem.out_bytes, gpu.dram_peak_tbps * 1e6
    tiles = problem.out_bytes / 2 / (tile[0] * tile[1] if tile else 128 * 128)
    slowest_us = max(math_us, nbytes / rate) * max(1, gpu.num_sms / max(1, tiles)) ** (1 if tile else 0.5)
    least_us = max(SHORTEST_US, math_us, (nbytes - gpu.l2_mb * 2**20) / rate)
    return least_us, FAR * (slowest_us + gpu.stream_launch_us)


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

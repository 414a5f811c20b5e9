"""What the instrumented build reports."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from tilegemm.config import Config
from tilegemm.problem import Problem


class Record(NamedTuple):
    """One CTA's tile, or its k-steps `k_start` up to `k_stop`. `tile_m` and `tile_n` count tiles within the group.

    They lie along the tile's M and N, so under `swap_ab`, `tile_m` counts along the output's columns.

    It starts when the role that stores tiles takes it up, and ends when that role has issued its last store. The `ns`
    are `%globaltimer`'s, which all SMs share but which may tick only every microsecond. The `cycles` are the SM's own.
    """

    group: int
    tile_m: int
    tile_n: int
    k_start: int
    k_stop: int
    cta: int
    sm: int
    start_ns: int
    end_ns: int
    start_cycles: int
    end_cycles: int


@dataclass(frozen=True)
class Trace:
    """`records` go by CTA, and each CTA's are in the order in which it ran them.

    `padding` has the tiles that ran wholly outside the output, to fill a swizzle strip or a pair of CTAs.
    """

    output: torch.Tensor
    config: Config
    records: list[Record]
    padding: list[Record]


def read_trace(
    output: torch.Tensor, config: Config, rows: torch.Tensor, problem: Problem, offsets: torch.Tensor | None
) -> Trace:
    """Waits for the GPU. Rows that no piece wrote are negative."""
    assert config.tile
    heights = [problem.m] * problem.groups
    if offsets is not None and problem.axis == "m":
        ends = offsets.clamp(0, problem.m).tolist()
        heights = [end - begin for begin, end in zip([0, *ends], ends, strict=False)]
    ran = [Record(*row[: len(Record._fields)]) for row in rows.tolist() if row[0] >= 0]
    trace = Trace(output, config, [], [])
    for record in sorted(ran, key=lambda record: (record.cta, record.start_cycles)):
        corner = record.tile_m * config.tile[0], record.tile_n * config.tile[1]
        row, column = corner[::-1] if config.swap_ab else corner
        is_real = row < heights[record.group] and column < problem.n
        (trace.records if is_real else trace.padding).append(record)
    return trace

"""CPU time of `predict` for each row of a table, on one core, in units of the yardstick.

The mean is over a seeded sample. The worst is also sought among the rows with the most outputs and the most flops.
Usage: python benchmarks/predict_speed.py TABLE [ROWS]
"""

import random
import statistics
import sys
import time
from typing import Any

import yardstick

import tilesim
from tilesim.tables.table import read_table

LARGEST = 12


def cpu_seconds(row: dict[str, Any]) -> float:
    began = time.process_time()
    tilesim.predict([row], jobs=1)
    return time.process_time() - began


def main(table: str, count: int = 200) -> None:
    rows: list[dict[str, Any]] = [row.parameters for row in read_table(table).rows]
    largest = sorted(rows, key=lambda row: -row["m"] * row["n"])[: 2 * LARGEST]
    largest += sorted(rows, key=lambda row: -row["m"] * row["n"] * row["k"])[:LARGEST]
    units = [yardstick.cpu_seconds()]
    sampled = [(cpu_seconds(row), row) for row in random.Random(0).sample(rows, min(count, len(rows)))]
    units.append(yardstick.cpu_seconds())
    worst, row = max([*sampled, *((cpu_seconds(row), row) for row in largest)], key=lambda pair: pair[0])
    unit = statistics.median([*units, yardstick.cpu_seconds()])
    print(f"yardstick {unit:.2f} s; mean of {len(sampled)} rows {statistics.mean(s for s, _ in sampled) / unit:.3f}")
    print(f"worst {worst / unit:.2f}: {row}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

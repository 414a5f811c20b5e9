"""NVIDIA's published library timings: a `gemm_perf.parquet`, or `aiconfigurator:GPU` for the installed package's."""

import importlib.metadata
from pathlib import Path
from typing import Any

from tilesim.errors import InputError, prefixed, unknown
from tilesim.gpus.files import shipped_name
from tilesim.tables.records import INSTALL, read_parquet
from tilesim.tables.sheet import Sheet

PREFIX = "aiconfigurator:"
SYSTEMS = {"h100": "h100_sxm", "h200": "h200_sxm", "b200": "b200_sxm", "gb200": "gb200", "gb300": "gb300"}
TABLE = "aiconfigurator_core/systems/data/{}/gemm/trtllm/1.3.0rc20/gemm_perf.parquet"
HEADER = ["gpu", "dtype", "m", "n", "k", "launch", "l2", "latency_us"]
DTYPES = {"bfloat16": "bf16", "float16": "fp16", "fp8": "fp8"}


def read_package(source: str) -> Sheet:
    """The bf16 rows of the GPUs named, between commas, after the prefix."""
    rows: list[tuple[int, list[str]]] = []
    for gpu in source.removeprefix(PREFIX).lower().split(","):
        if gpu not in SYSTEMS:
            raise unknown("table", PREFIX + gpu, [PREFIX + name for name in SYSTEMS])
        try:
            path = importlib.metadata.distribution("aiconfigurator-core").locate_file(TABLE.format(SYSTEMS[gpu]))
        except importlib.metadata.PackageNotFoundError:
            raise InputError(f"{source} needs the aiconfigurator-core package; {INSTALL}") from None
        with prefixed(source):
            sheet = sheet_of_timings(source, read_parquet(Path(str(path))))
        rows += [(line, [gpu, *cells[1:]]) for line, cells in (sheet.rows if sheet else ()) if cells[1] == "bf16"]
    return Sheet(source, HEADER, rows)


def sheet_of_timings(name: str, columns: dict[str, list[Any]]) -> Sheet | None:
    if not {"gemm_dtype", "m", "n", "k", "latency"} <= set(columns):
        return None
    devices = columns.get("device") or [""] * len(columns["m"])
    gpus = {device: shipped_name(str(device)) or str(device) for device in set(devices)}
    records = zip(devices, *(columns[key] for key in ("gemm_dtype", "m", "n", "k", "latency")), strict=True)
    rows = [
        (line, [gpus[device], DTYPES[dtype], str(m), str(n), str(k), "graph", "rotating-b", _microseconds(ms)])
        for line, (device, dtype, m, n, k, ms) in enumerate(records, 1)
        if dtype in DTYPES
    ]
    others = sorted(map(str, set(columns["gemm_dtype"]) - set(DTYPES)))
    note = f"left out {len(devices) - len(rows):,} rows of other types: {', '.join(others)}"
    return Sheet(name, HEADER, rows, notes=[note] if others else [])


def _microseconds(ms: object) -> str:
    return f"{ms * 1e3:.4f}" if isinstance(ms, int | float) else ""

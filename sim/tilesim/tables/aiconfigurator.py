"""NVIDIA's published library timings: a `gemm_perf.parquet`, or `aiconfigurator:GPU` for the installed package's."""

import importlib.metadata
import re
from pathlib import Path
from typing import Any

from tilesim.errors import InputError, unknown
from tilesim.tables.sheet import MAX_ROWS, Sheet

PREFIX = "aiconfigurator:"
SYSTEMS = {"h100": "h100_sxm", "h200": "h200_sxm", "b200": "b200_sxm", "gb200": "gb200", "gb300": "gb300"}
TABLE = "aiconfigurator_core/systems/data/{}/gemm/trtllm/1.3.0rc20/gemm_perf.parquet"
HEADER = ["gpu", "dtype", "m", "n", "k", "launch", "l2", "latency_us"]
DTYPES = {"bfloat16": "bf16", "float16": "fp16", "fp8": "fp8"}
INSTALL = "install the extra: pip install 'tilesim[tables]', or pip install '.[tables]' in a checkout"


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
        rows += [(line, [gpu, *cells[1:]]) for line, cells in read_parquet(Path(str(path))).rows if cells[1] == "bf16"]
    return Sheet(source, HEADER, rows)


def read_parquet(path: Path) -> Sheet:
    """Any other Parquet table keeps its own columns."""
    columns = _columns(path)
    if not {"gemm_dtype", "m", "n", "k", "latency"} <= set(columns):
        cells = (["" if value is None else str(value) for value in row] for row in zip(*columns.values(), strict=True))
        return Sheet(str(path), list(columns), list(enumerate(cells, 1)))
    devices = columns.get("device") or [""] * len(columns["m"])
    gpus = {device: _gpu_of(str(device)) for device in set(devices)}
    records = zip(devices, *(columns[name] for name in ("gemm_dtype", "m", "n", "k", "latency")), strict=True)
    rows = [
        (line, [gpus[device], DTYPES[dtype], str(m), str(n), str(k), "graph", "rotating-b", _microseconds(ms)])
        for line, (device, dtype, m, n, k, ms) in enumerate(records, 1)
        if dtype in DTYPES
    ]
    others = sorted(map(str, set(columns["gemm_dtype"]) - set(DTYPES)))
    note = f"left out {len(devices) - len(rows):,} rows of types that are not modelled: {', '.join(others)}"
    return Sheet(str(path), HEADER, rows, notes=[note] if others else [])


def _microseconds(ms: object) -> str:
    return f"{ms * 1e3:.4f}" if isinstance(ms, int | float) else ""


def _gpu_of(device: str) -> str:
    found = re.search(rf"\b({'|'.join(SYSTEMS)})\b", device.lower())
    return found[0] if found else device


def _columns(path: Path) -> dict[str, list[Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"reading {path} needs pyarrow; {INSTALL}") from None
    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path} has {file.metadata.num_rows:,} rows, over the limit of {MAX_ROWS:,}")
        return dict(file.read(use_threads=False).to_pydict())
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None

"""Nsight Compute's CSV: a line for each metric, or with `--page raw` one for each launch, below a line of units."""

import re

from tilesim.errors import InputError, prefixed
from tilesim.tables.columns import key_of, parameter_of
from tilesim.tables.delimited import split
from tilesim.tables.numbers import decimal_mark, parse_number
from tilesim.tables.sheet import Sheet, sheet_of
from tilesim.tables.times import US_PER_UNIT, unit_named

DURATIONS = ("gpu_time_duration_sum", "duration", "gpu_time_duration_avg")
CLOCKS = ("sm_cycles_elapsed_avg_per_second", "gpc_cycles_elapsed_avg_per_second", "sm_frequency")
_MHZ_PER_UNIT = {"ghz": 1e3, "mhz": 1, "hz": 1e-6, "cycle/nsecond": 1e3, "cycle/usecond": 1, "cycle/second": 1e-6}
_HEADER = re.compile(r"(?im)^(?=.*kernel.name)(?=.*(metric.value|gpu__|sm__)).*?([,;\t])")
_GEMM = re.compile("gemm|matmul|nvjet|cutlass|xmma|_mm", re.IGNORECASE)

Metrics = dict[str, tuple[str, str]]  # each one's unit and value


def read_profile(name: str, text: str, decimal: str | None) -> Sheet | None:
    """The profiler flushes the caches and lowers the clock, and its time has no launch in it.

    It knows no sizes. They come from flags, from columns that the user adds, or from an NVTX range named MxNxK.
    """
    if not re.search("(?i)kernel.name", text) or not (found := _HEADER.search(text)):
        return None
    first = text.count("\n", 0, found.start())
    (_, header), *rows = split("\n" * first + text[found.start() :], found[2])
    lines = [(line, dict(zip(map(key_of, header), cells, strict=False))) for line, cells in rows]
    units = next((cells for _, cells in lines[:1] if not cells.get("id")), {})
    launches: dict[str, tuple[int, dict[str, str], Metrics]] = {}
    for line, cells in lines:
        if cells.get("id", "")[:1].isdecimal():
            metrics = launches.setdefault(cells["id"], (line, cells, {}))[2]
            metrics |= {key: (units.get(key, ""), cells[key]) for key in (*DURATIONS, *CLOCKS) if key in cells}
            metrics[key_of(cells.get("metric_name", ""))] = cells.get("metric_unit", ""), cells.get("metric_value", "")
    if not any(key in metrics for _, _, metrics in launches.values() for key in DURATIONS):
        raise InputError("it has no Duration; profile with --metrics gpu__time_duration.sum")
    values = (cell for _, cells in lines for cell in cells.values() if len(cell) < 20 and cell[:1].isdigit())
    mark = decimal or decimal_mark(value for _, _, each in launches.values() for _, value in each.values())
    mark = mark or decimal_mark(values) or "."
    records = []
    for line, cells, metrics in launches.values():
        with prefixed(f"line {line}"):
            records.append((line, _record(cells, metrics, mark)))
    sheet, names = sheet_of(name, records), {record["name"] for _, record in records}
    if any(map(_GEMM.search, names)):
        others = ((line, record["name"]) for line, record in records if not _GEMM.search(record["name"]))
        sheet.unmodelled = {line: f"{kernel[:60]} is no GEMM by its name" for line, kernel in others}
    if len(names) - len(set(sheet.unmodelled.values())) > 1:
        sheet.notes.append("it has several kernels; --where name=KERNEL or --where id=N keeps some")
    if not {"m", "shape", "groups"} & set(map(parameter_of, sheet.header)):
        sheet.notes.append("Nsight Compute does not record a GEMM's sizes, so they come from --shape")
    return sheet


def _record(cells: dict[str, str], metrics: Metrics, mark: str) -> dict[str, str]:
    kernel = re.split("[<(]", cells.get("kernel_name", "").removeprefix("void "))[0]
    record = {"id": cells["id"], "name": kernel or cells.get("kernel_name", ""), "launch": "none", "l2": "cold"}
    record |= {title: cell for title, cell in cells.items() if parameter_of(title)}
    ranges = " ".join(cell for title, cell in cells.items() if "range" in title)
    if shape := re.search(r"\d+x\d+x\d+", ranges):
        record["shape"] = shape[0]
    for key in (key for key in CLOCKS if key in metrics and metrics[key][0].lower() in _MHZ_PER_UNIT):
        record["clock_mhz"] = f"{parse_number(metrics[key][1], mark) * _MHZ_PER_UNIT[metrics[key][0].lower()]:.0f}"
    for unit, value in (metrics[key] for key in DURATIONS if key in metrics and metrics[key][1][:1].isdigit()):
        if unit_named(unit) not in US_PER_UNIT:
            raise InputError(f"its duration is in {unit!r}, which is no unit of time")
        record["duration_us"] = f"{parse_number(value, mark) * US_PER_UNIT[str(unit_named(unit))]:.4f}"
    return record

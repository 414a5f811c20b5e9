"""What a table's column names mean, whatever their case and spacing."""

import re
from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tilesim.errors import InputError, unknown
from tilesim.work.options import Options


def _has_type(annotation: object, kinds: tuple[object, ...]) -> bool:
    if (origin := get_origin(annotation)) in (Annotated, Union, UnionType):
        return any(_has_type(part, kinds) for part in get_args(annotation))
    return (origin or annotation) in kinds


# The parameters whose values are whole numbers, real numbers and words.
WHOLE, REAL, WORDS = (
    frozenset(name for name, field in Options.model_fields.items() if _has_type(field.annotation, kinds))
    for kinds in ((int,), (float,), (str, Literal, Any))
)
ALIASES = {
    "mxnxk": "shape",
    "batch_size": "batch",
    "batch_count": "batch",
    "group_sizes": "groups",
    "tokens_per_expert": "groups",
    "tokens": "groups",
    "num_tokens": "groups",
    "token_count": "groups",
    "token_counts": "groups",
}
LABELS = ("name", "layer", "label", "op")  # columns that say what a row is
US_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
FLOPS_PER_US = {"gflops": 1e3, "tflops": 1e6}
UNITS = (*US_PER_UNIT, *FLOPS_PER_US)
_TIME_WORDS = ("latency", "time", "runtime", "duration", "measured")
_PARAMETERS = {name.replace("_", ""): name for name in Options.model_fields}
_PARAMETERS |= {alias.replace("_", ""): name for alias, name in ALIASES.items()}


def key_of(name: str) -> str:
    """`Latency (µs)` gives `latency_us`."""
    text = re.sub("[\u00b5\u03bc]", "u", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()).replace("\u00d7", "x")
    return re.sub(r"[\W_]+", "_", re.sub(r"flop/s", "flops", text)).strip("_")


def parameter_of(name: str) -> str | None:
    return _PARAMETERS.get(key_of(name).replace("_", ""))


def is_output(name: str) -> bool:
    """Whether `predict` wrote this column."""
    return key_of(name).startswith(("predicted_", "picked_"))


def unit_of(name: str) -> str | None:
    key = key_of(name)
    ending = "us" if key in ("latencyus", "timeus") else key.rpartition("_")[2]
    return ending if ending in UNITS and not parameter_of(name) else None


def is_expert(name: str) -> bool:
    return key_of(name) in ("expert", "expert_id", "expert_idx", "expert_index")


def is_total(cell: str) -> bool:
    """Whether it labels a line that sums up the others."""
    return bool(re.match(r"((grand )?totals?|sum|summe|gesamt|mean|average)\b", cell.lower()))


def is_known(name: str) -> bool:
    return bool(parameter_of(name)) or key_of(name).partition("_")[0] in _TIME_WORDS


def find_times(header: Sequence[str], column: str | None, unit: str | None) -> tuple[int, str]:
    """The column of measured times, or of rates, and its unit."""
    if unit is not None and (unit := key_of(unit)) not in UNITS:
        raise unknown("time unit", unit, UNITS)
    keys = [key_of(name) for name in header]
    others = [i for i, name in enumerate(header) if name and not parameter_of(name) and not is_output(name)]
    if {"cases", "sweep"} <= set(keys):  # a sweep's own times are simulated
        others = [i for i in others if keys[i] not in ("time_us", "tflops", "busy_wait_us")]
    if column is not None:
        found = [i for i, key in enumerate(keys) if key == key_of(column)]
        found = found or [i for i in others if keys[i].rpartition("_")[0] == key_of(column) and unit_of(header[i])]
        if not found:
            raise unknown("column", column, header)
    else:
        timed = [i for i in others if unit_of(header[i]) in US_PER_UNIT]
        found = [i for i in others if keys[i] == "latency_us"] or timed or [i for i in others if is_known(header[i])]
        found = found or [i for i in others if unit_of(header[i])]
    if len(found) != 1:
        choices = ", ".join(repr(header[i]) for i in found or others)
        way = f"choose from {choices} with --time-column" if choices else "add a column latency_us"
        raise InputError(f"{'several columns hold' if found else 'no column is known to hold'} measured times; {way}")
    unit = unit or unit_of(header[found[0]])
    if unit is None:
        raise InputError(f"column {header[found[0]]!r} names no unit; give --time-unit, one of {', '.join(UNITS)}")
    return found[0], unit

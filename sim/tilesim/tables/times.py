"""Which column holds the measured time, and in which unit. Both go by known words, never by how a name ends."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tilesim.errors import InputError, unknown
from tilesim.tables.columns import is_output, key_of, parameter_of, words_in

US_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
FLOPS_PER_US = {"gflops": 1e3, "tflops": 1e6, "pflops": 1e9}
UNITS = (*US_PER_UNIT, *FLOPS_PER_US)
_PREFIXES = {"ns": ("n", "nano"), "us": ("u", "micro"), "ms": ("m", "milli"), "s": ("",)}
SPELLINGS = {
    start + end: unit
    for unit, starts in _PREFIXES.items()
    for start in starts
    for end in ("s", "sec", "secs", "second", "seconds")
} | {name: unit for unit in FLOPS_PER_US for name in (unit, f"{unit[0]}ops")}

TIMES = ("latency", "measured", "runtime", "duration", "time", "elapsed", "timing")  # the likeliest first
TYPICAL = ("median", "med", "p50", "mean", "avg", "average", "best", "min")
PLAIN = words_in(
    "gpu cuda device kernel exec execution run bench benchmark achieved throughput perf performance speed in sum "
    "gemm matmul mm per iter iteration call launch t"
)
# Whose time it is. A type's name may stand beside these.
PROVIDERS = sorted(
    words_in(
        "cublas cublaslt cudnn cutlass cute cutedsl triton gluon torch pytorch aten inductor deepgemm quack tilegemm "
        "tilelang helion eager persistent tma our ours my mine custom baseline ref reference"
    )
)
_KNOWN_PROVIDER = re.compile(rf"({'|'.join(PROVIDERS)}|b?fp?\d+)*")
# It is a time or a rate, but not the kernel's.
OTHER = words_in(
    "compile compilation build tune tuning autotune warmup setup host cpu wall walltime start end timestamp timeout "
    "std stdev stddev var variance err error max p20 p80 p90 p95 p99 diff delta ratio speedup percent pct peak sol "
    "roofline theoretical predicted estimated simulated"
)


class Meaning(NamedTuple):
    """`provider` has the words of a name that say neither what is measured nor how. The lowest `rank` is preferred."""

    unit: str | None
    provider: str
    rank: tuple[int, ...]
    is_other: bool


class NoUnit(InputError):
    def __init__(self, name: str, column: int) -> None:
        super().__init__(f"column {name!r} names no unit of time; give --time-unit, one of {', '.join(UNITS)}")
        self.column = column


def split_unit(cell: str) -> tuple[str, str | None]:
    """`7.5 us` gives its number and its unit."""
    found = re.fullmatch(r"(.*\d) ?([^\d\s.,]+)", cell)
    return (found[1], unit) if found and (unit := unit_named(found[2])) else (cell, None)


def unit_named(text: str) -> str | None:
    return SPELLINGS.get(key_of(text))


def meaning_of(name: str) -> Meaning | None:
    """Of a column that holds any time or rate."""
    key = re.sub(rf"^({'|'.join(TIMES)})([num]s)$", r"\1_\2", key_of(name))
    words = key.split("_")
    units = [SPELLINGS[word] for word in words if word in SPELLINGS]
    times, typical = ([known.index(word) for word in words if word in known] for known in (TIMES, TYPICAL))
    if parameter_of(name) or not (units or times) or key == "s":  # as often a sequence's length
        return None
    is_rate = any(word == "per" and after not in PLAIN for word, after in itertools.pairwise(words))
    rest = [word for word in words if word not in (*SPELLINGS, *TIMES, *TYPICAL, *PLAIN)]
    rest = ["deepgemm" if word == "deep" else word for word in rest]  # its capitals cut it in two
    unit = units[0] if len(set(units)) == 1 and not is_rate else None
    rank = unit in FLOPS_PER_US, max(typical, default=-1), min(times, default=len(TIMES))
    return Meaning(unit, "".join(rest), rank, is_rate or not OTHER.isdisjoint(words))


def find_times(header: Sequence[str], column: str | None, unit: str | None) -> tuple[int, str]:
    """The column of measured times, or of rates of work, and its unit."""
    if unit is not None and unit_named(unit) is None:
        raise unknown("time unit", unit, UNITS)
    keys = [key_of(name) for name in header]
    others = [i for i, name in enumerate(header) if name and not parameter_of(name) and not is_output(name)]
    if {"cases", "sweep"} <= set(keys):  # a sweep's own times are simulated
        others = [i for i in others if keys[i] not in ("time_us", "tflops", "busy_wait_us")]
    timed = {i: meaning for i in others if (meaning := meaning_of(header[i])) and not meaning.is_other}
    if column is not None:
        wanted = key_of(column)
        found = [i for i, key in enumerate(keys) if key == wanted]
        found = found or _likeliest({i: each for i, each in timed.items() if each.provider == wanted.replace("_", "")})
        found = found or _likeliest({i: each for i, each in timed.items() if keys[i].startswith(f"{wanted}_")})
        if not found:
            raise unknown("column", column, header)
    else:
        found = [i for i in timed if keys[i] == "latency_us"] or _likeliest(timed)
    if len(found) != 1:
        choices = ", ".join(repr(header[i]) for i in found or others)
        way = f"choose from {choices} with --time-column" if choices else "add a column latency_us"
        raise InputError(f"{'several columns hold' if found else 'no column is known to hold'} measured times; {way}")
    name, meaning = header[found[0]], meaning_of(header[found[0]])
    if column is None and meaning and not _is_known(name, meaning):
        raise InputError(f"column {name!r} is not known as a kernel's time; if it is one, name it with --time-column")
    if (unit := unit_named(unit) if unit else meaning and meaning.unit) is None:
        raise NoUnit(name, found[0])
    return found[0], unit


def _likeliest(timed: dict[int, Meaning]) -> list[int]:
    """Of one provider's columns, a time with a unit is taken before a rate. Several providers leave the choice open."""
    if len({meaning.provider for meaning in timed.values()}) > 1:
        return list(timed)
    ranks = {i: (meaning.unit is None, meaning.rank) for i, meaning in timed.items()}
    return [i for i, rank in ranks.items() if rank == min(ranks.values())]


def _is_known(name: str, meaning: Meaning) -> bool:
    """A rate of flops is a kernel's, whoever wrote that, and so is tritonbench's `PROVIDER-latency`."""
    return (
        bool(_KNOWN_PROVIDER.fullmatch(meaning.provider))
        or meaning.unit in FLOPS_PER_US
        or "-latency (" in name.lower()
    )

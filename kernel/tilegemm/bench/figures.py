"""From raw readings to figures."""

import itertools
import statistics
from collections.abc import Iterable, Sequence


class Implausible(Exception):
    """Readings from which no figure follows."""


def quartiles(values: Sequence[float]) -> list[float]:
    return statistics.quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3


def spread_of(name: str, cycles: Sequence[float]) -> dict[str, object]:
    """The median under `name`, with the quartiles and the count."""
    if not cycles or min(cycles) <= 0:
        raise Implausible(f"{name}: {'a reading is not above zero' if cycles else 'there are no readings'}")
    low, median, high = (round(value) for value in quartiles(cycles))
    return {name: median, f"{name}_quartiles": [low, high], f"{name}_readings": len(cycles)}


def sm_groups(clusters: Iterable[Sequence[int]], num_sms: int) -> list[list[int]]:
    """The groups that a cluster must fit inside, largest first: SMs that ever shared a cluster are in one."""
    group_of: dict[int, frozenset[int]] = {}
    for cluster in clusters:
        if len(set(cluster)) < len(cluster):
            raise Implausible(f"the CTAs of one cluster were on SMs {list(cluster)}, though each should fill its own")
        joined = frozenset(cluster).union(*(group_of.get(sm, ()) for sm in cluster))
        group_of |= dict.fromkeys(joined, joined)
    if len(group_of) != num_sms:
        raise Implausible(f"clusters ran on {len(group_of)} SMs, but the GPU has {num_sms}")
    return sorted(map(sorted, set(group_of.values())), key=lambda group: (-len(group), group))


def relaunch_gaps(lives: Iterable[Sequence[int]]) -> list[float]:
    """From each CTA's end to the start of the next on its SM. A life is an SM and two readings of that SM's clock."""
    pairs = itertools.pairwise(sorted(map(tuple, lives)))
    return [began - ended for (sm, _, ended), (next_sm, began, _) in pairs if sm == next_sm]


def sm_speeds(tiles: Iterable[tuple[int, int, int]]) -> dict[str, object]:
    """From like tiles, each an SM and its time in cycles and in nanoseconds. `sm_spread` is in percent of the mean."""
    by_sm = [[tile[1:] for tile in same] for _, same in itertools.groupby(sorted(tiles), lambda tile: tile[0])]
    times_ns = [statistics.mean(ns for _, ns in spans) for spans in by_sm]
    if not times_ns or min(times_ns) <= 0:
        raise Implausible("sm_spread: an SM's tiles took no time")
    speeds = [1 / ns for ns in times_ns]
    return {
        "sm_spread": round(100 * (max(speeds) - min(speeds)) / statistics.mean(speeds), 1),
        "tile_ns": [round(ns) for ns in times_ns],
        "mhz": [clock_mhz(spans) for spans in by_sm],
    }


def clock_mhz(spans: Iterable[tuple[int, int]]) -> float | None:
    """The mean SM clock over spans that were each timed in cycles and in nanoseconds."""
    cycles, ns = map(sum, zip((0, 0), *spans, strict=True))
    return round(1000 * cycles / ns, 1) if ns > 0 else None

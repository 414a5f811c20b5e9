"""The values that a figure can have in its unit. They are wide: they catch a wrong unit, not an unusual card."""

from collections.abc import Mapping

from tilesim.errors import InputError

_LAUNCHES = ("graph_launch_us", "graph_replay_us", "stream_launch_us", "grid_wait_us", "workspace_clear_us")
_SHARES = ("dram_efficiency", "dram_stall", "smem_fill_share", "clock_sag", "sag_onset", "sustained_sag")
NO_LIMIT = tuple(10**power for power in range(4, 10))  # as an idealised GPU has
RANGES: dict[str, tuple[float, float, str]] = {
    "boost_mhz": (100, 20_000, "MHz"),
    "dram_peak_tbps": (0.01, 100, "TB/s"),
    "dram_gb": (1, 10_000, "GB"),
    **dict.fromkeys(("l2_mb", "l2_hit_mb", "l2_miss_mb"), (0.001, 10_000, "MB")),
    **dict.fromkeys(("smem_per_sm_kib", "smem_per_cta_kib"), (1, 16_384, "KiB")),
    "tmem_columns": (0, 16_384, "columns"),
    "warps_per_sm": (1, 512, "warps"),
    "registers_per_sm": (4096, 1 << 20, "registers"),
    "flops_per_cycle": (64, 1 << 20, "flops a cycle for one SM"),
    "l2_bytes_per_cycle": (64, 1e9, "bytes a cycle"),
    **dict.fromkeys(_LAUNCHES, (0, 500, "microseconds")),
    **dict.fromkeys(_SHARES, (0, 1, "shares of 1, not percent")),
}


def check_units(figures: Mapping[str, object], example: Mapping[str, object]) -> None:
    """`example` has another description's values, to show."""
    faults = []
    for key, (low, high, unit) in RANGES.items():
        if isinstance(value := figures.get(key), int | float) and not low <= value <= high and value not in NO_LIMIT:
            usual = f", such as {example[key]:g}" if key in example else ""
            faults.append(f"{key} = {value:g} is impossible: it is in {unit}, from {low:g} to {high:,.0f}{usual}")
    if faults:
        raise InputError("\n".join(faults))

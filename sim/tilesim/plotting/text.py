"""Text that is safe to show, and figures in the units that people read."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from tilesim.results.run import Result


def printable(text: object) -> str:
    """Users' text with control characters, such as a terminal's escapes, written out."""
    return "".join(ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))


def microseconds(us: float) -> str:
    return f"{us:,.2f}" if us < 100 else f"{us:,.1f}"


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.2f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.1f} MB"


def shared_config(results: Sequence[Result]) -> dict[str, Any]:
    """The parameters on which all results agree."""
    how = ("mma_tile", "detail", "engine")
    configs = [result.config | {key: value for key in how if (value := getattr(result, key))} for result in results]
    return {key: value for key, value in configs[0].items() if all(other.get(key) == value for other in configs)}


def describe_problem(config: Mapping[str, Any]) -> str:
    parts = [" ".join(str(config[key]) for key in ("gpu", "dtype") if key in config)]
    if all(axis in config for axis in "mnk"):
        parts.append("x".join(str(config[axis]) for axis in "mnk"))
    else:
        if groups := config.get("groups"):
            sizes = " ".join(map(str, groups[:8])) + (f" ... ({len(groups)} in all)" if len(groups) > 8 else "")
            parts.append(f"groups {sizes} along {config.get('group_axis', 'm')}")
        parts += [f"{axis} {config[axis]}" for axis in "mnk" if axis in config]
    if config.get("batch", 1) > 1:
        parts.append(f"batch {config['batch']}")
    if "capacity" in config:
        parts.append(f"capacity {config['capacity']}" + (f" ({config['padding']})" if "padding" in config else ""))
    parts += ["gathered" * config.get("gather", False), config.get("epilogue_op", "")]
    if "out_dtype" in config:
        parts.append(f"{'added to' if config.get('accumulate') else 'to'} {config['out_dtype']}")
    return ", ".join(filter(None, parts))


_SHOWN_ELSEWHERE = {
    *("gpu", "dtype", "m", "n", "k", "batch", "groups", "group_axis", "capacity", "padding", "out_dtype"),
    *("accumulate", "epilogue_op", "gather", "scheduler", "tile", "mma_tile", "pair_mma"),
}


def describe_settings(config: Mapping[str, Any]) -> str:
    parts = []
    if "tile" in config:
        parts.append(
            f"tile {config['tile']} per CTA" + (f", {config['mma_tile']} per MMA" if "mma_tile" in config else "")
        )
    for key, value in config.items():
        if key not in _SHOWN_ELSEWHERE:
            shown = ("on" if value else "off") if isinstance(value, bool) else value
            parts.append(f"{key} {shown:g}" if isinstance(shown, float) else f"{key} {shown}")
    return ", ".join(parts)

"""The CUTLASS profiler's CSV, in the project's vocabulary."""

from collections.abc import Callable, Mapping, Sequence

from tilesim.errors import InputError

TIME_COLUMN, TIME_UNIT = "Runtime", "ms"
_DTYPES = {"f16": "fp16", "bf16": "bf16", "tf32": "tf32", "e4m3": "fp8", "e5m2": "fp8", "fe4m3": "fp8", "fe5m2": "fp8"}


def is_profile(keys: Sequence[str]) -> bool:
    return {"operation", "runtime"} <= set(keys) and ("cta_m" in keys or "provider" in keys)


def failure(cells: Mapping[str, str]) -> str:
    """Why the row's time is of no use, if it is not."""
    if (status := cells.get("status", "success")).lower() != "success":
        return f"its Status is {status or 'empty'}"
    return "its Disposition is incorrect" if cells.get("disposition", "").lower() == "incorrect" else ""


def parameters(cells: Mapping[str, str], number: Callable[[str], float]) -> dict[str, object]:
    """`cells` are by `key_of` their column, and `number` reads one. The profiler cycles through buffers on a stream."""

    def size(key: str) -> int:
        return int(number(key)) if cells.get(key) else 0

    found: dict[str, object] = {axis: size(axis) for axis in "mnk" if cells.get(axis)}
    found |= {"batch": size("batch_count") or None, "launch": "stream", "l2": "cold"}
    for name, key, known in (
        ("dtype", "a", {"f32": "tf32"}),
        ("out_dtype", "d" if "d" in cells else "c", {"f32": "fp32"}),
    ):
        if (element := cells.get(key, "").partition(":")[0].lower()) not in ("", "void"):
            if element not in _DTYPES | known:
                raise InputError(f"{key.upper()} is {cells[key]!r}, a type that is not modelled")
            found[name] = (_DTYPES | known)[element]
    found["accumulate"] = bool(cells.get("beta")) and number("beta") != 0
    if cells.get("provider", "cutlass").lower() != "cutlass" or not size("cta_m"):
        return found

    operation, splits = cells["operation"].lower(), size("split_k_slices")
    is_pair = "2sm" in operation  # then cta_m is the MMA's, which two CTAs share
    return found | {
        "tile": f"{size('cta_m') // (1 + is_pair)}x{size('cta_n')}x{size('cta_k')}",
        "cluster": f"{size('cluster_m')}x{size('cluster_n')}" if size("cluster_m") and size("cluster_n") else None,
        "pair_mma": is_pair,
        "stages": size("stages") or None,
        "pipeline": "ping-pong" if "pingpong" in operation else None,
        "epilogue": "direct" if "nosmem" in operation else None,
        "scheduler": _scheduler(operation, splits),
        "splits": splits if splits > 1 else None,
        "raster": {"along_m": "m", "along_n": "n"}.get(cells.get("raster_order", "").lower()),
        "swizzle": size("swizzle_size") or None,
    }


def _scheduler(operation: str, splits: int) -> str:
    if splits > 1:
        return "split-k"
    if "stream_k" in operation or "streamk" in operation:
        return "stream-k"
    if "sm100" in operation or "sm103" in operation:
        return "clc"
    return "static" if "cooperative" in operation or "pingpong" in operation else "per-tile"

"""The CUTLASS profiler's CSV, in the project's vocabulary."""

import re
from collections.abc import Callable, Mapping, Sequence

from tilesim.errors import InputError
from tilesim.tables.sheet import NotModelled
from tilesim.work.dtypes import dtype_named

TIME_COLUMN, TIME_UNIT = "Runtime", "ms"
_KINDS = ("", "gemm", "grouped_gemm", "block_scaled_gemm", "blockwise_gemm")
_SCALED = {
    r"ue8m0x(e4m3|e5m2|f8)_ue8m0x(e4m3|e5m2|f8)": "mxfp8",
    r"ue8m0x(e2m1|f4)_ue8m0x(e2m1|f4)": "mxfp4",
    r"ue4m3x(e2m1|f4)_ue4m3x(e2m1|f4)": "nvfp4",
    r"\df32x(e4m3|e5m2|f8)_": "fp8-block",
}
_SCALED_OUTPUTS = {"ue8m0xe4m3": "mxfp8", "ue8m0xe5m2": "mxfp8", "ue8m0xe2m1": "mxfp4", "ue4m3xe2m1": "nvfp4"}


def is_profile(keys: Sequence[str]) -> bool:
    return {"operation", "runtime"} <= set(keys) and ("cta_m" in keys or "provider" in keys)


def from_header(text: str) -> str:
    """What the profiler prints has a long report above its CSV. Lines keep their numbers."""
    above, found, rest = text.partition("\nCSV Results:")
    return "\n" * (above.count("\n") + 1) + rest if found else text


def failure(cells: Mapping[str, str]) -> str:
    """Why the row's time is of no use, if it is not."""
    if (status := cells.get("status", "success")).lower() != "success":
        return f"its Status is {status or 'empty'}"
    disposition = cells.get("disposition", "").lower()
    return f"its Disposition is {disposition}" if disposition in ("incorrect", "failed") else ""


def parameters(cells: Mapping[str, str], number: Callable[[str], float]) -> dict[str, object]:
    """`cells` are by `key_of` their column, and `number` reads one. The profiler cycles through buffers on a stream."""

    def size(key: str) -> int:
        return int(number(key)) if cells.get(key) else 0

    operation = cells["operation"].lower()
    _check_kind(cells, operation)
    sizes = cells.get("problem_sizes")
    found = _groups(sizes) if sizes else {axis: size(axis) for axis in "mnk" if cells.get(axis)}
    found |= {"batch": size("batch_count") or None, "launch": "stream", "l2": "cold", **_types(cells, operation)}
    found["accumulate"] = bool(cells.get("beta")) and number("beta") != 0
    along_k = cells.get("a", "").lower().endswith("column"), cells.get("b", "").lower().endswith("row")
    found["layout"] = "km"[along_k[0]] + "kn"[along_k[1]] if any(along_k) else None
    found["gpu"] = "b200" if "sm100" in operation else "b300" if "sm103" in operation else None
    if cells.get("provider", "").lower().startswith(("cublas", "cudnn", "reference")) or not size("cta_m"):
        return found

    is_3x = "cutlass3x" in operation or bool(re.search(r"sm(90|10\d)", operation))
    is_stream_k = "stream_k" in operation or "streamk" in operation
    splits = size("split_k_slices") if is_stream_k or not is_3x else 1  # other 3.x schedulers ignore it
    is_pair = "2sm" in operation  # then cta_m is the MMA's, which two CTAs share
    return found | {
        "tile": f"{size('cta_m') // (1 + is_pair)}x{size('cta_n')}x{size('cta_k')}",
        "cluster": f"{size('cluster_m')}x{size('cluster_n')}" if size("cluster_m") and size("cluster_n") else None,
        "pair_mma": is_pair,
        "stages": size("stages") or None,
        "pipeline": "ping-pong" if "pingpong" in operation else None,
        "epilogue": "direct" if "nosmem" in operation else None,
        "scheduler": "split-k" if splits > 1 else "stream-k" if is_stream_k else _scheduler(operation, bool(sizes)),
        "splits": splits if splits > 1 else None,
        "raster": {"along_m": "m", "along_n": "n"}.get(cells.get("raster_order", "").lower()),
        "swizzle": size("swizzle_size") or None,
    }


def _check_kind(cells: Mapping[str, str], operation: str) -> None:
    kind, unit = cells.get("operation_kind", cells.get("operationkind", "")).lower(), cells.get("op_class", "").lower()
    if kind == "spgemm" or unit.startswith("sp") or re.search("sptensorop|spgemm", operation):
        raise NotModelled("sparse GEMMs are not modelled")
    if kind not in _KINDS:
        raise NotModelled(f"{kind} is not modelled")
    if unit == "simt" or "simt" in operation:
        raise NotModelled("SIMT kernels use no tensor cores, and are not modelled")
    if re.search(r"sm12\d", operation):
        raise NotModelled("sm_120 is not modelled")


def _types(cells: Mapping[str, str], operation: str) -> dict[str, object]:
    a, b, out = (cells.get(key, "").partition(":")[0].lower() for key in ("a", "b", "d" if cells.get("d") else "c"))
    dtype = next((name for pattern, name in _SCALED.items() if re.search(pattern, operation)), None)
    if dtype is None and a:
        of_a, of_b = ({"u8": "int8", "f32": "tf32"}.get(each) or dtype_named(each) for each in (a, b or a))
        is_emulated = a == "f32" and re.search(r"\d(b?f16|)gemm_\d|fastf32", operation.replace("tf32gemm", ""))
        if of_a is None or of_a != of_b or is_emulated or re.search("ue8m0x|ue4m3x", operation):
            raise NotModelled(f"{a} by {b or a} is not modelled")
        dtype = of_a
    out_dtype = {"s32": "fp32", "u8": "int8"}.get(out) or dtype_named(out)
    if "epivs" in operation:
        out_dtype = _SCALED_OUTPUTS.get("".join(re.findall(r"ue\dm\dx\w{4}", operation)[-1:]))
    if out_dtype is None and out not in ("", "void"):
        raise NotModelled(f"an output of {out} is not modelled")
    return {"dtype": dtype, "out_dtype": out_dtype}


def _groups(text: str) -> dict[str, object]:
    sizes = re.findall(r"\[(\d+)x(\d+)x(\d+)\]", text.lower())
    if not sizes:
        raise InputError(f"problem-sizes is {text[:40]!r}, and should be such as [512x1024x1024][256x1024x1024]")
    m, n, k = zip(*sizes, strict=True)
    differ = [axis for axis, each in zip("mnk", (m, n, k), strict=True) if len(set(each)) > 1]
    if differ in ([], ["m"]):
        return {"groups": " ".join(m), "n": int(n[0]), "k": int(k[0])}
    if differ == ["n"]:  # the tile's N runs along the groups
        return {"groups": " ".join(n), "n": int(m[0]), "k": int(k[0]), "swap_ab": True}
    if differ == ["k"]:
        return {"groups": " ".join(k), "group_axis": "k", "m": int(m[0]), "n": int(n[0])}
    raise NotModelled(f"groups that differ in {' and '.join(differ)} are not modelled")


def _scheduler(operation: str, is_grouped: bool) -> str:
    if re.search(r"sm10\d", operation) and not is_grouped:
        return "clc"
    return "static" if is_grouped or "cooperative" in operation or "pingpong" in operation else "per-tile"

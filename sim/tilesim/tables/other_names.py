"""Parameters under other tools' names, such as Triton's `BLOCK_M` and `num_stages`, or several sizes in one column."""

import re
from collections.abc import Callable, Mapping

from tilesim.errors import InputError, prefixed
from tilesim.gpus.files import shipped_name
from tilesim.tables.columns import axes_of, key_of, parameter_of
from tilesim.tables.numbers import parse_number
from tilesim.tables.sheet import Sheet
from tilesim.work.dtypes import dtype_named

_SIDES = ("block{}", "blocksize{}", "block{}size", "blk{}", "b{}", "tile{}", "tilesize{}", "cta{}")
SETTINGS = {pattern.format(axis): f"tile_{axis}" for pattern in _SIDES for axis in "mnk"} | {
    "numstages": "stages",
    "warps": "num_warps",
    "groupsizem": "group_m",
    "splitk": "k_slices",
    "numctas": "num_ctas",
    "clusterm": "cluster_m",
    "clustern": "cluster_n",
}
PRINTED = ("config", "best_config", "triton_config")  # all the settings in one cell, as Triton prints them
# These mean other things too, so they count only where a cell holds a value of that kind.
BY_VALUE: dict[str, tuple[tuple[str, ...], Callable[[str], object]]] = {
    "dtype": (("type", "data_type", "datatype", "precision", "in_dtype", "input_dtype", "a_dtype"), dtype_named),
    "out_dtype": (("output_dtype", "out_type", "c_dtype", "d_dtype"), dtype_named),
    "batch": (("b", "bs"), str.isdecimal),
    "gpu": (("device", "device_name", "gpu_name", "gpu_type", "card"), shipped_name),
}
TRITON_NOTE = "rows with Triton's block sizes ran as plain Triton kernels; a pipeline column or flag changes that"


def setting_of(name: str) -> str | None:
    return SETTINGS.get(key_of(name).replace("_", ""))


def is_other_name(name: str) -> bool:
    return bool(setting_of(name)) or key_of(name) in ("x_val", *PRINTED)


def split_sizes(sheet: Sheet) -> None:
    """A column such as `(M, N, K)` becomes one for each size. tritonbench, which writes that, has latencies in ms."""
    for at, name in enumerate(sheet.header):
        is_tuple = key_of(name) in ("x_val", "shape") and any(re.match(r"[(\[]\d+,", c[at]) for _, c in sheet.rows)
        axes = list("mnk") if is_tuple else None if parameter_of(name) else axes_of(name)
        if axes is None:
            continue
        for _, cells in sheet.rows:
            sizes = [size.strip() for size in re.split("[,xX\u00d7]", cells[at].strip("()[]"))]
            cells[at : at + 1] = sizes if len(sizes) == len(axes) else [cells[at]] + [""] * (len(axes) - 1)
        sheet.header[at : at + 1] = axes
        sheet.notes += [f"took column {name} as m, n and k, in that order"] * is_tuple
        _name_latencies(sheet)
        return


def _name_latencies(sheet: Sheet) -> None:
    """A cell may have its spread after it, or in its place why the run failed."""
    for at, name in enumerate(sheet.header):
        if re.search(r".-(latency|tflops)$", name.lower()):
            sheet.header[at] += " (ms)" * name.lower().endswith("latency")
            for _, cells in sheet.rows:
                cells[at] = cells[at].partition(" (")[0] if cells[at][:1].isdigit() else ""


def parameters_by_value(sheet: Sheet) -> dict[int, str]:
    """For each column such as `device` or `precision` that gives a parameter which no other column does."""
    keys, found = [key_of(name) for name in sheet.header], {}
    for parameter, (names, is_one) in BY_VALUE.items():
        places = [i for i, key in enumerate(keys) if key in names and any(map(is_one, {c[i] for _, c in sheet.rows}))]
        if places and parameter not in map(parameter_of, sheet.header):
            found[places[0]] = parameter
    return found


def configuration(cells: Mapping[str, str], given: Mapping[str, object]) -> dict[str, object]:
    """The parameters that a row's settings add to those `given`. `cells` has its columns that `is_other_name`."""
    named = dict(cells)
    for title in cells:
        if key_of(title) in PRINTED:
            named |= dict(re.findall(r"""(\w+)['"]?\s*[:=]\s*(\d+)""", cells[title]))
    found: dict[str, int] = {}
    for title, cell in named.items():
        own = parameter_of(title) if parameter_of(title) in ("num_warps", "group_m") else None
        if name := setting_of(title) or own:
            with prefixed(f"column {title}"):
                value = int(parse_number(cell, ".", whole=True))
            if found.setdefault(name, value) != value or given.get(name, value) != value:
                raise InputError(f"{title} is {value}, and another column gives {name} another value")
    sides = [found.pop(f"tile_{axis}", None) for axis in "mnk"]
    cluster = found.pop("cluster_m", found.get("num_ctas", 1)), found.pop("cluster_n", 1)
    parameters: dict[str, object] = {name: value for name, value in found.items() if name != "num_ctas"}
    if cluster != (1, 1):
        parameters["cluster"] = "x".join(map(str, cluster))
    if any(sides) and "tile" not in given:
        if not all(sides[:2]):
            raise InputError("a tile needs both its M and its N, and the row has only part of one")
        parameters["tile"] = "x".join(str(side) for side in sides if side)
        is_triton = any(key_of(title).startswith("b") and setting_of(title) for title in named)
        is_triton = is_triton or "num_warps" in {**given, **found}
        if is_triton and given.get("pipeline", "triton") == "triton" and "cluster_m" not in map(setting_of, named):
            parameters |= {"pipeline": "triton", "scheduler": "per-tile"}
    return {name: value for name, value in parameters.items() if name not in given}

"""The cases of a sweep, by number, and the name that tells it from every other sweep."""

from collections.abc import Sequence

from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.sweep.grid import Axis, Cells, Chain, Grid, Product, Unparsed, dropping, names_in
from tilesim.sweep.inventory import digest
from tilesim.sweep.names import CHOICES, DRAWN, GPU_FIGURES, LAYER, NAMES, SIZES, text_of
from tilesim.sweep.request import Request
from tilesim.work.dtypes import DTYPES
from tilesim.work.moe import parse_layer
from tilesim.work.options import Options

MAX_CASES = 10_000_000
_CLAIMING = ("atomic", "clc", "clc-exit", "clc-drain")
# The built-in schedulers that a parameter changes. Under the others it is not varied.
USED_BY = {
    "splits": ("split-k",),
    "min_k_steps": ("split-k", "stream-k"),
    "clc_stages": _CLAIMING,
    "clc_throttle": _CLAIMING,
    "drain_batch": ("clc-drain",),
    "num_sms": ("static", "atomic", "split-k", "stream-k"),
}
_ORDER = ("name", "gpu", *LAYER, "routing", "gemm", *(name for name in NAMES if name not in ("gpu", *LAYER)))


class Plan:
    def __init__(self, request: Request) -> None:
        self.inventory = request.inventory
        _check_size([_arranged(block) for block in request.blocks])
        blocks = [_arranged(block) for block in request.parsed_blocks()]
        self._grid = Chain([_grid_of(block) for block in blocks])
        self.size = self._grid.size
        self._given = {name for block in blocks for name in names_in(block)}
        used = {"gpu", "dtype", "scheduler", "detail"} | self._given
        if "gemm" in used:
            used |= {*SIZES, "group_axis", *["capacity"] * ("capacity_factor" in used)}
        self.columns = [name for name in _ORDER if name in used]
        fields = Options.model_fields
        self._defaults = {name: text_of(name, fields[name].default) for name in self.columns if name in fields}
        self.notes = [f"{name} changes none of these schedulers" for name in USED_BY if _is_idle(name, blocks)]
        asked = [[(axis.names, axis.values) for axis in block] for block in blocks]
        self.id = digest([asked, self.inventory.fingerprint()])

    def resume_from(self, row: Cells) -> None:
        """Keeps the default detail of the release that began the file, or old and new rows would not compete."""
        if "detail" not in self._given and row.get("detail"):
            self._defaults["detail"] = row["detail"]

    def case(self, idx: int) -> tuple[Cells, str]:
        """Its cells, and why it cannot run, if that is known already."""
        given = self._grid.at(idx)
        cells = {name: value for name, value in self._defaults.items() if value} | given
        cells = {name: value for name, value in cells.items() if _applies(name, cells["scheduler"])}
        if cells.get("tile", "").count("x") == 1:
            cells["tile"] += f"x{DTYPES[cells['dtype']].usual_depth}"
        gpu = self.inventory.gpu(cells["gpu"])
        for name in GPU_FIGURES:
            if name in self.columns:
                cells[name] = _scaled(name, getattr(gpu, name), cells.get(name, "x1"))
        try:
            return cells | _layer_gemm(cells), ""
        except InputError as error:
            return cells, str(error)


def _check_size(blocks: Sequence[Sequence[Axis]]) -> None:
    if (size := sum(_grid_of(block).size for block in blocks)) > MAX_CASES:
        longest = " x ".join(f"{axis.size:,} {'+'.join(axis.names)}" for axis in blocks[0] if axis.size > 1)
        raise InputError(f"{size:,} cases ({longest}) are over the limit of {MAX_CASES:,}")


def _applies(name: str, scheduler: str) -> bool:
    return scheduler not in SCHEDULERS or scheduler in USED_BY.get(name, SCHEDULERS)


def _is_idle(name: str, blocks: Sequence[Sequence[Axis]]) -> bool:
    """Whether it is given, and only with schedulers that do not use it."""
    given = [block for block in blocks if name in names_in(block)]
    schedulers = {each for block in given for a in block if "scheduler" in a.names for each in a.column("scheduler")}
    schedulers.update("static" for block in given if "scheduler" not in names_in(block))
    return bool(given) and not any(_applies(name, each or "static") for each in schedulers)


def _scaled(name: str, own: object, given: str) -> str:
    if not given.startswith("x"):
        return given
    if not isinstance(own, int | float):
        return text_of(name, own)
    scaled = own * float(given[1:])
    is_count = Gpu.model_fields[name].annotation is int
    return text_of(name, round(scaled) if is_count else scaled)


def _layer_gemm(cells: Cells) -> Cells:
    if "gemm" not in cells:
        return {}
    layer = parse_layer({name: cells.get(name) for name in LAYER})
    counts = layer.routed(int(cells["routing"])) if layer.tokens else tuple(map(int, cells["groups"].split()))
    return {name: text_of(name, value) for name, value in layer.gemm(cells["gemm"], counts).items()}


def _arranged(axes: Sequence[Axis]) -> list[Axis]:
    """Checks that the axes make problems, and puts them in an order that does not depend on how they were given."""
    names = names_in(axes)
    if names & set(LAYER):
        axes = _layer_axes(axes)
    elif (missing := [name for name in "mnk" if name not in names]) and not (
        "groups" in names and missing == ["k" if "group_axis" in names and "m" in names else "m"]
    ):
        needed = [name for name in missing if name != "m" or "groups" not in names]
        way = "give a shape such as 4096x4096x4096, a table of shapes, groups with n and k, or an MoE layer"
        raise InputError(f"{', '.join(needed)} {'is' if len(needed) == 1 else 'are'} missing: {way}")
    return sorted(axes, key=lambda axis: min(axis.names))


def _layer_axes(axes: Sequence[Axis]) -> list[Axis]:
    """Adds the routings and the GEMMs. The user's own `groups` are routings too."""
    renamed = {"k": "in_features", "n": "out_features"}
    axes = [Axis(tuple(renamed.get(name, name) for name in axis.names), axis.values) for axis in axes]
    names, first = names_in(axes), Product(axes).at(0)
    if clash := sorted(names & {"m", "batch", "group_axis"}):
        raise InputError(f"an MoE layer sets {' and '.join(clash)} itself")
    if {"capacity", "capacity_factor"} <= names:
        raise InputError("give capacity or capacity_factor, not both")
    if any(axis.size > 1 for axis in axes if "routings" in axis.names):
        raise InputError("routings takes one value")
    layer = parse_layer({name: first.get(name) for name in LAYER})
    if "groups" in names and not names & set(DRAWN):
        own = next(axis for axis in axes if "groups" in axis.names)
        routings = Axis(("routing", "groups"), tuple((str(i), text) for i, text in enumerate(own.column("groups"))))
        axes = dropping(axes, ["groups", "name"])
    elif layer.tokens and layer.experts and "groups" not in names:
        routings = Axis(("routing",), tuple((str(i),) for i in range(layer.routings)))
    else:
        raise InputError("give an MoE layer either tokens and experts to draw routings from, or groups of your own")
    parsed = [axis for axis in (*axes, routings) if not isinstance(axis.values, Unparsed)]
    if any("" in axis.column(name) for axis in parsed for name in axis.names if name in (*LAYER, "groups")):
        raise InputError("every case of an MoE layer needs a value for each of the layer's parameters")
    return [*axes, routings, Axis(("gemm",), tuple((name,) for name in layer.gemm_names()))]


def _grid_of(axes: Sequence[Axis]) -> Grid:
    """Problems vary slowest. Each scheduler has a grid of its own, without the parameters that it does not use."""
    choices = [axis for axis in axes if set(axis.names) <= set(CHOICES)]
    problems = [axis for axis in axes if axis not in choices]
    if "scheduler" in names_in(problems):
        return Product([*problems, *choices])
    schedulers = next((axis for axis in choices if axis.names == ("scheduler",)), Axis(("scheduler",), (("",),)))
    grids = []
    for (name,) in schedulers.values:
        unused = [each for each in USED_BY if not _applies(each, name or "static")]
        grids.append(Product([Axis(("scheduler",), ((name,),)), *dropping(choices, ["scheduler", *unused])]))
    return Product([*problems, Chain(grids)])

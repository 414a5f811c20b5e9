"""From a scenario, a table and flags to the axes of a sweep. Bad values are refused here, before anything runs."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError, prefixed
from tilesim.sweep.grid import Axis, Cells, Unparsed, dropping, names_in
from tilesim.sweep.inventory import Inventory
from tilesim.sweep.names import DRAWN, LAYER, SIZES, canonical_name, cell_of
from tilesim.sweep.ranges import values_of
from tilesim.tables import aiconfigurator
from tilesim.tables.columns import LABELS, key_of
from tilesim.tables.scenario import located, read_tables
from tilesim.tables.sources import TableSource
from tilesim.tables.table import Table, read_table

COMMON_TILES = ("64x64", "64x128", "64x256", "128x64", "128x128", "128x192", "128x256", "256x128")
MANY_VALUES = 256
_GROUPED = ("groups", "capacity", "padding", "group_axis")


@dataclass
class Request:
    """Each block is the axes of one of the scenario's cases."""

    about: str = ""
    blocks: list[list[Axis]] = field(default_factory=list)
    inventory: Inventory = field(default_factory=Inventory)
    notes: list[str] = field(default_factory=list)

    def parsed_blocks(self) -> list[list[Axis]]:
        parsed = functools.cache(Axis.parsed)
        return _distinct(map(parsed, block) for block in self.blocks)


def read_request(
    scenario: Path | None,
    table: TableSource | None,
    parameters: Mapping[str, object],
    where: Mapping[str, object] | None,
    decimal: str | None,
    skip_bad: bool,
) -> Request:
    """Flags go on top of the scenario, and both on top of the table, but its sizes replace the scenario's."""
    request, cases = Request(), list[list[Axis]]([[]])
    flags = _axes(parameters, None, request.inventory)
    if scenario:
        request.about, keys, case_keys = read_tables(scenario)
        if "kernel" in keys:
            raise InputError(f"{scenario} is a sequence of kernels, and a sweep varies one; use run or compare")
        if (own := keys.pop("table", None)) and table is None:
            table = own if str(own).startswith(aiconfigurator.PREFIX) else scenario.parent / str(own)
        with prefixed(scenario):
            base = _axes(keys, scenario.parent, request.inventory)
            unlabelled = ({key: value for key, value in case.items() if key != "label"} for case in case_keys)
            cases = [_overlay(base, _axes(case, scenario.parent, request.inventory)) for case in unlabelled]
    if table is not None:
        given = names_in(flags + cases[0])
        lists_groups = bool(given & set(LAYER)) or (len(given & set("mnk")) == 2 and "n" in given)
        rows = _table_axis(read_table(table, decimal, lists_groups).where(where or {}), skip_bad, request)
        sizes = [Axis(tuple(set(rows.names) & set(SIZES)), ())]
        cases = [dropping(case, _replaced(case, sizes)) for case in cases]
        cases = [[*dropping([rows], names_in(case)), *case] for case in cases]
    request.blocks = _distinct(_overlay(case, flags) for case in cases)
    return request


def _distinct(blocks: Iterable[Iterable[Axis]]) -> list[list[Axis]]:
    return list(map(list, dict.fromkeys(map(tuple, blocks))))


def _overlay(base: Sequence[Axis], changes: Sequence[Axis]) -> list[Axis]:
    return [*dropping(base, _replaced(base, changes)), *changes]


def _replaced(base: Sequence[Axis], changes: Sequence[Axis]) -> set[str]:
    """As for one run, a size given one way replaces the same size given another way."""
    new = names_in(changes)
    given = [axis.column("group_axis") for axis in (*base, *changes) if "group_axis" in axis.names]
    along = "k" if given and set(given[-1]) == {"k"} else "m"
    if "groups" in new:
        return new | {along, *DRAWN}
    if "tokens" in new:
        return new | {"m", "groups", "group_axis"}
    return new | set(_GROUPED) if along in new else new


def _axes(given: Mapping[str, object], folder: Path | None, inventory: Inventory) -> list[Axis]:
    """A key such as `m+n` gives its names the same values."""
    axes = []
    for key, value in given.items():
        if value is None:
            continue
        names = tuple(canonical_name(name) for name in key.split("+"))
        values = [value] if names == ("passes",) else _named_sets(names[0], values_of(names[0], value))
        columns = tuple(part for name in names for part in ("mnk" if name == "shape" else [name]))
        axis = Axis(columns, Unparsed(values, functools.partial(_parse, names, columns, folder, inventory)))
        axes.append(axis if len(values) > MANY_VALUES else axis.parsed())
    names = tuple(name for axis in axes for name in axis.names)
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is given twice" + ", also as part of shape" * (twice[0] in tuple("mnk")))
    return axes


def _parse(
    names: Sequence[str], columns: Sequence[str], folder: Path | None, inventory: Inventory, value: object
) -> tuple[str, ...]:
    cells = _cells({name: located(name, value, folder) if folder else value for name in names}, inventory)
    return tuple(cells.get(name, "") for name in columns)


def _named_sets(name: str, values: list[object]) -> list[object]:
    if name not in ("scheduler", "tile"):
        return values
    sets: dict[tuple[str, object], Iterable[object]] = {
        ("scheduler", "all"): SCHEDULERS,
        ("tile", "common"): COMMON_TILES,
    }
    return [each for value in values for each in sets.get((name, str(value)), [value])]


def _cells(parameters: Mapping[str, object], inventory: Inventory) -> Cells:
    cells = {}
    for name, value in parameters.items():
        if name in ("gpu", "scheduler", "pipeline") and value not in (None, "default"):
            cells[name] = inventory.label(name, value)
        elif name == "shape":
            cells |= zip("mnk", cell_of(name, value).split("x"), strict=False)
        else:
            cells[name] = cell_of(name, value)
    return cells


def _axis(rows: Iterable[Cells], names: Sequence[str]) -> Axis:
    return Axis(tuple(names), tuple(dict.fromkeys(tuple(row.get(name, "") for name in names) for row in rows)))


def _table_axis(table: Table, skip_bad: bool, request: Request) -> Axis:
    keys = [key_of(name) for name in table.header]
    named = next((keys.index(key) for key in LABELS if key in keys), None)
    rows, faults = [], []
    for row in table.rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            cells = _cells(row.parameters, request.inventory)
            if not set(cells) & set(SIZES):
                raise InputError("it gives no size")
        except InputError as error:
            if not skip_bad and not row.failure:
                raise InputError(f"{row.place}: {error}\n--skip-bad passes over such rows") from None
            faults.append(f"{row.place}: {error}")
            continue
        if row.stages_may_not_fit:
            cells.pop("stages", None)
        rows.append(cells if named is None else cells | {"name": " ".join(row.cells[named].split())})
    if not rows:
        raise InputError(f"no row can run; {faults[0]}")
    axis = _axis(rows, sorted({name for cells in rows for name in cells}))
    request.notes += table.notes + [f"passed over {len(faults):,} rows; {fault}" for fault in faults[:1]]
    if axis.size < len(rows):
        request.notes.append(f"{len(rows) - axis.size:,} rows of {table.name} repeat another, and count once")
    return axis

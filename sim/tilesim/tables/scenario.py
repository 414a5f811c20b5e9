"""Scenario files: parameters in TOML, with `[[case]]` tables that each change some, and `[[kernel]]` for a sequence."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilesim.designs import catalogue
from tilesim.errors import InputError, prefixed
from tilesim.files import read_toml
from tilesim.gpus import files
from tilesim.work.options import canonical_key, overlay, parse_options

FORMAT = 1
MAX_CASES = 256


@dataclass(frozen=True)
class Case:
    """A sequence has `kernels`, each with the parameters that go on top of these."""

    label: str
    parameters: dict[str, object]
    kernels: tuple["Case", ...] = ()

    def changed(self, parameters: Mapping[str, object]) -> "Case":
        kernels = tuple(kernel.changed(parameters) for kernel in self.kernels)
        return Case(self.label, overlay(self.parameters, parameters), kernels)

    @property
    def sequence(self) -> list["Case"]:
        """Its kernels with all their parameters, or itself alone."""
        return [Case(kernel.label, overlay(self.parameters, kernel.parameters)) for kernel in self.kernels] or [self]

    @property
    def schedulers(self) -> list[object]:
        """The schedulers that it names, whether one, a list, or names between commas."""
        given = self.parameters.get("scheduler")
        items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        return [name for item in items for name in (split_names(item) if isinstance(item, str) else [item])]


@dataclass(frozen=True)
class Scenario:
    """`about` says what to look for. A file with no `[[case]]` has one case, with no label."""

    about: str = ""
    cases: list[Case] = field(default_factory=lambda: [Case("", {})])

    def changed(self, parameters: Mapping[str, object]) -> "Scenario":
        """The scenario with `parameters` on top of every case."""
        return Scenario(self.about, [case.changed(parameters) for case in self.cases])


def read_scenario(path: str | os.PathLike[str] | Scenario | None) -> Scenario:
    if path is None or isinstance(path, Scenario):
        return path or Scenario()
    file = Path(path)
    about, table, cases = read_tables(file)
    try:
        kernels = kernels_of(table.pop("kernel"), file.parent) if "kernel" in table else ()
        base = _parameters(table, file.parent)
        return Scenario(about, [_case(base, case, file.parent, kernels) for case in cases])
    except InputError as error:
        hint = "\nlists and ranges of values are for `tilesim sweep`" * any(map(_has_lists, (table, *cases)))
        raise InputError(f"{file}: {error}{hint}") from None


def read_tables(file: Path) -> tuple[str, dict[str, Any], list[dict[str, Any]]]:
    """The file's `about`, its other keys, and those of each case, as they are written."""
    table = read_toml(file, FORMAT)
    about, cases = table.pop("about", ""), table.pop("case", None) or [{}]
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise InputError(f"{file}: each case must be a [[case]] table")
    if len(cases) > MAX_CASES:
        raise InputError(f"{file}: {len(cases)} cases are over the limit of {MAX_CASES}")
    return str(about).strip(), table, cases


def located(name: str, value: object, folder: Path) -> object:
    """The value of the parameter `name`, taken as relative to `folder` if it names a file."""
    names_a_file = files.names_a_file if name == "gpu" else catalogue.names_a_file
    is_file = name in ("gpu", "scheduler", "pipeline") and isinstance(value, str) and names_a_file(value)
    return str(folder / Path(str(value)).expanduser()) if is_file else value


def _has_lists(table: dict[str, Any]) -> bool:
    def is_list(key: str, value: object) -> bool:
        if isinstance(value, list):
            return key not in ("groups", "shape", "tile", "cluster") or not all(isinstance(v, int) for v in value)
        return key != "groups" and bool(re.search(r"\d(:|,|\.\.) *\d", str(value)))

    return any(is_list(key, value) for key, value in table.items() if key not in ("scheduler", "label"))


def kernels_of(tables: object, folder: Path | None = None) -> tuple[Case, ...]:
    if not isinstance(tables, list | tuple) or not tables or not all(isinstance(each, Mapping) for each in tables):
        raise InputError("a sequence takes one or more kernels, each a dict of parameters or a [[kernel]] table")
    if len(tables) > MAX_CASES:
        raise InputError(f"{len(tables)} kernels are over the limit of {MAX_CASES}")
    kernels = []
    for number, table in enumerate(map(dict, tables), 1):
        with prefixed(label := str(table.pop("label", f"kernel {number}"))):
            kernels.append(Case(label, _parameters(table, folder) if folder else overlay({}, table)))
            if len(kernels[-1].schedulers) > 1:
                raise InputError("a kernel of a sequence takes one scheduler")
    return tuple(kernels)


def _case(base: dict[str, object], table: dict[str, Any], folder: Path, kernels: tuple[Case, ...]) -> Case:
    label = table.pop("label", ", ".join(f"{key} {value}" for key, value in table.items() if key != "scheduler"))
    return Case(str(label), overlay(base, _parameters(table, folder)), kernels)


def _parameters(table: dict[str, Any], folder: Path) -> dict[str, object]:
    """Checks keys and values, and takes the paths among them as relative to the scenario."""
    parameters = {canonical_key(key): value for key, value in table.items()}
    if len(parameters) < len(table):
        raise InputError("a parameter is given twice, in two spellings")
    parse_options(parameters)
    if "scheduler" in parameters:
        parameters["scheduler"] = [located("scheduler", name, folder) for name in Case("", parameters).schedulers]
    return {name: located(name, value, folder) for name, value in parameters.items()}


def split_names(text: str) -> list[str]:
    if text.count(".py") == 1 and Path(text.rpartition(":")[0]).is_file():  # a path may hold commas and spaces
        return [text]
    parts = [part.strip() for part in text.split(",")]
    return [name for part in parts for name in ([part] if catalogue.names_a_file(part) else part.split())]

"""Scenario files: parameters in TOML, with optional `[[case]]` tables that each change some of them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilesim.designs import catalogue
from tilesim.errors import InputError
from tilesim.gpus import files
from tilesim.textfiles import read_toml
from tilesim.work.options import canonical_key, overlay, parse_options

FORMAT = 1
MAX_CASES = 256


@dataclass(frozen=True)
class Case:
    label: str
    parameters: dict[str, object]

    @property
    def schedulers(self) -> list[object]:
        """The schedulers that it names, whether one, a list, or names between commas."""
        given = self.parameters.get("scheduler")
        items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        return [name for item in items for name in (_split_names(item) if isinstance(item, str) else [item])]


@dataclass(frozen=True)
class Scenario:
    """`about` says what to look for. A file with no `[[case]]` has one case, with no label."""

    about: str = ""
    cases: list[Case] = field(default_factory=lambda: [Case("", {})])

    def changed(self, parameters: Mapping[str, object]) -> "Scenario":
        """The scenario with `parameters` on top of every case."""
        return Scenario(self.about, [Case(case.label, overlay(case.parameters, parameters)) for case in self.cases])


def read_scenario(path: str | os.PathLike[str] | Scenario | None) -> Scenario:
    if path is None or isinstance(path, Scenario):
        return path or Scenario()
    file = Path(path)
    table = read_toml(file, FORMAT)
    about, cases = table.pop("about", ""), table.pop("case", None) or [{}]
    try:
        if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
            raise InputError("each case must be a [[case]] table")
        if len(cases) > MAX_CASES:
            raise InputError(f"{len(cases)} cases are over the limit of {MAX_CASES}")
        base = _parameters(table, file.parent)
        return Scenario(str(about).strip(), [_case(base, case, file.parent) for case in cases])
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _case(base: dict[str, object], table: dict[str, Any], folder: Path) -> Case:
    label = table.pop("label", ", ".join(f"{key} {value}" for key, value in table.items() if key != "scheduler"))
    return Case(str(label), overlay(base, _parameters(table, folder)))


def _parameters(table: dict[str, Any], folder: Path) -> dict[str, object]:
    """Checks keys and values, and takes the paths among them as relative to the scenario."""
    parameters = {canonical_key(key): value for key, value in table.items()}
    if len(parameters) < len(table):
        raise InputError("a parameter is given twice, in two spellings")
    parse_options(parameters)

    def located(name: object) -> object:
        return str(folder / Path(name).expanduser()) if isinstance(name, str) and catalogue.names_a_file(name) else name

    if "scheduler" in parameters:
        parameters["scheduler"] = [located(name) for name in Case("", parameters).schedulers]
    if "pipeline" in parameters:
        parameters["pipeline"] = located(parameters["pipeline"])
    if files.names_a_file(parameters.get("gpu", "")):
        parameters["gpu"] = str(folder / Path(parameters["gpu"]).expanduser())
    return parameters


def _split_names(text: str) -> list[str]:
    if text.count(".py") == 1 and Path(text.rpartition(":")[0]).is_file():  # a path may hold commas and spaces
        return [text]
    parts = [part.strip() for part in text.split(",")]
    return [name for part in parts for name in ([part] if catalogue.names_a_file(part) else part.split())]

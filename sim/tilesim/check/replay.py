"""Replay files: one failing case and the adversary's choices, as JSON."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tilesim.checking.cases.case import Case
from tilesim.designs import catalogue
from tilesim.errors import InputError, prefixed
from tilesim.files import PathLike, check_format, read_json, write_text
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.machine.findings import kinds_named
from tilesim.machine.launch import Assumption
from tilesim.results.check import CheckResult

FORMAT = 1
MAX_SEATS = 256


class _Replay(BaseModel):
    """`kind` is what the run ended in when it was saved. Files are named relative to the replay."""

    model_config = ConfigDict(extra="forbid")

    kind: str = ""
    parameters: dict[str, Any]
    seats: int = Field(ge=1, le=MAX_SEATS)
    choices: list[int]
    dropped: list[str] = []
    invariants: list[str] = []
    allow: list[str] = []


def save_replay(result: CheckResult, path: PathLike) -> None:
    """Writes a violation's case and choices to a file, for `replay`."""
    if (case := result.found().case) is None:
        raise InputError("this violation has no replay: it comes from a timed run, which `tilesim run` repeats")
    folder, parameters = Path(path).resolve().parent, dict(case.parameters)
    for key in parameters.keys() & {"scheduler", "pipeline"}:
        parameters[key] = _name_of(parameters[key], folder)
    if parameters["gpu"] not in GPU_NAMES:
        parameters["gpu"] = load_gpu(case.recipe.options.gpu).model_dump(exclude={"sources"})
    replay = _Replay(
        kind=result.found().violation.kind,
        parameters=parameters,
        seats=case.seats,
        choices=list(case.choices),
        dropped=sorted(assumption.flag for assumption in case.dropped),
        invariants=[_name_of(invariant, folder) for invariant in case.invariants],
        allow=list(result.allowed),
    )
    fields = {"format": FORMAT, **{key: value for key, value in replay if value or key != "allow"}}
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _name_of(design: Any, folder: Path) -> str:
    built_in = {found: name for name, found in (catalogue.SCHEDULERS | catalogue.PIPELINES).items()}
    if isinstance(design, str | Path):
        file, _, name = str(design).rpartition(":")
        if not catalogue.names_a_file(str(design)):
            return str(design)
    elif design in built_in:
        return built_in[design]
    else:
        file, name = getattr(inspect.getmodule(design), "__file__", ""), getattr(design, "__qualname__", "")
        if not file or not name.isidentifier():
            raise InputError(f"cannot save a replay: {design!r} is not defined at the top level of a file")
    return f"{Path(os.path.relpath(Path(file).expanduser().resolve(), folder)).as_posix()}:{name}"


def read_replay(path: PathLike) -> tuple[Case, frozenset[str]]:
    """The case, and the kinds of finding that were allowed."""
    file = Path(path)
    table = read_json(file)
    if not isinstance(table, dict):
        raise InputError(f"{file} is not a replay file")
    check_format(file, table.pop("format", 1), FORMAT)
    with prefixed(file):
        replay = _Replay.model_validate(table)
        parameters = replay.parameters
        if isinstance(parameters.get("gpu"), dict):
            parameters["gpu"] = Gpu.model_validate(parameters["gpu"])
    for key in parameters.keys() & {"scheduler", "pipeline"}:
        if catalogue.names_a_file(str(parameters[key])):
            parameters[key] = str(file.parent / parameters[key])
    case = Case(
        parameters,
        replay.seats,
        tuple(replay.choices),
        dropped=Assumption.named(replay.dropped),
        invariants=[catalogue.find_function("invariant", str(file.parent / name)) for name in replay.invariants],
    )
    return case, kinds_named(replay.allow)

"""A flag for each parameter of the vocabulary, so that flags, scenario keys and Python arguments cannot drift apart."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.errors import InputError
from tilesim.tables.columns import WORDS
from tilesim.work.moe import Layer
from tilesim.work.options import Options

ScenarioArgument = Annotated[
    Path | None, typer.Argument(metavar="SCENARIO", help="A TOML scenario. Flags override it.", show_default=False)
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
AllowFlag = Annotated[
    list[str] | None, typer.Option(help="Make findings of this kind warnings, and go on.", metavar="KIND")
]
LibraryFlag = Annotated[
    str | None,
    typer.Option("--for", help="Pick only what tilegemm, triton, cutlass or deepgemm can build.", metavar="LIBRARY"),
]
Command = Callable[..., None]

_PANELS = {"gpu": "Problem", "tile": "Kernel", "scheduler": "Scheduler", "busy_sms": "Conditions"}  # by first field
_PANELS |= {"tokens": "MoE layer"}
_ALSO = {"expert_parallel": ["--ep"]}
_METAVARS = {
    "shape": "MxNxK",
    "tile": "MxNxK",
    "cluster": "MxN",
    "groups": "SIZES",
    "passes": "NAMES",
    "epilogue_op": "NAMES",
}


def option(text: str, metavar: str | None = None, *names: str, panel: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def one_scheduler(parameters: dict[str, Any]) -> dict[str, Any]:
    """The flag can be given several times, for `compare`."""
    if len(names := parameters.get("scheduler") or []) > 1:
        raise InputError(f"a row takes one scheduler, not {len(names)}")
    return parameters | {"scheduler": names[0] if names else None}


@dataclasses.dataclass
class TableFlags:
    """What every command that works through a table takes."""

    jobs: Annotated[int | None, option("Cores to use. By default all.", "N")] = None
    where: Annotated[
        list[str] | None, option("Keep the rows with this value, or one of several.", "COLUMN=A,B", panel="Table")
    ] = None
    decimal: Annotated[
        str | None, option("The decimal mark, where the numbers do not show it: . or ,", "MARK", panel="Table")
    ] = None
    skip_bad: Annotated[bool, option("Pass over rows that cannot run.", None, "--skip-bad", panel="Table")] = False

    def keywords(self) -> dict[str, Any]:
        for text in self.where or ():
            if "=" not in text:
                raise InputError(f"--where takes COLUMN=VALUE, such as gpu=h100, not {text!r}")
        return vars(self) | {"where": dict(text.split("=", 1) for text in self.where or ())}


def _flags(omit: Collection[str], is_swept: bool) -> list[inspect.Parameter]:
    """Values stay text here. `Options` parses them, with the same errors as for a file."""
    flags, panel = [], ""
    for name, field in (Options.model_fields | (Layer.model_fields if is_swept else {})).items():
        panel, flag = _PANELS.get(name, panel), "--" + name.replace("_", "-")
        default = (
            "" if field.default in (None, False) or name in ("scheduler", "passes") else f" Default: {field.default}."
        )
        kind: Any = list[str] if name == "scheduler" or is_swept else str
        metavar: str | None = _METAVARS.get(name, "NAME" if name in WORDS else "N")
        if field.annotation is bool:
            kind, flag, metavar, default = bool, f"{flag}/--no-{flag[2:]}", None, " Default: on." * field.default
        text = f"{field.description}{default}"
        if name not in omit:
            annotation = Annotated[kind | None, option(text, metavar, flag, *_ALSO.get(name, ()), panel=panel)]
            flags.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    return flags


def with_parameters(omit: Collection[str] = (), is_swept: bool = False) -> Callable[[Command], Command]:
    """Turns a command's `**parameters` into flags. It gets those that were given.

    An argument whose type is a dataclass stands for a flag for each field, which is how commands share flags.
    If `is_swept`, a flag may be repeated, and an MoE layer has flags too.
    """

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
        fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for name, group in groups.items():
                arguments[name] = group(**{field: arguments.pop(field) for field in fields[name]})
            command(**{name: value for name, value in arguments.items() if value is not None})

        parameters = [each for p in own for each in (fields[p.name].values() if p.name in groups else [p])]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters] + _flags(omit, is_swept)
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate

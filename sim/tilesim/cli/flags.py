"""A flag for each parameter of the vocabulary, so that flags, scenario keys and Python arguments cannot drift apart."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from tilesim.tables.columns import WORDS
from tilesim.work.moe import Layer
from tilesim.work.options import Options

ScenarioArgument = Annotated[
    Path | None, typer.Argument(metavar="SCENARIO", help="A TOML scenario. Flags override it.", show_default=False)
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]

_PANELS = {"gpu": "Problem", "tile": "Kernel", "scheduler": "Scheduler", "busy_sms": "Conditions"}  # by first field
_PANELS |= {"tokens": "MoE layer"}
_ALSO = {"expert_parallel": ["--ep"]}
_METAVARS = {"shape": "MxNxK", "tile": "MxNxK", "cluster": "MxN", "groups": "SIZES", "passes": "NAMES"}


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
        option = typer.Option(
            flag, *_ALSO.get(name, ()), help=text, metavar=metavar, rich_help_panel=panel, show_default=False
        )
        if name not in omit:
            annotation = Annotated[kind | None, option]
            flags.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    return flags


def with_parameters(
    omit: Collection[str] = (), is_swept: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a command's `**parameters` into flags. It gets those that were given.

    If `is_swept`, a flag may be repeated, and an MoE layer has flags too.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if value is not None})

        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [*own, *_flags(omit, is_swept)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate

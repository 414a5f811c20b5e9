"""Reading GPU descriptions from TOML."""

import functools
import os
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from tilesim.errors import InputError, from_validation, unknown
from tilesim.files import read_toml
from tilesim.gpus.description import FIGURES, Gpu, Source, sized_to_l2

GPU_NAMES = ("h100", "h100-hbm2e", "h200", "b200", "gb200", "b300", "gb300")
FORMAT = 1


def load_gpu(gpu: str | os.PathLike[str] | Gpu) -> Gpu:
    """A shipped description by its name, or the one in a TOML file."""
    return gpu if isinstance(gpu, Gpu) else _load(os.fspath(gpu), Path(), ())


def description_text(gpu: Gpu) -> str:
    """TOML that `load_gpu` reads back. It holds every figure, so a later refit of its base leaves it as it is."""
    base = next((_shipped(name) for name in gpu.bases if name in GPU_NAMES), None)
    lines = [_pair("format", FORMAT), *([_pair("base", base.name)] if base else []), _pair("arch", gpu.arch), ""]
    return "\n".join([*lines, *(figure_line(gpu, key) for key in FIGURES)]) + "\n"


def figure_line(gpu: Gpu, key: str) -> str:
    entry = {"value": getattr(gpu, key), **gpu.sources.get(key, Source()).model_dump()}
    return f"{key} = {{ {', '.join(_pair(*item) for item in entry.items())} }}"


def _pair(key: str, value: object) -> str:
    return f"{key} = {list(value)}" if isinstance(value, tuple) else tomli_w.dumps({key: value}).strip()


def forget_shipped() -> None:
    """For a program that rewrites the shipped files."""
    _shipped.cache_clear()


def names_a_file(gpu: str) -> bool:
    return gpu.lower().endswith(".toml") or os.sep in gpu or "/" in gpu


def _load(name: str, folder: Path, children: tuple[Path, ...]) -> Gpu:
    if name.strip().lower() in GPU_NAMES:
        return _shipped(name.strip().lower())
    if not names_a_file(name):
        raise unknown("gpu", name, GPU_NAMES)
    return _read(folder / Path(name).expanduser(), children)


@functools.cache
def _shipped(name: str) -> Gpu:
    return _read(Path(__file__).with_name(f"{name}.toml"), ())


def _read(path: Path, children: tuple[Path, ...]) -> Gpu:
    if path.resolve() in children:
        raise InputError(f"{path} is its own base")
    table = read_toml(path, FORMAT)
    fields: dict[str, Any] = {"sources": {}}
    base = None
    if "base" in table:
        base = _load(str(table.pop("base")), path.parent, (*children, path.resolve()))
        fields = {**dict(base), "bases": (base.name, *base.bases), "sources": dict(base.sources)}
    fields["name"] = path.stem
    for key, entry in table.items():
        if key in ("name", "arch"):
            fields[key] = entry
        elif key in FIGURES:
            tagged = dict(entry) if isinstance(entry, dict) else {"value": entry}
            if "value" not in tagged:
                raise InputError(f"{path}: {key} has no value")
            fields[key] = tagged.pop("value")
            fields["sources"][key] = tagged
        else:
            raise InputError(f"{path}: {unknown('key', key, (*FIGURES, 'name', 'arch', 'base'))}")
    if base:
        fields |= sized_to_l2(dict(base), {key: fields[key] for key in table})
    try:
        return Gpu.model_validate(fields)
    except ValidationError as error:
        hint = "" if "arch" in fields else '\nadd base = "h100", or another GPU, to inherit what is left out'
        raise InputError(f"{path}: {from_validation(error)}{hint}") from None

"""Reading GPU descriptions from TOML."""

import functools
import os
import re
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from tilesim.errors import InputError, from_validation, prefixed, unknown
from tilesim.files import parse_toml, read_text
from tilesim.gpus.description import FIGURES, Gpu, Source, sized_to_l2
from tilesim.gpus.units import check_units

GPU_NAMES = ("h100", "h100-hbm2e", "h200", "b200", "gb200", "b300", "gb300")
FORMAT = 1
_NO_PART_OF_A_NAME = re.compile(r"nvidia|[dh]gx|sxm\d?|hbm3e?|\d+gb?|nvl\d\d|ac|tensor|core|gpu")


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


def shipped_name(card: str) -> str | None:
    """The description of a card by its usual names, such as `NVIDIA H100 80GB HBM3`. An H800 computes as an H100."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d) (?=gb\b)", "", card.lower()))
    name = "-".join(word for word in words if not _NO_PART_OF_A_NAME.fullmatch(word)).replace("h800", "h100")
    return name if name in GPU_NAMES else None


def names_a_file(gpu: str) -> bool:
    return gpu.lower().endswith(".toml") or os.sep in gpu or "/" in gpu


def _load(name: str, folder: Path, children: tuple[Path, ...]) -> Gpu:
    if names_a_file(name):
        path = folder / Path(name).expanduser()
        return _read(path, read_text(path), children)
    if shipped := shipped_name(name):
        return _shipped(shipped)
    if re.search(r"(?i)[hb]\d00.*(pcie|nvl\b)", name):
        raise InputError(f"gpu {name!r} has other SMs, clocks or memory than the SXM card; describe it in a TOML file")
    raise unknown("gpu", name, GPU_NAMES)


@functools.cache
def _shipped(name: str) -> Gpu:
    path = Path(__file__).with_name(f"{name}.toml")
    return _read(path, path.read_text(encoding="utf-8"), ())


def _read(path: Path, text: str, children: tuple[Path, ...]) -> Gpu:
    if path.resolve() in children:
        raise InputError(f"{path} is its own base")
    table = parse_toml(path, text, FORMAT)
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
    with prefixed(path):
        check_units({key: fields[key] for key in table}, dict(base or {}))
    if base:
        fields |= sized_to_l2(dict(base), {key: fields[key] for key in table})
    try:
        return Gpu.model_validate(fields)
    except ValidationError as error:
        hint = "" if "arch" in fields else '\nadd base = "h100", or another GPU, to inherit what is left out'
        raise InputError(f"{path}: {from_validation(error)}{hint}") from None

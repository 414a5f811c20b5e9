"""What a sweep can vary, and each value's one spelling."""

import re

from tilesim.errors import InputError, unknown
from tilesim.gpus.description import FIGURES
from tilesim.work.moe import Layer, parse_layer
from tilesim.work.options import SHARES, Options, parse_options

_PARAMETERS = tuple(Options.model_fields)
# What an engineer chooses. Every other name is part of the problem that the choices compete on.
CHOICES = _PARAMETERS[_PARAMETERS.index("tile") : _PARAMETERS.index("busy_sms")]
LAYER = tuple(Layer.model_fields)
DRAWN = ("tokens", "experts", "top_k", "skew", "seed", "routings")  # what routings are drawn from
GPU_FIGURES = tuple(name for name in FIGURES if name not in ("error_percent", *_PARAMETERS))
SIZES = ("m", "n", "k", "groups")
NAMES = (*_PARAMETERS, *LAYER, *GPU_FIGURES)
FACTOR = re.compile(r"[x*](\d+\.?\d*|\.\d+)|(\d+\.?\d*|\.\d+)x")
_ALIASES = {"ep": "expert_parallel", "topk": "top_k"}


def canonical_name(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    if (name := _ALIASES.get(name, name)) not in NAMES:
        raise unknown("parameter or GPU figure", key, NAMES)
    return name


def cell_of(name: str, value: object) -> str:
    """The value, checked, as its cell in a table. One that is left to its default is empty."""
    if value is None or value in ("default", "auto"):
        return ""
    if name in SHARES and re.fullmatch(r"\d{1,6}(\.\d+)?%", str(value)):
        return str(value)
    if name == "tile" and re.fullmatch(r"\d+x\d+", str(value)):  # its depth follows from each case's type
        return cell_of(name, f"{value}x1").removesuffix("x1")
    if name in GPU_FIGURES:
        return _figure(name, value)
    return text_of(name, getattr(parse_layer({name: value}) if name in LAYER else parse_options({name: value}), name))


def text_of(name: str, value: object) -> str:
    if isinstance(value, tuple | list):
        return ("x" if name in ("shape", "tile", "cluster") else " ").join(map(str, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _figure(name: str, value: object) -> str:
    """A number, or `x0.5` for half of what the GPU has."""
    if name == "gpc_sms":
        return text_of(name, value if isinstance(value, list) else str(value).replace(",", " ").split())
    if factor := FACTOR.fullmatch(str(value)):
        return f"x{text_of(name, float(factor[1] or factor[2]))}"
    try:
        return text_of(name, float(str(value)))
    except ValueError:
        raise InputError(f"{name} = {value!r}: should be a number, or a factor such as x0.5") from None

"""How a GEMM is run, in the simulator's vocabulary."""

import difflib
import functools
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilegemm.errors import GemmError

STEALING = ("clc", "clc-exit", "clc-drain")
CUTTING = ("split-k", "stream-k")
SCHEDULERS = ("per-tile", "static", "atomic", *CUTTING, *STEALING)

USERS: dict[str, Any] = {}  # their Gluon functions, by the names that stand for them in a configuration
_WORDS = {
    "scheduler": SCHEDULERS,
    "pipeline": ("cooperative", "ping-pong", "tmem", "plain"),
    "raster": ("m", "n"),
    "split_order": ("by-tile",),
    "reduction": ("parallel",),
}
_EXTENTS = {"tile": "128x256x64", "cluster": "2x1"}
_FLAGS = ("pair_mma", "clc_throttle", "swap_ab", "loads_offsets", "clears_counter")
_LIMITS = {
    "stages": 32,
    "acc_stages": 16,
    "splits": 1024,
    "min_k_steps": 2**20,
    "swizzle": 1024,
    "num_sms": 2**31 - 1,
    "clc_stages": 16,
    "drain_batch": 32,
    "mma_n": 256,
}
FIELDS = (*_WORDS, *_EXTENTS, *_FLAGS, *_LIMITS)


@dataclass(frozen=True)
class Config:
    """What is left out gets a default for the shape, and `plan` shows it. `tile` and `cluster` may also be text.

    `scheduler` may be a Gluon function, as `tilegemm.scheduling` describes.
    """

    scheduler: str | None = None
    tile: tuple[int, int, int] | None = None
    stages: int | None = None
    cluster: tuple[int, int] | None = None
    pair_mma: bool | None = None
    pipeline: str | None = None
    acc_stages: int | None = None
    splits: int | None = None
    min_k_steps: int | None = None
    raster: str | None = None
    swizzle: int | None = None
    num_sms: int | None = None
    clc_stages: int | None = None
    clc_throttle: bool | None = None
    drain_batch: int | None = None
    split_order: str | None = None
    swap_ab: bool | None = None
    reduction: str | None = None
    mma_n: int | None = None
    loads_offsets: bool | None = None
    clears_counter: bool | None = None

    def __post_init__(self) -> None:
        for name in FIELDS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(name, value))

    @property
    def cuts(self) -> bool:
        """Whether it asks for a scheduler that cuts tiles along K."""
        return self.scheduler in CUTTING if self.scheduler else bool(self.splits)

    def columns(self) -> dict[str, Any]:
        """The fields that are set, as the columns of a `tilesim` table or the arguments of `tilesim.simulate`."""
        given = {name: getattr(self, name) for name in self.__dataclass_fields__ if getattr(self, name) is not None}
        return {name: _text(value) if name in _EXTENTS else value for name, value in given.items()}


def _text(value: Any) -> str:
    """`index` makes `torch.compile` take a number for a constant, where it had it for a size that may change."""
    if isinstance(value, tuple):
        return "x".join([_text(size) for size in value])
    return str(operator.index(value) if _is_count(value) else value)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 1


def _registered(function: Any) -> str:
    """A name that changes with its source."""
    if not getattr(function, "is_gluon", bool)() or len(function.arg_names) != 4:
        raise GemmError(
            f"scheduler = {function!r}: should be a name, or a @gluon.jit function of (space, queue, shares, V)"
        )
    name = f"{re.sub('[^A-Za-z0-9]', '-', function.__name__)}-{function.cache_key[:8]}"
    USERS.setdefault(name, function)
    return name


def _checked(name: str, value: Any) -> Any:
    if name == "scheduler" and (callable(value) or (isinstance(value, str) and value in USERS)):
        return _registered(value) if callable(value) else value
    if name in _WORDS:
        word = value.lower().replace("_", "-") if isinstance(value, str) else value
        if word not in _WORDS[name]:
            raise GemmError(f"{name} = {value!r}: should be one of {', '.join(_WORDS[name])}")
        return word
    if name in _EXTENTS:
        example = _EXTENTS[name]
        sizes = [int(part) if part.isdecimal() else 0 for part in value.split("x")] if isinstance(value, str) else value
        count = example.count("x") + 1
        if not isinstance(sizes, (list, tuple)) or len(sizes) != count or not all(_is_count(size) for size in sizes):
            raise GemmError(f"{name} = {value!r}: should be {count} sizes, such as {example!r}")
        return tuple(sizes)
    if name in _FLAGS:
        if not isinstance(value, bool):
            raise GemmError(f"{name} = {value!r}: should be True or False")
    elif not _is_count(value) or value > _LIMITS[name]:
        raise GemmError(f"{name} = {value!r}: should be a whole number from 1 to {_LIMITS[name]}")
    return value


def encode(config: Config | None, fields: Mapping[str, Any]) -> str:
    """`config` with `fields` on top, as text, which a torch operator can take and a traced graph can hold."""
    if config is not None and not isinstance(config, Config):
        raise GemmError(f"config should be a tilegemm.Config, not a {type(config).__name__}")
    given = {} if config is None else config.columns()
    for name, value in fields.items():
        if name not in FIELDS:
            close = difflib.get_close_matches(name, FIELDS, 1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(FIELDS)}"
            raise GemmError(f"unknown setting {name!r}; {hint}")
        if value is not None:
            given[name] = _checked(name, value)
    return " ".join([f"{name}={_text(value)}" for name, value in given.items()])


@functools.lru_cache(maxsize=1024)
def decode(text: str) -> Config:
    fields: dict[str, Any] = {}
    for name, _, value in (word.partition("=") for word in text.split()):
        if name not in FIELDS:
            raise GemmError(f"unknown setting {name!r} in {text!r}")
        fields[name] = int(value) if value.isdecimal() else {"True": True, "False": False}.get(value, value)
    return Config(**fields)

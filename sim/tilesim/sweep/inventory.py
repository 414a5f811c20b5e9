"""The GPUs and users' designs of a sweep. Each is read once, so that an edit during the run cannot change it."""

import functools
import hashlib
import importlib.metadata
import inspect
import modulefinder
import sys
import tempfile
import threading
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilesim.designs import catalogue
from tilesim.files import read_text
from tilesim.gpus import GPU_NAMES, Gpu, load_gpu
from tilesim.gpus.description import FIGURES

_loading = threading.Lock()  # a design file runs with its folder on the import path, which threads share


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@dataclass
class DesignFile:
    """A design with the text of its file, which comes first, and of the neighbours that it imports.

    Where it is unpickled, as on a worker with no shared disk, it runs from a copy of those.
    """

    what: str
    name: str
    folder: str
    sources: dict[str, str]
    design: object = None
    copy: tempfile.TemporaryDirectory[str] | None = None

    @classmethod
    def read(cls, what: str, given: str) -> "DesignFile":
        file, _, name = (given, "", "") if given.endswith(".py") else given.rpartition(":")
        path = Path(file).expanduser().resolve()
        design = catalogue.find(what, given)[1]
        finder = modulefinder.ModuleFinder([str(path.parent)])
        finder.run_script(str(path))
        found = {Path(file) for module in finder.modules.values() if (file := vars(module)["__file__"])}
        own = sorted(each for each in found if each.suffix == ".py" and "tilesim" not in _parts(each, path))
        sources = {"/".join(_parts(each, path)): read_text(each) for each in (path, *own)}
        return cls(what, name, str(path.parent), sources, design)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"design": None, "copy": None}

    def load(self) -> object:
        with _loading:
            if self.design is None:
                self.copy = tempfile.TemporaryDirectory(prefix="tilesim-")
                for name, source in self.sources.items():
                    (path := Path(self.copy.name, name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(source, encoding="utf-8")
                # A worker outlives a sweep, and may have imported an older neighbour of the same name.
                for name, module in list(sys.modules.items()):
                    if str(getattr(module, "__dict__", {}).get("__file__")).startswith(_copies()):
                        del sys.modules[name]
                main = Path(self.copy.name, next(iter(self.sources)))
                self.design = catalogue.find(self.what, f"{main}:{self.name}")[1]
        return self.design


def _parts(file: Path, design: Path) -> tuple[str, ...]:
    return file.relative_to(design.parent).parts


def _copies() -> str:
    return str(Path(tempfile.gettempdir(), "tilesim-").resolve())


@dataclass
class Inventory:
    """By the labels that stand for them in the rows. A built-in design is its own name, and is not kept."""

    gpus: dict[str, Gpu] = field(default_factory=dict)
    designs: dict[str, object] = field(default_factory=dict)
    _labels: dict[object, str] = field(default_factory=dict)

    def label(self, name: str, given: object) -> str:
        """Takes in a value of `gpu`, `scheduler` or `pipeline`."""
        key = (name, given if isinstance(given, str) else repr(given) if name == "gpu" else id(given))
        if key not in self._labels:
            self._labels[key] = self._add_gpu(given) if name == "gpu" else self._add_design(name, given)
        return self._labels[key]

    def _add_gpu(self, given: Any) -> str:
        gpu = load_gpu(given if isinstance(given, Gpu) else str(given))
        is_modified = gpu.name in GPU_NAMES and gpu != load_gpu(gpu.name)
        return _keep(self.gpus, f"{gpu.name} changed" if is_modified else gpu.name, gpu)

    def _add_design(self, what: str, given: object) -> str:
        name, design = catalogue.find(what, given)
        if design in (catalogue.SCHEDULERS.get(name), catalogue.PIPELINES.get(name)):
            return name
        return _keep(self.designs, name, DesignFile.read(what, given) if isinstance(given, str) else design)

    def gpu(self, label: str) -> Gpu:
        return self.gpus.get(label) or load_gpu(label)

    def design(self, label: str) -> object:
        found = self.designs.get(label, label)
        return found.load() if isinstance(found, DesignFile) else found

    def with_own_paths(self, text: str) -> str:
        """A message that names the user's files, and not a worker's copies."""
        for found in self.designs.values():
            if isinstance(found, DesignFile) and found.copy:
                text = text.replace(found.copy.name, found.folder)
        return text

    def fingerprint(self) -> list[object]:
        """What is the user's in them. It does not change with a release of tilesim, or with where files lie."""
        designs = {
            label: found.sources if isinstance(found, DesignFile) else list(_code_of(found, set()))
            for label, found in self.designs.items()
        }
        return [sorted((label, _own_figures(gpu)) for label, gpu in self.gpus.items()), sorted(designs.items())]


def _keep(kept: dict[str, Any], name: str, value: object) -> str:
    """Two different things of one name are told apart by a number."""
    label, number = name, 1
    while kept.setdefault(label, value) != value:
        number += 1
        label = f"{name} ({number})"
    return label


def _own_figures(gpu: Gpu) -> list[object]:
    base = next((load_gpu(name) for name in (gpu.name, *gpu.bases) if name in GPU_NAMES), None)
    usual = dict(base) if base else {name: Gpu.model_fields[name].default for name in FIGURES}
    own = sorted((name, getattr(gpu, name)) for name in FIGURES if getattr(gpu, name) != usual[name])
    return [base.name if base else gpu.arch, own]


def _code_of(value: object, seen: set[int]) -> Iterator[object]:
    """What a class or function does, with the globals that it reads, for one that has no file, as in a notebook."""
    parts: Iterable[object] = ()
    if isinstance(value, int | float | str | bytes):
        yield value
    elif isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, types.CodeType):
        parts = (value.co_code, value.co_names, value.co_consts)
    elif inspect.isclass(value) or inspect.isfunction(value):
        yield value.__name__
        is_library = str(value.__module__).partition(".")[0] in ("tilesim", "numpy", *sys.stdlib_module_names)
        if id(value) in seen or is_library:
            return
        seen.add(id(value))
        if inspect.isclass(value):
            parts = (value.__bases__, {key: each for key, each in vars(value).items() if key != "__firstlineno__"})
        else:
            outside = inspect.getclosurevars(value)
            read = (sorted({**outside.nonlocals, **outside.globals}.items()), value.__defaults__)
            parts = (value.__code__, *read)
    for part in parts:
        yield from _code_of(part, seen)


@functools.cache
def model_id() -> str:
    """Changes with the release, and with the shipped GPUs' figures."""
    return "m" + digest([importlib.metadata.version("tilesim"), *map(load_gpu, GPU_NAMES)])[:7]

"""From names to designs: the built-in ones, and a user's as `FILE.py:NAME`."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from pathlib import Path

from tilesim.designs.kernel import Kernel
from tilesim.designs.parts import Pipeline, Scheduler
from tilesim.designs.pipelines.hopper import Cooperative, PingPong
from tilesim.designs.pipelines.tmem import Tmem
from tilesim.designs.pipelines.triton import Triton
from tilesim.designs.schedulers.atomic import Atomic
from tilesim.designs.schedulers.clc import Clc
from tilesim.designs.schedulers.clc_drain import ClcDrain
from tilesim.designs.schedulers.clc_exit import ClcExit
from tilesim.designs.schedulers.per_tile import PerTile
from tilesim.designs.schedulers.split_k import SplitK
from tilesim.designs.schedulers.static import Static
from tilesim.designs.schedulers.stream_k import StreamK
from tilesim.errors import DesignError, InputError, unknown
from tilesim.files import read_text
from tilesim.machine.sites import Site, design_error, raised_at
from tilesim.machine.watchdog import watchdog

SCHEDULERS: dict[str, type[Scheduler]] = {
    "per-tile": PerTile,
    "static": Static,
    "atomic": Atomic,
    "split-k": SplitK,
    "stream-k": StreamK,
    "clc": Clc,
    "clc-exit": ClcExit,
    "clc-drain": ClcDrain,
}
PIPELINES: dict[str, type[Pipeline]] = {
    "cooperative": Cooperative,
    "ping-pong": PingPong,
    "tmem": Tmem,
    "triton": Triton,
}

Design = Callable[[Kernel], object]  # a Scheduler or Pipeline class, or a function that declares a whole design


def overrides(design: type, base: type) -> list[str]:
    """The methods and attributes of `base` that its subclass replaces, itself or through a mixin."""
    added = {name: value for cls in design.__mro__ if cls not in base.__mro__ for name, value in vars(cls).items()}
    return [name for name, value in added.items() if hasattr(base, name) and (callable(value) or name[:2] != "__")]


def built_in_name(design: Design) -> str | None:
    """The built-in scheduler or pipeline that `design` is, or is a subclass of that overrides nothing."""
    for name, built_in in (*SCHEDULERS.items(), *PIPELINES.items()):
        if isinstance(design, type) and issubclass(design, built_in) and not overrides(design, built_in):
            return name
    return None


def names_a_file(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def find(what: str, given: object) -> tuple[str, Design]:
    """The display name and the class or function of a `what` ("scheduler" or "pipeline")."""
    known: dict[str, Design] = {**SCHEDULERS} if what == "scheduler" else {**PIPELINES}
    if isinstance(given, Path):
        given = str(given)
    if isinstance(given, str) and not names_a_file(given):
        name = given.strip().lower().replace("_", "-")
        if name not in known:
            raise unknown(what, given, [*known, "FILE.py:NAME"])
        return name, known[name]
    if isinstance(given, str):
        name, found = _from_file(given, what)
    else:
        built_in = next((key for key, design in known.items() if design is given), None)
        name, found = built_in or getattr(given, "__name__", repr(given)), given
    base = Scheduler if what == "scheduler" else Pipeline
    is_whole_design = what == "scheduler" and callable(found) and not inspect.isclass(found)
    if not is_whole_design and not (inspect.isclass(found) and issubclass(found, base)):
        whole = ", or a function that declares a whole design" if what == "scheduler" else ""
        raise InputError(f"{name} is not a {what}: give one name, a subclass of tilesim.designs.{base.__name__}{whole}")
    assert callable(found)
    return name, found


def find_function(what: str, given: str | Callable[..., object]) -> Callable[..., object]:
    """A function itself, or the one at `FILE.py:NAME`."""
    if isinstance(given, str) and not names_a_file(given):
        raise InputError(f"give the {what} as FILE.py:NAME, not {given!r}")
    found = _from_file(given, what)[1] if isinstance(given, str) else given
    if not callable(found):
        raise InputError(f"{given} is not a function")
    return found


def _from_file(given: str, what: str) -> tuple[str, object]:
    file, _, name = (given, "", "") if given.endswith(".py") else given.rpartition(":")
    path = Path(file).expanduser()
    module = _run_file(str(path.resolve()), read_text(path))
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    if not name:
        raise InputError(f"say which {what} in {file} to use, as {file}:NAME; it defines {', '.join(own) or 'none'}")
    if not hasattr(module, name):
        raise InputError(f"{file} has no {name!r}; it defines {', '.join(own) or 'nothing'}")
    return f"{path.name}:{name}", getattr(module, name)


@functools.lru_cache(maxsize=64)
def _run_file(path: str, source: str) -> types.ModuleType:
    """Runs a file once for each version of its text. It can import its neighbours."""
    module = types.ModuleType(f"tilesim_design_{Path(path).stem}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    folder = str(Path(path).parent)
    sys.path.insert(0, folder)
    try:
        with watchdog(lambda: len(sys.modules)):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise DesignError(f"{Site(error.filename or path, error.lineno or 1)}: SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise design_error(error, raised_at(error)) from error
    finally:
        sys.path.remove(folder)
    return module

"""Dense and grouped GEMMs for Hopper and Blackwell, with interchangeable tile schedulers."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from tilegemm.config import Config
from tilegemm.errors import GemmError

if TYPE_CHECKING:
    from tilegemm.api import autotune, grouped_matmul, matmul, plan, schedulers, trace
    from tilegemm.records import Record, Trace

__all__ = [
    "Config",
    "GemmError",
    "Record",
    "Trace",
    "autotune",
    "grouped_matmul",
    "matmul",
    "plan",
    "schedulers",
    "trace",
]


def __getattr__(name: str) -> Any:
    """Torch takes seconds to import, which `tilegemm --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'tilegemm' has no attribute {name!r}")
    if missing := [package for package in ("torch", "triton") if not importlib.util.find_spec(package)]:
        raise ModuleNotFoundError(
            f"tilegemm needs the kernel extra, and lacks {' and '.join(missing)}; "
            "in tilesim's source folder, run: pip install '.[kernel]'",
            name=missing[0],
        )
    module = "records" if name in ("Record", "Trace") else "api"
    globals()[name] = value = getattr(importlib.import_module(f"tilegemm.{module}"), name)
    return value


def __dir__() -> list[str]:
    return __all__

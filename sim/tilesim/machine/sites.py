"""Where in a design's source something happens."""

import linecache
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilesim.errors import DesignError

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_DESIGNS = _PACKAGE + "designs" + os.sep
TRANSLATED = "<translated "  # how the file name of a compiled kernel's Python begins


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        if self.is_built_in:
            return f"tilesim/{Path(self.file.removeprefix(_PACKAGE)).as_posix()}:{self.line}"
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"

    @property
    def is_built_in(self) -> bool:
        return self.file.startswith(_PACKAGE)

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class CallSite(Site):
    """A line that calls the next one of its stack, where the compiler has inlined that."""


def suspended_at(program: Any) -> tuple[Site, ...]:
    """The lines that a generator and those it delegates to are paused at, innermost last.

    A program that interprets other source, such as a compiled kernel, names that source's lines in `sites`.
    """
    if hasattr(program, "sites"):
        return tuple(program.sites)
    sites = []
    while (frame := getattr(program, "gi_frame", None)) is not None:
        sites.append(Site(frame.f_code.co_filename, frame.f_lineno))
        program = program.gi_yieldfrom
    return tuple(sites)


def raised_at(error: BaseException) -> tuple[Site, ...]:
    """The design's lines that an exception passed through, innermost last."""
    sites = [Site(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return tuple(site for site in sites if site.file.startswith(_DESIGNS) or not _is_library(site))


def keep_own_frames(error: BaseException) -> None:
    """Takes libraries' frames out of a traceback, in place, since a `with` statement holds on to its head."""
    error.__suppress_context__, kept = True, error.__traceback__
    while kept and (after := kept.tb_next):
        file = after.tb_frame.f_code.co_filename
        if file.startswith(TRANSLATED) or _is_library(Site(file, after.tb_lineno)):
            kept.tb_next = after.tb_next
        else:
            kept = after


def _is_library(site: Site) -> bool:
    return (
        site.is_built_in
        or site.file.startswith(("<frozen", os.path.dirname(os.__file__)))
        or ("site-packages" in site.file)
        or f"{os.sep}triton{os.sep}runtime{os.sep}" in site.file
    )


def own_site(stack: Sequence[Site]) -> Site | None:
    """The innermost line that the user wrote or, failing that, the innermost one."""
    return next((site for site in reversed(stack) if not site.is_built_in), stack[-1] if stack else None)


def design_error(error: BaseException, stack: Sequence[Site]) -> DesignError:
    site = own_site(stack)
    place, code = (f"{site}: ", f"\n    {site.code}" if site.code else "") if site else ("", "")
    failure = DesignError(f"{place}{type(error).__name__}: {error}{code}")
    failure.__cause__ = error
    return failure


def defined_at(function: object) -> tuple[Site, ...]:
    code = getattr(function, "__code__", None)
    return (Site(code.co_filename, code.co_firstlineno),) if code else ()

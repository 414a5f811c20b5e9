"""Whether a finding ends the run, or becomes a warning and lets it go on.

The setting is a context variable because some findings arise inside a design's own code, where no machine is at hand.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import get_args

from tilesim.errors import unknown
from tilesim.machine.violation import Kind, Step, Violation

KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_WARNINGS = 50


class Warnings:
    """Findings that differ only in their numbers count as one. One that names its lines replaces one that does not."""

    def __init__(self, allowed: frozenset[str]) -> None:
        self.allowed = allowed
        self.found: dict[tuple[str, str], Violation] = {}

    def add(self, violation: Violation) -> None:
        key = violation.kind, re.sub(r"\d[\d,]*", "", violation.message)
        known = self.found.get(key)
        if _lines_in(violation) > _lines_in(known) if known else len(self.found) < MAX_WARNINGS:
            self.found[key] = Violation(violation.kind, violation.message, violation.steps, violation.notes)

    def listed(self) -> tuple[Violation, ...]:
        return tuple(self.found.values())


def _lines_in(violation: Violation) -> int:
    return sum(bool(step.stack) for step in violation.steps)


_ACTIVE: ContextVar[Warnings | None] = ContextVar("warnings", default=None)


def kinds_named(names: str | Iterable[str]) -> frozenset[str]:
    """Each name may list several, with commas."""
    found = [kind.strip() for name in ([names] if isinstance(names, str) else names) for kind in str(name).split(",")]
    for kind in found:
        if kind not in KINDS:
            raise unknown("kind of finding", kind, KINDS)
    return frozenset(found)


@contextlib.contextmanager
def allowing(kinds: frozenset[str]) -> Iterator[Warnings]:
    warnings = Warnings(kinds)
    token = _ACTIVE.set(warnings)
    try:
        yield warnings
    finally:
        _ACTIVE.reset(token)


def num_warnings() -> int:
    return len(warnings.found) if (warnings := _ACTIVE.get()) else 0


def is_allowed(kind: Kind) -> bool:
    return (warnings := _ACTIVE.get()) is not None and kind in warnings.allowed


def warn(violation: Violation, *steps: Step) -> None:
    """`steps` say where it happened, if the violation does not."""
    if warnings := _ACTIVE.get():
        violation.steps = violation.steps or steps
        warnings.add(violation)


def report(violation: Violation, *steps: Step) -> None:
    """Raises it unless its kind is allowed. The caller then goes on as hardware most likely would."""
    if not is_allowed(violation.kind):
        raise violation
    warn(violation, *steps)

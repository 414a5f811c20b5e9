"""What a wrong design gets in place of a result."""

from dataclasses import dataclass
from typing import Any, Literal

from tilesim.machine.sites import CallSite, Site, own_site

Kind = Literal[
    "deadlock",
    "livelock",
    "lost-tile",
    "repeated-tile",
    "wrong-tile",
    "race",
    "uninitialized",
    "proxy-fence",
    "barrier",
    "undefined",
    "invariant",
]
MAX_CALLERS = 4


@dataclass(frozen=True)
class Step:
    """One role at one place in its source, and what it does or waits for there."""

    role: str
    what: str
    stack: tuple[Site, ...] = ()

    @property
    def site(self) -> Site | None:
        return own_site(self.stack)

    def lines(self) -> list[str]:
        callers = [site for site in reversed(self.stack) if isinstance(site, CallSite)][:MAX_CALLERS]
        shown = dict.fromkeys(site for site in (*self.stack[-1:], self.site, *callers) if site)
        places = [f"    {'from' if i else 'at'} {site}: {site.code}" for i, site in enumerate(shown)]
        return [f"  {self.role} {self.what}", *places]

    def to_dict(self) -> dict[str, Any]:
        file, line = self.site or (None, None)
        return {"role": self.role, "what": self.what, "file": file, "line": line}


class Violation(Exception):
    """A design hung, lost or spoiled a tile, or did something that the hardware leaves undefined.

    `steps` are the roles involved and `notes` follow them in the report, which is `str(violation)`. For a spin that
    never ends, `unlaunched` counts the clusters that had found no room.
    """

    unlaunched = 0

    def __init__(self, kind: Kind, message: str, steps: tuple[Step, ...] = (), notes: tuple[str, ...] = ()) -> None:
        super().__init__(kind, message)
        self.kind, self.message, self.steps, self.notes = kind, message, steps, notes

    def __str__(self) -> str:
        lines = [line for step in self.steps for line in step.lines()]
        return "\n".join([f"{self.kind}: {self.message}", *lines, *self.notes])

    def as_note(self) -> str:
        return f"Warning, {self.kind}: {self.message}."

    def as_warning(self) -> dict[str, Any]:
        return self.to_dict() | {"verdict": "warning"}

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": "violation",
            "kind": self.kind,
            "message": self.message,
            "steps": [step.to_dict() for step in self.steps],
            "notes": list(self.notes),
        }

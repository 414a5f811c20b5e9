"""Where a compiled kernel's time goes, by role and source line, and what a change would make of it."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilesim.machine.sites import Site
from tilesim.results.tabular import Tabular, html_note, html_table


class WhatIf(NamedTuple):
    """Another run with one thing changed. Unless it `is_remedy`, that cannot be had, and only bounds a gain."""

    change: str
    time_us: float
    gain_percent: float
    is_remedy: bool


@dataclass(frozen=True)
class ProfileLine:
    """`time_us` is for an average CTA, and `share` is of its role's life. `waits` divides that time by its cause."""

    role: str
    file: str
    line: int
    code: str
    time_us: float
    share: float
    waits: dict[str, float]

    @property
    def place(self) -> str:
        return str(Site(self.file, self.line)) if self.file else "(no line)"

    @property
    def waited_for(self) -> str:
        shares = {what: us / self.time_us for what, us in self.waits.items()}
        return ", ".join(what + f" {share:.0%}" * (share < 0.95) for what, share in shares.items() if share >= 0.05)


@dataclass(frozen=True)
class Profile(Tabular):
    """`lines` go by role, the longest first. They are means over `ctas` CTAs, drawn evenly from those launched.

    `unpipelined` has the lines of loads that a loop with an MMA waits for in the same lap. `registers` and
    `spilled_bytes` are a thread's, and `occupancy` CTAs fit on an SM, for want of the resource `limited_by`.
    """

    lines: tuple[ProfileLine, ...]
    ctas: int
    unpipelined: tuple[Site, ...]
    registers: int
    spilled_bytes: int
    occupancy: int
    limited_by: str

    @property
    def notes(self) -> list[str]:
        spills = f"spills {self.spilled_bytes} bytes" if self.spilled_bytes else "spills nothing"
        return [
            f"Occupancy: {self.occupancy} CTA{'s' * (self.occupancy > 1)} on an SM, limited by {self.limited_by}.",
            f"Each thread has {self.registers} registers, and {spills}.",
            *(f"Not pipelined: {site}: {site.code}" for site in self.unpipelined),
        ]

    def records(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(line) | {"waits": line.waited_for} for line in self.lines]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"unpipelined": [site._asdict() for site in self.unpipelined]}

    def _repr_html_(self) -> str:
        return html_table(self.records(), "Time by source line", len(self.lines)) + "".join(map(html_note, self.notes))

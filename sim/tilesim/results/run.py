"""The result of timing one kernel."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilesim.errors import InputError
from tilesim.machine.instructions import COPY_BYTES, Instructions
from tilesim.machine.launch import Ending, MmaShape, Rows
from tilesim.machine.sites import Site
from tilesim.machine.violation import Violation
from tilesim.results.profile import Profile, WhatIf
from tilesim.results.tabular import Tabular, html_note, html_table
from tilesim.results.timeline import Timeline

IDLE_CAUSES = {
    "launch": "launch",
    "loads": "waiting for loads",
    "epilogue": "epilogue",
    "scheduler": "scheduler",
    "empty_tiles": "empty tiles",
    "tail": "tail",
    "held": "held by another kernel",
}


class RingShape(NamedTuple):
    """An operand ring. `loads` has the bytes of each load that a CTA makes in a k-step, and its receivers.

    `instructions` are a k-step's, where the same warps load and multiply. A compiled kernel's has its loads' `rows`,
    all the MMAs of a lap, and the lines of loads that it waits for at once.
    """

    stages: int
    loads: Sequence[tuple[int, int]]
    instructions: Instructions | None = None
    rows: Sequence[Rows] = ()
    mmas: Sequence[MmaShape] = ()
    unpipelined: Sequence[Site] = ()
    spilled_bytes: int = 0
    narrowest_bytes: int = COPY_BYTES  # that a thread loads of an operand at once


class Summary(NamedTuple):
    """What a result says of a kernel, beside what its run counted.

    `num_work` counts its clusters' work tiles. `max_workers` is the size of a persistent grid, if `num_sms` capped it.
    """

    name: str
    config: dict[str, object]
    num_work: float
    notes: Sequence[str] = ()
    assumptions: Collection[str] = ()
    max_workers: int | None = None
    ring: RingShape | None = None


@dataclass(frozen=True)
class Result(Tabular):
    """One simulated kernel. `tensor_busy_us` and `idle_us` are means over all SMs, and add up to `time_us`.

    `tiles` and `empty_tiles` count CTA tiles, `steals` granted cancels, and `tflops` useful work only.
    `busy_wait_us` is how long the other kernel waited for its SMs. `config` is what was used, defaults included.
    The winner of a comparison has `caveats` where its lead is in doubt. `engine` is the one that ran, "core" or
    "simpy", and is empty for an estimate. A compiled kernel may have `warnings` and, if it was checked, the `verdict`
    "pass" or "incomplete". A sequence has its `kernels`, whose times add up to its own. `what_ifs` and a compiled
    kernel's `profile` are there if they were asked for.
    """

    scheduler: str
    time_us: float
    cycles: int
    clock_mhz: float
    tflops: float
    tensor_utilisation: float
    tensor_busy_us: float
    idle_us: dict[str, float]
    limit: str
    waves: float
    tiles: int
    empty_tiles: int
    grid: int
    clusters_launched: int
    steals: int
    occupancy: int
    stranded_sms: int
    l2_hit_rate: float
    dram_bytes: int
    busy_wait_us: float | None
    detail: str
    mma_tile: str
    config: dict[str, Any]
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    case: str = ""
    extrapolated: bool = False
    caveats: tuple[str, ...] = ()
    timeline: Timeline | None = field(default=None, repr=False, compare=False)
    engine: str = field(default="", compare=False)
    verdict: str = ""
    warnings: tuple[Violation, ...] = field(default=(), compare=False)
    kernels: tuple["Result", ...] = ()
    ending: Ending | None = field(default=None, repr=False, compare=False)
    limit_kind: str = field(default="", repr=False, compare=False)
    what_ifs: tuple[WhatIf, ...] = ()
    profile: Profile | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return f"{self.case}, {self.scheduler}" if self.case else self.scheduler

    def recorded(self) -> Timeline:
        if self.timeline is None:
            raise InputError("this result has no timeline; simulate it with timeline=True")
        return self.timeline

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "verdict": self.verdict,
            "warnings": tuple(warning.as_warning() for warning in self.warnings),
        }
        found["kernels"] = tuple(kernel.to_dict() for kernel in self.kernels)
        found["what_ifs"] = tuple(each._asdict() for each in self.what_ifs)
        found["profile"], hidden = self.profile and self.profile.to_dict(), ("timeline", "ending", "limit_kind")
        own = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name not in (*hidden, *found)}
        return own | {name: value for name, value in found.items() if value}

    def records(self) -> list[dict[str, Any]]:
        if self.kernels:
            return [row for kernel in self.kernels for row in kernel.records()]
        figures = {name: value for name, value in self.to_dict().items() if not isinstance(value, dict | tuple)}
        return [self.config | figures | {f"idle_{cause}_us": us for cause, us in self.idle_us.items()}]

    def _repr_html_(self) -> str:
        return (
            html_table([headline(self)], ", ".join(f"{key} {value}" for key, value in self.config.items()))
            + html_table(map(headline, self.kernels), "Its kernels")
            + html_table([time_shares(self)], "An average SM's time, us")
            + "".join(map(html_note, (self.limit, *self.notes)))
            + (self.profile._repr_html_() if self.profile else "")
        )


def headline(result: Result) -> dict[str, Any]:
    names = ("time_us", "tflops", "tensor_utilisation", "waves", "clusters_launched", "steals", "detail")
    return {"scheduler": result.name} | {name: getattr(result, name) for name in names}


def time_shares(result: Result) -> dict[str, float]:
    """An average SM's microseconds, under the names that people read."""
    return {"tensor cores busy": result.tensor_busy_us} | {IDLE_CAUSES[c]: us for c, us in result.idle_us.items()}

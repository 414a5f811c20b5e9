"""The result of timing one kernel."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tilesim.errors import InputError
from tilesim.machine.violation import Violation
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


@dataclass(frozen=True)
class Result:
    """One simulated kernel. `tensor_busy_us` and `idle_us` are means over all SMs, and add up to `time_us`.

    `tiles` and `empty_tiles` count CTA tiles, `steals` granted cancels, and `tflops` useful work only.
    `busy_wait_us` is how long the other kernel waited for its SMs. `config` is what was used, defaults included.
    The winner of a comparison has `caveats` where its lead is in doubt.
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

    @property
    def name(self) -> str:
        return f"{self.case}, {self.scheduler}" if self.case else self.scheduler

    def recorded(self) -> Timeline:
        if self.timeline is None:
            raise InputError("this result has no timeline; simulate it with timeline=True")
        return self.timeline

    def to_dict(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "timeline"}


@dataclass(frozen=True)
class Untimed:
    """A scheduler in a comparison that has no time: it does not apply, or it has a `violation`."""

    scheduler: str
    reason: str
    violation: Violation | None = None
    case: str = ""

    @property
    def name(self) -> str:
        return f"{self.case}, {self.scheduler}" if self.case else self.scheduler

    def to_dict(self) -> dict[str, Any]:
        verdict = self.violation.to_dict() if self.violation else {"verdict": "not-applicable"}
        return {"scheduler": self.scheduler, "case": self.case, "reason": self.reason, **verdict}


class Comparison(list[Result]):
    """The results, in the order asked for. Schedulers with no time are in `untimed`."""

    def __init__(self) -> None:
        super().__init__()
        self.untimed: list[Untimed] = []

    @property
    def best(self) -> Result:
        return min(self, key=lambda result: result.time_us)

    @property
    def violations(self) -> list[Untimed]:
        return [entry for entry in self.untimed if entry.violation]

"""The result of timing one kernel."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tilesim.errors import InputError
from tilesim.machine.violation import Violation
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


@dataclass(frozen=True)
class Result(Tabular):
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

    def records(self) -> list[dict[str, Any]]:
        figures = {name: value for name, value in self.to_dict().items() if not isinstance(value, dict | tuple)}
        return [self.config | figures | {f"idle_{cause}_us": us for cause, us in self.idle_us.items()}]

    def _repr_html_(self) -> str:
        shares = {"tensor cores busy": self.tensor_busy_us} | {IDLE_CAUSES[c]: us for c, us in self.idle_us.items()}
        return (
            html_table([_headline(self)], ", ".join(f"{key} {value}" for key, value in self.config.items()))
            + html_table([shares], "An average SM's time, us")
            + "".join(map(html_note, (self.limit, *self.notes)))
        )


def _headline(result: Result) -> dict[str, Any]:
    names = ("time_us", "tflops", "tensor_utilisation", "waves", "clusters_launched", "steals", "detail")
    return {"scheduler": result.name} | {name: getattr(result, name) for name in names}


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


class Comparison(list[Result], Tabular):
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

    def records(self) -> list[dict[str, Any]]:
        return [row for result in self for row in result.records()]

    def _repr_html_(self) -> str:
        rows = (_headline(result) | {"limit": result.limit} for result in self)
        untimed = ({"scheduler": entry.name, "reason": entry.reason} for entry in self.untimed)
        caveats = (html_note(caveat) for result in self for caveat in result.caveats)
        return html_table(rows, count=len(self)) + "".join(caveats) + html_table(untimed, "With no time")

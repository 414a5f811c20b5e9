"""What a sweep found. A problem and a config are dicts of parameters, in which a default is `None`."""

from dataclasses import dataclass, field
from typing import Any

from tilesim.results.tabular import Tabular, html_table

Values = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One configuration on one problem. For an MoE layer, the times are the mean and 95th percentile over routings.

    `score_us` is the one that ranks it.
    """

    config: Values
    time_us: float
    p95_us: float
    score_us: float
    tflops: float


@dataclass(frozen=True)
class Contest:
    """A problem, and the configurations that ran on it, fastest first."""

    problem: Values
    entries: list[Entry]
    model_error_percent: float | None = None

    @property
    def winner(self) -> Entry:
        return self.entries[0]

    @property
    def lead_percent(self) -> float | None:
        """How much longer the second takes."""
        return 100 * (self.entries[1].score_us / self.winner.score_us - 1) if len(self.entries) > 1 else None

    def best_by(self, name: str) -> dict[Any, Entry]:
        """The fastest entry for each value of a parameter, fastest first."""
        best: dict[Any, Entry] = {}
        for entry in self.entries:
            best.setdefault(entry.config.get(name), entry)
        return best

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self.winner, name) for name in ("config", "time_us", "p95_us", "tflops")}
        return {"problem": self.problem, **figures, "lead_percent": self.lead_percent}


class Winners(list[Contest], Tabular):
    def records(self) -> list[Values]:
        rows = (contest.to_dict() for contest in self)
        return [row.pop("problem") | row.pop("config") | row for row in rows]

    def _repr_html_(self) -> str:
        return html_table(self.records(), count=len(self))


@dataclass(frozen=True)
class Standing:
    """One configuration over all the `problems` that it ran on.

    Its regret is how much longer it takes than each problem's own best: the geometric mean, and the worst.
    """

    config: Values
    problems: int
    regret_percent: float
    worst_regret_percent: float
    worst_problem: Values
    total_us: float

    def _repr_html_(self) -> str:
        return html_table([self.config | {key: value for key, value in vars(self).items() if key != "config"}])


@dataclass(frozen=True)
class Reason:
    """Cases with no time whose reasons differ only in their numbers. `example` is the first one's row."""

    status: str
    count: int
    text: str
    example: Values = field(repr=False)

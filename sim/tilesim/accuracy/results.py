"""What predicting, validating and calibrating return. Errors are in percent of the measured time."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tilesim.gpus import Gpu
from tilesim.results.run import Result
from tilesim.results.tabular import Tabular, html_note, html_table

WORST_ROWS = 10


@dataclass(frozen=True)
class Prediction:
    """One row of a table. `given` holds its parameters, and `picked` those chosen for it if it left the tile open.

    A row that was passed over has no `result`, and `reason` says why.
    """

    place: str
    cells: list[str]
    given: dict[str, Any] = field(default_factory=dict)
    picked: dict[str, Any] = field(default_factory=dict)
    result: Result | None = None
    reason: str = ""

    @property
    def predicted_us(self) -> float | None:
        return self.result.time_us if self.result else None

    def to_dict(self) -> dict[str, Any]:
        outcome = {"result": self.result.to_dict()} if self.result else {"reason": self.reason}
        return {**self.given, "predicted_us": self.predicted_us, "picked": self.picked, **outcome}


class Predictions(list[Prediction], Tabular):
    """One for each row, in the table's order. `header` names their cells."""

    def __init__(self, header: list[str], rows: list[Prediction], notes: list[str]) -> None:
        super().__init__(rows)
        self.header, self.notes = header, notes

    def records(self) -> list[dict[str, Any]]:
        def record(row: Prediction) -> dict[str, Any]:
            picked = {f"picked_{name}": value for name, value in row.picked.items()}
            outcome = {"predicted_us": row.predicted_us, **picked, **({"reason": row.reason} if row.reason else {})}
            return dict(zip(self.header, row.cells, strict=True)) | row.given | outcome

        return [record(row) for row in self]

    def _repr_html_(self) -> str:
        return html_table(self.records(), count=len(self)) + "".join(map(html_note, self.notes))


@dataclass(frozen=True)
class Errors:
    """`mape`, `median` and `p90` are of the absolute error. `bias` is its signed mean: above zero is too slow.

    `rank_correlation` is Spearman's, and `None` where the times do not vary.
    """

    rows: int
    mape: float
    median: float
    p90: float
    bias: float
    rank_correlation: float | None


@dataclass(frozen=True)
class Point:
    """A row with both times. `roofline_us` is the fitted roofline's, where there are rows enough to fit one."""

    place: str
    given: dict[str, Any]
    measured_us: float
    predicted_us: float
    roofline_us: float | None
    gpu: str
    regime: str
    scheduler: str
    dtype: str = ""

    @property
    def error(self) -> float:
        return 100 * (self.predicted_us / self.measured_us - 1)

    def record(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("place", "given", "dtype")}
        return self.given | own | {"error_percent": self.error}


@dataclass(frozen=True)
class Group:
    """The simulator's errors on some rows, and the roofline's on the same."""

    errors: Errors
    roofline: Errors | None

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self.errors), "roofline": self.roofline and dataclasses.asdict(self.roofline)}


@dataclass(frozen=True)
class Validation(Tabular):
    """`regrets` has, for each problem measured in several configurations, how much slower than the best of them
    the predicted best really is."""

    table: str
    overall: Group
    by_gpu: dict[str, Group]
    by_regime: dict[str, Group]
    by_scheduler: dict[str, Group]
    regrets: list[float]
    points: list[Point] = field(repr=False)
    predictions: Predictions = field(repr=False)
    notes: list[str]

    @property
    def rows(self) -> int:
        return self.overall.errors.rows

    @property
    def mape(self) -> float:
        return self.overall.errors.mape

    @property
    def median(self) -> float:
        return self.overall.errors.median

    @property
    def p90(self) -> float:
        return self.overall.errors.p90

    @property
    def worst(self) -> list[Point]:
        return sorted(self.points, key=lambda point: -abs(point.error))[:WORST_ROWS]

    def records(self) -> list[dict[str, Any]]:
        return [point.record() for point in self.points]

    def _repr_html_(self) -> str:
        groups = {"all": self.overall, **self.by_gpu, **self.by_regime, **self.by_scheduler}
        errors = ({"": name, **vars(group.errors)} for name, group in groups.items())
        worst = (point.record() for point in self.worst)
        return html_table(errors, f"Errors on {self.table}, in percent") + html_table(worst, "The worst rows")

    def to_dict(self) -> dict[str, Any]:
        groups = {"by_gpu": self.by_gpu, "by_regime": self.by_regime, "by_scheduler": self.by_scheduler}
        return {
            "table": self.table,
            **self.overall.to_dict(),
            **{key: {name: group.to_dict() for name, group in each.items()} for key, each in groups.items()},
            "regrets": self.regrets,
            "worst": [{**dataclasses.asdict(point), "error": point.error} for point in self.worst],
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Fitted:
    """`spread` is the constant's standard error in percent, if the model were right. It is a lower bound."""

    name: str
    before: float
    after: float
    spread: float
    at_bound: bool


@dataclass(frozen=True)
class Score:
    """Simulated errors on one table, with the base and with the fitted description."""

    table: str
    fitted_rows: int
    is_held_out: bool
    before: Errors
    after: Errors


@dataclass(frozen=True)
class Calibration(Tabular):
    """`undetermined` names the constants that the rows say too little about. They stay as in the base."""

    gpu: Gpu
    fitted: list[Fitted]
    undetermined: list[str]
    scores: list[Score]
    notes: list[str]

    def records(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(constant) for constant in self.fitted]

    def _repr_html_(self) -> str:
        scores = (vars(score) | {"before": score.before.mape, "after": score.after.mape} for score in self.scores)
        tables = html_table(scores, "Mean error, in percent") + html_table(self.records(), "Fitted constants")
        return tables + "".join(map(html_note, self.notes))

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"gpu": self.gpu.name}

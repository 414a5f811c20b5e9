"""What predicting, validating and calibrating return. Errors are in percent of the measured time."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tilesim.gpus import Gpu
from tilesim.results.run import Result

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


class Predictions(list[Prediction]):
    """One for each row, in the table's order. `header` names their cells."""

    def __init__(self, header: list[str], rows: list[Prediction], notes: list[str]) -> None:
        super().__init__(rows)
        self.header, self.notes = header, notes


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

    @property
    def error(self) -> float:
        return 100 * (self.predicted_us / self.measured_us - 1)


@dataclass(frozen=True)
class Group:
    """The simulator's errors on some rows, and the roofline's on the same."""

    errors: Errors
    roofline: Errors | None

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self.errors), "roofline": self.roofline and dataclasses.asdict(self.roofline)}


@dataclass(frozen=True)
class Validation:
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
class Calibration:
    """`undetermined` names the constants that the rows say too little about. They stay as in the base."""

    gpu: Gpu
    fitted: list[Fitted]
    undetermined: list[str]
    scores: list[Score]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "gpu": self.gpu.name,
            "fitted": [dataclasses.asdict(constant) for constant in self.fitted],
            "undetermined": self.undetermined,
            "scores": [dataclasses.asdict(score) for score in self.scores],
            "notes": self.notes,
        }

"""A sweep seen along a few of its dimensions: the best of the other choices, and the mean over the other problems."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilesim.errors import InputError, unknown
from tilesim.sweep.ranking import Sweep
from tilesim.sweep.tables import describe, shown

PLOT_KINDS = ("curves", "heatmap", "winners", "ranking")
FILLED = 0.8  # of a grid's cells; problems on which nothing ran leave holes

Point = tuple[Any, ...]


def check_plot_kind(kind: str | None) -> None:
    if kind not in (None, *PLOT_KINDS):
        raise unknown("kind of plot", str(kind), PLOT_KINDS)


@dataclass(frozen=True)
class Dimension:
    """Parameters that vary together, such as the columns of a table of shapes, and their values in order."""

    names: tuple[str, ...]
    points: list[Point]

    @classmethod
    def of(cls, names: Sequence[str], points: Sequence[Point]) -> "Dimension":
        found = cls(tuple(names), list(dict.fromkeys(points)))
        return cls(found.names, sorted(found.points)) if found.is_numeric else found

    @property
    def is_numeric(self) -> bool:
        """Whether its parameters are numbers that rise together."""
        if not all(type(value) in (int, float) for point in self.points for value in point):
            return False
        columns = [list(column) for column in zip(*sorted(self.points), strict=True)]
        return all(column == sorted(set(column)) for column in columns)

    @property
    def title(self) -> str:
        if "name" in self.names:
            return ""
        first, *others = self.names
        return f"{first} (and {', '.join(others)})" if others and self.is_numeric else ", ".join(self.names)

    def at(self, values: Mapping[str, Any]) -> Point:
        return tuple(values[name] for name in self.names)

    def text(self, point: Point) -> str:
        values = dict(zip(self.names, point, strict=True))
        if values.get("name"):
            return shown(values["name"])
        if len(point) == 1 or self.is_numeric:
            return shown(point[0])
        return ("x" if set(self.names) <= set("mnk") else ", ").join(map(shown, point))

    def legend(self, point: Point) -> str:
        return describe(dict(zip(self.names, point, strict=True)), self.names) or "default"


class Cell(NamedTuple):
    tflops: float
    slowdown: float  # its time over the best of the same problems


class Views:
    """`problems` and `choices` are the dimensions that vary, those that make the best axis first."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._rows = [tuple(contest.problem[name] for name in sweep.varying) for contest in sweep.contests(1)]
        if not self._rows:
            raise InputError("there is nothing to plot: no configuration ran on the whole of a problem")
        self.problems = sorted(self._independent(), key=_axis_priority)
        choices = (Dimension.of([name], [(value,) for value in sweep.values_of(name)]) for name in sweep.choices)
        self.choices = sorted((each for each in choices if len(each.points) > 1), key=_axis_priority)

    def named(self, name: str) -> Dimension:
        key = name.strip().lower().replace("-", "_")
        if key in self.sweep.varying:
            whole = next((each for each in self.problems if key in each.names), None)
            return whole if whole and (whole.is_numeric or key == "name") else Dimension.of([key], self._points([key]))
        for each in self.choices:
            if each.names == (key,):
                return each
        raise unknown("swept parameter", name, [*self.sweep.varying, *(each.names[0] for each in self.choices)])

    def _points(self, names: Sequence[str]) -> list[Point]:
        places = [self.sweep.varying.index(name) for name in names]
        return [tuple(row[i] for i in places) for row in self._rows]

    def _independent(self) -> list[Dimension]:
        """Peels off what makes a full grid with the rest. What is left, such as a table's rows, is one dimension."""

        def count(names: Sequence[str]) -> int:
            return len(set(self._points(names)))

        left, found = [name for name in self.sweep.varying if count([name]) > 1], []
        for name in list(left):
            tied = [other for other in left if name in left and count([name, other]) == count([name]) == count([other])]
            rest = [other for other in left if other not in tied]
            if tied and rest and FILLED * count(tied) * count(rest) <= count(left):
                found.append(tied)
                left = rest
        return [Dimension.of(names, self._points(names)) for names in (*found, left) if names]

    def cells(self, *dimensions: Dimension) -> dict[tuple[Point, ...], Cell]:
        """Geometric means. A cell that lacks some of its problems is left out: the rest would flatter it.

        An unfinished sweep would have next to no cells then, so it keeps them.
        """
        sums = collections.defaultdict[tuple[Point, ...], list[float]](lambda: [0, 0.0, 0.0])
        own = [i for i, each in enumerate(dimensions) if each.names[0] in self.sweep.varying]
        problems = collections.Counter[tuple[Point, ...]]()
        for contest in self.sweep.contests():
            problems[tuple(dimensions[i].at(contest.problem) for i in own)] += 1
            seen = set()
            for entry in contest.entries:
                if (key := tuple(each.at(contest.problem | entry.config) for each in dimensions)) not in seen:
                    seen.add(key)
                    sums[key][0] += 1
                    sums[key][1] += math.log(entry.tflops or 1e-12)
                    sums[key][2] += math.log(entry.score_us / contest.winner.score_us)
        return {
            key: Cell(math.exp(tflops / count), math.exp(slowdown / count))
            for key, (count, tflops, slowdown) in sums.items()
            if count == problems[tuple(key[i] for i in own)] or not self.sweep.is_complete
        }

    def hidden(self, *dimensions: Dimension) -> str:
        """What a view of these does with the other dimensions."""
        names = {name for each in dimensions for name in each.names}
        best = [each.names[0] for each in self.choices if each.names[0] not in names]
        mean = [name for each in self.problems for name in each.names if name not in names]
        parts = [f"the best {', '.join(best)}"] * bool(best) + [f"mean over {', '.join(mean)}"] * bool(mean)
        return "; ".join(parts)


def _axis_priority(dimension: Dimension) -> tuple[bool, int]:
    return not (dimension.is_numeric and len(dimension.points) > 2), -len(dimension.points)

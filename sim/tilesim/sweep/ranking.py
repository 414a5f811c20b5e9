"""A sweep's rows and what they say. They lie in a temporary SQLite file, so that memory does not grow with them."""

import collections
import dataclasses
import functools
import itertools
import json
import math
import re
import sqlite3
import statistics
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tilesim.errors import InputError
from tilesim.results.tabular import MAX_SHOWN_ROWS, Tabular, html_note, html_table
from tilesim.sweep.crossovers import Crossover, find_crossovers
from tilesim.sweep.journal import OK, STATUSES, Row
from tilesim.sweep.names import CHOICES, NAMES, SIZES
from tilesim.sweep.results import Contest, Entry, Reason, Standing, Values, Winners

RANKED_BY = {"mean": "time", "p95": "p95"}
MAX_REASONS = 20
_TEXT = ("name", "gpu", "scheduler", "pipeline", "reason", "groups", "gpc_sms", "model", "sweep")

# A layer's score sums its GEMMs in each routing, and exists only if all of them ran. `gemm` is empty for the whole.
# A routing on which nothing can run, such as one that overflows the buffer, is left out for all.
_SCORES = """
CREATE TABLE runs AS SELECT problem, config, routing, gemm, MIN(time) time, flops, idx FROM cases
    WHERE time IS NOT NULL GROUP BY 1, 2, 3, 4;
CREATE TABLE problems AS SELECT problem, MIN(idx) first,
    COUNT(DISTINCT CASE WHEN time IS NOT NULL THEN routing END) routings,
    COUNT(DISTINCT gemm) gemms, MAX(error) error FROM cases GROUP BY 1;
CREATE UNIQUE INDEX problems_by_key ON problems(problem);
CREATE TABLE scores AS
    SELECT problem, '' gemm, config, AVG(time) time, p95(time) p95, AVG(flops) flops, MIN(idx) idx
    FROM (SELECT problem, config, SUM(time) time, SUM(flops) flops, COUNT(*) count, MIN(idx) idx
          FROM runs GROUP BY problem, config, routing) JOIN problems USING (problem)
    GROUP BY problem, config HAVING SUM(count) = routings * gemms
    UNION ALL
    SELECT problem, gemm, config, AVG(time), p95(time), AVG(flops), MIN(idx)
    FROM runs JOIN problems USING (problem) WHERE gemm != '' GROUP BY 1, 2, 3 HAVING COUNT(*) = routings;
CREATE INDEX scores_by_problem ON scores(problem, gemm, {score}, idx);
CREATE TABLE bests AS SELECT problem, MIN({score}) best FROM scores WHERE gemm = '' GROUP BY 1;
"""
_STANDINGS = """
SELECT config, COUNT(*), AVG(ln({score} / best)) regret, MAX({score} / best), problem, SUM({score})
FROM scores JOIN bests USING (problem) WHERE gemm = '' GROUP BY config
ORDER BY 2 DESC, ROUND(regret, 12), AVG(idx) LIMIT ?
"""


class Sweep(Tabular):
    """Iterating gives one dict for each case, in order.

    `varying` names the problem's parameters that change from row to row, and `choices` the configuration's.
    `fixed` has the rest. `size` is the number of cases that the whole sweep has.
    """

    def __init__(self, rows: Iterable[Row], rank_by: str = "mean", path: Path | None = None) -> None:
        check_rank_by(rank_by)
        self.path, self.rank_by, self.about, self.notes = path, rank_by, "", list[str]()
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.create_function("ln", 1, math.log)
        self._db.create_aggregate("p95", 1, _Percentile)  # type: ignore[arg-type]
        self._load(iter(rows))
        self._db.executescript(_SCORES.format(score=RANKED_BY[rank_by]))
        counts = dict(self._db.execute("SELECT status, COUNT(*) FROM cases GROUP BY 1"))
        self.counts: dict[str, int] = {status: counts.get(status, 0) for status in STATUSES}
        self.num_problems: int = self._db.execute("SELECT COUNT(*) FROM bests").fetchone()[0]
        self.num_unranked: int = self._db.execute("SELECT COUNT(*) FROM problems").fetchone()[0] - self.num_problems

    def _load(self, rows: Iterator[Row]) -> None:
        first = next(rows, None)
        if first is None:
            raise InputError(f"{self.path} has no results yet")
        self.columns, self.size, self.id = list(first), int(first["cases"]), first["sweep"]
        self.is_layer = "gemm" in first
        drawn = (*SIZES, "group_axis", *["capacity"] * ("capacity_factor" in first)) if self.is_layer else ()
        self._choices = [name for name in first if name in CHOICES]
        self._problem = [name for name in first if name in (*NAMES, "name") and name not in (*CHOICES, *drawn)]
        differing, models = set[str](), set[str]()

        def record(row: Row) -> tuple[object, ...]:
            if row["sweep"] != self.id:
                raise InputError(f"{self.path} mixes the rows of several sweeps")
            differing.update(name for name in (*self._problem, *self._choices) if row.get(name) != first[name])
            models.add(row["model"])
            keys = (json.dumps([row.get(name, "") for name in names]) for names in (self._problem, self._choices))
            time = float(row["time_us"]) if row["status"] == OK else None
            figures = (time, time and time * float(row["tflops"]), _typed("", row.get("model_error_percent", "")))
            kind = re.sub(r"\d[\d.,]*", "#", row.get("reason", ""))
            cells = json.dumps([row.get(name, "") for name in self.columns])
            place = (row.get("routing", ""), row.get("gemm", ""))
            return int(row["case"]), *keys, *place, row["status"], kind, *figures, cells

        self._db.execute(
            "CREATE TABLE cases(idx INTEGER PRIMARY KEY, problem, config, routing, gemm, status, kind, time, flops,"
            " error, cells)"
        )
        records = map(record, itertools.chain([first], rows))
        self._db.executemany(f"INSERT OR IGNORE INTO cases VALUES ({', '.join('?' * 11)})", records)
        self.models = sorted(models)
        self.varying = [name for name in self._problem if name in differing]
        self.choices = [name for name in self._choices if name in differing]
        same = (name for name in (*self._problem, *self._choices) if name not in differing and first[name])
        self.fixed: Values = {name: _typed(name, first[name]) for name in same}

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __iter__(self) -> Iterator[Values]:
        return ({name: _typed(name, cell) for name, cell in row.items()} for row in self.text_rows())

    def __repr__(self) -> str:
        return f"<Sweep of {len(self):,} cases: {', '.join(f'{n:,} {key}' for key, n in self.counts.items() if n)}>"

    def text_rows(self) -> Iterator[Row]:
        for (cells,) in self._db.execute("SELECT cells FROM cases ORDER BY idx"):
            yield dict(zip(self.columns, json.loads(cells), strict=True))

    def records(self) -> list[Values]:
        return list(self)

    @property
    def is_complete(self) -> bool:
        return len(self) >= self.size

    @functools.cached_property
    def gemms(self) -> list[str]:
        """The GEMMs of an MoE layer."""
        found = self._db.execute("SELECT gemm FROM cases WHERE gemm != '' GROUP BY 1 ORDER BY MIN(idx)")
        return [gemm for (gemm,) in found]

    @property
    def num_routings(self) -> int:
        return int(self._db.execute("SELECT MAX(routings) FROM problems").fetchone()[0])

    def values_of(self, name: str, all_given: bool = False) -> list[Any]:
        """The values of one of `choices` that have a time on some problem, or all that were given, in that order."""
        source = "cases" if all_given else "scores WHERE gemm = ''"
        query = f"SELECT json_extract(config, ?) FROM {source} GROUP BY 1 ORDER BY MIN(idx)"
        return [_typed(name, cell) for (cell,) in self._db.execute(query, (f"$[{self._choices.index(name)}]",))]

    def contests(self, top: int | None = None, gemm: str = "") -> Iterator[Contest]:
        """Each problem on which something ran, with its `top` fastest configurations. `gemm` is one of `gemms`."""
        score = RANKED_BY[self.rank_by]
        query = f"SELECT config, time, p95, {score}, flops FROM scores WHERE problem = ? AND gemm = ?"
        for problem, error in self._db.execute("SELECT problem, error FROM problems ORDER BY first"):
            found = self._db.execute(f"{query} ORDER BY {score}, idx LIMIT ?", (problem, gemm, top or -1))
            entries = [Entry(_values(self._choices, key), us, p95, by, flops / us) for key, us, p95, by, flops in found]
            if entries:
                yield Contest(_values(self._problem, problem), entries, error)

    @property
    def best(self) -> Winners:
        """Each problem with its winner and its runner-up."""
        return Winners(self.contests(2))

    def standings(self, top: int | None = None) -> list[Standing]:
        """Single configurations for all the problems: first those that ran on most, and then by least regret."""
        found = self._db.execute(_STANDINGS.format(score=RANKED_BY[self.rank_by]), (top or -1,))
        return [
            Standing(
                _values(self._choices, config),
                count,
                100 * math.expm1(regret),
                100 * (worst - 1),
                _values(self._problem, problem),
                total_us,
            )
            for config, count, regret, worst, problem, total_us in found
        ]

    @property
    def overall(self) -> Standing | None:
        return next(iter(self.standings(1)), None)

    @property
    def reasons(self) -> list[Reason]:
        """Why cases have no time: violations and failures first, and then the most common."""
        found = self._db.execute(
            "SELECT status, COUNT(*), MIN(idx), cells FROM cases WHERE status != ? GROUP BY status, kind"
            " ORDER BY status = 'skipped', 2 DESC, 3 LIMIT ?",
            (OK, MAX_REASONS),
        )
        rows = ((status, count, _values(self.columns, cells)) for status, count, _, cells in found)
        return [Reason(status, count, row.get("reason") or "", row) for status, count, row in rows]

    @property
    def along(self) -> str | None:
        """The number that orders the problems, if they differ in just one and several schedulers compete."""
        competes = self.is_complete and "scheduler" in self.choices and len(self.values_of("scheduler")) > 1
        if len(self.varying) == 1 and competes and self.num_problems > 1:
            values = (contest.problem[self.varying[0]] for contest in self.contests(1))
            return self.varying[0] if all(isinstance(value, int | float) for value in values) else None
        return None

    @property
    def crossovers(self) -> list[Crossover]:
        return find_crossovers(self.contests(), along) if (along := self.along) else []

    def to_dict(self) -> dict[str, Any]:
        overall = self.overall
        found = {
            "cases": self.size,
            **self.counts,
            "complete": self.is_complete,
            "file": self.path and str(self.path),
            "best": [contest.to_dict() for contest in self.contests(2)],
            "overall": overall and dataclasses.asdict(overall),
            "crossovers": [dataclasses.asdict(crossover) for crossover in self.crossovers],
            "reasons": [dataclasses.asdict(reason) for reason in self.reasons],
            "notes": self.notes,
        }
        if self.is_layer:
            ranked = ({"problem": c.problem, **dataclasses.asdict(e)} for c in self.contests() for e in c.entries)
            found["ranking"] = list(ranked)
            found["best_per_gemm"] = [c.to_dict() | {"gemm": g} for g in self.gemms for c in self.contests(2, g)]
        return found

    def _repr_html_(self) -> str:
        def row(problem: Values, entry: Entry) -> Values:
            figures = {"time_us": entry.time_us, **({"p95_us": entry.p95_us} if self.is_layer else {})}
            return _only(problem, self.varying) | _only(entry.config, self.choices) | figures | {"tflops": entry.tflops}

        is_single = self.num_problems == 1
        rows = (row(c.problem, e) for c in self.contests(MAX_SHOWN_ROWS if is_single else 1) for e in c.entries)
        title = "Fastest first" if is_single else "The best configuration for each problem"
        standings = (
            _only(s.config, self.choices) | _only(vars(s), ("problems", "regret_percent", "worst_regret_percent"))
            for s in ([] if is_single else self.standings(5))
        )
        reasons = ({"status": reason.status, "cases": reason.count, "reason": reason.text} for reason in self.reasons)
        return (
            html_note(repr(self).strip("<>"))
            + html_table(rows, f"{title}, by simulated time", self.num_problems)
            + html_table(standings, "One configuration for all")
            + html_table(reasons, "Cases with no time")
        )


def check_rank_by(rank_by: str) -> None:
    if rank_by not in RANKED_BY:
        raise InputError(f"rank_by is mean or p95, not {rank_by!r}")


class _Percentile(collections.UserList[float]):
    """An SQLite aggregate: the 95th percentile, interpolated as NumPy's is."""

    def step(self, value: float) -> None:
        self.append(value)

    def finalize(self) -> float:
        return statistics.quantiles(self, n=20, method="inclusive")[-1] if len(self) > 1 else self[0]


def _values(names: Sequence[str], key: str) -> Values:
    return {name: _typed(name, cell) for name, cell in zip(names, json.loads(key), strict=True)}


def _typed(name: str, cell: str) -> Any:
    if not cell or name in _TEXT:
        return cell or None
    if cell[0].isdigit() and "x" not in cell:
        try:
            return int(cell) if cell.isdigit() else float(cell)
        except ValueError:
            return cell
    return {"true": True, "false": False}.get(cell, cell)


def _only(values: Values, names: Sequence[str]) -> Values:
    return {name: values[name] for name in names}

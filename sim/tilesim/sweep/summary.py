"""What a sweep found, for `--json` and for a notebook."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilesim.results.tabular import MAX_SHOWN_ROWS, html_note, html_table
from tilesim.sweep.results import Entry, Values

if TYPE_CHECKING:
    from tilesim.sweep.ranking import Sweep


def as_dict(sweep: "Sweep") -> dict[str, Any]:
    overall = sweep.overall
    found = {
        "cases": sweep.size,
        **sweep.counts,
        "complete": sweep.is_complete,
        "file": sweep.path and str(sweep.path),
        "best": [contest.to_dict() for contest in sweep.contests(2)],
        "overall": overall and dataclasses.asdict(overall),
        "crossovers": [dataclasses.asdict(crossover) for crossover in sweep.crossovers],
        "reasons": [dataclasses.asdict(reason) for reason in sweep.reasons],
        "notes": sweep.notes,
    }
    if sweep.is_layer:
        ranked = ({"problem": c.problem, **dataclasses.asdict(e)} for c in sweep.contests() for e in c.entries)
        found["ranking"] = list(ranked)
        found["best_per_gemm"] = [c.to_dict() | {"gemm": g} for g in sweep.gemms for c in sweep.contests(2, g)]
    return found


def as_html(sweep: "Sweep") -> str:
    def row(problem: Values, entry: Entry) -> Values:
        figures = {"time_us": entry.time_us, **({"p95_us": entry.p95_us} if sweep.is_layer else {})}
        return _only(problem, sweep.varying) | _only(entry.config, sweep.choices) | figures | {"tflops": entry.tflops}

    is_single = sweep.num_problems == 1
    rows = (row(c.problem, e) for c in sweep.contests(MAX_SHOWN_ROWS if is_single else 1) for e in c.entries)
    title = "Fastest first" if is_single else "The best configuration for each problem"
    standings = (
        _only(s.config, sweep.choices) | _only(vars(s), ("problems", "regret_percent", "worst_regret_percent"))
        for s in ([] if is_single else sweep.standings(5))
    )
    reasons = ({"status": reason.status, "cases": reason.count, "reason": reason.text} for reason in sweep.reasons)
    return (
        html_note(repr(sweep).strip("<>"))
        + html_table(rows, f"{title}, by simulated time", sweep.num_problems)
        + html_table(standings, "One configuration for all")
        + html_table(reasons, "Cases with no time")
    )


def _only(values: Values, names: Sequence[str]) -> Values:
    return {name: values[name] for name in names}

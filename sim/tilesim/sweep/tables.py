"""A sweep's findings as terminal tables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from tilesim.plotting.terminal import paragraph, say, show_records
from tilesim.plotting.text import describe_problem, describe_settings, microseconds
from tilesim.sweep.crossovers import TIE_PERCENT, find_stretches
from tilesim.sweep.names import LAYER, SIZES
from tilesim.sweep.ranking import Sweep
from tilesim.sweep.results import Contest, Entry

TOP = 10
PROBLEMS_PER_TOP = 4
STANDINGS = 3
MAX_LAYERS_BY_GEMM = 3
MAX_CROSSOVERS = 6
MAX_VALUE_WIDTH = 40


def shown(value: object) -> str:
    """A parameter's value. One that was left to its default, or does not apply, is a dash."""
    if isinstance(value, bool):
        return "on" if value else "off"
    text = "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= MAX_VALUE_WIDTH else text[: MAX_VALUE_WIDTH - 3] + "..."


def describe(values: Mapping[str, Any], names: Sequence[str]) -> str:
    def part(name: str) -> str:
        return shown(values[name]) if name in ("name", "gpu", "scheduler") else f"{name} {shown(values[name])}"

    return ", ".join(part(name) for name in names if values.get(name) is not None)


def headline(sweep: Sweep) -> tuple[str, str]:
    """What every case shares: the problem, and the rest."""
    fixed = dict(sweep.fixed)
    if "groups" in fixed:
        fixed["groups"] = fixed["groups"].split()
    rest = [f"scheduler {fixed['scheduler']}" if "scheduler" in fixed else "", describe_settings(fixed)]
    rest += ["pair_mma on"] * bool(fixed.get("pair_mma"))
    return describe_problem(fixed), ", ".join(filter(None, rest))


def show_sweep(console: Console, sweep: Sweep, top: int = TOP) -> None:
    if sweep.about:
        say(console, sweep.about + "\n")
    problem, settings = headline(sweep)
    paragraph(console, problem, "bold")
    paragraph(console, settings, "dim")
    paragraph(console, _case_counts(sweep))
    if sweep.num_problems == 1:
        _show_ranking(console, sweep, next(sweep.contests(top)))
    elif sweep.num_problems:
        _show_best(console, sweep, top * PROBLEMS_PER_TOP)
        if "scheduler" in sweep.choices:
            _show_schedulers(console, sweep, top * PROBLEMS_PER_TOP)
        if sweep.choices:
            _show_standings(console, sweep)
    if len(sweep.gemms) > 1 and sweep.choices and sweep.num_problems + sweep.num_unranked <= MAX_LAYERS_BY_GEMM:
        _show_gemms(console, sweep)
    if remarks := _crossovers(sweep) + _caveats(sweep):
        say(console)
    for remark in remarks:
        paragraph(console, remark, "yellow")
    _show_reasons(console, sweep)


def _case_counts(sweep: Sweep) -> str:
    words = {"ok": "ran", "skipped": "skipped", "violation": "with a violation", "failed": "failed"}
    parts = [f"{count:,} {words[status]}" for status, count in sweep.counts.items() if count]
    parts += [f"{sweep.size - len(sweep):,} still to run"] * (not sweep.is_complete)
    layer = f" A layer's time is the sum of {len(sweep.gemms)} GEMMs, over {sweep.num_routings:,} routings."
    return f"{sweep.size:,} cases: {', '.join(parts)}.{layer if sweep.is_layer else ''}"


def _title(console: Console, text: str) -> None:
    say(console, f"\n{text}", "bold")


def _times(sweep: Sweep, entry: Entry) -> dict[str, str]:
    if sweep.is_layer:
        times = {"mean us": microseconds(entry.time_us), "p95 us": microseconds(entry.p95_us)}
    else:
        times = {"time us": microseconds(entry.time_us)}
    return times | {"TFLOP/s": f"{entry.tflops:,.0f}" if entry.tflops >= 100 else f"{entry.tflops:.3g}"}


def _cells(values: Mapping[str, Any], names: Sequence[str]) -> dict[str, str]:
    return {name: shown(values[name]) for name in names}


def _show_rows(console: Console, rows: Sequence[Mapping[str, str]], num_named: int, count: int = 0) -> None:
    show_records(console, rows, left=range(num_named))
    if count > len(rows):
        say(console, f"and {count - len(rows):,} more; --top N shows more, and --json all", "dim")


def _show_ranking(console: Console, sweep: Sweep, contest: Contest) -> None:
    problem = describe(contest.problem, sweep.varying)
    _title(console, "Fastest first" + f", on {problem}" * bool(problem))
    rows = [
        _cells(entry.config, sweep.choices)
        | _times(sweep, entry)
        | {"x best": f"{entry.score_us / contest.winner.score_us:.3f}"}
        for entry in contest.entries
    ]
    _show_rows(console, rows, len(sweep.choices))


def _show_best(console: Console, sweep: Sweep, limit: int) -> None:
    def row(contest: Contest) -> dict[str, str]:
        lead = {"lead": "-" if contest.lead_percent is None else f"{contest.lead_percent:.1f}%"}
        cells = _cells(contest.problem, sweep.varying) | _cells(contest.winner.config, sweep.choices)
        return cells | _times(sweep, contest.winner) | (lead if sweep.choices else {})

    _title(console, "The best configuration for each problem" if sweep.choices else "Each problem")
    rows = [row(contest) for contest in itertools.islice(sweep.contests(2), limit)]
    _show_rows(console, rows, len(sweep.varying) + len(sweep.choices), sweep.num_problems)


def _show_schedulers(console: Console, sweep: Sweep, limit: int) -> None:
    """Where rows do the same work under other conditions, each time also has its change from the first of them."""
    work = [name for name in sweep.varying if name in (*SIZES, *LAYER, "name", "batch")]
    names, firsts, rows = sweep.values_of("scheduler"), dict[str, Mapping[str, Entry]](), []
    for contest in itertools.islice(sweep.contests(), limit):
        best = contest.best_by("scheduler")
        first = firsts.setdefault(repr([contest.problem[name] for name in work]), best)
        times = {name: microseconds(entry.score_us) for name, entry in best.items()}
        for name in best.keys() & first.keys() if first is not best else ():
            times[name] += f" ({best[name].score_us / first[name].score_us - 1:+.0%})"
        rows.append(_cells(contest.problem, sweep.varying) | {name: times.get(name, "-") for name in names})
    at_best = " at its best" * (len(sweep.choices) > 1)
    change = ", and the change from the first row with the same work" * (len(firsts) < len(rows))
    _title(console, f"Each scheduler's us{at_best}{change}")
    _show_rows(console, rows, len(sweep.varying))


def _show_standings(console: Console, sweep: Sweep) -> None:
    rows = [
        _cells(standing.config, sweep.choices)
        | {
            "runs on": f"{standing.problems:,} of {sweep.num_problems:,}",
            "total us": microseconds(standing.total_us),
            "regret": f"{standing.regret_percent:.1f}%",
            "worst": f"{standing.worst_regret_percent:.1f}%",
            "on": describe(standing.worst_problem, sweep.varying) if standing.worst_regret_percent else "",
        }
        for standing in sweep.standings(STANDINGS)
    ]
    _title(console, "One configuration for all; its regret is its time over each problem's best, in geometric mean")
    show_records(console, rows, left=(*range(len(sweep.choices)), len(rows[0]) - 1))


def _show_gemms(console: Console, sweep: Sweep) -> None:
    bests = [(gemm, contest) for gemm in sweep.gemms for contest in sweep.contests(1, gemm)]
    rows = [
        _cells(c.problem, sweep.varying)
        | {"GEMM": gemm}
        | _cells(c.winner.config, sweep.choices)
        | _times(sweep, c.winner)
        for gemm, c in bests
    ]
    if rows:
        _title(console, "The best for each GEMM on its own")
        _show_rows(console, rows, len(sweep.varying) + 1 + len(sweep.choices))
    if sweep.num_problems == 1 and len(bests) == len(sweep.gemms):
        apart, together = sum(c.winner.time_us for _, c in bests), next(sweep.contests(1)).winner.time_us
        saved = max(0.0, 1 - apart / together)
        say(console, f"Together they take {microseconds(apart)} us, {saved:.1%} less than the layer's winner.")


def _crossovers(sweep: Sweep) -> list[str]:
    if (name := sweep.along) is None:
        return []
    found = sweep.crossovers
    if not found:
        best = find_stretches(sweep.contests(), name)[0].scheduler
        return [f"There is no crossover: {best} is best at every {name}, or within {TIE_PERCENT}% of it."]
    if len(found) > MAX_CROSSOVERS:
        return [f"The best scheduler changes {len(found):,} times along {name}; --plot shows where."]
    return [f"{c.after} overtakes {c.before} between {name} = {shown(c.below)} and {shown(c.above)}." for c in found]


def _caveats(sweep: Sweep) -> list[str]:
    close, errors = 0, set[float]()
    for contest in sweep.contests(2):
        if contest.model_error_percent and contest.lead_percent is not None:
            close += contest.lead_percent <= contest.model_error_percent
            errors.add(contest.model_error_percent)
    found = ["These are closed-form estimates, not simulations."] * (sweep.fixed.get("detail") == "estimate")
    if not sweep.is_complete:
        found.append("The sweep is unfinished, so a winner may be no more than the best of those that have run.")
    elif "scheduler" in sweep.choices and sweep.num_problems:
        ran = sweep.values_of("scheduler")
        if absent := [name for name in sweep.values_of("scheduler", True) if name not in ran]:
            found.append(f"Not ranked, for the reasons below: {', '.join(absent)}.")
    if close:
        where = f"On {close:,} of {sweep.num_problems:,} problems the" if sweep.num_problems > 1 else "The"
        size = " to ".join(f"{error:g}" for error in sorted({min(errors), max(errors)}))
        found.append(f"{where} winner's lead over the next is within the model's error, {size}%.")
    if sweep.num_unranked:
        every = " every GEMM and routing of" * sweep.is_layer
        found.append(f"No configuration ran on{every} {sweep.num_unranked:,} of the problems.")
    return found


def _show_reasons(console: Console, sweep: Sweep) -> None:
    reasons = sweep.reasons
    if reasons:
        _title(console, "Cases with no time, and the first of each kind")
    for reason in reasons:
        names = [*sweep.varying, *sweep.choices, *("routing", "gemm") * sweep.is_layer]
        example = describe(reason.example, names)
        text = f"{reason.count:,} {reason.status}: {reason.text}" + f" [{example}]" * bool(example)
        paragraph(console, text, "" if reason.status == "skipped" else "red")
    if others := len(sweep) - sweep.counts["ok"] - sum(reason.count for reason in reasons):
        say(console, f"and {others:,} for other reasons, which the file's column `reason` gives")

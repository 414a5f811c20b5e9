"""What the campaign found, against its targets, and what to run next."""

import io
import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from tilegemm.bench.jobs import DEFAULT, LIBRARY, Job
from tilegemm.bench.journal import DESCRIPTION, LOG, TABLE, TRACES, Journal
from tilegemm.bench.outputs import speedup, timed_entries

WIDTH = 120
MAX_LISTED = 12


class Target(NamedTuple):
    name: str
    least: float
    covers: Callable[[Job], bool]


def _is_large_and_dense(job: Job) -> bool:
    """Only these two suites, since the others repeat their shapes or are chosen to suit one side."""
    return job.suite in ("squares", "llm") and job.problem is not None and min(job.problem.used) >= 1024


TARGETS = (
    Target("dense, all sizes from 1024", 1.0, _is_large_and_dense),
    Target("wave-quantisation cliffs", 1.05, lambda job: job.suite == "cliffs"),
    Target("skewed groups", 1.3, lambda job: job.suite == "skewed"),
)


def speedups(journal: Journal, job: Job) -> dict[str, float]:
    """Of tilegemm's variants that were timed beside the library."""
    outcomes = {v.name: journal.outcomes.get(job.key(v)) for v in job.variants if v != LIBRARY}
    return {name: ratio for name, outcome in outcomes.items() if outcome and (ratio := speedup(outcome))}


def _scores(journal: Journal, jobs: Sequence[Job]) -> tuple[list[float], list[str]]:
    """The default's speedups, and the cells that describe them."""
    cases = [found for job in jobs if DEFAULT.name in (found := speedups(journal, job))]
    default, best = [found[DEFAULT.name] for found in cases], [max(found.values()) for found in cases]
    figures = (statistics.geometric_mean(default), min(default), statistics.geometric_mean(best)) if cases else ()
    return default, [f"{len(cases)} of {len(jobs)}", *([f"{figure:.3f}" for figure in figures] or ["-"] * 3)]


def _score_table(journal: Journal) -> Table:
    table = Table("", "cases", "default", "its worst", "best variant", "target", box=box.SIMPLE_HEAD)
    for target in TARGETS:
        jobs = [job for job in journal.jobs if target.covers(job)]
        default, cells = _scores(journal, jobs)
        verdict = "not timed"
        if default and not journal.card.stand_in:
            verdict = "met" if statistics.geometric_mean(default) >= target.least else "missed"
            verdict += " on the cases timed" * (len(default) < len(jobs))
        table.add_row(target.name, *cells, f"{target.least:.2f}: {verdict}")
    table.add_section()
    for suite in dict.fromkeys(job.suite for job in journal.jobs if DEFAULT in job.variants):
        table.add_row(suite, *_scores(journal, [job for job in journal.jobs if job.suite == suite])[1])
    return table


def _findings(journal: Journal) -> Iterator[str]:
    entries = list(journal.entries())
    counts = Counter[str](outcome.status for _, _, outcome in entries)
    counts["not run"] = sum(len(journal.pending(job)) for job in journal.jobs)
    yield "Variants: " + ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    if clocks := [mhz for _, _, outcome in timed_entries(journal) if (mhz := outcome.readings.get("sm_mhz"))]:
        limits = ", ".join(f"{name} {value:g}" for name, value in journal.card.limits.items())
        yield f"SM clock under load: {min(clocks):g} to {max(clocks):g} MHz ({limits})"
    for job, variant, outcome in entries:
        if job.problem is None and outcome.status == "ok":
            shown = (
                f"{name} {value}"
                for name, value in outcome.readings.items()
                if name.endswith(("_cycles", "_cycle", "_sms", "_spread"))
            )
            yield f"Probe {variant.name}: {', '.join(shown)}"
    failed = sorted((e for e in entries if e[2].status != "ok"), key=lambda entry: entry[2].status == "refused")
    for job, variant, outcome in failed[:MAX_LISTED]:
        yield f"{outcome.status}: {job.key(variant)}: {outcome.message}"
    if len(failed) > MAX_LISTED:
        yield f"... and {len(failed) - MAX_LISTED} more; see {TABLE} and {LOG}"


def next_commands(journal: Journal) -> list[str]:
    def path(name: str) -> str:
        return shlex.quote(str(journal.folder / name))

    table, probed, fitted = f"{path(TABLE)} --where kernel=tilegemm", path(DESCRIPTION), path("fitted.toml")
    return [
        f"tilesim validate {path(TABLE)} --report {path('shipped.html')}",
        f"tilesim calibrate {table} --gpu {probed} --out {fitted}",
        f"tilesim validate {table} --gpu {fitted} --held-out --plot {path('held-out.png')}",
        f"tilesim timeline {path(TRACES)} --gpu {fitted} --plot {path('timeline.png')}",
    ]


def summary_text(journal: Journal) -> str:
    card, text = journal.card, io.StringIO()
    console = Console(file=text, width=WIDTH, markup=False, highlight=False, emoji=False, color_system=None)
    if card.stand_in:
        console.print(f"NOT MEASURED: every figure below comes from {card.stand_in}.")
    versions = ", ".join(f"{name} {version}" for name, version in card.versions.items() if version)
    console.print(f"{card.name}, {card.num_sms} SMs; {versions}")
    console.print("Speed as a multiple of cuBLAS's, or for groups of torch's grouped GEMM, in geometric mean:")
    console.print(_score_table(journal))
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    lines += ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in _findings(journal)]
    lines += ["", "Next, with no GPU. The third command gives the simulator's error:"]
    return "\n".join((*lines, *(f"  {command}" for command in next_commands(journal)))) + "\n"

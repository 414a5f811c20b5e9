"""The files that tilesim reads: the table of timings, the GPU description and the traces."""

import csv
import io
import json
from typing import Any

from tilegemm.bench import telemetry
from tilegemm.bench.figures import quartiles
from tilegemm.bench.jobs import LIBRARY, Job, Outcome, Variant
from tilegemm.bench.journal import Journal

TRACE_FORMAT = 1
LEADING_COLUMNS = (
    *("suite", "case", "variant", "kernel", "status", "latency_us", "spread_percent", "tflops", "speedup", "eager_us"),
    *("gpu", "dtype", "m", "n", "k", "groups", "group_axis", "capacity", "busy_sms", "launch", "l2"),
    *("scheduler", "tile", "stages"),
)
FIGURES = {
    "gpc_sms": "SMs that shared a cluster",
    "cta_gap_cycles": "median gap between CTAs that each fill an SM",
    "atomic_cycles": "median over SMs of a chain of dependent atomics",
    "sm_spread": "between the SMs that take the longest and the shortest over the same tiles",
    "barrier_cycles": "median over SMs of two warps that wake each other",
    "store_bytes_per_cycle": "one SM's TMA stores to L2",
    "mma_latency_cycles": "a k-step that is waited for, less one that is not",
    "clc_latency_cycles": "median over SMs that all cancel at once",
}


def timed_entries(journal: Journal) -> list[tuple[Job, Variant, Outcome]]:
    return [entry for entry in journal.entries() if entry[0].problem and not entry[0].is_traced]


def median_us(outcome: Outcome) -> float:
    return quartiles(outcome.readings["samples_us"])[1]


def speedup(outcome: Outcome) -> float | None:
    """Over the library in the same rounds."""
    return outcome.readings["library_us"] / median_us(outcome) if "library_us" in outcome.readings else None


def table_text(journal: Journal) -> str:
    """A row with no time is one that `validate` and `calibrate` leave out."""
    rows = [_row(journal, *entry) for entry in timed_entries(journal)]
    twin = (name for _, _, outcome in timed_entries(journal) for name in outcome.config)
    header = list(dict.fromkeys((*LEADING_COLUMNS, *twin, *(name for row in rows for name in row))))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [header, *([_cell(row.get(name)) for name in header] for row in rows)]
    )
    return text.getvalue()


def _row(journal: Journal, job: Job, variant: Variant, outcome: Outcome) -> dict[str, Any]:
    card, problem, readings = journal.card, job.problem, outcome.readings
    assert problem
    library = "torch-grouped" if problem.groups else "cublas"
    row: dict[str, Any] = {
        "suite": job.suite,
        "case": job.name,
        "variant": variant.name,
        "kernel": library if variant == LIBRARY else "tilegemm",
        "status": outcome.status,
        "gpu": card.base,
        **problem.columns(),
        "launch": "graph",
        **outcome.config,
        "layout": problem.layout,
        **{name: readings.get(name) for name in telemetry.UNDER_LOAD},
        **{name: card.limits.get(name) for name in telemetry.LIMITS},
        "device": card.name,
        **card.versions,
        "tilegemm": journal.fingerprint,
        "method": card.stand_in and f"NOT MEASURED: {card.stand_in}",
        "message": outcome.message,
    }
    if outcome.status == "ok":
        low, median, high = quartiles(readings["samples_us"])
        row["method"] = row["method"] or (
            f"CUDA events around graph replays; median of {len(readings['samples_us'])} interleaved samples of "
            f"{readings['calls']} calls; {readings['copies']} sets of random operands in turn"
        )
        row |= {
            "latency_us": f"{median:.4f}",
            "spread_percent": f"{100 * (high - low) / median:.2f}",
            "tflops": f"{problem.flops / median / 1e6:.2f}",
            "eager_us": (eager := readings.get("eager_us")) and f"{eager:.2f}",
            "speedup": (ratio := speedup(outcome)) and f"{ratio:.4f}",
        }
    return row


def _cell(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets the quote that keeps it text."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def description_text(journal: Journal) -> str:
    """The nearest shipped GPU, with what the probes found on top."""
    card, found = journal.card, dict[str, Any]()
    for job, _, outcome in journal.entries():
        found |= outcome.readings if job.problem is None else {}
    kind, origin = ("guess", f"NOT MEASURED: {card.stand_in}") if card.stand_in else ("measured", card.name)
    figures = {name: (found[name], kind, method) for name, method in FIGURES.items() if name in found}
    if "max_sm_mhz" in card.limits:
        figures["boost_mhz"] = (card.limits["max_sm_mhz"], "guess" if card.stand_in else "datasheet", "nvidia-smi")
    lines = ["format = 1", f'base = "{card.base}"', f'name = "{card.base}-probed"', ""]
    for name, (value, tag, method) in figures.items():
        source = json.dumps(f"tilegemm bench, {origin}: {method}", ensure_ascii=False)
        lines.append(f'{name} = {{ value = {value}, kind = "{tag}", source = {source} }}')
    return "\n".join(lines) + "\n"


def traces_text(journal: Journal) -> str:
    card = journal.card
    traces = [
        {
            "name": f"{job.name}/{variant.config['scheduler']}",
            "parameters": {"gpu": card.base, **job.problem.columns(), **outcome.config},
            **outcome.readings,
        }
        for job, variant, outcome in journal.entries()
        if job.problem and job.is_traced and outcome.status == "ok"
    ]
    whole = {"format": TRACE_FORMAT, "device": card.name, "num_sms": card.num_sms, "stand_in": card.stand_in}
    return json.dumps({**whole, "traces": traces}, separators=(",", ":")) + "\n"

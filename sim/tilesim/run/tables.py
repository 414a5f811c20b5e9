"""Runs, comparisons, measured timelines and GPU descriptions as terminal tables."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from tilesim.gpus import Gpu
from tilesim.gpus.description import FIGURES
from tilesim.plotting.terminal import paragraph, say, show_records, show_table
from tilesim.plotting.text import describe_problem, describe_settings, megabytes, microseconds, shared_config
from tilesim.results.profile import Profile, WhatIf
from tilesim.results.run import IDLE_CAUSES, Result, time_shares
from tilesim.run.measured import MeasuredPair
from tilesim.run.scenarios import Comparison

BAR_WIDTH, CODE_WIDTH = 30, 70
LEAST_SHARE = 0.01


def _show_setup(console: Console, results: Sequence[Result]) -> None:
    config = shared_config(results)
    paragraph(console, describe_problem(config), "bold")
    paragraph(console, describe_settings(config), "dim")
    say(console)


def _kernel_row(kernel: Result) -> dict[str, str]:
    problem = describe_problem({key: value for key, value in kernel.config.items() if key != "gpu"})
    figures = {"us": microseconds(kernel.time_us), "TFLOP/s": f"{kernel.tflops:,.0f}"}
    return {"kernel": kernel.name, "problem": problem, "tile": kernel.config["tile"], **figures} | {
        "DRAM": megabytes(kernel.dram_bytes)
    }


def show_result(console: Console, result: Result) -> None:
    _show_setup(console, [result])
    if result.kernels:
        show_records(console, list(map(_kernel_row, result.kernels)), left=(0, 1, 2))
        say(console)
    rows = [
        ("scheduler", result.scheduler),
        ("time", f"{microseconds(result.time_us)} us = {result.cycles:,} cycles at {result.clock_mhz:,.0f} MHz"),
        ("useful work", f"{result.tflops:,.1f} TFLOP/s, tensor cores busy {result.tensor_utilisation:.1%}"),
        ("tiles", f"{result.tiles:,} in {result.waves:.2f} waves, and {result.empty_tiles:,} empty"),
        ("clusters", f"{result.clusters_launched:,} launched, {result.steals:,} steals"),
        ("SMs", f"room for {result.occupancy} CTA{'s' * (result.occupancy > 1)} each, {result.stranded_sms} stranded"),
        ("memory", f"L2 hit rate {result.l2_hit_rate:.1%}, DRAM {megabytes(result.dram_bytes)}"),
    ]
    if result.busy_wait_us is not None:
        rows.append(("other kernel", f"waited {microseconds(result.busy_wait_us)} us for its SMs"))
    if result.assumptions:
        rows.append(("assumes", "; ".join(result.assumptions)))
    show_table(console, ("", ""), rows, left=(0, 1))
    say(console)
    bar = "#" if console.options.ascii_only else "\u2588"
    shares = [(name, us) for name, us in time_shares(result).items() if us or name != IDLE_CAUSES["held"]]
    lines = [
        (n, microseconds(us), f"{us / result.time_us:.1%}", bar * round(BAR_WIDTH * us / result.time_us))
        for n, us in shares
    ]
    total = ("total", microseconds(result.time_us), "100.0%", "")
    show_table(console, ("an average SM's time", "us", "share", ""), [*lines, total], left=(0, 3))
    say(console)
    paragraph(console, result.limit, "bold")
    in_short = {warning.as_note() for warning in result.warnings}
    for note in (note for note in result.notes if note not in in_short):
        paragraph(console, note, "dim")
    for warning in result.warnings:
        say(console, f"warning: {warning}", "yellow")
    if len(result.what_ifs) > 1:
        say(console)
        show_records(console, list(map(_what_if_row, result.what_ifs)), left=(0, 3))
    if result.profile:
        say(console)
        _show_profile(console, result.profile)


def _what_if_row(found: WhatIf) -> dict[str, str]:
    figures = {"us": microseconds(found.time_us), "gain": f"{round(found.gain_percent)}%"}
    return {"what if it had": found.change, **figures, "": "" if found.is_remedy else "a bound"}


def _show_profile(console: Console, profile: Profile) -> None:
    rows = [
        (
            line.role,
            line.place,
            microseconds(line.time_us),
            f"{line.share:.0%}",
            line.waited_for,
            line.code[:CODE_WIDTH],
        )
        for line in profile.lines
        if line.share >= LEAST_SHARE
    ]
    show_table(console, ("role", "line", "us", "share", "spent on", "source"), rows, left=(0, 1, 4, 5))
    paragraph(
        console, f"Times are a CTA's, as means over {profile.ctas}. Lines under {LEAST_SHARE:.0%} are left out.", "dim"
    )
    for note in profile.notes:
        say(console, note)


def show_launches(console: Console, launches: Iterable[Result]) -> None:
    """A line for each kernel."""
    kernels: dict[str, list[Result]] = {}
    for launch in launches:
        kernels.setdefault(launch.scheduler, []).append(launch)
    rows = [
        (name, f"{len(own):,}", microseconds(sum(x.time_us for x in own)), min(x.verdict for x in own) or "not checked")
        for name, own in kernels.items()
    ]
    show_table(console, ("kernel", "launches", "simulated us", "verdict"), rows, left=(0, 3))


def show_comparison(console: Console, comparison: Comparison) -> None:
    if comparison:
        _show_setup(console, comparison)
        _show_figures(console, comparison)
        say(console)
        _show_breakdowns(console, comparison)
        say(console)
        for result in comparison:
            paragraph(console, f"{result.name}: {result.limit}")
        if caveats := dict.fromkeys(caveat for result in comparison for caveat in result.caveats):
            say(console)
            for caveat in caveats:
                paragraph(console, caveat, "yellow")
        _show_own_settings(console, comparison)
    for reason, names in _grouped((entry.reason, entry.name) for entry in comparison.untimed if not entry.violation):
        paragraph(console, f"{names}: not applicable: {reason}.", "dim")
    for entry in comparison.violations:
        say(console, f"\n{entry.name} has no time.", "bold red")
        say(console, entry.violation)


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each text once, with the names that it goes for."""
    names: dict[str, dict[str, None]] = {}
    for text, name in pairs:
        names.setdefault(text, {})[name] = None
    return [(text, ("; " if "," in "".join(group) else ", ").join(group)) for text, group in names.items() if text]


def _show_figures(console: Console, results: Comparison) -> None:
    def best_for(result: Result) -> float:
        problem = describe_problem(result.config)
        return min(other.time_us for other in results if describe_problem(other.config) == problem)

    waits = any(result.busy_wait_us is not None for result in results)
    rows = [
        {
            "scheduler": r.name,
            "time us": microseconds(r.time_us),
            "x best": f"{r.time_us / best_for(r):.2f}",
            "TFLOP/s": f"{r.tflops:,.0f}",
            "cycles": f"{r.cycles:,}",
            "waves": f"{r.waves:.2f}",
            "launched": f"{r.clusters_launched:,}",
            "steals": f"{r.steals:,}",
            "L2 hit": f"{r.l2_hit_rate:.0%}",
            "DRAM": megabytes(r.dram_bytes),
        }
        | ({"other kernel waited us": "" if r.busy_wait_us is None else microseconds(r.busy_wait_us)} if waits else {})
        for r in results
    ]
    show_records(console, rows)


def _show_breakdowns(console: Console, results: Comparison) -> None:
    causes = [cause for cause in IDLE_CAUSES if cause != "held" or any(r.idle_us[cause] for r in results)]
    rows = [
        [r.name, f"{r.tensor_utilisation:.1%}", *(f"{r.idle_us[cause] / r.time_us:.1%}" for cause in causes)]
        for r in results
    ]
    show_table(console, ["tensor-core time", "busy", *(cause.replace("_", " ") for cause in causes)], rows)


def _show_own_settings(console: Console, results: Comparison) -> None:
    shared = shared_config(results)

    def own(result: Result) -> list[tuple[str, str]]:
        differing = {key: value for key, value in shared_config([result]).items() if key not in shared}
        labelled = result.case.split(", ")
        differing = {key: value for key, value in differing.items() if f"{key} {value}" not in labelled}
        lines = [describe_settings(differing), *(f"assumes that {text}" for text in result.assumptions), *result.notes]
        return [(line, result.scheduler if i else result.name) for i, line in enumerate(lines)]

    lines = _grouped(pair for result in results for pair in own(result))
    if lines:
        say(console)
    for text, names in lines:
        paragraph(console, f"{names}: {text}", "dim")


def show_measured(console: Console, pairs: Sequence[MeasuredPair]) -> None:
    def row(pair: MeasuredPair) -> tuple[str, ...]:
        times = map(microseconds, (pair.trace.span_us, pair.simulated_span_us))
        error, clock = f"{pair.error_percent:+.1f}%", f"{pair.simulated.clock_mhz:,.0f}"
        return pair.trace.name, f"{len(pair.trace.pieces):,}", *times, error, clock

    say(console, f"From the first tile's start to the last one's end; traces {pairs[0].trace.origin}", "bold")
    show_table(console, ("case", "pieces", "traced us", "simulated us", "error", "simulated MHz"), map(row, pairs))


def show_gpus(console: Console, gpus: Sequence[Gpu]) -> None:
    rows = [
        {
            "gpu": gpu.name,
            "arch": gpu.arch,
            "SMs": gpu.num_sms,
            "boost MHz": f"{gpu.boost_mhz:g}",
            "bf16 TFLOP/s at boost": f"{gpu.num_sms * gpu.flops_per_cycle * gpu.boost_mhz / 1e6:,.0f}",
            "L2 MB": f"{gpu.l2_mb:g}",
            "DRAM TB/s": f"{gpu.dram_peak_tbps:g}",
            "SMs in clusters of 2, 4, 8": ", ".join(str(gpu.max_clusters(size) * size) for size in (2, 4, 8)),
        }
        for gpu in gpus
    ]
    show_records(console, rows, left=(0, 1))


def show_gpu(console: Console, gpu: Gpu) -> None:
    say(console, f"{gpu.name}: {gpu.arch}, {gpu.num_sms} SMs in GPCs of {' '.join(map(str, gpu.gpc_sms))}", "bold")
    rows = [
        (key, gpu.num_sms if key == "gpc_sms" else f"{getattr(gpu, key):g}", source.kind, source.source)
        for key in FIGURES
        if (source := gpu.sources.get(key))
    ]
    show_table(console, ("figure", "value", "kind", "source"), rows, left=(0, 2, 3))

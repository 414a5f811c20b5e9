"""A check's result in the terminal."""

import shlex

from rich.console import Console

from tilesim.plotting.terminal import paragraph, say
from tilesim.results.check import CheckResult, Coverage


def show_verdict(console: Console, result: CheckResult) -> None:
    names = ", ".join(result.schedulers)
    if finding := result.finding:
        headline, *rest = str(finding.violation).splitlines()
        pipeline = finding.parameters.get("pipeline")
        say(console, f"violation in {names}" + (f", with pipeline {pipeline}" if pipeline else ""), "bold red")
        say(console, headline, "bold")
        for line in rest:
            say(console, line)
        for heading, lines in finding.sections():
            say(console, f"\n{heading}:", "bold")
            for line in lines:
                (paragraph if heading.startswith("Smallest") else say)(console, f"  {line}")
        say(console)
    elif result.verdict == "incomplete":
        last = result.schedulers[-1]
        say(console, f"incomplete: the time ran out in {last}, with no violation so far", "bold yellow")
        say(console, "This is not a pass. Allow more with --seconds, or ask for less.")
    else:
        say(console, f"pass{', with warnings' * bool(result.warnings)}: {names}", "bold green")
    for warning in result.warnings:
        say(console, f"warning: {warning}", "yellow")
    for line in _notes(result):
        paragraph(console, line)
    if result.replay:
        say(console, f"Replay it: tilesim check --replay {shlex.quote(result.replay)}")


def _notes(result: CheckResult) -> list[str]:
    lines = [] if result.finding else _covered(result.method, result.coverage)
    if result.shrunk:
        lines.append(f"Too large to check as given: {', '.join(result.shrunk)}. Small sizes stood in for them.")
    if result.timed and not result.finding:
        lines.append("The problem as given also ran once with no adversary, as in `tilesim run`, and ended properly.")
    if result.assumptions:
        lines.append(f"Assumed, as declared (--drop-assumptions tries without): {'; '.join(result.assumptions)}.")
    if result.coverage.hardware_assumptions and not result.finding:
        lines.append(f"Assumed of the hardware: {'; '.join(sorted(result.coverage.hardware_assumptions))}.")
    if result.dropped:
        lines.append(f"Declared, but dropped: {'; '.join(result.dropped)}.")
    return lines + [f"{name}: not applicable: {reason}." for name, reason in result.not_applicable.items()]


def _covered(method: str, coverage: Coverage) -> list[str]:
    if method == "replay":
        return ["Only this one case and its choices were run. Run a whole check before you trust the design."]
    if not coverage.runs:
        return []
    how = "generated cases" if method == "generated" else f"cases, through {coverage.runs:,} runs of different choices"
    sizes = ", ".join(map(str, sorted(coverage.cluster_sizes)))
    reached = {
        "steals": coverage.steals,
        "early cancel failures": coverage.early_failures,
        "runs with ids out of order": coverage.out_of_order_runs,
        "empty tiles": coverage.empty_tiles,
        "launches after an exit": coverage.relaunches,
    }
    counts = [f"{count:,} {what}" for what, count in reached.items() if count]
    counts += [f"reductions of up to {coverage.most_pieces} pieces"] * (coverage.most_pieces > 1)
    wrapped, unwrapped = ([name for name, did in coverage.rings.items() if did == wanted] for wanted in (True, False))
    return [
        f"Covered {coverage.cases:,} {how}: up to {coverage.max_clusters} clusters and {coverage.max_tiles} tile ids, "
        f"cluster sizes {sizes}, on {', '.join(sorted(coverage.targets))}.",
        *([f"Reached {', '.join(counts)}."] if counts else []),
        *([f"Rings that wrapped: {', '.join(wrapped)}."] if wrapped else []),
        *([f"Rings that never wrapped: {', '.join(unwrapped)}."] if unwrapped else []),
    ]

"""From a failing run to a report that a person can read."""

import dataclasses

from tilesim.checking.adversary import Adversary
from tilesim.checking.choices import LaunchingLast
from tilesim.checking.clocks import Hazard
from tilesim.checking.log import Entry, subject_key
from tilesim.checking.witness import find_witness
from tilesim.errors import DesignError
from tilesim.machine.atomics import AtomicAdd
from tilesim.machine.diagnosis import NO_ROOM, live_roles
from tilesim.machine.launch import ALL_RESIDENT
from tilesim.machine.values import Response
from tilesim.machine.violation import Violation
from tilesim.results.check import Finding, TraceStep

RECENT_STEPS = 8
MAX_TRACE_STEPS = 2000
MAX_RESIDENT = 10_000
HANGS = ("deadlock", "livelock")
SEATS_TAKEN = "Another kernel holds the other SMs. A design that rules this out assumes ALL_RESIDENT."


def explain(found: Finding, shown: Adversary) -> Finding:
    """`shown` is the logged run that raised the violation. Where that is only a hazard, this looks for a witness."""
    violation = found.violation
    _locate(violation, shown)
    blame_residency(violation, shown)
    subjects = _subjects(violation, shown)
    cause, harm, ended_in = None, None, violation
    if isinstance(violation, Hazard) or violation.kind == "barrier":
        early = violation.early if isinstance(violation, Hazard) else None
        if witness := find_witness(shown, early):
            ended_in, shown = witness
            _locate(ended_in, shown)
            if violation.kind == "barrier" and ended_in.kind in HANGS:  # what its author would see is the hang
                cause, violation = violation, ended_in
            elif ended_in.message != violation.message:
                harm = ended_in
    choices, trace = tuple(choice.text for choice in shown.story), _trace(shown, ended_in, subjects)
    unusual = frozenset(i for i, choice in enumerate(shown.story) if not choice.is_usual)
    found = dataclasses.replace(found, violation=violation, cause=cause, harm=harm)
    return dataclasses.replace(found, choices=choices, unusual=unusual, trace=trace)


def blame_residency(hang: Violation, stuck: Adversary) -> None:
    """Keeps a spin's hint at residency only if the same launch ends when all its clusters are resident."""
    grid, assumptions = stuck.machine.launch.grid, {*stuck.assumptions, ALL_RESIDENT}
    if not hang.unlaunched or grid > MAX_RESIDENT:
        return
    try:
        stuck.again(LaunchingLast(), seats=grid, assumptions=assumptions, watch=False).run()
    except (Violation, DesignError):
        hang.notes = tuple(note for note in hang.notes if note != NO_ROOM.format(hang.unlaunched))
    else:
        hang.notes += (SEATS_TAKEN,) * (0 < len(stuck.machine.clusters) < stuck.seats)


def _locate(violation: Violation, adversary: Adversary) -> None:
    """The machine does not keep the line that issued an async op, but the log does."""
    if adversary.log and adversary.log[-1].kind == "lands" and len(violation.steps) == 1:
        [step] = violation.steps
        violation.steps = (dataclasses.replace(step, stack=step.stack or adversary.log[-1].stack),)


def _stuck(violation: Violation, adversary: Adversary) -> list[Entry]:
    if violation.kind not in HANGS:
        return []
    last = {entry.role: entry for entry in adversary.log or () if entry.kind != "lands"}
    roles = (role for cluster in adversary.machine.clusters.values() for role in live_roles(cluster))
    return [last[role] for role in roles if role in last]


def _subjects(violation: Violation, adversary: Adversary) -> set[object]:
    """The barriers, buffers and counters that the violation concerns."""
    if isinstance(violation, Hazard) and (key := subject_key(violation.subject)):
        return {key}
    if isinstance(violation, Hazard) and violation.early and isinstance(violation.early.origin, Entry):
        return violation.early.origin.subjects
    if violation.kind in ("lost-tile", "repeated-tile", "invariant"):
        return set()
    entries = _stuck(violation, adversary) or (adversary.log or [])[-1:]
    return {subject for entry in entries for subject in entry.subjects}


def _trace(adversary: Adversary, end: Violation, subjects: set[object]) -> tuple[TraceStep, ...]:
    """The run's steps. The last few on `subjects` matter, and so do claims or stores if the output is wrong."""
    entries = [entry for entry in (adversary.log or [])[-MAX_TRACE_STEPS:] if entry.kind != "blocks"]
    is_output, is_lost = end.kind.endswith("-tile"), end.kind in ("lost-tile", "repeated-tile")
    matter = [entry for entry in entries if entry.subjects & subjects or (is_output and _stores(entry))]
    if is_lost and (claims := set(filter(_claims, entries))):
        matter = [entry for entry in entries if entry in claims or (end.kind != "lost-tile" and _stores(entry))]
    recent = set(matter[-RECENT_STEPS:])
    steps = [_step(entry, "matters" if entry in recent else entry.kind) for entry in entries]
    return (*steps, *(_step(entry, "stuck") for entry in _stuck(end, adversary)))


def _claims(entry: Entry) -> bool:
    """Whether a role learns of an id here."""
    return entry.kind == "runs" and (isinstance(entry.value, Response) or isinstance(entry.op, AtomicAdd))


def _stores(entry: Entry) -> bool:
    return hasattr(entry.op, "tile") and entry.kind == "runs" and not getattr(entry.op, "part", 0)


def _step(entry: Entry, kind: str) -> TraceStep:
    return TraceStep(entry.step(), kind, entry.kind == "lands", entry.role.cta.cluster_idx)

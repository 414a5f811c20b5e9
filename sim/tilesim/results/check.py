"""The result of checking a design."""

import dataclasses
import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tilesim.errors import InputError
from tilesim.machine.violation import Step, Violation
from tilesim.results.tabular import html_table

MAX_CHOICES_SHOWN = 16
Verdict = Literal["pass", "violation", "incomplete"]


@dataclass
class Coverage:
    """What the runs reached, in total. `rings` says of each ring of barriers or buffers whether it wrapped round."""

    cases: int = 0
    runs: int = 0
    steals: int = 0
    early_failures: int = 0
    out_of_order_runs: int = 0
    empty_tiles: int = 0
    relaunches: int = 0
    most_pieces: int = 1
    max_clusters: int = 0
    max_tiles: int = 0
    targets: set[str] = field(default_factory=set)  # each a GPU and a pipeline
    cluster_sizes: set[int] = field(default_factory=set)
    rings: dict[str, bool] = field(default_factory=dict)
    hardware_assumptions: set[str] = field(default_factory=set)  # what some run relied on, and PTX does not promise

    def to_dict(self) -> dict[str, Any]:
        return {name: sorted(value) if isinstance(value, set) else value for name, value in vars(self).items()}


class TraceStep(NamedTuple):
    """`kind` is "matters" for the last steps that bear on the violation, "stuck" for a wait that never ends."""

    step: Step
    kind: str
    is_async: bool
    cluster_idx: int


def list_choices(choices: Sequence[str], unusual: Collection[int]) -> list[str]:
    """The last few, and all unusual ones, since the failure needs those."""
    first = len(choices) - MAX_CHOICES_SHOWN
    shown = (i for i in range(len(choices)) if i >= first or i in unusual)
    return [f"{i + 1}. {choices[i]}{'  (unusual)' * (i in unusual)}" for i in shown]


@dataclass(frozen=True)
class Finding:
    """A violation, the smallest case found to have it, and the run that shows it.

    A hang that follows from misuse of a barrier has that misuse as its `cause`. A race or other hazard has the `harm`
    that some interleaving makes of it, if one was found. `choices` and `trace` are those of the run that goes furthest.
    `unusual` has the places of the choices that idle hardware would be unlikely to make.
    """

    violation: Violation
    parameters: dict[str, Any]
    seats: int
    num_ids: int
    num_work: int
    cause: Violation | None = None
    harm: Violation | None = None
    choices: tuple[str, ...] = ()
    trace: tuple[TraceStep, ...] = field(default=(), repr=False)
    case: Any = field(default=None, repr=False)  # the `Case` itself, for a replay file; none for a timed run
    unusual: frozenset[int] = frozenset()

    @property
    def recent(self) -> list[Step]:
        return [step.step for step in self.trace if step.kind == "matters"]

    @property
    def size(self) -> str:
        if self.case is None:
            return "No small case failed, but the sizes given do, as `tilesim run` shows"
        ids = f"{self.num_ids} tile id{'s' * (self.num_ids != 1)} ({self.num_ids - self.num_work} empty)"
        return f"{ids}, on a GPU with room for {self.seats} cluster{'s' * (self.seats != 1)}"

    def sections(self) -> list[tuple[str, list[str]]]:
        """The report after the violation itself, as headings and their lines."""
        shown = {key: value for key, value in self.parameters.items() if value is not False or key == "clc_throttle"}
        settings = ", ".join(f"{key} {value}" for key, value in shown.items())
        sections = [
            ("The barrier misuse behind it, from another interleaving", str(self.cause or "").splitlines()),
            ("In another interleaving it does harm", str(self.harm or "").splitlines()),
            ("Smallest case found", [self.size, settings]),
            ("The adversary's choices", list_choices(self.choices, self.unusual)),
            ("Last steps that matter", [f"{step.role}: {step.what}  ({step.site})" for step in self.recent]),
        ]
        return [(heading, lines) for heading, lines in sections if lines]

    def as_violation(self) -> Violation:
        """The violation, with the whole report as its text."""
        found = self.violation
        rest = (line for heading, lines in self.sections() for line in (f"{heading}:", *(f"  {x}" for x in lines)))
        return Violation(found.kind, found.message, found.steps, (*found.notes, *rest))

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.violation.to_dict(),
            "cause": self.cause and self.cause.to_dict(),
            "harm": self.harm and self.harm.to_dict(),
            "case": {**self.parameters, "seats": self.seats, "tile_ids": self.num_ids},
            "choices": list(self.choices),
            "last_steps": [step.to_dict() for step in self.recent],
        }


@dataclass(frozen=True)
class CheckResult:
    """`verdict` is "pass", "violation", or "incomplete" if the time ran out first.

    `assumptions` are those that the designs declare and the adversary kept to, and `dropped` those that it did not.
    `shrunk` names the sizes given that were too large, and that small ones stood in for. `timed` says whether they
    were also run once as they are. `not_applicable` gives the
    reason for each scheduler that was left out. `replay` is the replay file, if one was written.
    `warnings` are the findings of the `allowed` kinds, and those that are never more.
    """

    verdict: Verdict
    schedulers: tuple[str, ...]
    method: Literal["generated", "exhaustive", "replay"]
    coverage: Coverage
    assumptions: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    shrunk: tuple[str, ...] = ()
    timed: bool = False
    not_applicable: dict[str, str] = field(default_factory=dict)
    finding: Finding | None = None
    replay: str | None = None
    warnings: tuple[Violation, ...] = ()
    allowed: tuple[str, ...] = ()

    @property
    def kind(self) -> str | None:
        return self.finding.violation.kind if self.finding else None

    def found(self) -> Finding:
        if self.finding is None:
            raise InputError(f"there is no violation: the verdict is {self.verdict}")
        return self.finding

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert tilesim.check(...)` means what it says."""
        return self.verdict == "pass"

    def __repr__(self) -> str:
        """What pytest shows of a failed `assert`, which it cuts short. `str` gives the whole report."""
        found = self.finding and self.finding.violation
        sites = [f" at {step.site}" for step in found.steps if step.site] if found else []
        what = f": {found.kind}: {found.message}{''.join(sites[:1])}" if found else ""
        return f"<{self.verdict} in {', '.join(self.schedulers)}{what}>"

    def __str__(self) -> str:
        return str(self.finding.as_violation()) if self.finding else repr(self)

    def _repr_html_(self) -> str:
        row = {"verdict": self.verdict, "schedulers": ", ".join(self.schedulers), "method": self.method}
        covered = {name: value for name, value in self.coverage.to_dict().items() if isinstance(value, int)}
        report = f"<pre>{html.escape(str(self.finding.as_violation()))}</pre>" if self.finding else ""
        return html_table([row | covered]) + report

    def to_dict(self) -> dict[str, Any]:
        own = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "finding"}
        own |= {"coverage": self.coverage.to_dict(), "warnings": [found.as_warning() for found in self.warnings]}
        return own | (self.finding.to_dict() if self.finding else {})

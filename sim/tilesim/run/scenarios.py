"""Timing a scenario: `simulate` runs its first case, `chain` a sequence, and `compare` every case and scheduler.

The keyword parameters are those of the flags and of scenario files: see `Options`.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError, NotApplicable, prefixed
from tilesim.files import PathLike
from tilesim.machine.violation import Violation
from tilesim.results.run import Result, headline
from tilesim.results.tabular import Tabular, html_note, html_table
from tilesim.run.caveats import caveats
from tilesim.run.chain import Link, check_chain, simulate_chain
from tilesim.run.simulate import check_recipe, without_percents
from tilesim.run.simulate import simulate as simulate_recipe
from tilesim.run.what_if import with_what_ifs
from tilesim.tables.scenario import Case, Scenario, kernels_of, read_scenario
from tilesim.timing.recorder import Recording
from tilesim.work.options import overlay, parse_options
from tilesim.work.problem import problem_of

MAX_QUICK_TILES = 20_000


@dataclasses.dataclass(frozen=True)
class Untimed:
    """A scheduler in a comparison that has no time: it does not apply, or it has a `violation`."""

    scheduler: str
    reason: str
    violation: Violation | None = None
    case: str = ""

    @property
    def name(self) -> str:
        return f"{self.case}, {self.scheduler}" if self.case else self.scheduler

    def to_dict(self) -> dict[str, Any]:
        verdict = self.violation.to_dict() if self.violation else {"verdict": "not-applicable"}
        return {"scheduler": self.scheduler, "case": self.case, "reason": self.reason, **verdict}


class Comparison(list[Result], Tabular):
    """The results, in the order asked for. Schedulers with no time are in `untimed`."""

    def __init__(self) -> None:
        super().__init__()
        self.untimed: list[Untimed] = []

    @property
    def best(self) -> Result:
        return min(self, key=lambda result: result.time_us)

    @property
    def violations(self) -> list[Untimed]:
        return [entry for entry in self.untimed if entry.violation]

    def records(self) -> list[dict[str, Any]]:
        return [row for result in self for row in result.records()]

    def _repr_html_(self) -> str:
        rows = (headline(result) | {"limit": result.limit} for result in self)
        untimed = ({"scheduler": entry.name, "reason": entry.reason} for entry in self.untimed)
        caveats = (html_note(caveat) for result in self for caveat in result.caveats)
        return html_table(rows, count=len(self)) + "".join(caveats) + html_table(untimed, "With no time")


def simulate(
    scenario: PathLike | Scenario | None = None,
    *,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    what_if: bool | None = False,
    **parameters: Any,
) -> Result:
    """Times one kernel or sequence: the scenario's first case and scheduler, with `parameters` on top.

    `timeline` records every SM for `plot` and `write_trace`. `roles` adds what each role waits for, and `sm` adds
    that SM's slots, which takes `slot` detail. Raises `Violation` if the design hangs or loses, repeats or spoils a
    tile, and `InputError` for bad input. With `what_if`, further runs of one kernel test the limit that it names;
    with `None`, only where they are quick.
    """
    case = read_scenario(scenario).changed(parameters).cases[0]
    if parameters.get("scheduler") is not None and len(case.schedulers) != 1:
        raise InputError(f"a run takes one scheduler, not {len(case.schedulers)}; compare takes several")
    links = _links(case, next(iter(case.schedulers), None))
    if case.kernels:
        check_chain(links)
    result = _time(case, links, _recording(timeline, roles, sm))
    is_quick = result.engine != "simpy" and result.tiles + result.empty_tiles <= MAX_QUICK_TILES
    if not (is_quick if what_if is None else what_if) or case.kernels:
        return result
    return with_what_ifs(result, links[0][1].gpu, lambda **changes: simulate(Scenario("", [case]), **changes).time_us)


def chain(
    kernels: Sequence[Mapping[str, Any]] | PathLike,
    pdl: bool | None = None,
    *,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    **parameters: Any,
) -> Result:
    """Times kernels that run one after another. Each is a dict of parameters, and may have a `label`.

    Each one's A is what the one before stored, and is in L2 as far as that has stayed. With `pdl` they are dependent
    launches. Other keywords are the parameters that a kernel does not set itself. The result's `kernels` have their
    own results, whose times add up to its `time_us`. A scenario with `[[kernel]]` tables may stand for the list.
    """
    recording = {"timeline": timeline, "roles": roles, "sm": sm}
    if isinstance(kernels, str | os.PathLike):
        return simulate(kernels, **recording, pdl=pdl, **parameters)  # type: ignore[arg-type]
    case = Case("", overlay({}, {**parameters, "pdl": pdl}), kernels_of(kernels))
    return simulate(Scenario("", [case]), **recording)  # type: ignore[arg-type]


def compare(
    scenario: PathLike | Scenario | None = None,
    *,
    timeline: bool = False,
    roles: bool = False,
    sm: int | None = None,
    progress: Callable[[str], object] | None = None,
    **parameters: Any,
) -> Comparison:
    """Times every case under each scheduler in `scheduler`, by default all eight, and gives the list of results.

    Schedulers that do not apply, or that run into a violation, are in its `untimed` with the reason.
    Bad input is refused before any runs.
    """
    recording = _recording(timeline, roles, sm)
    comparison, runs = Comparison(), []
    for case in read_scenario(scenario).changed(parameters).cases:
        is_settled = case.kernels and all(len(kernel.schedulers) == 1 for kernel in case.kernels)
        for scheduler in [None] if is_settled else case.schedulers or SCHEDULERS:
            links = _links(case, scheduler)
            recipe = links[0][1]
            try:
                check_chain(links) if case.kernels else check_recipe(recipe)
                runs.append((case, links))
            except NotApplicable as reason:
                comparison.untimed.append(Untimed(recipe.scheduler_name, str(reason), None, case.label))
            except InputError as error:
                error.args = (f"{case.label}: {error}",) if case.label else error.args
                raise
    timed = {}
    for done, (case, links) in enumerate(runs):
        label, recipe = case.label, links[0][1]
        if progress:
            progress(f"{recipe.scheduler_name} ({done + 1} of {len(runs)})")
        try:
            comparison.append(_time(case, links, recording))
            if not case.kernels:
                timed[len(comparison) - 1] = recipe
        except NotApplicable as reason:
            comparison.untimed.append(Untimed(recipe.scheduler_name, str(reason), None, label))
        except Violation as violation:
            comparison.untimed.append(Untimed(recipe.scheduler_name, violation.message, violation, label))
    if not comparison and not comparison.violations:
        raise NotApplicable("\n".join(f"{entry.name} does not apply: {entry.reason}" for entry in comparison.untimed))
    for contest in _contests(timed):
        best = min(contest, key=lambda i: comparison[i].time_us)
        rivals = [(timed[i], comparison[i]) for i in contest if i != best]
        comparison[best] = dataclasses.replace(
            comparison[best], caveats=caveats((timed[best], comparison[best]), rivals)
        )
    return comparison


def _links(case: Case, scheduler: object) -> list[Link]:
    """A kernel of a sequence keeps a scheduler of its own."""
    links = []
    for kernel, whole in zip(case.kernels or [None], case.sequence, strict=True):
        own = kernel.schedulers[0] if kernel and len(kernel.schedulers) == 1 else scheduler
        with prefixed(kernel.label) if kernel else contextlib.nullcontext():
            links.append((whole.label, resolve(parse_options({**whole.parameters, "scheduler": own}))))
    return links


def _time(case: Case, links: list[Link], recording: Recording | None) -> Result:
    if case.kernels:
        result = simulate_chain([(label, without_percents(recipe)) for label, recipe in links], recording)
    else:
        result = simulate_recipe(links[0][1], recording)
    return dataclasses.replace(result, case=case.label)


def _recording(timeline: bool, roles: bool, sm: int | None) -> Recording | None:
    return Recording(sm, roles) if timeline or roles or sm is not None else None


def _contests(recipes: dict[int, Recipe]) -> list[list[int]]:
    """The runs that are rivals: those of one problem on one GPU under the same conditions."""
    contests: dict[object, list[int]] = {}
    for i, recipe in recipes.items():
        problem, options = problem_of(recipe.options), recipe.options
        other = options.busy_sms, options.busy_from_us, options.busy_for_us, options.busy_dram_gbps
        conditions = other, options.launch, options.l2
        contests.setdefault((problem.asked or problem, repr(recipe.gpu), options.clock_mhz, conditions), []).append(i)
    return [contest for contest in contests.values() if len(contest) > 1]

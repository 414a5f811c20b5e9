"""Several schedulers, on each case of a scenario."""

import dataclasses
from collections.abc import Callable

from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import InputError, NotApplicable
from tilesim.machine.violation import Violation
from tilesim.results.run import Comparison, Untimed
from tilesim.run.caveats import caveats
from tilesim.run.simulate import Recording, check_recipe, simulate
from tilesim.tables.scenario import Case, Scenario
from tilesim.work.options import parse_options
from tilesim.work.problem import problem_of


def recipe_of(case: Case, scheduler: object) -> Recipe:
    return resolve(parse_options({**case.parameters, "scheduler": scheduler}))


def compare(
    scenario: Scenario, recording: Recording | None = None, progress: Callable[[str], object] | None = None
) -> Comparison:
    """Times each case under the schedulers that it names, or all eight. Bad input is refused before any runs."""
    comparison, runs = Comparison(), []
    for case in scenario.cases:
        for scheduler in case.schedulers or SCHEDULERS:
            recipe = recipe_of(case, scheduler)
            try:
                check_recipe(recipe)
                runs.append((case.label, recipe))
            except NotApplicable as reason:
                comparison.untimed.append(Untimed(recipe.scheduler_name, str(reason), None, case.label))
            except InputError as error:
                error.args = (f"{case.label}: {error}",) if case.label else error.args
                raise
    timed = []
    for done, (label, recipe) in enumerate(runs):
        if progress:
            progress(f"{recipe.scheduler_name} ({done + 1} of {len(runs)})")
        try:
            comparison.append(dataclasses.replace(simulate(recipe, recording), case=label))
            timed.append(recipe)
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


def _contests(recipes: list[Recipe]) -> list[list[int]]:
    """The runs that are rivals: those of one problem on one GPU under the same conditions."""
    contests: dict[object, list[int]] = {}
    for i, recipe in enumerate(recipes):
        problem, options = problem_of(recipe.options), recipe.options
        conditions = (options.busy_sms, options.busy_from_us, options.busy_for_us, options.launch, options.l2)
        contests.setdefault((problem.asked or problem, repr(recipe.gpu), options.clock_mhz, conditions), []).append(i)
    return [contest for contest in contests.values() if len(contest) > 1]

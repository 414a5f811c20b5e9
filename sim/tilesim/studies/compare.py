"""Several schedulers, on each case of a scenario."""

import dataclasses
from collections.abc import Callable

from tilesim.designs.build import Recipe, resolve
from tilesim.designs.catalogue import SCHEDULERS
from tilesim.errors import NotApplicable
from tilesim.formats.scenario import Case, Scenario
from tilesim.machine.violation import Violation
from tilesim.results.run import Comparison, Untimed
from tilesim.timing.simulate import Recording, check_size, simulate
from tilesim.work.options import parse_options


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
                check_size(recipe.build()[0], recipe.options.detail)
                runs.append((case.label, recipe))
            except NotApplicable as reason:
                comparison.untimed.append(Untimed(recipe.scheduler_name, str(reason), None, case.label))
    for done, (label, recipe) in enumerate(runs):
        if progress:
            progress(f"{recipe.scheduler_name} ({done + 1} of {len(runs)})")
        try:
            comparison.append(dataclasses.replace(simulate(recipe, recording), case=label))
        except NotApplicable as reason:
            comparison.untimed.append(Untimed(recipe.scheduler_name, str(reason), None, label))
        except Violation as violation:
            comparison.untimed.append(Untimed(recipe.scheduler_name, violation.message, violation, label))
    if not comparison and not comparison.violations:
        raise NotApplicable("\n".join(f"{entry.name} does not apply: {entry.reason}" for entry in comparison.untimed))
    return comparison

"""Looking for a failing case: by generating and shrinking, or by enumerating."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tilesim.checking.cases.case import Case, Run
from tilesim.checking.cases.exhaustive import all_runs
from tilesim.checking.cases.family import family
from tilesim.checking.cases.space import Space
from tilesim.errors import DesignError, InputError, NotApplicable
from tilesim.machine.findings import num_warnings
from tilesim.machine.launch import ALL_RESIDENT, Assumption
from tilesim.machine.violation import Violation
from tilesim.results.check import Coverage

SHRINK_SECONDS = 4.0
RUNS_WHILE_SHRINKING = 12
MAX_SIMPLIFIED = 100


class OutOfTime(BaseException):
    """Not an `Exception`, so that Hypothesis does not take it for a failure."""


@dataclass
class Search:
    """`failing` is the smallest case found that ends in a violation or in an error of the design's own."""

    deadline: float
    progress: Callable[[Coverage], object] = lambda _: None
    coverage: Coverage = field(default_factory=Coverage)
    assumptions: set[Assumption] = field(default_factory=set)
    failing: Case | None = None

    def generate(self, space: Space, num_cases: int, seed: int) -> None:
        import hypothesis

        from tilesim.checking.cases.strategies import cases_in

        shrink_by = 0.0

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=num_cases,
            database=None,
            deadline=None,
            derandomize=False,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(cases_in(space))
        def holds(case: Case) -> None:
            nonlocal shrink_by
            if self.failing is None:
                failing = self._run(case)
                self.coverage.cases += 1
                shrink_by = time.process_time() + SHRINK_SECONDS
            elif time.process_time() > shrink_by:
                raise OutOfTime
            else:  # a smaller case needs other choices for the same fault, so try a few
                failing = self._run(case) or self._explore(case, RUNS_WHILE_SHRINKING)
            if failing:
                self.failing = min(failing, self.failing or failing, key=_size)
                raise AssertionError

        try:
            holds()
        except hypothesis.errors.Unsatisfiable:
            raise NotApplicable("no small case of this design can launch with the parameters given") from None
        except (AssertionError, OutOfTime, hypothesis.errors.Flaky):
            if self.failing is None:
                raise
            self._halve_sizes(space)
            self._simplify_choices()

    def enumerate(self, space: Space, max_clusters: int, max_tiles: int) -> None:
        covered, before = None, self.coverage.cases
        for case in family(space, max_clusters, max_tiles):
            try:
                kernel, launch = case.recipe.build()
            except DesignError:
                self.failing = case
                return
            except InputError:
                continue
            # Where the grid does not follow the machine, the adversary leaving seats empty covers the smaller ones.
            key = ({**case.parameters, "splits": kernel.used.get("splits")}, launch.grid)
            if key == covered and ALL_RESIDENT not in kernel.assumptions - case.dropped:
                continue
            covered = key
            failing = self._explore(case, None)
            self.coverage.cases += 1
            if failing:
                self.failing = failing
                self._simplify_choices()
                return
        if self.coverage.cases == before:
            raise NotApplicable("no case within these bounds can launch with the parameters given")

    def _run(self, case: Case) -> Case | None:
        return self._first_failure(case, map(Run, [case]))

    def _explore(self, case: Case, max_runs: int | None) -> Case | None:
        return self._first_failure(case, itertools.islice(all_runs(case), max_runs))

    def _first_failure(self, case: Case, runs: Iterator[Run]) -> Case | None:
        """The case with the choices of the first run that fails spelt out."""
        run = None
        try:
            for run in runs:
                if self.failing is None:
                    if time.monotonic() > self.deadline:
                        raise OutOfTime
                    self.progress(self.coverage)
                self.assumptions |= run.kernel.assumptions
                known = num_warnings()
                run.finish(None if self.failing else self.coverage)
                if num_warnings() > known:  # again, for their lines
                    Run(case.with_choices(run.adversary.script), logged=True).finish()
        except (Violation, DesignError):
            return case.with_choices(run.adversary.script if run else ())
        return None

    def _halve_sizes(self, space: Space) -> None:
        """Hypothesis does not always get from a long side to the short ones, which it draws in another way."""
        for name in (name for name in ("m", "n") if name not in space.sizes):
            while self.failing and isinstance(size := self.failing.parameters.get(name), int) and size > 1:
                smaller = dataclasses.replace(self.failing, parameters=self.failing.parameters | {name: size // 2})
                try:
                    failing = _size(smaller) < _size(self.failing) and self._explore(smaller, RUNS_WHILE_SHRINKING)
                except InputError:
                    break
                if not failing:
                    break
                self.failing = failing

    def _simplify_choices(self) -> None:
        """Makes every choice that the failure does not need the ordinary one."""
        assert self.failing
        stop_at = time.process_time() + SHRINK_SECONDS / 2
        for i in range(min(len(self.failing.choices), MAX_SIMPLIFIED)):
            choices = list(self.failing.choices)
            if any(choices[i : i + 1]) and time.process_time() < stop_at:
                for simpler in (choices[:i], [*choices[:i], 0, *choices[i + 1 :]]):
                    if failing := self._run(self.failing.with_choices(simpler)):
                        self.failing = failing
                        break


def _size(case: Case) -> tuple[int, ...]:
    try:
        kernel, _ = case.recipe.build()
    except DesignError:
        return (0,)
    space, unusual = kernel.tiles, sum(map(bool, case.choices))
    return kernel.cluster.size * space.num_ids, space.total_k_steps, case.seats, kernel.problem.num_groups, unusual

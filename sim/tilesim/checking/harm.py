"""Drives a run in which happens-before found a hazard to the harm that it can do: a hang, or a wrong output."""

import random
from collections.abc import Hashable, Sequence

from tilesim.checking.adversary import Adversary
from tilesim.checking.case import Case, step_limit
from tilesim.checking.choices import Option, Scripted
from tilesim.checking.log import Log, Who
from tilesim.errors import DesignError
from tilesim.machine.op import Actor, AsyncOp, Job
from tilesim.machine.violation import Violation

ATTEMPTS = 40
REORDER_CHANCE = 0.02
WORST_FIRST = ("deadlock", "livelock", "wrong-tile", "lost-tile", "repeated-tile")


class Scrambler(Adversary):
    """Interleaves single ops and jobs by random priorities, with no happens-before, and makes the `wanted` choices.

    The op `victim`, or with `of_job` its job, is held back for as long as anything else can move.
    """

    def __init__(
        self, case: Case, wanted: Sequence[Hashable], victim: Who | None, of_job: bool, seed: int, log: Log | None
    ) -> None:
        kernel, launch = case.recipe.build()
        assumptions, limit = kernel.assumptions - case.dropped, step_limit(kernel, launch)
        super().__init__(launch, case.seats, assumptions, Scripted(), max_steps=limit, log=log, watch=False)
        self.wanted, self.victim, self.of_job, self.random = list(wanted), victim, of_job, random.Random(seed)
        self.priorities: dict[Actor | None, float] = {}  # `None` stands for the next choice

    def start(self, jobs: Sequence[Job], op: AsyncOp) -> None:
        super().start(jobs, op)
        if self.of_job and self.who(jobs[0].role) == self.victim:
            self.priorities[self.random.choice(jobs)] = -1

    def advance(self) -> bool:
        options = self.options()
        candidates: list[Actor | None] = [*self.runnable, *([None] if options else [])]
        if not candidates:
            return False
        actor = max(candidates, key=self._priority)
        if isinstance(actor, Job) and _is_own_commit(actor):
            commits = (job for job in self.runnable if isinstance(job, Job) and _is_own_commit(job))
            actor = next(job for job in commits if job.role is actor.role)
        if self.random.random() < REORDER_CHANCE and self.priorities.get(actor, 0) > 0:
            del self.priorities[actor]
        if actor is None:
            self.take(self._wanted(options))
        else:
            self.runnable.remove(actor)
            self.move(actor, 1)
        return True

    def _priority(self, actor: Actor | None) -> float:
        if self.victim and not self.of_job and actor is not None and not isinstance(actor, Job):
            *name, begun = self.who(actor)
            if (*name, begun + (actor.op is None)) == self.victim:
                return -1
        return self.priorities.setdefault(actor, self.random.random())

    def _wanted(self, options: Sequence[Option]) -> Option:
        by_fact = {option.fact: option for option in options}
        return next((by_fact[fact] for fact in self.wanted if fact in by_fact), options[0])


def _is_own_commit(job: Job) -> bool:
    return job.op.trails and job.cta is job.role.cta


def find_harm(
    case: Case, wanted: Sequence[Hashable], victim: Who | None, of_job: bool
) -> tuple[Violation, Adversary] | None:
    """The worst outcome of some scrambled runs, with the logged run that shows it. Every other run is undirected."""

    def attempt(seed: int, log: Log | None = None) -> tuple[Violation, Adversary] | None:
        scrambler = Scrambler(case, wanted, victim if seed % 2 == 0 else None, of_job, seed, log)
        try:
            scrambler.run()
        except Violation as violation:
            return violation, scrambler
        except DesignError:  # garbage upset the design's own code, which hardware would not notice
            pass
        return None

    ranked = []
    for seed in range(ATTEMPTS):
        if found := attempt(seed):
            kind = found[0].kind
            ranked.append((WORST_FIRST.index(kind) if kind in WORST_FIRST else len(WORST_FIRST), found[1].steps, seed))
            if kind in WORST_FIRST[:2]:
                break
    return attempt(min(ranked)[2], Log()) if ranked else None

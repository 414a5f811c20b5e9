"""Looks for a witness to a hazard: an interleaving in which it ends in a hang or a wrong output."""

import random
from collections.abc import Sequence

from tilesim.checking.adversary import Adversary
from tilesim.checking.choices import Option, Scripted
from tilesim.checking.clocks import Event
from tilesim.checking.log import Entry, Log
from tilesim.errors import DesignError
from tilesim.machine.op import AsyncOp
from tilesim.machine.state import Actor, Job
from tilesim.machine.violation import Violation

ATTEMPTS = 40
REORDER_CHANCE = 0.02
WORST_FIRST = ("deadlock", "livelock", "wrong-tile", "lost-tile", "repeated-tile")


class Interleaver(Adversary):
    """Interleaves single ops and jobs by random priorities, with no happens-before, and makes `original`'s choices.

    The op or job behind the event `delayed` is held back for as long as anything else can move.
    """

    def __init__(self, original: Adversary, seed: int, delayed: Event | None = None, log: Log | None = None) -> None:
        start, seats, assumptions = original.relaunch, original.seats, original.assumptions
        super().__init__(start, seats, assumptions, Scripted(), max_steps=original.max_steps, log=log, watch=False)
        self.wanted, self.random = [option.fact for option in original.taken], random.Random(seed)
        self.victim = delayed.origin.who if delayed and isinstance(delayed.origin, Entry) else None
        self.of_job = bool(delayed and isinstance(delayed.actor, Job))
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
            wanted = self._wanted(options)
            self.take(wanted, is_usual=wanted is options[0])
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


def find_witness(original: Adversary, early: Event | None) -> tuple[Violation, Adversary] | None:
    """The worst outcome of some random interleavings, and the logged run that shows it. Half of them delay `early`."""

    def attempt(seed: int, log: Log | None = None) -> tuple[Violation, Adversary] | None:
        interleaver = Interleaver(original, seed, None if seed % 2 else early, log)
        try:
            interleaver.run()
        except Violation as violation:
            return violation, interleaver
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

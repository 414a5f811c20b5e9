"""Which scheduler is best over which stretch of one parameter."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from tilesim.sweep.results import Contest

TIE_PERCENT = 0.5


@dataclass(frozen=True)
class Crossover:
    """As the problem's `parameter` goes from `below` to `above`, the best scheduler changes."""

    parameter: str
    below: float
    above: float
    before: str
    after: str


@dataclass
class Stretch:
    """`excess` has the schedulers that are best or tied from `first` to `last`, with how far behind they are in all."""

    first: float
    last: float
    excess: dict[str, float]

    @property
    def scheduler(self) -> str:
        return min(self.excess, key=self.excess.__getitem__)


def find_stretches(contests: Iterable[Contest], name: str) -> list[Stretch]:
    """A scheduler stays best until another beats it by more than a tie, so that near-equals do not trade places."""

    def tied(contest: Contest) -> dict[str, float]:
        excess = {key: e.score_us / contest.winner.score_us - 1 for key, e in contest.best_by("scheduler").items()}
        return {key: value for key, value in excess.items() if 100 * value <= TIE_PERCENT}

    stretches: list[Stretch] = []
    for value, best in sorted(((contest.problem[name], tied(contest)) for contest in contests), key=lambda x: x[0]):
        if stretches and (still := {key: own + best[key] for key, own in stretches[-1].excess.items() if key in best}):
            stretches[-1].last, stretches[-1].excess = value, still
        else:
            stretches.append(Stretch(value, value, best))
    return stretches


def find_crossovers(contests: Iterable[Contest], name: str) -> list[Crossover]:
    pairs = itertools.pairwise(find_stretches(contests, name))
    return [Crossover(name, a.last, b.first, a.scheduler, b.scheduler) for a, b in pairs]

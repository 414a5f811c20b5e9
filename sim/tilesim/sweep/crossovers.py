"""Which scheduler is best over which stretch of one parameter."""

from collections.abc import Iterable
from dataclasses import dataclass

from tilesim.sweep.results import Contest

TIE_PERCENT = 0.5


@dataclass
class Reign:
    """`excess` has the schedulers that are best or tied from `first` to `last`, with how far behind they are in all."""

    first: float
    last: float
    excess: dict[str, float]

    @property
    def scheduler(self) -> str:
        return min(self.excess, key=self.excess.__getitem__)


def find_reigns(contests: Iterable[Contest], name: str) -> list[Reign]:
    """A scheduler reigns until another beats it by more than a tie, so that near-equals do not trade places."""

    def tied(contest: Contest) -> dict[str, float]:
        excess = {key: e.score_us / contest.winner.score_us - 1 for key, e in contest.best_by("scheduler").items()}
        return {key: value for key, value in excess.items() if 100 * value <= TIE_PERCENT}

    reigns: list[Reign] = []
    for value, best in sorted(((contest.problem[name], tied(contest)) for contest in contests), key=lambda x: x[0]):
        if reigns and (still := {key: own + best[key] for key, own in reigns[-1].excess.items() if key in best}):
            reigns[-1].last, reigns[-1].excess = value, still
        else:
            reigns.append(Reign(value, value, best))
    return reigns

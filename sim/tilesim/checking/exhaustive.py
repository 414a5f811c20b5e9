"""Every outcome of the adversary's choices in one case."""

from collections.abc import Hashable, Iterator, Sequence

from tilesim.checking.choices import Option

Key = tuple[frozenset[Hashable], frozenset[Hashable]]


class AlreadySeen(Exception):
    """Every way on from here leads to a state that another run covers."""


class Path:
    """A chooser that follows `prefix`, then goes on through new states and leaves the other ways in `frontier`.

    Choices that do not affect each other reach the same state in either order, so a state is the set of choices made.
    """

    def __init__(self, prefix: list[int], seen: set[Key], frontier: list[list[int]]) -> None:
        self.prefix, self.seen, self.frontier = prefix, seen, frontier
        self.taken: list[int] = []
        self.key: Key = (frozenset(), frozenset())

    def choose(self, options: Sequence[Option]) -> int:
        if len(self.taken) < len(self.prefix):
            idx = self.prefix[len(self.taken)]
        else:
            new = []
            for i, option in enumerate(options):
                if (key := self._after(option)) not in self.seen:
                    self.seen.add(key)
                    new.append(i)
            if not new:
                raise AlreadySeen
            idx = new[0]
            self.frontier += ([*self.taken, other] for other in reversed(new[1:]))
        self.taken.append(idx)
        self.key = self._after(options[idx])
        return idx

    def _after(self, option: Option) -> Key:
        facts, failures = self.key
        if option.kind == "fail":
            return facts, failures | {option.fact}
        # Once no id is left every open request fails, so it no longer matters which of them failed early.
        return facts | {option.fact}, frozenset() if option.is_last else failures


def paths() -> Iterator[Path]:
    """Choosers for one case. Run each before taking the next; a run may end in `AlreadySeen`."""
    seen: set[Key] = set()
    frontier: list[list[int]] = [[]]
    while frontier:
        yield Path(frontier.pop(), seen, frontier)

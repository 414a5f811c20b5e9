"""Every outcome of the adversary's choices in one case."""

from collections.abc import Hashable, Iterator, Sequence

from tilesim.checking.cases.case import Case, Run
from tilesim.checking.choices import AlreadySeen, Option

Key = tuple[frozenset[Hashable], frozenset[Hashable]]


class _Tree:
    """The states reached so far, the ways still to try, and the counters on which order is known to matter."""

    def __init__(self, contended: set[str]) -> None:
        self.contended = contended
        self.seen: set[Key] = set()
        self.frontier: list[list[int]] = [[]]


class _Path:
    """A chooser that follows `prefix`, then goes on through new states and leaves the other ways in the frontier.

    Choices that do not affect each other reach the same state in either order, so a state is the set of choices made.
    """

    def __init__(self, tree: _Tree, prefix: list[int]) -> None:
        self.tree, self.prefix = tree, prefix
        self.taken: list[int] = []
        self.key: Key = (frozenset(), frozenset())

    def choose(self, options: Sequence[Option]) -> int:
        idx = self.prefix[len(self.taken)] if len(self.taken) < len(self.prefix) else self._branch(options)
        self.taken.append(idx)
        self.key = self._after(options[idx])
        return idx

    def _branch(self, options: Sequence[Option]) -> int:
        tree, new = self.tree, []
        atomics = (i for i, option in enumerate(options) if option.kind == "atomic")
        settled = [i for i in atomics if options[i].op.counter.name not in tree.contended]
        for i in settled[:1] or range(len(options)):
            if (key := self._after(options[i])) not in tree.seen:
                tree.seen.add(key)
                new.append(i)
        if not new:
            raise AlreadySeen
        tree.frontier += ([*self.taken, other] for other in reversed(new[1:]))
        return new[0]

    def _after(self, option: Option) -> Key:
        facts, failures = self.key
        if option.kind == "fail":
            return facts, failures | {option.fact}
        # Once no id is left every open request fails, so it no longer matters which of them failed early.
        return facts | {option.fact}, frozenset() if option.is_last else failures


def all_runs(case: Case) -> Iterator[Run]:
    """Finish each run before taking the next. The search starts again whenever it finds a contended counter."""
    tree = _Tree(set())
    while tree.frontier:
        run = Run(case, _Path(tree, tree.frontier.pop()))
        yield run
        if found := run.adversary.contention.contended - tree.contended:
            tree = _Tree(tree.contended | found)

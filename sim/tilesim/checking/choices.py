"""What the adversary can decide, and ways of deciding."""

import random
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol


class Option(NamedTuple):
    """One thing that may happen next. Two runs that took the same set of `fact`s, in any order, are in the same state.

    `subject` is the role or the request concerned, `idx` a cluster id, and `is_last` whether no other id is left.
    """

    kind: Literal["launch", "grant", "fail", "atomic", "spin"]
    fact: Hashable
    subject: Any = None
    idx: int = -1
    is_last: bool = False

    def __str__(self) -> str:
        if self.kind == "launch":
            return f"cluster {self.idx} launches"
        if self.kind == "grant":
            return f"{describe_request(self.subject)} is granted id {self.idx}"
        if self.kind == "fail":
            return f"{describe_request(self.subject)} fails, although ids are still pending"
        if self.kind == "spin":
            return f"{self.subject} keeps polling, and nothing else moves"
        return f"{self.subject} does {self.subject.op} and finds {self.subject.op.counter.value}"


def describe_request(jobs: Sequence[Any]) -> str:
    buffer = getattr(jobs[0].op, "buffer", None)
    return f"a try_cancel by {jobs[0].role}" + (f" into {buffer}" if buffer else "")


class AlreadySeen(Exception):
    """A chooser ends the run: every way on from here leads to a state that another run covers."""


class Chooser(Protocol):
    def choose(self, options: Sequence[Option]) -> int:
        """The index of the option to take. The first is what idle hardware would most likely do."""


class Scripted:
    """Takes the given indices in turn wherever there is a choice, then random ones if it has a seed, else the first."""

    def __init__(self, script: Sequence[int] = (), seed: int | None = None) -> None:
        self._script = iter(script)
        self._random = None if seed is None else random.Random(seed)

    def choose(self, options: Sequence[Option]) -> int:
        if len(options) == 1:
            return 0
        if (scripted := next(self._script, None)) is not None:
            return scripted % len(options)
        if self._random is None:
            return 0
        # The kind first, so that many pending ids do not crowd out an early failure, or launches the steals.
        kinds = list(dict.fromkeys(option.kind for option in options))
        [kind] = self._random.choices(kinds, [1 if kind == "fail" else 4 for kind in kinds])
        return self._random.choice([i for i, option in enumerate(options) if option.kind == kind])


class RandomChooser(Scripted):
    def __init__(self, seed: int) -> None:
        super().__init__((), seed)

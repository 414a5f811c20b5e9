"""What the adversary can decide, and ways of deciding."""

import random
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple, Protocol

from tilesim.machine.atomics import CounterOp
from tilesim.machine.peeks import TestWait
from tilesim.machine.state import Job, Role

Request = Sequence[Job]  # an open `try_cancel`, with a job for each CTA that gets the response


class Option(NamedTuple):
    """One thing that may happen next. Two runs that took the same set of `fact`s, in any order, are in the same state.

    `idx` is a cluster id, `is_last` whether no other is left, and `role` the one that does an atomic, spins or
    tests a barrier.
    """

    kind: Literal["launch", "grant", "fail", "atomic", "spin", "test", "early test"]
    fact: Hashable
    idx: int = -1
    is_last: bool = False
    request: Request = ()
    role: Role | None = None

    @property
    def op(self) -> CounterOp:
        assert self.role and isinstance(self.role.op, CounterOp)
        return self.role.op

    def __str__(self) -> str:
        if self.kind == "launch":
            return f"cluster {self.idx} launches"
        if self.kind == "grant":
            return f"{describe_request(self.request)} is granted id {self.idx}"
        if self.kind == "fail":
            return f"{describe_request(self.request)} fails, although ids are still pending"
        if self.kind == "spin":
            return f"{self.role} keeps polling, and nothing else moves"
        if isinstance(op := self.op, TestWait):
            outcome = "too early" if self.kind == "early test" else "and it passes" if op.passes else "and it fails"
            return f"{self.role} does {op} {outcome}"
        return f"{self.role} does {self.op} and finds {self.op.counter.value}"


class Choice(NamedTuple):
    """A choice that was made, in words. It `is_usual` if idle hardware would most likely have made it."""

    text: str
    is_usual: bool = True


def describe_request(jobs: Request) -> str:
    buffer = getattr(jobs[0].op, "buffer", None)
    return f"a try_cancel by {jobs[0].role}" + (f" into {buffer}" if buffer else "")


class AlreadySeen(Exception):
    """A chooser ends the run: every way on from here leads to a state that another run covers."""


class Chooser(Protocol):
    def choose(self, options: Sequence[Option]) -> int:
        """The index of the option to take. The first is what idle hardware would most likely do."""


class LaunchingLast:
    """Lets the resident clusters get as far as they can before another one launches."""

    def choose(self, options: Sequence[Option]) -> int:
        return next((i for i, option in enumerate(options) if option.kind != "launch"), 0)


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

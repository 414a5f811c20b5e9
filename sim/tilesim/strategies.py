"""Hypothesis strategies, for property-testing a design from your own test files.

@settings(deadline=None)
@given(cases(scheduler=MyScheduler))
def test_my_scheduler(case):
    case.check()
"""

from collections.abc import Iterable
from typing import Any

from hypothesis.strategies import SearchStrategy

from tilesim.checking.cases.case import Case
from tilesim.checking.cases.invariants import History, Invariant
from tilesim.checking.cases.space import Space
from tilesim.checking.cases.strategies import cases_in
from tilesim.machine.launch import Assumption

__all__ = ["Case", "History", "cases"]


def cases(
    *, drop: str | Iterable[str | Assumption] = (), invariants: Iterable[Invariant] = (), **pinned: Any
) -> SearchStrategy[Case]:
    """Small workloads, machines, configurations and adversaries. The arguments are those of `tilesim.check`.

    `tilesim.simulate(**case.parameters)` times the same kernel on the whole GPU.
    """
    return cases_in(Space(pinned, Assumption.named(drop), list(invariants)))

"""Hypothesis strategies for cases."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from tilesim.checking.cases.case import Case
from tilesim.checking.cases.space import Space
from tilesim.errors import DesignError, InputError

MAX_SCRIPTED = 24
MAX_OPTION = 63


@st.composite
def _unchecked(draw: st.DrawFn, space: Space) -> Case:
    def pick(values: Sequence[Any]) -> Any:
        return values[draw(st.integers(0, len(values) - 1))]

    case = space.draw(pick)
    choices = draw(st.lists(st.integers(0, MAX_OPTION), max_size=MAX_SCRIPTED))
    return dataclasses.replace(case, choices=tuple(choices), seed=draw(st.integers(0, 2**16)) or None)


@st.composite
def cases_in(draw: st.DrawFn, space: Space) -> Case:
    """Cases that launch and that the design applies to. They shrink to fewer tiles and clusters, and idle hardware."""
    case = draw(_unchecked(space))
    try:
        case.recipe.build()
    except DesignError:
        pass  # for the test to raise
    except InputError:
        assume(False)
    return case

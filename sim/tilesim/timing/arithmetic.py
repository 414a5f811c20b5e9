"""Lets one formula serve a single kernel, in floats, and thousands at once, in NumPy arrays.

A formula takes `xp`, which is `SCALAR` or the `numpy` module. A plain run therefore never imports NumPy.
"""

import math
from types import SimpleNamespace
from typing import Any, TypeAlias

Value: TypeAlias = Any  # a float, or an array with one for each kernel
Arithmetic: TypeAlias = Any

SCALAR = SimpleNamespace(
    any=bool,
    maximum=max,
    minimum=min,
    ceil=math.ceil,
    floor=math.floor,
    where=lambda test, yes, no: yes if test else no,
)


def share(value: Value, xp: Arithmetic = SCALAR) -> Value:
    """`value`, held between 0 and 1."""
    return xp.minimum(1.0, xp.maximum(0.0, value))

"""What a kernel uses to look at itself: special registers, prints and asserts."""

from typing import Any

import numpy as np

from tilesim.compiled.runtime.numbers import spread, unsigned, wrap
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.state import Steps, Warps
from tilesim.compiled.ttgir.irtypes import Type
from tilesim.machine.control import Compute
from tilesim.machine.violation import Violation

READ_CYCLES = 32  # not nothing, so that a loop which waits for the clock ends


def read_register(w: Warps, name: str, type_: Type) -> Steps:
    """An untimed run has no SMs and no clock, and gives values that merely rise."""
    yield Compute(READ_CYCLES)
    if name == "cluster_ctarank":
        value = w.rank
    elif w.run.read_register:
        value = w.run.read_register(w.role, name)
    else:
        value = {"smid": w.rank, "nsmid": len(w.chip.cta.cluster.ctas)}.get(name, 1000 * w.machine.resumes)
    value = wrap(value, type_.bits)
    return np.array(value, type_.dtype, ndmin=len(type_.shape)) if type_.shape else value


def show(w: Warps, prefix: str, is_hex: bool, types: list[Type], signs: list[int], *values: Any) -> None:
    if not w.run.prints or w.rank:
        return
    program = tuple(w.run.program_id(w.chip.cta.cluster_idx, axis) for axis in range(3))
    shown = []
    for value, type_, is_signed in zip(values, types, signs, strict=True):
        array = spread(
            np.asarray(value.addresses() if isinstance(value, Pointers) else value, type_.dtype), type_.shape
        )
        if is_hex or not (is_signed or type_.is_float):
            array = unsigned(np.array(array))
        shown.append(np.array2string(array, formatter={"int": hex} if is_hex else None))
    print(f"pid {program}{prefix}{' '.join(shown)}")


def require(condition: Any, message: str) -> None:
    if not np.all(condition):
        raise Violation("invariant", f"a device assertion fails: {message}")

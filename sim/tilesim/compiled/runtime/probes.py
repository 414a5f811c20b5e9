"""What a kernel uses to look at itself: special registers, prints and asserts."""

from typing import Any

import numpy as np

from tilesim.compiled.runtime.numbers import spread, unsigned, wrap
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.shapes import Shape
from tilesim.compiled.runtime.state import Program, Steps
from tilesim.machine.control import Compute
from tilesim.machine.findings import report
from tilesim.machine.violation import Violation
from tilesim.timing.driver import TimingDriver

READ_CYCLES = 32  # not nothing, so that a loop which waits for the clock ends


def read_register(w: Program, name: str, dtype: np.dtype[Any], rank: int) -> Steps:
    """An untimed run has no SMs and no clock, and gives values that merely rise."""
    yield Compute(READ_CYCLES)
    w.run.has_probed = True
    if name == "cluster_ctarank":
        value = w.rank
    elif isinstance(driver := w.machine.driver, TimingDriver):
        value = driver.read_register(w.role, name)
    else:
        value = {"smid": w.rank, "nsmid": len(w.chip.cta.cluster.ctas)}.get(name, 1000 * w.machine.resumes)
    value = wrap(value, 8 * dtype.itemsize)
    return np.array(value, dtype, ndmin=rank) if rank else value


def show(
    w: Program, prefix: str, is_hex: bool, types: list[tuple[np.dtype[Any], Shape]], signs: list[int], *values: Any
) -> None:
    if not w.run.prints or w.rank:
        return
    program = tuple(w.run.program_id(w.chip.cta.cluster_idx, axis) for axis in range(3))
    shown = []
    for value, (dtype, shape), is_signed in zip(values, types, signs, strict=True):
        array = spread(np.asarray(value.addresses() if isinstance(value, Pointers) else value, dtype), shape)
        if is_hex or not (is_signed or dtype.kind not in "biu"):
            array = unsigned(np.array(array))
        shown.append(np.array2string(array, formatter={"int": hex} if is_hex else None))
    print(f"pid {program}{prefix}{' '.join(shown)}")


def require(condition: Any, message: str) -> None:
    if not np.all(condition):
        report(Violation("invariant", f"a device assertion fails: {message}"))

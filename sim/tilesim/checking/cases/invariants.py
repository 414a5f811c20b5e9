"""Users' own invariants: functions of a finished run's history."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilesim.checking.adversary import Adversary
from tilesim.designs.kernel import Kernel
from tilesim.machine.op import Op
from tilesim.machine.sites import defined_at, design_error, raised_at
from tilesim.machine.violation import Step, Violation
from tilesim.work.tiles import Tile


class Executed(NamedTuple):
    cluster_idx: int
    rank: int
    role: str
    op: Op


@dataclass(frozen=True)
class History:
    """One finished run. `ops` are in each role's own order; how the roles interleave is one order of many.

    `launched` holds cluster ids, `steals` pairs of the thief and the id that it was granted, and `stored_by` the
    cluster that stored each tile.
    """

    kernel: Kernel
    ops: list[Executed]
    launched: list[int]
    steals: list[tuple[int, int]]
    stored_by: dict[Tile, int]


Invariant = Callable[[History], object]


def check_invariants(invariants: Sequence[Invariant], kernel: Kernel, adversary: Adversary) -> None:
    """An invariant fails by returning `False` or through an `assert`."""
    output, taken = adversary.machine.output, adversary.taken
    history = History(
        kernel,
        [Executed(*entry.who[:3], entry.op) for entry in adversary.log or () if entry.kind == "runs"],
        [option.idx for option in taken if option.kind == "launch"],
        [(option.request[0].role.cta.cluster_idx, option.idx) for option in taken if option.kind == "grant"],
        dict(output.complete) if output else {},
    )
    for invariant in invariants:
        name, detail, stack = getattr(invariant, "__name__", repr(invariant)), "", defined_at(invariant)
        try:
            holds = invariant(history)
        except AssertionError as error:
            holds, detail, stack = False, str(error), raised_at(error)
        except Exception as error:
            raise design_error(error, raised_at(error)) from error
        if holds is not None and not holds:
            message = f"{name} does not hold" + (f": {detail}" if detail else "")
            raise Violation("invariant", message, (Step(name, "fails", stack),))

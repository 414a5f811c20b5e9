"""Arrivals on a counting barrier that can change places, one of a later phase for one of an earlier.

That is no fault in itself. It means that a wait may pass with either, so it learns only what every such set of arrivals
would tell it. The run that discovers an exchange has let the wait learn more. So the run is repeated with the same
choices, and with `lost` taken from what each phase releases, until no more is lost. A hazard then shows the harm.
"""

from collections.abc import Sequence

from tilesim.checking.clocks import Clocks, Hazard
from tilesim.machine.violation import Violation


class Exchanges:
    """What the runs of one set of choices have found. `lost` goes by the bit of the event that ends a phase.

    Bits name the same events in every run only if none is reused, so once one `is_seen`, clocks are not swept.
    """

    def __init__(self) -> None:
        self.lost: dict[int, int] = {}
        self.hazards: dict[int, Hazard] = {}
        self.is_seen = self.has_grown = False

    def record(self, clocks: Clocks, end_bit: int, lost: int, hazard: Hazard) -> None:
        self.is_seen = True
        if clocks.has_swept:
            self.has_grown = True
        elif lost & ~self.lost.get(end_bit, 0):
            self.lost[end_bit], self.has_grown = lost | self.lost.get(end_bit, 0), True
            self.hazards.setdefault(end_bit, hazard)

    def blame(self, harm: Violation | None) -> Hazard:
        """The exchange behind what a repeated run has found."""
        early = harm.early if isinstance(harm, Hazard) else None
        guilty = (bit for bit, lost in self.lost.items() if early and lost >> early.bit & 0b1111)
        found = self.hazards[next(guilty, next(iter(self.hazards)))]
        if harm:
            found.notes += (f"If they change places, {harm.message}.",)
        return found


def not_guaranteed(due: Sequence[int], early: Sequence[int]) -> int:
    """What is in the clocks of the arrivals that are `due`, if as many `early` ones lack it as due ones have it."""
    everything = 0
    for clock in due:
        everything |= clock
    have, lack = _at_least(due), _at_least([everything & ~clock for clock in early])
    lost = 0
    for count in range(1, min(len(due), len(early)) + 1):
        lost |= lack[count] & ~have[count + 1]
    return lost


def _at_least(masks: Sequence[int]) -> list[int]:
    """For each count, the bits that are set in that many of the masks or more."""
    levels = [-1] + [0] * (len(masks) + 1)
    for mask in masks:
        for count in range(len(masks), 0, -1):
            levels[count] |= levels[count - 1] & mask
    return levels

"""Happens-before as sets of events, each set one integer with three bits for every event.

The bits say that the event has happened, that what it wrote or read is visible, and that it is visible to the async
proxy as well. Joining two clocks is `|`.
"""

from typing import NamedTuple

from tilesim.checking.log import Entry
from tilesim.machine.state import Actor, Job
from tilesim.machine.violation import Kind, Step, Violation

HAPPENED, VISIBLE, FENCED = 0, 1, 2
ALL_EVENTS = int("001" * 4096, 2)
Origin = Entry | Step | None


class Event(NamedTuple):
    """`bit` is its lowest bit in a clock. `origin` is the op behind it and its line, in a run that keeps a log."""

    bit: int
    actor: Actor
    origin: Origin

    def is_in(self, clock: int, sense: int = HAPPENED) -> bool:
        return bool(clock >> (self.bit + sense) & 1)


class Hazard(Violation):
    """Two events that nothing orders: `early` came first in this run, and need not in another."""

    early: Event | None = None
    subject: object = None


def hazard(kind: Kind, message: str, subject: object, *sides: tuple[Event, str]) -> Hazard:
    """Each side is an event and a verb for it. The early one comes first."""
    found = Hazard(kind, message, tuple(_step(*side) for side in sides))
    found.early, found.subject = sides[0][0], subject
    return found


def _step(event: Event, verb: str) -> Step:
    actor = event.actor
    what = f"issued {actor.op}, which {verb}" if isinstance(actor, Job) else verb
    return Step(str(actor.role), what, event.origin.stack if event.origin else ())


class Clocks:
    """Hands out events, and converts between the three senses."""

    def __init__(self) -> None:
        self.next_bit = 0
        self._happened = ALL_EVENTS

    def new_bit(self) -> int:
        bit, self.next_bit = self.next_bit, self.next_bit + 3
        if bit > self._happened.bit_length():
            self._happened |= self._happened << (self._happened.bit_length() + 2)
        return bit

    def only_happened(self, clock: int) -> int:
        """What a relaxed atomic passes on."""
        return clock & self._happened

    def fenced(self, clock: int) -> int:
        """The clock after a proxy fence."""
        return clock | (clock >> VISIBLE & self._happened) << FENCED

"""Happens-before as sets of events, each set one integer with four bits for every event. Joining two clocks is `|`.

The bits say that the event has happened; that a release has covered it as far as the releasing warp took part; that
what it wrote or read is visible; and that it is visible to the async proxy as well. An event that nothing refers to any
more gives its bits back, so a clock is as long as the state of the machine, and not as the run.
"""

from tilesim.checking.log import Entry
from tilesim.machine.driver import WarpAccess
from tilesim.machine.state import Actor, Job
from tilesim.machine.violation import Kind, Step, Violation

HAPPENED, RELEASED, VISIBLE, FENCED = range(4)
WIDTH = 4
SEEN, SEEN_BY_SOME = 0b0111, 0b0011  # a new event's bits in its own clock, if all warps know of it and if not
FIRST_EVENTS = 4096
MIN_EVENTS_BETWEEN_SWEEPS = 1024
Origin = Entry | Step | None


class Event:
    """`bit` is its lowest bit in a clock. `origin` is the op behind it and its line, in a run that keeps a log.

    A compiled kernel's access has `warps` until its partition's next barrier.
    """

    __slots__ = ("_ended", "actor", "bit", "origin", "warps")

    def __init__(self, bit: int, actor: Actor, origin: Origin, ended: list[int]) -> None:
        self.bit, self.actor, self.origin, self._ended = bit, actor, origin, ended
        self.warps: WarpAccess | None = None

    def __del__(self) -> None:
        self._ended.append(self.bit)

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
    if isinstance(actor, Job) and not event.origin:
        return actor.step(verb)
    what = f"issued {actor.op}, which {verb}" if isinstance(actor, Job) else verb
    return Step(str(actor.role), what, event.origin.stack if event.origin else ())


class Clocks:
    """Hands out events, and converts between the senses. `in_global` has the accesses to global memory."""

    def __init__(self) -> None:
        self.num_bits = self.in_global = 0
        self.has_swept = False
        self._happened = int("1" * FIRST_EVENTS, 1 << WIDTH)
        self._free: list[int] = []
        self._ended: list[int] = []
        self._sweep_at = MIN_EVENTS_BETWEEN_SWEEPS

    def new_event(self, actor: Actor, origin: Origin) -> Event:
        if self._free:
            return Event(self._free.pop(), actor, origin, self._ended)
        bit, self.num_bits = self.num_bits, self.num_bits + WIDTH
        if bit > self._happened.bit_length():
            self._happened |= self._happened << bit
        return Event(bit, actor, origin, self._ended)

    @property
    def should_sweep(self) -> bool:
        return len(self._ended) >= self._sweep_at

    def sweep(self) -> int:
        """Frees the bits of ended events. Every clock must be `&`-ed with the result before the next event."""
        ended = self._ended[:]
        del self._ended[: len(ended)]
        kept = bytearray(b"f") * (self.num_bits // WIDTH)  # a hexadecimal digit for each event, the lowest first
        for bit in ended:
            kept[bit // WIDTH] = ord("0")
        keep = int(kept[::-1] or b"0", 1 << WIDTH)
        self._free = sorted(self._free + ended, reverse=True)  # the lowest first, which keeps clocks short
        self._sweep_at = max(MIN_EVENTS_BETWEEN_SWEEPS, len(kept) - len(self._free))
        self.in_global, self.has_swept = self.in_global & keep, True
        return keep

    def only_happened(self, clock: int) -> int:
        """What a relaxed atomic passes on."""
        return clock & self._happened

    def partly(self, clock: int) -> int:
        """What all warps may count on, of what only some of them know."""
        happened = clock & self._happened
        return happened | happened << RELEASED

    def fenced(self, clock: int, of_shared: bool, of_global: bool) -> int:
        """The clock after a proxy fence for those memories."""
        visible = clock >> VISIBLE & self._happened
        if of_shared != of_global:
            visible &= self.in_global if of_global else ~self.in_global
        return clock | visible << FENCED

"""Every signal and wait must fall in the same barrier phase however the roles interleave."""

import itertools
from typing import NamedTuple

from tilesim.checking.clocks import VISIBLE, Event, hazard
from tilesim.machine.state import Barrier

MAX_SUBSET_SIGNALS = 12


class Signal(NamedTuple):
    event: Event
    clock: int
    arrivals: int
    tx: int  # bytes expected, less bytes delivered


class Phases:
    """One barrier's recent signals and waits. Named and cluster barriers use `signal` and `flip` too."""

    __slots__ = ("before_last", "init", "last", "released", "signals", "waits")

    def __init__(self, init: Event | None = None) -> None:
        self.init = init  # where the design initialises it itself
        self.signals: list[Signal] = []  # of the running phase
        self.last: list[Signal] = []
        self.before_last: list[Signal] = []
        self.waits: list[Event] = []  # those that have passed since the last flip
        self.released = 0  # what a wait that passes acquires

    def require_init(self, barrier: Barrier, event: Event, clock: int) -> None:
        if self.init and not self.init.is_in(clock, VISIBLE):
            message = f"{barrier} can be used before it is initialised"
            raise hazard("undefined", message, barrier, (self.init, "initialises it"), (event, "uses it"))

    def signal(self, barrier: object, signal: Signal) -> None:
        for earlier in self.last:
            if not signal.clock >> earlier.event.bit & 1:
                why = "a signal for one need not wait for the end of the last"
                early = earlier.event, "counts for the earlier phase"
                late = signal.event, "counts for the later phase, but could come first"
                raise hazard("barrier", f"two phases of {barrier} can be confused: {why}", barrier, early, late)
        self.signals.append(signal)

    def require_seen(self, barrier: Barrier) -> None:
        """At a flip: some wait must have seen the phase before. `flip` then holds that wait to every interleaving.

        PTX asks for the wait sooner, before the phase's first arrival. Where one CTA multicasts for its peers, its
        release can reach them earlier than that. It only lowers a count, and the parity that a wait reads stays.
        """
        if self.last and not self.waits:
            text = f"phase {barrier.phase - 2} of {barrier} can be skipped: the next can end before a wait has seen it"
            early, late = (self.last[-1].event, "ends the phase"), (self.signals[-1].event, "ends the next phase")
            raise hazard("barrier", text, barrier, early, late)

    def wait(self, barrier: Barrier, event: Event, clock: int) -> None:
        for earlier in self.before_last:
            if not clock >> earlier.event.bit & 1:
                phase = barrier.phase - 1
                text = f"a wait for phase {phase} of {barrier} can pass two phases early, on the same parity"
                early = earlier.event, f"counts for phase {phase - 1}"
                raise hazard("barrier", text, barrier, early, (event, "waits, and may get there first"))
        self.waits.append(event)

    def flip(self, barrier: object) -> None:
        clock = 0
        for signal in self.signals:
            clock |= signal.clock
        for wait in self.waits:
            if not clock >> wait.bit & 1:
                text = f"{barrier} can flip again before a wait on it has looked, and the wait then misses its phase"
                raise hazard("barrier", text, barrier, (wait, "waits"), (self.signals[-1].event, "flips it"))
        self._require_no_early_end(barrier)
        self.released |= clock
        self.before_last, self.last, self.signals, self.waits = self.last, self.signals, [], []

    def _require_no_early_end(self, barrier: object) -> None:
        """With all arrivals in, no part of the other signals may bring the byte count to zero."""
        arrived = 0
        for signal in self.signals:
            if signal.arrivals:
                arrived |= signal.clock
        loose = [signal for signal in self.signals if not arrived >> signal.event.bit & 1]
        if all(signal.tx < 0 for signal in loose):
            return
        # The whole phase's bytes sum to zero, so it ends early exactly if the signals still to come do too.
        sizes = range(1, len(loose) + 1 if len(loose) <= MAX_SUBSET_SIGNALS else 3)
        for late in (subset for size in sizes for subset in itertools.combinations(loose, size)):
            if sum(signal.tx for signal in late) == 0 and not any(
                signal.event.is_in(other.clock) for other in loose if other not in late for signal in late
            ):
                last_arrival = next(signal for signal in reversed(self.signals) if signal.arrivals)
                text = f"a phase of {barrier} can end early: its arrivals need not wait for all bytes to be expected"
                missed = late[0].event, "belongs to the phase"
                raise hazard("barrier", text, barrier, missed, (last_arrival.event, "can end the phase without it"))

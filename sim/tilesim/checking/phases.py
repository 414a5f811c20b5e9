"""Every wait and every byte must fall in the same barrier phase however the roles interleave."""

import itertools

from tilesim.checking.clocks import SEEN, VISIBLE, Event, Hazard, hazard
from tilesim.machine.findings import report
from tilesim.machine.state import Barrier

MAX_SUBSET_SIGNALS = 12


class Signal:
    """`tx` is the bytes that it expects, less those that it delivers."""

    __slots__ = ("arrivals", "clock", "event", "tx")

    def __init__(self, event: Event, clock: int, arrivals: int, tx: int) -> None:
        self.event, self.clock, self.arrivals, self.tx = event, clock, arrivals, tx


class Phase:
    """Its signals in this run, of which the `early` ones could have counted for the phase before.

    `stand_ins` are the next phase's early ones. Whoever waits for it learns of its `end`, whichever brought that about.
    """

    __slots__ = ("early", "end", "signals", "stand_ins")
    end: Event

    def __init__(self) -> None:
        self.signals: list[Signal] = []
        self.early: tuple[Signal, ...] = ()
        self.stand_ins: tuple[Signal, ...] = ()

    def unknown_to(self, clock: int) -> list[Signal]:
        """The signals that may be yet to come for whoever has this clock, of a phase that has ended in this run."""
        if clock >> self.end.bit & 1:
            return []
        unknown = [signal for signal in self.signals if not clock >> signal.event.bit & 1]
        if self.early:  # those may have stood in for older ones
            return unknown or list(self.early)
        return unknown if len(unknown) > sum(signal.event.is_in(clock) for signal in self.stand_ins) else []


class Phases:
    """One barrier's recent signals and waits. Named barriers use `signal` and `flip` too."""

    __slots__ = ("before_last", "init", "last", "older", "released", "running", "total", "waits")

    def __init__(self, init: Event | None = None) -> None:
        self.init = init  # where the design initialises it itself
        self.running = Phase()
        self.last: Phase | None = None
        self.before_last: Phase | None = None
        self.waits: list[Event] = []  # those that have passed since the last flip
        self.older = self.total = 0  # the clocks of all signals before the last phase, and up to its end
        self.released = 0  # what a wait that passes acquires

    def keep(self, mask: int) -> None:
        self.older, self.total, self.released = self.older & mask, self.total & mask, self.released & mask
        for phase in filter(None, (self.running, self.last, self.before_last)):
            for signal in phase.signals:
                signal.clock &= mask

    def require_init(self, barrier: Barrier, event: Event, clock: int) -> None:
        if self.init and not self.init.is_in(clock, VISIBLE):
            message = f"{barrier} can be used before it is initialised"
            report(hazard("undefined", message, barrier, (self.init, "initialises it"), (event, "uses it")))

    def signal(self, barrier: object, signal: Signal) -> Hazard | None:
        """If it is an arrival that can change places with one of the last phase, gives the report for that."""
        self.running.signals.append(signal)
        if not self.last or not (due := self.last.unknown_to(signal.clock)):
            return None
        why = "a signal for one need not wait for the end of the last"
        early = due[0].event, "counts for the earlier phase"
        late = signal.event, "counts for the later phase, but could come first"
        confusion = hazard("barrier", f"two phases of {barrier} can be confused: {why}", barrier, early, late)
        if not self._are_alike(barrier, signal, due):
            report(confusion)
            return None
        self.running.early = self.last.stand_ins = (*self.running.early, signal)
        return confusion

    def _are_alike(self, barrier: object, signal: Signal, due: list[Signal]) -> bool:
        """Whether the barrier cannot tell them apart: equal arrivals with no bytes, at most one phase early."""
        assert self.last
        if not isinstance(barrier, Barrier) or barrier.count != sum(other.arrivals for other in self.last.signals):
            return False
        if self.before_last and self.before_last.unknown_to(signal.clock):
            return False
        others = (signal, *due, *self.running.early, *self.last.early)
        return all(other.arrivals == signal.arrivals > 0 == other.tx for other in others)

    def require_seen(self, barrier: Barrier) -> None:
        """At a flip: some wait must have seen the phase before. `flip` then holds that wait to every interleaving.

        PTX asks for the wait sooner, before the phase's first arrival. Where one CTA multicasts for its peers, its
        release can reach them earlier than that. It only lowers a count, and the parity that a wait reads stays.
        """
        if self.last and not self.waits:
            text = f"phase {barrier.phase - 2} of {barrier} can be skipped: the next can end before a wait has seen it"
            late = self.running.signals[-1].event, "ends the next phase"
            report(hazard("barrier", text, barrier, (self.last.signals[-1].event, "ends the phase"), late))

    def wait(self, barrier: Barrier, event: Event, clock: int) -> None:
        self._require_begun(barrier, barrier.phase - 1, self.before_last, event, clock)
        self.waits.append(event)

    def test(self, barrier: Barrier, event: Event, clock: int) -> None:
        """One that fails."""
        self.require_init(barrier, event, clock)
        self._require_begun(barrier, barrier.phase, self.last, event, clock)

    def _require_begun(self, barrier: Barrier, phase: int, before: Phase | None, event: Event, clock: int) -> None:
        if before and (due := before.unknown_to(clock)):
            text = f"a wait for phase {phase} of {barrier} can pass two phases early, on the same parity"
            early = due[0].event, f"counts for phase {phase - 1}"
            report(hazard("barrier", text, barrier, early, (event, "waits, and may get there first")))

    def flip(self, barrier: object, end: Event, lost: int = 0) -> None:
        """`lost` is what the phase can end without, where its arrivals can change places."""
        phase, total = self.running, self.total
        for signal in phase.signals:
            total |= signal.clock
        released = self.released | (total & ~lost if lost else total) | SEEN << end.bit
        for wait in self.waits:
            if not released >> wait.bit & 1:
                text = f"{barrier} can flip again before a wait on it has looked, and the wait then misses its phase"
                report(hazard("barrier", text, barrier, (wait, "waits"), (phase.signals[-1].event, "flips it")))
        self._require_no_early_end(barrier)
        phase.end, self.older, self.total, self.released = end, self.total, total, released
        self.before_last, self.last, self.running, self.waits = self.last, phase, Phase(), []

    def _require_no_early_end(self, barrier: object) -> None:
        """With all arrivals in, no part of the other signals may bring the byte count to zero."""
        signals, arrived = self.running.signals, 0
        for signal in signals:
            if signal.arrivals:
                arrived |= signal.clock
        loose = [signal for signal in signals if not arrived >> signal.event.bit & 1]
        if all(signal.tx < 0 for signal in loose):
            return
        # The whole phase's bytes sum to zero, so it ends early exactly if the signals still to come do too.
        sizes = range(1, len(loose) + 1 if len(loose) <= MAX_SUBSET_SIGNALS else 3)
        for late in (subset for size in sizes for subset in itertools.combinations(loose, size)):
            if sum(signal.tx for signal in late) == 0 and not any(
                signal.event.is_in(other.clock) for other in loose if other not in late for signal in late
            ):
                last_arrival = next(signal for signal in reversed(signals) if signal.arrivals)
                text = f"a phase of {barrier} can end early: its arrivals need not wait for all bytes to be expected"
                missed = late[0].event, "belongs to the phase"
                report(hazard("barrier", text, barrier, missed, (last_arrival.event, "can end the phase without it")))
                return

"""Finds the clock that a kernel's own load allows."""

import dataclasses
from collections.abc import Callable

from tilesim.timing.clock import CLOCK_ROUNDS
from tilesim.timing.costs import Costs
from tilesim.timing.tally import Tally

CLOCK_TOLERANCE = 0.01
NEARLY_AS_BUSY = 0.9

Run = Callable[[float], Tally]  # at a clock, in MHz


def settle_clock(
    costs: Costs, run: Run, guess: float, *, rough: Run | None = None, repeats: int = 1, reads_clock: bool = False
) -> tuple[Tally, float]:
    """A run depends on the clock only through DRAM's speed in cycles, the other kernel's times and its own readings.
    So it starts from a guess, and is repeated only where the guess matters.

    `run` remembers its last answer. `rough` is a quicker stand-in for it, to test the guess with.
    """
    gpu, options, matters = costs.gpu, costs.options, True
    if options.clock_mhz:
        return run(options.clock_mhz), options.clock_mhz
    for _ in range(repeats):
        tally = (rough or run)(guess)
        dram_share = tally.dram_bytes / gpu.dram_bytes_per_us / max(1.0, tally.cycles) * guess
        drift = abs(tally.loaded_clock_mhz(costs, guess) / guess - 1)
        matters = dram_share > 0.5
        if drift > CLOCK_TOLERANCE and not options.busy_sms and not rough:
            # Behind a busier L2, DRAM's speed changes next to nothing, and a second run would show nothing new.
            l2_share = tally.l2_bytes / gpu.l2_bytes_per_cycle / max(1.0, tally.cycles)
            matters &= dram_share * (1 + drift) > NEARLY_AS_BUSY * l2_share
        matters |= options.holds_for_a_while or reads_clock
        if not matters or drift <= CLOCK_TOLERANCE:
            break
        guess = _loaded_clock_mhz(costs, tally, guess, min(1.0, dram_share))
    tally = run(guess)
    return tally, guess if matters else _loaded_clock_mhz(costs, tally, guess, 0.0)


def _loaded_clock_mhz(costs: Costs, tally: Tally, ran_at_mhz: float, dram_bound: float) -> float:
    """If the share `dram_bound` of the run takes the same time at any clock."""
    clock = ran_at_mhz
    for _ in range(CLOCK_ROUNDS):
        stretched = dataclasses.replace(tally, cycles=tally.cycles * (1 + dram_bound * (clock / ran_at_mhz - 1)))
        clock = stretched.loaded_clock_mhz(costs, clock)
    return clock

import pytest

from helpers import benchmark

pytestmark = pytest.mark.slow

# Why each survivor is no bug. benchmarks/mutants.py also passes each exhaustively.
HARMLESS = {
    "OperandProducer.tail: drop `state.advance(": "the role ends there",
    "TileResult.store: swap `*self.release`": "it only frees the accumulator later",
    "OperandConsumer.mma: count - 1 in `MmaWait(1)`": "it waits for more than it needs",
    "TileResult._storing: count - 1 in `StoreWait(": "it waits for more than it needs",
    "QueueProducer.publish: swap `yield Arrive(full.at(rank)": "bytes may land before they are expected",
    "Clc.cancel: swap `yield Arrive(": "bytes may land before they are expected",
    "Atomic.draw: swap `yield from out.acquire()`": "it only claims its tile earlier",
    "ClcDrain.steal: drop `yield from self.drain(": "the ids left are launched, find nothing and exit",
}


def test_mutants_of_the_built_in_designs_die():
    mutants = benchmark("mutants")
    fates = [(mutant, drawn, fate) for mutant, drawn, fate in mutants.fates() if fate != "invalid"]
    survivors = [(mutant, drawn) for mutant, drawn, fate in fates if fate == "survives"]
    assert len(fates) > 150
    assert len(survivors) <= 0.05 * len(fates)
    for mutant, drawn in survivors:
        assert mutant.name.startswith(tuple(HARMLESS)), mutant.name
        mutants.show_harmless(mutant, drawn[:20], max_tiles=2)

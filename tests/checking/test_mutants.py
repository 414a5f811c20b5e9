import pytest

from helpers import benchmark

pytestmark = pytest.mark.slow

# Why each survivor is no bug. benchmarks/mutants.py runs these too, and passes each exhaustively.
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
    everyone = list(mutants.mutants())
    harmful = [mutant for mutant in everyone if not mutant.name.startswith(tuple(HARMLESS))]
    assert len(everyone) - len(harmful) == len(HARMLESS)
    fates = [(mutant.name, fate) for mutant, _, fate in mutants.fates(harmful) if fate != "invalid"]
    assert len(fates) > 200
    assert [name for name, fate in fates if fate == "survives"] == []


@pytest.mark.long
def test_the_survivors_are_harmless():
    mutants = benchmark("mutants")
    harmless = [mutant for mutant in mutants.mutants() if mutant.name.startswith(tuple(HARMLESS))]
    for mutant, drawn, fate in mutants.fates(harmless):
        assert fate == "survives", mutant.name
        mutants.show_harmless(mutant, drawn[:20], max_tiles=2)

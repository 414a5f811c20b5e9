"""The unit of simulator speed: the least that SimPy needs for the k-steps of an 8192^3 GEMM.

Each of 132 SMs passes 2,048 k-steps through four slots. Delays are fixed, and there is no memory model.
"""

import time
from collections.abc import Iterator

import simpy

NUM_SMS, NUM_STEPS, NUM_SLOTS = 132, 2048, 4
LOAD_CYCLES, MMA_CYCLES = 900, 1024


class Slot:
    """Counts the times that it was filled and freed, and wakes whoever waits for the next."""

    def __init__(self) -> None:
        self.fills = self.frees = 0
        self.filled: simpy.Event | None = None
        self.freed: simpy.Event | None = None

    def land(self, _: simpy.Event) -> None:
        self.fills += 1
        if self.filled:
            self.filled.succeed()
            self.filled = None


def produce(env: simpy.Environment, ring: list[Slot]) -> Iterator[simpy.Event]:
    for step in range(NUM_STEPS):
        slot = ring[step % NUM_SLOTS]
        if slot.frees < step // NUM_SLOTS:
            slot.freed = env.event()
            yield slot.freed
        env.timeout(LOAD_CYCLES).callbacks.append(slot.land)


def consume(env: simpy.Environment, ring: list[Slot]) -> Iterator[simpy.Event]:
    for step in range(NUM_STEPS):
        slot = ring[step % NUM_SLOTS]
        if slot.fills == slot.frees:
            slot.filled = env.event()
            yield slot.filled
        yield env.timeout(MMA_CYCLES)
        slot.frees += 1
        if slot.freed:
            slot.freed.succeed()
            slot.freed = None


def cpu_seconds() -> float:
    env = simpy.Environment()
    for ring in ([Slot() for _ in range(NUM_SLOTS)] for _ in range(NUM_SMS)):
        env.process(produce(env, ring))
        env.process(consume(env, ring))
    began = time.process_time()
    env.run()
    if env.now != LOAD_CYCLES + NUM_STEPS * MMA_CYCLES:
        raise AssertionError(f"the ring ended at {env.now}")
    return time.process_time() - began


if __name__ == "__main__":
    print(f"{cpu_seconds():.3f}")

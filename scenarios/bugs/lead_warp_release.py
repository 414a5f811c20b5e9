"""triton-lang/triton#10035: every warp waits for a slot, but the lead warp releases it alone, with no sync first."""

import functools

from tilesim.designs import Arrive, Sync, Wait


def declare(kernel, syncs):
    ready, empty, warps = kernel.barrier("ready"), kernel.barrier("empty"), kernel.named_barrier("warps", 2)
    steps = range(max(kernel.tiles.k_steps))

    def producer(cta):
        for step in steps:
            yield Wait(cta[empty], step & 1 ^ 1)
            yield Arrive(cta[ready])

    def consumer(is_lead, cta):
        for step in steps:
            yield Wait(cta[ready], step & 1)
            if syncs:
                yield Sync(cta[warps])
            if is_lead:
                yield Arrive(cta[empty])

    kernel.grid, kernel.stores_output = 1, False
    kernel.role("producer", producer)
    kernel.role("lead warp", functools.partial(consumer, True))
    kernel.role("other warp", functools.partial(consumer, False))


def Fixed(kernel):
    declare(kernel, syncs=True)


def Broken(kernel):
    declare(kernel, syncs=False)

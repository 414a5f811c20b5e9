"""flashinfer-ai/flashinfer#4732: math warps arrive at a named barrier for the next tile before IO has synced."""

import functools

from tilesim.designs import Arrive, Read, RingState, Signal, Sync, Wait, Write


def declare(kernel, num_ids):
    done = [kernel.named_barrier(f"done{i}", 3) for i in range(num_ids)]
    halves = [kernel.buffers(f"out{side}", 2, 1024) for side in range(2)]
    empty = kernel.barriers("out_empty", 2)
    tiles = range(kernel.tiles.num_work)

    def math(side, cta):
        state = RingState(2)
        for tile in tiles:
            yield Wait(cta[empty][state.slot], state.phase ^ 1)
            yield Write(cta[halves[side]][state.slot], tile)
            yield Signal(cta[done[tile % num_ids]])
            state.advance()

    def io(cta):
        for tile in tiles:
            yield Sync(cta[done[tile % num_ids]])
            for half in halves:
                yield Read(cta[half][tile % 2])
            yield Arrive(cta[empty][tile % 2])

    kernel.grid, kernel.stores_output = 1, False
    for side in range(2):
        kernel.role(f"math{side}", functools.partial(math, side), warps=4)
    kernel.role("io", io, warps=4)


def Fixed(kernel):
    declare(kernel, num_ids=2)


def Broken(kernel):
    declare(kernel, num_ids=1)

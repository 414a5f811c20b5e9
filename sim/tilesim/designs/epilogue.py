"""From an accumulator to the output: straight from registers, or through a ring of staging buffers and TMA."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

from tilesim.designs.kernel import Kernel
from tilesim.designs.resources import KIB
from tilesim.designs.ring import RingState
from tilesim.machine.accesses import Fence, Write
from tilesim.machine.copies import Store, StoreDirect, StoreWait
from tilesim.machine.op import Op
from tilesim.machine.spans import StoreSpan
from tilesim.machine.state import Accumulator, Cta, Program
from tilesim.machine.tensor import ReadAcc
from tilesim.machine.values import Sum
from tilesim.work.tiles import Tile

STAGES = 2
MAX_SUBTILE_BYTES = 16 * KIB


class Epilogue:
    """Declares the staging buffers, if the epilogue is `staged`. A tile leaves in `parts` subtiles."""

    def __init__(self, kernel: Kernel) -> None:
        tile = kernel.tile
        tile_bytes = tile.m * tile.n * kernel.problem.out_element_bytes
        self.parts = next(p for p in range(1, tile.n + 1) if tile.n % p == 0 and tile_bytes <= p * MAX_SUBTILE_BYTES)
        self.staged = kernel.options.epilogue == "staged"
        self.coarse = kernel.options.detail == "tile"
        kernel.used["epilogue"] = kernel.options.epilogue
        if self.staged:
            self.buffers = kernel.buffers("staging", STAGES, tile_bytes // self.parts)

    def state(self) -> RingState:
        """A role's place in the staging ring, to be kept from tile to tile."""
        return RingState(STAGES)

    def tail(self) -> Program:
        """Waits until the staging buffers are free: before the role exits, or hands them to another."""
        yield StoreWait(0)


class TileResult:
    """One multiplied tile, as `Scheduler.finish` gets it. Call `store` or `read`, once.

    `acc` is `None` for a tile with no k-steps. The ops in `release` run once the accumulator has been read.
    """

    def __init__(
        self,
        epilogue: Epilogue,
        state: RingState,
        cta: Cta,
        tile: Tile,
        acc: Accumulator | None,
        release: Sequence[Op] = (),
    ) -> None:
        self.epilogue, self.state, self.cta = epilogue, state, cta
        self.tile, self.acc, self.release = tile, acc, release

    def read(self, part: int = 0, parts: int = 1) -> Generator[Op, Any, Sum]:
        """Gives the tile's sum, or one subtile of it."""
        if self.acc is None:
            return Sum(self.tile, 0, "", part, parts)
        value: Sum = yield ReadAcc(self.acc, part, parts)
        if part == parts - 1:
            yield from self.release
        return value

    def store(self, plus: Sum | None = None) -> Program:
        """Writes the tile's sum, with `plus` added, to the output."""
        epilogue, state, parts = self.epilogue, self.state, self.epilogue.parts
        if epilogue.coarse and self.acc:
            yield StoreSpan(self.acc, plus, self.tile, parts, STAGES if epilogue.staged else 0, bool(self.release))
            yield from self.release
            return
        for part in range(parts):
            value = (yield from self.read(part, parts)) + plus
            if not epilogue.staged:
                yield StoreDirect(value, self.tile)
                continue
            buffer = self.cta[epilogue.buffers][state.slot]
            yield StoreWait(STAGES - 1)
            yield Write(buffer, value)
            yield Fence()
            yield Store(buffer, self.tile, part, parts)
            state.advance()

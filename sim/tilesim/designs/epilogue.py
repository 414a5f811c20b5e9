"""From an accumulator to the output: straight from registers, or through a ring of staging buffers and TMA."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from typing import Any

from tilesim.designs.kernel import Kernel
from tilesim.designs.ring import RingState
from tilesim.machine.accesses import Fence, Write
from tilesim.machine.copies import Store, StoreDirect
from tilesim.machine.groups import StoreWait
from tilesim.machine.instructions import Issue, epilogue_instructions
from tilesim.machine.op import Op
from tilesim.machine.repeat import Repeat
from tilesim.machine.resources import KIB
from tilesim.machine.state import Accumulator, Cta, Program
from tilesim.machine.tensor import ReadAcc
from tilesim.machine.values import Sum
from tilesim.work.tiles import Tile

STAGES = 2
MAX_SUBTILE_BYTES = 16 * KIB
WARPS = 4  # an SM has as many schedulers, so more warps would take as long


class Epilogue:
    """Declares the staging buffers, if the epilogue is `staged`. A tile leaves in `parts` subtiles.

    `fused` is what `epilogue_op` adds to each.
    """

    def __init__(self, kernel: Kernel, kind: str | None = None) -> None:
        tile, kind = kernel.tile, kind or kernel.options.epilogue
        tile_bytes = math.ceil(tile.m * tile.n * kernel.problem.out_element_bytes)
        self.parts = next(p for p in range(1, tile.n + 1) if tile.n % p == 0 and tile_bytes <= p * MAX_SUBTILE_BYTES)
        self.staged = kind == "staged"
        ops = kernel.problem.epilogue_ops
        self.fused = [Issue(epilogue_instructions(ops, tile.m * tile.n / self.parts, WARPS), True)] if ops else []
        kernel.used["epilogue"] = kind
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
        parts, acc = self.epilogue.parts, self.acc
        if acc is None or plus is not None:
            for part in range(parts):
                yield from self._storing((yield from self.read(part, parts)) + plus, part)
                self.state.advance()
            return
        before_release = parts - 1 if self.release else parts
        if before_release:
            read = ReadAcc(acc, 0, parts)
            yield Repeat([read, *self._storing(read, 0)], before_release)
            self.state.advance(before_release)
        if self.release:
            read = ReadAcc(acc, parts - 1, parts)
            yield Repeat([read, *self.release, *self._storing(read, parts - 1)], 1)
            self.state.advance()

    def _storing(self, value: Sum | ReadAcc, part: int) -> list[Op]:
        epilogue = self.epilogue
        if not epilogue.staged:
            return [*epilogue.fused, StoreDirect(value, self.tile)]
        buffer = self.cta[epilogue.buffers, self.state.slot]
        store = Store(buffer, self.tile, part, epilogue.parts)
        return [*epilogue.fused, StoreWait(STAGES - 1), Write(buffer, value), Fence(), store]

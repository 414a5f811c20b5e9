"""Adding a tile's pieces along K: in order, as CUTLASS does, all at once, or in a second kernel."""

from collections.abc import Sequence

from tilesim.designs.epilogue import TileResult
from tilesim.designs.kernel import Kernel
from tilesim.errors import NotApplicable
from tilesim.machine.accesses import Add, Read, ReadAll, Write
from tilesim.machine.atomics import AtomicAdd, SpinUntil
from tilesim.machine.boxes import AddUp
from tilesim.machine.instructions import Instructions, Issue
from tilesim.machine.launch import Launch, RoleSpec
from tilesim.machine.resources import Resources
from tilesim.machine.state import Cta, Program
from tilesim.work.config import ClusterShape
from tilesim.work.problem import ceil_div
from tilesim.work.tiles import Work

LOADING_BYTES, MAX_LOADING = 32 * 1024, 4  # of the partial sums that a warpgroup has registers to fetch at once


class Reduction:
    """One partial sum for each tile in global workspace, and one counter of the k-steps that it holds.

    `num_cut` counts the work tiles that are cut, if not all are. With `atomic`, the pieces between a tile's first and
    last add theirs to the workspace without reading it, as CUTLASS's do.
    """

    def __init__(self, kernel: Kernel, num_cut: int | None = None, atomic: bool = False) -> None:
        _require_reducing_pipeline(kernel)
        self.atomic = atomic
        self.partials = kernel.workspace("partial")
        tiles = (kernel.tiles.num_work if num_cut is None else num_cut) * kernel.cluster.size
        kernel.workspace_bytes += tiles * kernel.partial_bytes
        self.reduced = kernel.counters("reduced")

    def finish(self, work: Work, result: TileResult) -> Program:
        """Waits for all earlier pieces and adds them. The last piece stores the tile; the others pass the sum on."""
        tile, earlier = result.tile, None
        adds = self.atomic and work.k_begin > 0 and work.k_end < work.k_steps
        if work.k_begin > 0:
            yield SpinUntil(self.reduced[tile], work.k_begin)
        if work.k_begin > 0 and not adds:
            earlier = yield Read(self.partials[tile])
        if work.k_end == work.k_steps:
            yield from result.store(earlier)
        else:
            total = (yield from result.read()) + earlier
            yield (Add if adds else Write)(self.partials[tile], total)
            yield AtomicAdd(self.reduced[tile], work.num_steps)


class ParallelReduction:
    """Every piece but a tile's last leaves its own sum in workspace and waits for none. The last adds them all.

    The flags are left as they were found, so nothing clears them before a launch.
    """

    def __init__(self, kernel: Kernel, num_pieces: int) -> None:
        """`num_pieces` counts those of the whole grid that are not their tile's last."""
        _require_reducing_pipeline(kernel)
        self.partials, self.left = kernel.workspace("partial"), kernel.counters("left")
        self.at_once, self.trips = sums_at_once(kernel)
        warps, width = (4, 16) if kernel.gpu.is_blackwell else (8, 8)  # and the bytes that a thread loads at once
        each = kernel.partial_bytes / 32 / warps
        self.adding = Issue(Instructions(warps, each / 4, copies=each / width), True)
        kernel.workspace_bytes += num_pieces * kernel.cluster.size * kernel.partial_bytes
        kernel.needs_clearing, kernel.used["reduction"] = False, "parallel"

    def finish(self, work: Work, result: TileResult, cuts: Sequence[int]) -> Program:
        """`cuts` has the k-steps at which the tile's pieces end."""
        tile, earlier = result.tile, None
        if work.k_end < work.k_steps:
            yield Write(self.partials[tile, work.k_end], (yield from result.read()))
            yield AtomicAdd(self.left[tile], work.num_steps)
            return
        if work.k_begin > 0:
            yield SpinUntil(self.left[tile], work.k_begin)
            partials = [self.partials[tile, cut] for cut in cuts if 0 < cut <= work.k_begin]
            for first in range(0, len(partials), self.at_once):
                for partial in (yield ReadAll(partials[first : first + self.at_once], self.trips)):
                    earlier = partial + earlier
                    yield self.adding
        yield from result.store(earlier)


def sums_at_once(kernel: Kernel) -> tuple[int, int]:
    """How many are fetched together, and in how many round trips. Hopper's tiles have two warpgroups."""
    has_registers = kernel.partial_bytes <= 3 * LOADING_BYTES  # beside its own sums
    room = LOADING_BYTES * (1 + (has_registers and not kernel.gpu.is_blackwell))
    return max(1, min(MAX_LOADING, room // kernel.partial_bytes)), ceil_div(kernel.partial_bytes, room)


def _require_reducing_pipeline(kernel: Kernel) -> None:
    if not kernel.pipeline.can_reduce:
        raise NotApplicable("the ping-pong pipeline has no reduction along K; use pipeline cooperative")


def adding_slices(kernel: Kernel, first: Launch) -> list[Launch]:
    """The second kernel of `k_slices` or of an epilogue that is not fused, if there is one."""
    problem = kernel.problem

    def add(_: Cta) -> Program:
        yield AddUp(problem.out_bytes, problem.summed_bytes, problem.is_sliced)

    roles, resources = [RoleSpec("sum", add, [0])], Resources(kernel.gpu)
    second = Launch(roles, 1, ClusterShape(1, 1), resources, footprint=first.footprint, spans_chip=True)
    return [second] if problem.summed_bytes else []

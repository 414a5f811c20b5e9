"""The two halves of most designs: a pipeline of workers, and a scheduler that hands them their tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import cast

from tilesim.designs.epilogue import TileResult
from tilesim.designs.kernel import Kernel
from tilesim.designs.sharing import WorkSharing
from tilesim.errors import DesignError
from tilesim.machine.control import Compute, ReadScalars
from tilesim.machine.dependence import LaunchDependents
from tilesim.machine.launch import Assumption
from tilesim.machine.sites import defined_at, design_error
from tilesim.machine.state import Cta, Program
from tilesim.work.tiles import Work


class Worker:
    """One mainloop role in one CTA. The scheduler calls `run` for each tile; `tail` follows the last."""

    is_loader = False

    def run(self, work: Work) -> Program:
        raise NotImplementedError

    def tail(self) -> Program:
        yield from ()


class Pipeline:
    """Declares the mainloop's roles. `num_workers` counts them across the cluster."""

    can_reduce = True  # whether its epilogue may wait for another cluster's partial sum

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.num_workers = 0

    @functools.cached_property
    def _scheduler(self) -> Scheduler:
        return scheduler_of(self.kernel)

    def worker(
        self, name: str, make: Callable[[Cta], Worker], *, warps: int = 1, ranks: Iterable[int] | None = None
    ) -> None:
        """Declares a role that runs `make(cta)` on the scheduler's tiles."""
        kernel = self.kernel

        def program(cta: Cta) -> Program:
            worker, scheduler = make(cta), self._scheduler
            if kernel.options.pdl:
                yield from kernel.grid_wait()
                yield from [LaunchDependents()] * worker.is_loader
            if kernel.options.loads_offsets and kernel.problem.is_grouped:
                yield ReadScalars(kernel.gpu.load_latency_cycles + kernel.gpu.dram_extra_cycles)
            tiles = scheduler.tiles(cta, worker)
            if tiles is None:
                raise _gives_no_ops(scheduler.tiles, "`yield from worker.run(work)`")
            yield from tiles
            yield from worker.tail()

        kernel.role(name, program, warps=warps, ranks=ranks)
        self.num_workers += len(kernel.roles[-1].ranks)

    def finish(self, cta: Cta, work: Work, result: TileResult) -> Program:
        """Hands a multiplied tile to the scheduler."""
        scheduler = self._scheduler
        ops = scheduler.finish(cta, work, result)
        if ops is None:
            raise _gives_no_ops(scheduler.finish, "`yield from result.store()`")
        return ops


def _gives_no_ops(method: Callable[..., object], example: str) -> DesignError:
    return design_error(TypeError(f"{method.__qualname__} yields no ops; it needs {example}"), defined_at(method))


class Scheduler:
    """Decides which cluster runs which tiles. Its constructor may declare barriers, buffers and roles of its own."""

    assumes: tuple[Assumption, ...] = ()
    one_tile_each = False  # whether no cluster runs a second tile, so that its epilogue may reuse the ring's memory

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def grid(self) -> int:
        """The number of clusters to launch."""
        raise NotImplementedError(f"{type(self).__name__} needs a grid(self) method")

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        """Runs in every worker: `yield from worker.run(work)` for each of the cluster's tiles, in the same order."""
        raise NotImplementedError(f"{type(self).__name__} needs a tiles(self, cta, worker) method")

    def finish(self, cta: Cta, work: Work, result: TileResult) -> Program:
        """Runs in the epilogue once `work` is multiplied. A scheduler that cuts tiles along K reduces here."""
        return result.store()

    def work_sharing(self) -> WorkSharing:
        """Optional: a description of what the other methods do, for estimates and extrapolation.

        A subclass that overrides anything has no description until it supplies this method again.
        """
        raise NotImplementedError(f"{type(self).__name__} has no work_sharing(self) method")

    def search_groups(self) -> Compute:
        """The time that it takes to find which group an id belongs to. Other problems decode for free."""
        return Compute(self.kernel.gpu.group_search_cycles if self.kernel.problem.is_grouped else 0)


def scheduler_of(kernel: Kernel) -> Scheduler:
    return cast(Scheduler, kernel.scheduler)

"""Work stealing with Cluster Launch Control: a cluster cancels the launch of another and runs its tile.

After an empty tile it steals again.
"""

from collections.abc import Generator
from typing import Any

from tilesim.designs import (
    RESPONSE_BYTES,
    Arrive,
    Cta,
    Fence,
    Kernel,
    Op,
    Program,
    Read,
    Scheduler,
    Skip,
    TileQueue,
    TryCancel,
    Wait,
    Worker,
    WorkSharing,
)


class Clc(Scheduler):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        kernel.require_clc()
        self.response = kernel.buffer("clc_response", RESPONSE_BYTES)
        self.answered = kernel.barrier("clc_full")
        self.queue = TileQueue(kernel)
        kernel.role("scheduler", self.steal, ranks=[0])

    def grid(self) -> int:
        return self.kernel.tiles.num_ids

    def tiles(self, cta: Cta, worker: Worker) -> Program:
        return self.queue.serve(cta, worker, self.kernel.tiles.decode(cta.cluster_idx))

    def steal(self, cta: Cta) -> Program:
        yield from self.kernel.grid_wait()
        space, out = self.kernel.tiles, self.queue.producer(cta)
        if space.decode(cta.cluster_idx) is None:
            yield Skip(cta.cluster_idx)
        phase = 0  # of the CLC barrier alone: it flips for empty tiles too, which the queue never sees
        yield from out.acquire()
        while (idx := (yield from self.cancel(cta, phase))) is not None:
            phase ^= 1
            yield self.search_groups()
            if (work := space.decode(idx)) is None:
                yield Skip(idx)
            else:
                yield from out.publish(work)
                yield from out.acquire()
        yield from out.close()
        yield from out.tail()

    def cancel(self, cta: Cta, phase: int) -> Generator[Op, Any, int | None]:
        """One request: gives the id granted, or `None`."""
        yield Arrive(cta[self.answered], tx=RESPONSE_BYTES)
        yield TryCancel(cta[self.response], cta[self.answered])
        yield Wait(cta[self.answered], phase)
        response = yield Read(cta[self.response])
        yield Fence()  # the next response is an async write to the bytes just read
        return response.cluster_idx if response.granted else None

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("steal", on_empty="steal")

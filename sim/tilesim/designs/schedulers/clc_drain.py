"""Work stealing with Cluster Launch Control that cancels the padded tail in batches.

A cluster that is given an id in the tail knows that only padding is left, provided that ids leave the queue in order.
"""

from tilesim.designs import (
    IN_ORDER,
    RESPONSE_BYTES,
    Arrive,
    Cta,
    Fence,
    Kernel,
    NotApplicable,
    Program,
    Read,
    Skip,
    TryCancel,
    Wait,
    WorkSharing,
)
from tilesim.designs.schedulers.clc import Clc


class ClcDrain(Clc):
    assumes = (IN_ORDER,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        if kernel.problem.padding == "per-group":
            raise NotApplicable("with per-group padding, real tiles lie behind empty ones and would be cancelled")
        self.batch = kernel.buffers("drain_response", kernel.options.drain_batch, RESPONSE_BYTES)

    def steal(self, cta: Cta) -> Program:
        yield from self.kernel.grid_wait()
        space, out = self.kernel.tiles, self.queue.producer(cta)
        idx: int | None = cta.cluster_idx
        phase = 0
        yield from out.acquire()
        while idx is not None and idx < space.num_work:
            idx = yield from self.cancel(cta, phase)
            phase ^= 1
            if idx is not None and idx < space.num_work:
                yield self.search_groups()
                yield from out.publish(space.work(idx))
                yield from out.acquire()
        yield from out.close()
        if idx is not None:  # only a grant says where the queue stands: a cancel can fail with real tiles left
            yield Skip(idx)
            yield from self.drain(cta, phase)
        yield from out.tail()

    def drain(self, cta: Cta, phase: int) -> Program:
        slots, answered, all_granted = cta[self.batch], cta[self.answered], True
        while all_granted:
            yield Arrive(answered, tx=len(slots) * RESPONSE_BYTES)
            for slot in slots:
                yield TryCancel(slot, answered)
            yield Wait(answered, phase)
            phase ^= 1
            for slot in slots:
                response = yield Read(slot)
                if response.granted:
                    yield Skip(response.cluster_idx)
                else:
                    all_granted = False
            yield Fence()

    def work_sharing(self) -> WorkSharing:
        return WorkSharing("steal", on_empty="drain", drain_batch=self.kernel.options.drain_batch)

"""CLC as CUTLASS's sm100 kernel uses it: responses are multicast into a ring, and every role reads them itself.

It is correct. Four of the bugs here each change one of its methods.
"""

from tilesim.designs import Arrive, Fence, Read, RingState, Scheduler, Skip, TryCancel, Wait


class ResponseRing(Scheduler):
    def __init__(self, kernel):
        super().__init__(kernel)
        kernel.require_clc()
        self.stages = kernel.used["clc_stages"] = kernel.options.clc_stages
        self.responses = kernel.buffers("clc_response", self.stages, 16)
        self.full = kernel.barriers("clc_full", self.stages)
        self.empty = kernel.barriers("clc_empty", self.stages, kernel.pipeline.num_workers + 1)
        kernel.role("scheduler", self.steal, ranks=[0])

    def grid(self):
        return self.kernel.tiles.num_ids

    def tiles(self, cta, worker):
        idx, state = cta.cluster_idx, RingState(self.stages)
        while idx is not None:
            if work := self.kernel.tiles.decode(idx):
                yield from worker.run(work)
            else:
                yield Skip(idx)
            idx = yield from self.next_id(cta, state)

    def steal(self, cta):
        idx, state = cta.cluster_idx, RingState(self.stages)
        while idx is not None:
            yield Wait(cta[self.empty][state.slot], state.phase ^ 1)
            yield from self.arm(cta[self.full][state.slot])
            yield TryCancel(cta[self.responses][state.slot], cta[self.full][state.slot], multicast=True)
            idx = yield from self.next_id(cta, state)
        yield from self.tail(cta, state)

    def next_id(self, cta, state):
        yield Wait(cta[self.full][state.slot], state.phase)
        response = yield from self.take(cta[self.responses][state.slot], cta[self.empty][state.slot].at(0))
        state.advance()
        return response.cluster_idx if response.granted else None

    def arm(self, full):
        for rank in range(self.kernel.cluster.size):
            yield Arrive(full.at(rank), tx=16)

    def take(self, slot, empty):
        response = yield Read(slot)
        yield Fence()
        yield Arrive(empty)
        return response

    def tail(self, cta, state):
        for _ in range(self.stages):
            yield Wait(cta[self.empty][state.slot], state.phase ^ 1)
            state.advance()

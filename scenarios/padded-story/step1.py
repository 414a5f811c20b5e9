"""Step 1, slow: a cluster takes an empty tile for the end, and exits."""

from tilesim.designs import Arrive, Fence, NotApplicable, Read, Scheduler, Skip, TileQueue, TryCancel, Wait


class Cursor:
    """Finds an id's group by walking on from the group of the last one."""

    def __init__(self, space):
        self.space, self.span = space, space.num_ids // len(space.rows)
        self.group = self.first_id = 0

    def decode(self, idx):
        if idx < self.first_id:
            self.group = self.first_id = 0
        while idx >= self.first_id + self.span:
            self.group, self.first_id = self.group + 1, self.first_id + self.span
        if idx - self.first_id >= self.space.rows[self.group] * self.space.columns:
            self.group = 0  # an empty tile gets harmless coordinates
            return None
        return self.space.in_group(self.group, idx - self.first_id)


class Stealer(Scheduler):
    def __init__(self, kernel):
        super().__init__(kernel)
        if kernel.problem.padding != "per-group":
            raise NotApplicable("its cursor is written for per-group padding")
        self.response, self.answered = kernel.buffer("clc_response", 16), kernel.barrier("clc_full")
        self.queue = TileQueue(kernel)
        kernel.role("scheduler", self.steal, ranks=[0])

    def grid(self):
        return self.kernel.tiles.num_ids

    def tiles(self, cta, worker):
        return self.queue.serve(cta, worker, None)

    def request(self, cta):
        yield Arrive(cta[self.answered], tx=16)
        yield TryCancel(cta[self.response], cta[self.answered])

    def granted(self, cta, parity):
        yield Wait(cta[self.answered], parity)
        response = yield Read(cta[self.response])
        yield Fence()
        return response.cluster_idx if response.granted else None

    def steal(self, cta):
        out, cursor = self.queue.producer(cta), Cursor(self.kernel.tiles)
        idx, parity = cta.cluster_idx, 1
        yield from out.acquire()
        while idx is not None:
            work = cursor.decode(idx)
            if work is None:
                yield Skip(idx)
                break
            yield from out.publish(work)
            yield from self.request(cta)  # early, so that the round trip hides behind the next wait
            yield from out.acquire()
            parity = (out.state.count - 1) & 1  # one steal for each tile published
            idx = yield from self.granted(cta, parity)
        yield from out.close()
        yield from out.tail()

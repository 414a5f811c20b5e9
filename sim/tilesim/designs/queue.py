"""The ring through which a scheduler role hands the tiles that it has claimed to its cluster's workers."""

from __future__ import annotations

from tilesim.designs.kernel import Kernel
from tilesim.designs.parts import Worker
from tilesim.designs.ring import RingState
from tilesim.machine.accesses import Read, Write
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.copies import Send
from tilesim.machine.state import Cta, Program
from tilesim.work.tiles import Work

ENTRY_BYTES = 16


class TileQueue:
    """`clc_stages` slots in every CTA, written by a role in CTA 0.

    With `clc_throttle`, CTA 0's loader gives that role one credit as it starts each tile, so a cluster claims at most
    one tile beyond the one being loaded. By `clc_release`, a worker frees a slot as soon as it has read it, or only
    after that slot's tile.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.stages = kernel.used["clc_stages"] = kernel.options.clc_stages
        self.throttle = kernel.used["clc_throttle"] = kernel.options.clc_throttle
        self.releases_early = kernel.options.clc_release == "early"
        if not self.releases_early:
            kernel.used["clc_release"] = kernel.options.clc_release
        self.entries = kernel.buffers("tile_entry", self.stages, ENTRY_BYTES)
        self.full = kernel.barriers("tile_full", self.stages, 1)
        self.empty = kernel.barriers("tile_empty", self.stages, kernel.pipeline.num_workers)
        self.credit = kernel.barrier("credit", 1)

    def producer(self, cta: Cta) -> QueueProducer:
        return QueueProducer(self, cta)

    def serve(self, cta: Cta, worker: Worker, first: Work | None) -> Program:
        """Runs a worker on the cluster's own `first` tile, unless that is empty, and then on each one published."""
        entries, full, empty = cta[self.entries], cta[self.full], cta.peer(0)[self.empty]
        gives_credit = self.throttle and worker.is_loader and cta.rank == 0
        state, work, credit = RingState(self.stages), first, Arrive(cta[self.credit])
        held: list[Arrive] = []
        while True:
            if gives_credit:
                yield credit
            if work is not None:
                yield from worker.run(work)
            while held:
                yield held.pop()
            yield Wait(full[state.slot], state.phase)
            work = yield Read(entries[state.slot])
            if self.releases_early or work is None:
                yield Arrive(empty[state.slot])
            else:
                held.append(Arrive(empty[state.slot]))
            state.advance()
            if work is None:
                return


class QueueProducer:
    """The scheduler role's end. Each `publish` needs an `acquire` before it, and `close` takes the last one's place."""

    def __init__(self, queue: TileQueue, cta: Cta) -> None:
        self.queue, self.cta, self.state = queue, cta, RingState(queue.stages)

    def acquire(self) -> Program:
        """Waits until the cluster may claim another tile: for the loader's credit and a free slot."""
        queue, state = self.queue, self.state
        if queue.throttle:
            yield Wait(self.cta[queue.credit], state.count & 1)
        yield Wait(self.cta[queue.empty][state.slot], state.phase ^ 1)

    def publish(self, work: Work | None) -> Program:
        entry, full = self.cta[self.queue.entries][self.state.slot], self.cta[self.queue.full][self.state.slot]
        yield Write(entry, work)
        yield Arrive(full)
        for rank in range(1, len(self.cta.cluster.ctas)):
            yield Arrive(full.at(rank), tx=ENTRY_BYTES)
            yield Send(entry.at(rank), full.at(rank), work)
        self.state.advance()

    def close(self) -> Program:
        """Tells the workers to stop."""
        return self.publish(None)

    def tail(self) -> Program:
        """Keeps CTA 0 alive until every other CTA's releases have landed. The role ends with this."""
        for _ in range(self.queue.stages):
            yield Wait(self.cta[self.queue.empty][self.state.slot], self.state.phase ^ 1)
            self.state.advance()

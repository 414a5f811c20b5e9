"""How long data takes between an SM and memory: its turn at the SM's port, the shared queues, and the latency."""

from collections.abc import Callable, Sequence

from tilesim.machine.copies import Load, Store
from tilesim.machine.op import Job
from tilesim.machine.state import GlobalBuffer
from tilesim.timing.cache import Cache, Pass
from tilesim.timing.costs import Costs
from tilesim.timing.events import Events
from tilesim.timing.memory import Traffic
from tilesim.timing.recorder import Recorder
from tilesim.timing.sms import Sm

Batch = list[tuple[Sequence[Job], Load]]


class _LoadCycles(dict[tuple[int, int], float]):
    """`Costs.load_cycles`, remembered."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs

    def __missing__(self, key: tuple[int, int]) -> float:
        return self.setdefault(key, self.costs.load_cycles(*key))


class Transfers:
    def __init__(
        self,
        events: Events,
        costs: Costs,
        cache: Cache,
        finish: Callable[[Sequence[Job]], None],
        recorder: Recorder | None,
    ) -> None:
        self.events, self.costs, self.gpu, self.cache, self.memory = events, costs, costs.gpu, cache, cache.memory
        self.finish, self.recorder = finish, recorder
        self.batch: Batch = []  # the driver flushes it when the role stops running
        self.has_loaded = False
        self.written: set[GlobalBuffer] = set()  # of the workspace
        self._load_cycles = _LoadCycles(costs)

    def load(self, jobs: Sequence[Job], op: Load) -> None:
        """Loads that a role issues back to back for one barrier travel together, which saves most of their events."""
        if self.batch and self.batch[0][1].barrier is not op.barrier:
            self.flush()
        self.batch.append((jobs, op))

    def flush(self) -> None:
        """An SM's TMA unit takes batches in order. Each joins the shared queue when its turn comes."""
        batch, self.batch, self.has_loaded = self.batch, [], True
        times, now = batch[0][0][0].role.note, self.events.now
        sm = times.sm
        lag = self.gpu.barrier_cycles if times.woken_at == now else 0.0
        if sm.load_free > now + lag:
            self.events.at(sm.load_free, self._fetch_queued, (batch, now))
            sm.load_free += sum(self._load_cycles[op.buffer.nbytes, len(jobs)] for jobs, op in batch)
        else:
            sm.load_free = now + lag + self._fetch(batch, now, lag)

    def _fetch_queued(self, queued: tuple[Batch, float]) -> None:
        self._fetch(*queued, 0.0)

    def _fetch(self, batch: Batch, issued_at: float, lag: float) -> float:
        """Sends a batch on its way, and gives the time for which it holds the TMA unit."""
        role, now = batch[0][0][0].role, self.events.now
        passes: dict[str, Pass] = role.note.passes
        l2 = dram = distinct = transfer = unqueued = beyond_queue = 0.0
        landing: list[Job] = []
        for jobs, op in batch:
            operand, group, idx, k = op.block
            reader, nbytes = passes.get(operand), op.buffer.nbytes
            if reader is None or reader.next_k != k or reader.idx != idx or reader.group != group:
                half = role.cta.rank & 1 if op.pair and operand == "B" else 0
                reader = passes[operand] = self.cache.begin_pass(now, operand, group, idx, k, (op.buffer.part, half))
            own_l2, own_dram, own_distinct = reader.read(1, nbytes)
            l2, dram, distinct = l2 + own_l2, dram + own_dram, distinct + own_distinct
            if (end := transfer + reader.latency) > beyond_queue:
                beyond_queue = end
            transfer += self._load_cycles[nbytes, len(jobs)]
            if (end := transfer + reader.latency) > unqueued:
                unqueued = end
            landing += jobs
        queued = self.memory.request(now, l2, dram, distinct) + beyond_queue
        landed_at = now + lag + (queued if queued > unqueued else unqueued)
        self.events.at(landed_at, self.finish, landing)
        if self.recorder:
            for jobs, op in batch:
                self.recorder.loaded(jobs, op, issued_at + lag, landed_at)
        return transfer

    def store(self, jobs: Sequence[Job], op: Store) -> None:
        role = jobs[0].role
        times = role.note
        times.stores_done_at = max(
            times.stores_done_at, self.store_subtile(times.sm, self.cache.store(op.tile, op.parts))
        )
        role.cta.cluster.note.worked_until = times.stores_done_at
        self.events.at(times.stores_done_at, self.finish, jobs)
        if self.recorder:
            self.recorder.stored(times.sm, op, times.stores_done_at)

    def store_subtile(self, sm: Sm, traffic: Traffic) -> float:
        """Gives the time at which the subtile has left the SM. The kernel lasts until it has arrived."""
        sent = self._send(sm, traffic.distinct, self.memory.request(self.events.now, *traffic))
        if (arrived := sent + self.gpu.load_latency_cycles) > sm.written_at:
            sm.written_at = arrived
        return sent

    def workspace(self, sm: Sm, buffer: GlobalBuffer, is_read: bool) -> float:
        """Gives the time at which a read or write of global workspace ends. Only a buffer's first write may miss."""
        now, nbytes = self.events.now, buffer.nbytes
        if is_read:
            wait = self.memory.request(now, nbytes)
            return now + max(wait, nbytes / self.gpu.intake_bytes_per_cycle) + self.gpu.load_latency_cycles
        fresh = 0 if buffer in self.written else nbytes
        self.written.add(buffer)
        dram = fresh * self.cache.first_miss["C"]
        return self._send(sm, nbytes, self.memory.request(now, nbytes * self.gpu.l2_write_cost, dram, fresh))

    def _send(self, sm: Sm, nbytes: float, wait: float) -> float:
        now = self.events.now
        sent = sm.store_free = (sm.store_free if sm.store_free > now else now) + nbytes / self.gpu.store_bytes_per_cycle
        return sent if sent > now + wait else now + wait

"""How long data takes between an SM and memory: its turn at the SM's port, the shared queues, and the latency."""

from collections.abc import Callable, Sequence

from tilesim.machine.copies import Load, Store
from tilesim.machine.op import Job
from tilesim.timing.cache import Cache, Pass
from tilesim.timing.costs import Costs
from tilesim.timing.events import Events
from tilesim.timing.recorder import Recorder
from tilesim.timing.sms import Sm
from tilesim.work.tiles import Tile


class Transfers:
    def __init__(
        self,
        events: Events,
        costs: Costs,
        cache: Cache,
        finish_all: Callable[[Sequence[Job]], None],
        recorder: Recorder | None,
    ) -> None:
        self.events, self.costs, self.gpu, self.cache, self.memory = events, costs, costs.gpu, cache, cache.memory
        self.finish_all, self.recorder = finish_all, recorder
        self.num_loads = 0
        self._load_cycles: dict[tuple[int, int], float] = {}

    def load(self, jobs: Sequence[Job], op: Load) -> None:
        """An SM's TMA unit works through its loads in order. Each joins the shared queue when its turn comes."""
        self.num_loads += 1
        sm, now, key = jobs[0].role.note.sm, self.events.now, (op.buffer.nbytes, len(jobs))
        cycles = self._load_cycles.get(key)
        if cycles is None:
            cycles = self._load_cycles[key] = self.costs.load_cycles(*key)
        if sm.load_free > now:
            self.events.at(sm.load_free, self._fetch, (jobs, op, cycles, now))
            sm.load_free += cycles
        else:
            sm.load_free = now + cycles
            self._fetch((jobs, op, cycles, now))

    def _fetch(self, load: tuple[Sequence[Job], Load, float, float]) -> None:
        jobs, op, cycles, issued_at = load
        role, now = jobs[0].role, self.events.now
        operand, group, idx, k = op.block
        last: tuple[Pass, int, int, int] | None = role.note.passes.get(operand)
        if last and last[3] == k - 1 and last[2] == idx and last[1] == group:
            reader = last[0]
        else:
            half = role.cta.rank & 1 if op.pair and operand == "B" else 0
            reader = self.cache.begin_pass(now, operand, group, idx, k, (op.buffer.part, half))
        role.note.passes[operand] = reader, group, idx, k
        wait = self.memory.request(now, *reader.read(k, k + 1, op.buffer.nbytes))
        landed = now + (wait if wait > cycles else cycles) + self.costs.load_latency(reader.missing)
        self.events.at(landed, self.finish_all, jobs)
        if self.recorder:
            self.recorder.loaded(jobs, op, issued_at, landed)

    def store(self, jobs: Sequence[Job], op: Store) -> None:
        role = jobs[0].role
        times = role.note
        times.stores_done_at = max(times.stores_done_at, self.store_subtile(times.sm, op.tile, op.parts))
        role.cta.cluster.note.worked_until = times.stores_done_at
        self.events.at(times.stores_done_at, self.finish_all, jobs)
        if self.recorder:
            self.recorder.stored(times.sm, op, times.stores_done_at)

    def store_subtile(self, sm: Sm, tile: Tile, parts: int) -> float:
        """Gives the time at which the subtile has left the SM. The kernel lasts until it has arrived."""
        traffic = self.cache.store(tile, parts)
        sent = self._send(sm, traffic.distinct, self.memory.request(self.events.now, *traffic))
        sm.written_at = max(sm.written_at, sent + self.gpu.load_latency_cycles)
        return sent

    def workspace(self, sm: Sm, nbytes: int, is_read: bool) -> float:
        """Gives the time at which a read or write of global workspace ends. Workspace stays in L2."""
        now = self.events.now
        wait = self.memory.request(now, nbytes, 0, 0 if is_read else nbytes)
        if is_read:
            return now + max(wait, nbytes / self.gpu.intake_bytes_per_cycle) + self.gpu.load_latency_cycles
        return self._send(sm, nbytes, wait)

    def _send(self, sm: Sm, nbytes: float, wait: float) -> float:
        sm.store_free = max(sm.store_free, self.events.now) + nbytes / self.gpu.store_bytes_per_cycle
        return max(sm.store_free, self.events.now + wait)

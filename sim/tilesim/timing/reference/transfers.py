"""How long data takes between an SM and memory: its turn at the SM's port, the shared queues, and the latency."""

from collections.abc import Iterable, Sequence

from tilesim.machine.boxes import Box, BoxCopy, BoxLoad, BoxStore, Fetch
from tilesim.machine.copies import Load, Store
from tilesim.machine.launch import Rows
from tilesim.machine.state import Job
from tilesim.timing.costs import L1_HIT_CYCLES, LINE_BYTES
from tilesim.timing.recorder import Recorder
from tilesim.timing.reference.cache import Cache, Reading
from tilesim.timing.reference.events import Events
from tilesim.timing.reference.memory import Traffic
from tilesim.timing.reference.sms import RoleState
from tilesim.work.tiles import Tile

Batch = list[tuple[Sequence[Job], Load | BoxLoad, float]]  # with each load's cycles at the port


class Transfers:
    def __init__(self, events: Events, cache: Cache, recorder: Recorder | None) -> None:
        self.events, self.clock, self.cache, self.recorder = events, events.clock, cache, recorder
        self.batch: Batch = []  # the engine flushes it when the role stops running
        self._loader: RoleState

    def load(self, state: RoleState, jobs: Sequence[Job], op: Load | BoxLoad) -> None:
        """Loads that a role issues back to back for one barrier travel together, which saves most of their events.
        Copies have no barrier, and do so until one goes to the same ring as the first.

        A design's CTAs each multicast a slice, and take in their peers' too. A compiled kernel's one sends the whole.
        """
        first = self.batch[0][1] if self.batch else None
        if first and (first.barrier != op.barrier or (not op.barrier and first.buffer.shared is op.buffer.shared)):
            self.flush()
        if isinstance(op, Load):
            port = self._port_cycles(state, op.buffer.nbytes, state.cluster.grid.launch.rows[op.block[0]], len(jobs))
        else:  # TMA fills in what is out of bounds, and masked threads do nothing
            port = self._port_cycles(state, op.nbytes if op.rows.by_tma else op.box.nbytes, op.rows, 1)
        self._loader = state
        self.batch.append((jobs, op, port))

    def _port_cycles(self, state: RoleState, nbytes: int, rows: Rows, receivers: int) -> float:
        cycles = state.sm.costs.load(nbytes, rows, receivers)
        return cycles if rows.by_tma else cycles * (1 + self.cache.memory.stall)

    def flush(self) -> None:
        """An SM's port takes batches in order. Each joins the shared queue when its turn comes."""
        batch, self.batch, state, now = self.batch, [], self._loader, self.clock.now
        sm, lag, ports = state.sm, state.gpu.barrier_cycles if state.woken_at == now else 0.0, 0.0
        for _, _, port in batch:
            ports += port
        if sm.load_free > now + lag:
            self.events.at(sm.load_free, lambda _: self._dispatch(state, batch, now, 0.0))
            sm.load_free += ports
        else:
            sm.load_free = now + lag + ports
            self._dispatch(state, batch, now, lag)

    def _dispatch(self, state: RoleState, batch: Batch, issued_at: float, lag: float) -> None:
        landed_at = self.clock.now + lag
        if any(not isinstance(op, BoxCopy) or op.box.nbytes for _, op, _ in batch):  # masked copies go nowhere
            landed_at += self._latency((self._read(state, op), port, len(jobs)) for jobs, op, port in batch)
        if isinstance(batch[0][1], BoxCopy):
            landed_at = state.copies_done_at = max(landed_at, state.copies_done_at)
        landing = [job for jobs, _, _ in batch for job in jobs]
        self.events.at(landed_at, state.finish, landing)
        if self.recorder:
            for job in landing:
                self.recorder.used(job.op, state.cluster.sms[job.cta.rank].idx, issued_at + lag, landed_at)

    def _read(self, state: RoleState, op: Load | BoxLoad) -> Reading:
        now, costs = self.clock.now, state.cluster.grid.costs
        if isinstance(op, BoxLoad):
            return self.cache.read_box(now, state.gpu, costs, op.box)
        operand, group, idx, k = op.block
        reader = state.passes.get(operand)
        if reader is None or reader.next_k != k or reader.panel != (group, idx):
            half = state.rank & 1 if op.pair and operand == "B" else 0
            piece = op.buffer.part, half
            reader = state.passes[operand] = self.cache.begin_panel(now, state.gpu, costs, op.block, piece)
        return self.cache.read(reader, op.buffer.nbytes)

    def _latency(self, loads: Iterable[tuple[Reading, float, int]]) -> float:
        """Until the last of these loads has landed. Each comes with its cycles at the port, and its receivers."""
        l2 = dram = distinct = transfer = unqueued = beyond_queue = 0.0
        for (own_l2, own_dram, own_distinct, latency), port, receivers in loads:
            own_l2 *= 1 + self.cache.gpu.l2_multicast_cost * (receivers - 1)
            l2, dram, distinct = l2 + own_l2, dram + own_dram, distinct + own_distinct
            beyond_queue = max(beyond_queue, transfer + latency)
            transfer += port
            unqueued = max(unqueued, transfer + latency)
        return max(unqueued, self.cache.memory.request(self.clock.now, l2, dram, distinct) + beyond_queue)

    def after_copies(self, state: RoleState, jobs: Sequence[Job]) -> None:
        if self.batch:
            self.flush()
        begins = max(self.clock.now, state.sm.load_free)  # by when the copies before it are on their way

        def follow(_: None) -> None:
            state.copies_done_at = max(begins, state.copies_done_at)
            self.events.at(state.copies_done_at, state.finish, jobs)

        self.events.at(begins, follow)

    def fetch(self, state: RoleState, op: Fetch) -> float:
        """When loads into registers have arrived. A small one that the SM has made before hits L1."""
        now, sm, gpu, costs = self.clock.now, state.sm, state.gpu, state.cluster.grid.costs
        far = [
            (box, self._port_cycles(state, box.nbytes, rows, 1))
            for box, rows in zip(op.boxes, op.rows, strict=True)
            if box.nbytes > LINE_BYTES or (box.nbytes and box[:2] not in sm.in_l1)
        ]
        if not far:
            return now + L1_HIT_CYCLES
        sm.in_l1.update(box[:2] for box, _ in far if box.nbytes <= LINE_BYTES)
        ports = 0.0
        for _, port in far:
            ports += port
        wait = max(0.0, sm.load_free - now) if sum(box.nbytes for box, _ in far) > LINE_BYTES else 0.0
        sm.load_free = max(sm.load_free, now) + ports
        latency = self._latency((self.cache.read_box(now, gpu, costs, box), port, 1) for box, port in far)
        return now + max(latency, wait + ports + gpu.load_latency_cycles)

    def store(self, state: RoleState, jobs: Sequence[Job], op: Store | BoxStore) -> None:
        if isinstance(op, Store):
            sent = self.send_subtile(state, op.tile, op.parts)
        else:
            sent = self.send_box(state, op.box, op.reduces)
        self.finish_store(state, jobs, sent)

    def finish_store(self, state: RoleState, jobs: Sequence[Job], sent: float) -> None:
        """A role's stores free their buffers in order."""
        done = state.cluster.worked_until = state.stores_done_at = max(state.stores_done_at, sent)
        state.stores_sent_at.append(done)
        self.events.at(done, state.finish, jobs)
        if self.recorder:
            self.recorder.used(jobs[0].op, state.sm.idx, self.clock.now, done)

    def send_subtile(self, state: RoleState, tile: Tile, parts: int) -> float:
        costs = state.cluster.grid.costs
        assert costs.launch.tiles
        nbytes = costs.launch.tiles.stored_bytes(tile) / parts
        return self._send(state, self.cache.write(nbytes, costs.first_miss["C"], costs.accumulates))

    def send_box(self, state: RoleState, box: Box, reduces: bool) -> float:
        if not box.nbytes:
            return self.clock.now
        return self._send(state, self.cache.write_box(state.cluster.grid.costs, box, reduces))

    def _send(self, state: RoleState, traffic: Traffic) -> float:
        """Gives the time at which it has left the SM. The kernel lasts until it has arrived."""
        now, sm = self.clock.now, state.sm
        sent = sm.send(now, traffic.distinct, self.cache.memory.request(now, *traffic))
        sm.written_at = max(sm.written_at, sent + state.gpu.load_latency_cycles)
        return sent

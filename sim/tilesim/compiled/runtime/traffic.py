"""The time of a compiled kernel's loads and stores: the designs' ports and queues, with L2 hits from real addresses."""

from collections.abc import Hashable, Sequence
from typing import Any

from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.transfers import CopyArrive, Inbound
from tilesim.gpus import Gpu
from tilesim.machine.op import Job
from tilesim.results.timeline import TrackSpan
from tilesim.timing.cache import miss_rate
from tilesim.timing.costs import load_cycles, load_latency, slowed_share
from tilesim.timing.driver import TimingDriver
from tilesim.timing.memory import Memory, Traffic
from tilesim.timing.sms import Sm
from tilesim.timing.transfers import Transfers

LINE_BYTES = 128
L1_HIT_CYCLES = 33  # about as long as a load from shared memory, which is the same SRAM


class BoxCache:
    """What hits L2, by the reuse distance of each box that is loaded. Distances are counted as `timing.cache` does."""

    def __init__(self, gpu: Gpu, memory: Memory, first_miss: float) -> None:
        self.gpu, self.memory, self.first_miss = gpu, memory, first_miss
        self.boxes: dict[Hashable, list[float]] = {}  # distinct bytes at its last use; when it last missed; how slowly
        self.loaded_bytes = self.missed_bytes = 0.0
        self._hit_bytes, self._hit_latency = gpu.l2_hit_mb * 1e6, load_latency(gpu, 0)
        self._in_flight_cycles = 2 * load_latency(gpu, 1)

    def read(self, now: float, footprint: Footprint) -> tuple[float, float, float]:
        """Its bytes through DRAM, its bytes that push others out of L2, and its latency."""
        nbytes, touched, box = footprint.nbytes, self.memory.distinct_bytes, self.boxes.get(footprint.key)
        if not nbytes:
            return 0.0, 0.0, self._hit_latency
        self.loaded_bytes += nbytes
        if box is None:
            box = self.boxes[footprint.key] = [touched, -self._in_flight_cycles, 0.0]
            miss, weight = self.first_miss, 1.0
        else:
            distance, box[0] = touched - box[0], touched
            weight = distance / self._hit_bytes
            miss, weight = (miss_rate(self.gpu, distance), 1.0) if weight > 1 else (0.0, weight)
        if miss:
            self.missed_bytes += miss * nbytes
            box[1], box[2] = now, load_latency(self.gpu, slowed_share(miss))
        # Close behind a reader that missed, it waits for the same lines.
        return miss * nbytes, weight * nbytes, box[2] if now - box[1] < self._in_flight_cycles else self._hit_latency

    def write(self, footprint: Footprint, reduces: bool) -> Traffic:
        nbytes, touched = footprint.nbytes, self.memory.distinct_bytes
        box = self.boxes.get(footprint.key)
        miss = self.first_miss if box is None else miss_rate(self.gpu, touched - box[0])
        self.boxes[footprint.key] = [touched, -self._in_flight_cycles, 0.0]
        moved = 2 * nbytes if reduces else nbytes
        return Traffic(moved + nbytes * (self.gpu.l2_write_cost - 1), moved * miss, nbytes)


class BoxTransfers(Transfers):
    """Copies that a role issues without blocking in between travel together, as a design's do."""

    def __init__(self, driver: TimingDriver, first_miss: float) -> None:
        super().__init__(driver.events, driver.costs, driver.cache, driver.machine.finish, driver.recorder)
        self.boxes = BoxCache(driver.gpu, driver.memory, first_miss)
        self.timeline = driver.recorder.timeline if driver.recorder else None
        self._port_cycles: dict[tuple[int, int], float] = {}
        self._copies_done_at: dict[object, float] = {}
        self._in_l1: set[tuple[int, Hashable]] = set()

    def port_cycles(self, nbytes: int, row_bytes: int) -> float:
        """One CTA multicasts a whole box, so unlike a design's it has no peers' slices to take in as well."""
        key = nbytes, row_bytes
        if (cycles := self._port_cycles.get(key)) is None:
            cycles = self._port_cycles[key] = float(load_cycles(self.gpu, *key, 1))
        return cycles

    def flush(self) -> None:
        batch: Any = self.batch
        self.batch = []
        sm, now = batch[0][0][0].role.note.sm, self.events.now
        ports = [self.port_cycles(op.nbytes, op.row_bytes) for _, op in batch]
        begins = sm.load_free if sm.load_free > now else now
        sm.load_free = begins + sum(ports)
        if begins > now:
            self.events.at(begins, self._send_for, (batch, ports, now))
        else:
            self._send_for((batch, ports, now))

    def _send_for(self, queued: tuple[list[tuple[Sequence[Job], Inbound]], list[float], float]) -> None:
        batch, ports, issued_at = queued
        landed_at = self._arrival([op.footprint for _, op in batch], ports)
        landing = [job for jobs, _ in batch for job in jobs]
        if landing[0].op.lane:
            landed_at = self._in_order(landing[0], landed_at)
        self.events.at(landed_at, self.finish, landing)
        if self.timeline and self.timeline.zoom_sm is not None:
            for jobs, op in batch:
                for job in jobs:
                    sm = job.cta.cluster.note.sms[job.cta.rank]
                    self.record(sm, op.view, "load", issued_at, landed_at, op.footprint.describe())

    def _arrival(self, footprints: list[Footprint], ports: list[float]) -> float:
        now, read = self.events.now, self.boxes.read
        l2 = dram = distinct = transfer = unqueued = beyond_queue = 0.0
        for footprint, port in zip(footprints, ports, strict=True):
            own_dram, own_distinct, latency = read(now, footprint)
            l2, dram, distinct = l2 + footprint.nbytes, dram + own_dram, distinct + own_distinct
            if transfer + latency > beyond_queue:
                beyond_queue = transfer + latency
            transfer += port
            if transfer + latency > unqueued:
                unqueued = transfer + latency
        queued = self.memory.request(now, l2, dram, distinct) + beyond_queue
        return now + (queued if queued > unqueued else unqueued)

    def _in_order(self, job: Job, when: float) -> float:
        when = self._copies_done_at[job.role] = max(when, self._copies_done_at.get(job.role, 0.0))
        return when

    def after_copies(self, jobs: Sequence[Job], _: CopyArrive) -> None:
        if self.batch:
            self.flush()
        begins = max(self.events.now, jobs[0].role.note.sm.load_free)  # by when the copies before it are on their way
        self.events.at(begins, lambda _: self.events.at(self._in_order(jobs[0], begins), self.finish, jobs))

    def fetch(self, sm: Sm, footprints: list[Footprint]) -> float:
        """When loads into registers have arrived. A small one that the SM has made before hits L1."""
        now = self.events.now
        far = [f for f in footprints if f.nbytes > LINE_BYTES or (f.nbytes and (sm.idx, f.key) not in self._in_l1)]
        self._in_l1.update((sm.idx, footprint.key) for footprint in far if footprint.nbytes <= LINE_BYTES)
        if not far:
            return now + L1_HIT_CYCLES
        ports = [footprint.nbytes / self.gpu.intake_bytes_per_cycle for footprint in far]
        wait = max(0.0, sm.load_free - now) if sum(footprint.nbytes for footprint in far) > LINE_BYTES else 0.0
        sm.load_free = max(sm.load_free, now) + sum(ports)
        return max(self._arrival(far, ports), now + wait + sum(ports) + load_latency(self.gpu, 0))

    def send(self, sm: Sm, footprint: Footprint, reduces: bool) -> float:
        """When a store has left the SM."""
        return self.store_subtile(sm, self.boxes.write(footprint, reduces)) if footprint.nbytes else self.events.now

    def record(self, sm: Sm, view: object, kind: str, begin: float, end: float, label: str) -> None:
        if self.timeline and sm.idx == self.timeline.zoom_sm:
            track = str(view) if str(view).endswith("]") else f"{view}[0]"
            self.timeline.tracks.append(TrackSpan(sm.idx, track, kind, begin, end, label))

"""The timing driver, with the ops that move real data added to it."""

from collections.abc import Sequence
from typing import Any

from tilesim.compiled.runtime import local, tensor, tma, transfers
from tilesim.compiled.runtime.barriers import RemoteArrive
from tilesim.compiled.runtime.traffic import BoxTransfers
from tilesim.compiled.runtime.views import View
from tilesim.designs.kernel import Kernel
from tilesim.machine.diagnosis import diagnose_endless
from tilesim.machine.launch import Launch
from tilesim.machine.op import Actor, Job, Op
from tilesim.machine.state import Role
from tilesim.results.timeline import Timeline
from tilesim.timing.costs import mma_costs
from tilesim.timing.driver import TimingDriver
from tilesim.timing.sms import Mainloop

# mma.sync reaches about 63% of Hopper's 4096 bf16 flops a cycle, and is taken to be no faster on Blackwell.
MMA_SYNC_FLOPS_PER_CYCLE = 0.63 * 4096
FMA_FLOPS_PER_CYCLE = 256
# How often roles may resume with nothing new loaded or stored, and how many times that if they wait for the clock.
PATIENCE, PATIENCE_PER_CTA, CLOCK_PATIENCE = 20_000, 2_000, 50
_OPERANDS = (tma.TmaLoad, transfers.Copy, transfers.CopyArrive, tensor.Wgmma)


class KernelDriver(TimingDriver):
    """`kernel` stands in for a design: it has the launch's conditions and resources, and no roles.

    `flops` counts useful work, and `bf16_flops` the same by how long it keeps a tensor core busy.
    """

    def __init__(
        self,
        kernel: Kernel,
        launch: Launch,
        dots: Sequence[tensor.Dot],
        clock_mhz: float,
        first_miss: float,
        timeline: Timeline | None,
    ) -> None:
        super().__init__(kernel, launch, clock_mhz, timeline)
        self.transfers = self.traffic = BoxTransfers(self, first_miss)
        self.dot_costs = {dot: self._costs_of(dot) for dot in dots}
        self.flops = self.bf16_flops = 0.0
        self.tiles = 0
        self._drain_free = [0.0] * len(self.sms)
        self._multicast_done_at: dict[Role, float] = {}
        self._seen: tuple[int, ...] = ()
        self._deadline, self._progressed_at, self._reads_clock = 0, 0, False
        self.starts = {
            **self.starts,
            tma.TmaLoad: self.traffic.load,
            transfers.Copy: self.traffic.load,
            transfers.CopyArrive: self.traffic.after_copies,
            tma.TmaStore: self._store,
            tensor.Wgmma: self._multiply,
            tensor.Tcgen05: self._multiply,
            tensor.TmemCopy: self._copy_to_tmem,
            tensor.CountedCommit: self._commit_in_order,
            RemoteArrive: self._send,
            local.AsyncStore: self._send,
        }

    def read_register(self, role: Role, name: str) -> int:
        if name.endswith("smid"):
            return int(role.note.sm.idx) if name == "smid" else len(self.sms)
        self._reads_clock = True
        if name.startswith("clock"):
            return int(self.events.now)
        nanoseconds = int(1000 * (self.costs.launch_us + self.events.now / self.clock_mhz))
        return nanoseconds >> 32 if name.endswith("hi") else nanoseconds

    def _costs_of(self, dot: tensor.Dot) -> tuple[float, float]:
        """How long it holds the tensor core, and how much later it is seen complete."""
        flops = 2 * dot.m * dot.n * dot.k
        if dot.unit == "fma":
            return flops / FMA_FLOPS_PER_CYCLE, 0.0
        if dot.unit == "mma.sync":
            return flops * dot.itemsize / 2 / MMA_SYNC_FLOPS_PER_CYCLE, 0.0
        cycles, latency = mma_costs(self.gpu, dot.m, dot.n, dot.k * dot.itemsize, dot.pair)
        return float(cycles), float(latency)

    def wake(self, role: Role, by: Actor) -> None:
        if by.__class__ is Job and by.op.__class__ in _OPERANDS:
            self.events.ready.append(role)
        elif by.__class__ is Job and by.op.__class__ in (tma.TmaStore, tensor.CountedCommit):
            role.note.waits["epilogue"] = self.events.now
            self.events.ready.append(role)
        else:
            super().wake(role, by)

    def hold(self, role: Role, op: Op) -> None:
        now, times, cause = self.events.now, role.note, "epilogue"
        sm, cluster_state = times.sm, role.cta.cluster.note
        if isinstance(op, local.Drain):  # partitions that drain at once share the SM's rate
            times.drains = True
            until = max(now, self._drain_free[sm.idx]) + op.elements / self.gpu.drain_elements_per_cycle
            self._drain_free[sm.idx] = until
        elif isinstance(op, transfers.Put):
            until = self.traffic.send(sm, op.footprint, op.reduces)
        elif isinstance(op, transfers.Fetch):
            until = self.traffic.fetch(sm, op.footprints)
            cause = "loads" if any(footprint.shape for footprint in op.footprints) else "scheduler"
            if not self.dot_costs:
                sm.charge(cluster_state.started_at, "launch")
                sm.charge(until, cause)
        elif isinstance(op, tensor.WarpDot):
            return self.events.at(self._occupy(role, op), self.events.ready.append, role)
        elif isinstance(op, local.Hop):
            until = now + self.gpu.remote_cycles
        else:
            return super().hold(role, op)
        times.waits[cause] = until
        if cause == "epilogue":
            cluster_state.worked_until = max(cluster_state.worked_until, until)
        return self.events.at(until, self.events.ready.append, role)

    def _occupy(self, role: Role, op: tensor.Multiply | tensor.WarpDot) -> float:
        """Gives the tensor cores a multiply, and says when it is seen complete."""
        dot, times, now = op.dot, role.note, self.events.now
        if op.begins_tile or not times.mainloops:
            label: Any = f"{role.name} of {role.cta}"
            cluster_state = role.cta.cluster.note
            cluster_state.worked_until = max(cluster_state.worked_until, 0.0)
            sms = [cluster_state.sms[role.cta.rank ^ bit] for bit in range(1 + dot.pair)]
            times.mainloops = [(sm, Mainloop(label, True, cluster_state, times.waits)) for sm in sms]
            self.tiles += len(sms)
        (cycles, latency), done = self.dot_costs[dot], 0.0
        for sm, mainloop in times.mainloops:
            end = sm.multiply(mainloop, now, cycles)
            if end > done:
                done = end
            if self.recorder and isinstance(op, tensor.Multiply):
                for view in (op.a, op.b):
                    if isinstance(view, View):
                        self.traffic.record(sm, view, "mma", end - cycles, end, "MMA")
        flops = 2 * dot.m * dot.n * dot.k * len(times.mainloops) * op.useful
        self.flops += flops
        self.bf16_flops += flops * dot.itemsize / 2
        return done + latency

    def _multiply(self, jobs: Sequence[Job], op: tensor.Multiply) -> None:
        self._finish_in_order(jobs, self._occupy(jobs[0].role, op))

    def _copy_to_tmem(self, jobs: Sequence[Job], op: tensor.TmemCopy) -> None:
        begins = max(self.events.now, jobs[0].role.note.sm.tensor_free)
        self._finish_in_order(jobs, begins + op.source.nbytes / self.gpu.smem_bytes_per_cycle)

    def _finish_in_order(self, jobs: Sequence[Job], done: float) -> None:
        times = jobs[0].role.note
        if done > times.mmas_done_at:
            times.mmas_done_at = done
        self.events.at(times.mmas_done_at, self.machine.finish, jobs)

    def _commit_in_order(self, jobs: Sequence[Job], op: tensor.CountedCommit) -> None:
        role, gpu = jobs[0].role, self.gpu
        done = max(role.note.mmas_done_at, self.events.now + gpu.barrier_cycles)
        if op.multicast:
            done = self._multicast_done_at[role] = done + gpu.remote_cycles
        self.events.at(max(done, self._multicast_done_at.get(role, 0.0)), self.machine.finish, jobs)

    def _store(self, jobs: Sequence[Job], op: tma.TmaStore) -> None:
        role = jobs[0].role
        times = role.note
        done = times.stores_done_at = max(
            times.stores_done_at, self.traffic.send(times.sm, op.footprint, bool(op.update))
        )
        role.cta.cluster.note.worked_until = max(role.cta.cluster.note.worked_until, done)
        self.events.at(done, self.machine.finish, jobs)
        if self.recorder:
            self.traffic.record(times.sm, op.view, "store", self.events.now, done, op.footprint.describe())

    def _require_progress(self) -> None:
        """The problem's size is unknown here, so patience grows with how long the kernel has been getting somewhere."""
        machine = self.machine
        seen = machine.stores, machine.clusters_launched, machine.steals, len(self.traffic.boxes.boxes)
        if seen != self._seen or self.dispatcher.will_release:
            self._seen, self._progressed_at = seen, machine.resumes
        ctas = len(machine.clusters) * self.kernel.cluster.size
        patience = (PATIENCE + ctas * PATIENCE_PER_CTA) * (CLOCK_PATIENCE if self._reads_clock else 1)
        if (fruitless := machine.resumes - self._progressed_at) > patience + 3 * self._progressed_at:
            raise diagnose_endless(machine.clusters.values(), fruitless)
        self._deadline = machine.resumes + PATIENCE_PER_CTA

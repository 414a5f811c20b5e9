"""The time of each frequent op, and who runs next."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tilesim.machine.boxes import BoxLoad, BoxStore, CopyArrive, Fetch, Put
from tilesim.machine.clc import TryCancel
from tilesim.machine.control import Compute
from tilesim.machine.copies import Load, Store, StoreDirect
from tilesim.machine.executor import Executor
from tilesim.machine.instructions import Issue
from tilesim.machine.launch import Launch, MmaShape
from tilesim.machine.op import AsyncOp, Op
from tilesim.machine.repeat import expanding
from tilesim.machine.state import Actor, Cluster, Cta, Job, Role
from tilesim.machine.tensor import Commit, Drain, Mma, Multiply, OrderedCommit, ReadAcc, TensorCopy, TensorOp, product
from tilesim.machine.workspace import FullStoreWait, StoreWorkspace
from tilesim.results.timeline import Timeline
from tilesim.timing.dispatch import Grid
from tilesim.timing.driver import WATCH_RESUMES, Account, TimingDriver, Totals
from tilesim.timing.reference.cache import Cache
from tilesim.timing.reference.events import Events
from tilesim.timing.reference.memory import Memory
from tilesim.timing.reference.sms import ClusterState, Mainloop, RoleState, Sm
from tilesim.timing.reference.transfers import Transfers
from tilesim.work.options import Options

_OPERANDS = (Load, BoxLoad, CopyArrive, TensorOp)  # their latency includes the waiter's, and is no cause of its own
_RESULTS = (Commit, OrderedCommit, Store, BoxStore, StoreWorkspace)


class Reference(TimingDriver):
    name = "simpy"

    def __init__(self, launches: Sequence[Launch], options: Options, clock_mhz: float, timeline: Timeline | None):
        super().__init__(launches, options, clock_mhz, timeline)
        self.now = 0.0
        self.events = Events(self, self._run_ready)
        self.memory = Memory(self.gpu, clock_mhz)
        self.cache = Cache(self.gpu, self.memory, self.grids[0].costs.dirty_bytes)
        self.transfers = Transfers(self.events, self.cache, self.recorder)
        self.sms = [Sm(idx, costs, self.memory, timeline) for idx, costs in enumerate(self.sm_costs)]
        self.clusters: dict[Cluster, ClusterState] = {}
        self.roles: dict[Role, RoleState] = {}
        self.resumes = self.mainloops = 0
        self.flops = self.bf16_flops = 0.0

    def executor(self, launch: Launch) -> Executor:
        return Executor(launch, self, expands=False)

    def run_events(self) -> None:
        self.events.run()

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None:
        self.events.at(when, action, argument)

    def admit(self, cluster: Cluster, grid: Grid, sms: Sequence[int], starts_at: float) -> None:
        state = self.clusters[cluster] = ClusterState(grid, [self.sms[sm] for sm in sms], starts_at)
        roles = [role for cta in cluster.ctas for role in cta.roles]
        for role in roles:
            role.send = expanding(role)
            self.roles[role] = RoleState(state, role.cta.rank)
        self.events.at(starts_at, self.events.ready.extend, roles)

    def pause(self, role: Role, until: float, cause: str) -> None:
        state = self.roles[role]
        state.waits[cause] = until
        if cause == "epilogue":
            state.cluster.worked_until = until
        self.events.at(until, self.events.ready.append, role)

    def wake(self, role: Role, by: Actor) -> None:
        state, now, ready = self.roles[role], self.now, self.events.ready
        if isinstance(by, Job):
            if not isinstance(by.op, _OPERANDS):
                state.waits[
                    "epilogue" if isinstance(by.op, _RESULTS) or self.roles[by.role].drains else "scheduler"
                ] = now
            ready.append(role)
        elif state.passes:  # a design's loader runs at once, to save an event in every k-step, and its loads land later
            state.woken_at = now
            ready.append(role)
        else:
            when = state.waits["epilogue" if self.roles[by].drains else "scheduler"] = now + state.gpu.barrier_cycles
            self.events.at(when, ready.append, role)

    def request(self, when: float, l2: float, dram: float, distinct: float) -> float:
        return self.memory.request(when, l2, dram, distinct)

    def share_dram(self, share: float) -> None:
        self.memory.request(self.now)
        self.memory.others = share

    def send(self, sm: int, nbytes: float, wait: float) -> float:
        return self.sms[sm].send(self.now, nbytes, wait)

    def charge(self, sm: int, until: float, cause: str) -> None:
        self.sms[sm].charge(until, cause)

    def skipped(self, role: Role, idx: int) -> None:
        self.roles[role].cluster.skipped_at = self.now
        super().skipped(role, idx)

    def vacate(self, cta: Cta) -> None:
        state = self.clusters[cta.cluster]
        state.sms[cta.rank].vacate(self.now, state)

    def forget(self, cluster: Cluster) -> None:
        del self.clusters[cluster]
        for role in (role for cta in cluster.ctas for role in cta.roles):
            del self.roles[role]

    def accounts(self) -> Sequence[Account]:
        return [Account(sm.busy, list(sm.idle.values()), sm.written_at) for sm in self.sms]

    def totals(self) -> Totals:
        memory, cache = self.memory, self.cache
        traffic = memory.l2_bytes, memory.dram_bytes, cache.loaded_bytes, cache.missed_bytes, memory.distinct_bytes
        return Totals(self.resumes, cache.num_boxes, self.mainloops, self.flops, self.bf16_flops, *traffic)

    def hold(self, role: Role, op: Op) -> None:
        state, now = self.roles[role], self.now
        sm, launch = state.sm, state.cluster.grid.launch
        if isinstance(op, Compute):
            self.pause(role, now + op.cycles, "scheduler")
        elif isinstance(op, Issue):
            until = sm.issue(now, op.instructions, state.cluster.grid.costs.roles_per_sm)
            self.pause(role, until, "epilogue" if op.is_epilogue else "loads")
        elif isinstance(op, ReadAcc):
            assert launch.mma
            state.drains = True
            self.pause(
                role, now + launch.mma.m * launch.mma.n / state.gpu.drain_elements_per_cycle / op.parts, "epilogue"
            )
        elif isinstance(op, Drain):  # partitions that drain at once share the SM's rate
            state.drains = True
            sm.drain_free = max(now, sm.drain_free) + op.elements / state.gpu.drain_elements_per_cycle
            self.pause(role, sm.drain_free, "epilogue")
        elif isinstance(op, StoreDirect):
            self.pause(role, self.transfers.send_subtile(state, op.tile, op.sum.parts), "epilogue")
        elif isinstance(op, Put):
            self.pause(role, self.transfers.send_box(state, op.box, op.reduces), "epilogue")
        elif isinstance(op, FullStoreWait):
            sent = state.stores_sent_at
            written_at = sent[-1 - op.pending] + state.gpu.load_latency_cycles if op.pending < len(sent) else now
            self.pause(role, max(now, written_at), "epilogue")
        elif isinstance(op, Fetch):
            until, cause = self.transfers.fetch(state, op), "loads" if op.is_tensor else "scheduler"
            if not launch.mma:
                sm.charge(state.cluster.started_at, "launch")
                sm.charge(until, cause)
            self.pause(role, until, cause)
        elif isinstance(op, Multiply):
            self.events.at(self._multiply(role, state, op), self.events.ready.append, role)
        else:
            super().hold(role, op)

    def start(self, jobs: Sequence[Job], op: AsyncOp) -> None:
        role = jobs[0].role
        state = self.roles[role]
        if isinstance(op, Load | BoxLoad):
            self.transfers.load(state, jobs, op)
        elif isinstance(op, TensorOp):
            state.mmas_done_at = max(state.mmas_done_at, self._tensor_op(role, state, op))
            self.events.at(state.mmas_done_at, state.finish, jobs)
        elif isinstance(op, Commit):
            is_local = len(jobs) == 1 and jobs[0].cta is role.cta
            done = max(state.mmas_done_at, self.now + state.gpu.barrier_cycles)
            self.events.at(done if is_local else done + state.gpu.remote_cycles, state.finish, jobs)
        elif isinstance(op, OrderedCommit):
            done = max(state.mmas_done_at, self.now + state.gpu.barrier_cycles)
            if op.is_multicast:
                state.multicast_done_at = done + state.gpu.remote_cycles
            self.events.at(max(done, state.multicast_done_at), state.finish, jobs)
        elif isinstance(op, Store | BoxStore):
            self.transfers.store(state, jobs, op)
        elif isinstance(op, StoreWorkspace):
            sm = state.sm
            sent = self.write_workspace(state.cluster.grid, sm.idx, op.target, op.buffer.parts[0].value, op.reduce)
            sm.written_at = max(sm.written_at, sent + state.gpu.load_latency_cycles)
            self.transfers.finish_store(state, jobs, sent)
        elif isinstance(op, CopyArrive):
            self.transfers.after_copies(state, jobs)
        elif isinstance(op, TryCancel):
            response, when = self.cancel(role)
            for job in jobs:
                job.value = response
            self.events.at(when, state.finish, jobs)
        else:
            super().start(jobs, op)

    def _run_ready(self, ready: deque[Role]) -> None:
        transfers = self.transfers
        while ready:
            role = ready.popleft()
            self.resumes += 1
            self.roles[role].cluster.grid.machine.resume(role)
            if transfers.batch:
                transfers.flush()
            if not self.resumes % WATCH_RESUMES:
                self.watch()

    def _tensor_op(self, role: Role, state: RoleState, op: TensorOp) -> float:
        """When it is seen complete."""
        if isinstance(op, Multiply):
            return self._multiply(role, state, op)
        if isinstance(op, TensorCopy):
            return max(self.now, state.sm.tensor_free) + op.nbytes / state.gpu.smem_bytes_per_cycle
        launch = state.cluster.grid.launch
        assert isinstance(op, Mma) and launch.mma and launch.tiles
        if not op.accumulate or not state.mainloops:
            ranks = _ranks(role.cta, op.pair)
            tiles = [product(op.a.at(rank).parts[0].value, op.b.parts[0].value).tile for rank in ranks]
            state.begin([Mainloop(rank, t, launch.tiles.is_real(t)) for rank, t in zip(ranks, tiles, strict=True)])
        return self._occupy(state, launch.mma, op)

    def _multiply(self, role: Role, state: RoleState, op: Multiply) -> float:
        shape, ranks = op.shape, _ranks(role.cta, op.pair)
        if op.begins_tile or not state.mainloops:
            state.begin([Mainloop(rank, role, True) for rank in ranks])
            self.mainloops += len(ranks)
        useful = op.useful(*(buffer and buffer.at(rank).value for rank in ranks for buffer in (op.a, op.b)))
        flops = 2 * shape.m * shape.n * shape.k * len(state.mainloops) * useful
        self.flops += flops
        self.bf16_flops += flops * shape.bits / 16
        return self._occupy(state, shape, op)

    def _occupy(self, state: RoleState, shape: MmaShape, op: Op) -> float:
        (cycles, latency), done = state.sm.costs.multiply(shape), 0.0
        for mainloop in state.mainloops:
            sm = state.cluster.sms[mainloop.rank]
            end = sm.multiply(mainloop, state, self.now, cycles)
            done = max(done, end)
            if self.recorder:
                self.recorder.used(op, sm.idx, end - cycles, end)
        return done + latency


def _ranks(cta: Cta, pair: bool) -> tuple[int, ...]:
    return (cta.rank, cta.rank ^ 1) if pair else (cta.rank,)

"""Decides when each step of the machine ends."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilesim.designs.kernel import Kernel
from tilesim.estimate.plan import summed_bytes
from tilesim.machine.accesses import Access, Read
from tilesim.machine.atomics import CounterOp
from tilesim.machine.barriers import Arrive, Expect
from tilesim.machine.clc import TryCancel, answer
from tilesim.machine.control import Compute
from tilesim.machine.copies import Load, Send, Store, StoreDirect
from tilesim.machine.diagnosis import diagnose_endless, live_roles
from tilesim.machine.launch import Launch
from tilesim.machine.machine import Machine
from tilesim.machine.op import Actor, Job, Op
from tilesim.machine.spans import LoadSpan, MmaSpan, RingShape, StoreSpan, TailSpan
from tilesim.machine.state import Buffer, Cta, GlobalBuffer, Role
from tilesim.machine.tensor import Commit, Mma, ReadAcc, product
from tilesim.machine.watchdog import watchdog
from tilesim.results.timeline import Timeline
from tilesim.timing.cache import Cache
from tilesim.timing.convoy import Convoy
from tilesim.timing.costs import Costs, RingCosts, at_clock
from tilesim.timing.dispatch import Dispatcher
from tilesim.timing.events import Events
from tilesim.timing.memory import Memory
from tilesim.timing.recorder import Recorder
from tilesim.timing.ring_solver import RingSolver
from tilesim.timing.sms import ClusterState, Mainloop, Sm
from tilesim.timing.store_solver import StoreSolver
from tilesim.timing.transfers import Transfers
from tilesim.work.tiles import Tile

MIN_PATIENCE = 200_000


class RoleTimes:
    """A role's note."""

    __slots__ = (
        "drains",
        "mainloops",
        "mmas_done_at",
        "passes",
        "sm",
        "store_solver",
        "stores_done_at",
        "waits",
        "woken_at",
    )

    def __init__(self, sm: Sm) -> None:
        self.sm = sm
        self.waits: dict[str, float] = {}  # for each cause of idle time, when the role last got past it
        self.drains = False  # whether it reads accumulators, so that waiting for it is waiting for the epilogue
        self.mmas_done_at = self.stores_done_at = 0.0
        self.woken_at = -1.0
        self.mainloops: list[tuple[Sm, Mainloop]] = []
        self.store_solver: StoreSolver | None = None
        self.passes: dict[str, Any] = {}


class TimingDriver:
    def __init__(self, kernel: Kernel, launch: Launch, clock_mhz: float, timeline: Timeline | None = None) -> None:
        gpu = self.gpu = at_clock(kernel.gpu, clock_mhz)
        self.kernel, self.clock_mhz = kernel, clock_mhz
        self.machine = Machine(launch, self)
        self.events = Events(self._run_ready)
        self.recorder = Recorder(timeline, self.events) if timeline else None
        self._resume = self._resume_recorded if self.recorder and self.recorder.follows_roles else self.machine.resume
        self.costs = Costs(kernel)
        self.memory = Memory(gpu, clock_mhz)
        self.cache = Cache(kernel, gpu, self.memory)
        self.transfers = Transfers(self.events, self.costs, self.cache, self.machine.finish, self.recorder)
        self.sms = [Sm(idx, self.memory, timeline) for idx in range(gpu.num_sms)]
        self.dispatcher = Dispatcher(kernel, self.events, self.sms, self.machine.queue, clock_mhz, self._launch)
        self.sms_are_shared = kernel.resources.occupancy > 1 and (
            launch.grid > len(self.dispatcher.seats) or kernel.options.busy_sms > 0
        )
        self.ring_costs: dict[RingShape, RingCosts] = {}
        self.convoys: dict[object, Convoy] = {}
        self.ended_at = self.clc_free = 0.0

        # How many times roles may resume with no tile stored and no id taken: enough for every resident CTA to
        # step or poll its way through the longest tile.
        resident = min(launch.grid * kernel.cluster.size, gpu.num_sms * kernel.resources.occupancy)
        polls = 2 * self.costs.mma_cycles * kernel.resources.occupancy / gpu.atomic_cycles
        self._patience = self._deadline = MIN_PATIENCE + resident * max(kernel.tiles.k_steps) * (8 + polls)
        self._progress = 0
        self.starts: Mapping[type, Callable[[Sequence[Job], Any], None]] = {
            Load: self.transfers.load,
            Store: self.transfers.store,
            StoreSpan: self._store_span,
            Mma: self._mma,
            MmaSpan: lambda jobs, op: self._solver(jobs[0].cta, op.ring).multiply(jobs[0], op),
            Commit: self._commit,
            TryCancel: self._try_cancel,
            Arrive: self._send,
            Expect: self._send,
            Send: self._send,
        }

    def run(self) -> None:
        """Runs the kernel to its end, and closes every SM's account. Raises `Violation` if it has no proper end."""
        with watchdog(lambda: (self.machine.resumes, self.events.now)):
            self.events.run()  # which also returns when roles are stuck
        self.machine.conclude()
        self.ended_at = max(self.ended_at, *(sm.written_at for sm in self.sms))
        for sm in self.dispatcher.held:
            sm.charge(self.ended_at, "held")
        for sm in self.sms:
            sm.charge(sm.written_at, "epilogue")
            sm.charge(self.ended_at, "tail")
        if self.kernel.options.k_slices > 1:
            self._add_up_slices()

    def _add_up_slices(self) -> None:
        """The second kernel of `k_slices`. It reads the slices, which are still in L2, and writes their sum."""
        gpu, slices, summed = self.gpu, self.kernel.problem.out_bytes, summed_bytes(self.kernel)
        began = max(self.ended_at, self.events.now)
        wait = self.memory.request(began, slices + summed * gpu.l2_write_cost, summed * self.cache.first_miss["C"])
        self.ended_at += gpu.reduce_kernel_cycles + max(wait, slices / gpu.reduce_bytes_per_cycle)
        for sm in self.sms:
            sm.charge(self.ended_at, "held" if sm in self.dispatcher.held else "epilogue")

    def is_stuck_in_a_span(self) -> bool:
        roles = (role for cluster in self.machine.clusters.values() for role in live_roles(cluster))
        return any(isinstance(role.op, LoadSpan | MmaSpan | TailSpan) for role in roles)

    # The machine's side

    def wake(self, role: Role, by: Actor) -> None:
        events = self.events
        if by.__class__ is Role:
            if role.note.passes:  # a loader runs at once, to save an event in every k-step, and its loads land later
                role.note.woken_at = events.now
                events.ready.append(role)
                return
            when = events.now + self.gpu.barrier_cycles
            role.note.waits["epilogue" if by.note.drains else "scheduler"] = when
            events.at(when, events.ready.append, role)
            return
        kind = by.op.__class__
        if kind is not Load and kind is not Mma and kind is not MmaSpan:  # a job's latency includes the waiter's
            is_epilogue = by.role.note.drains or kind is Commit
            role.note.waits["epilogue" if is_epilogue else "scheduler"] = events.now
        events.ready.append(role)

    def hold(self, role: Role, op: Op) -> None:
        now, cause = self.events.now, "epilogue"
        if isinstance(op, ReadAcc):
            role.note.drains = True
            until = now + self.costs.drain_cycles / op.parts
        elif isinstance(op, LoadSpan):
            return self._solver(role.cta, op.ring).load(role, op)
        elif isinstance(op, TailSpan):
            return self._solver(role.cta, op.ring).tail(role, op)
        elif isinstance(op, Compute):
            until, cause = now + op.cycles, "scheduler"
        elif isinstance(op, CounterOp) and self.kernel.has_workspace:
            until = now + self.gpu.atomic_cycles + (0 if op.relaxed else self.gpu.fence_cycles)
        elif isinstance(op, CounterOp):
            until, cause = now + self.gpu.atomic_cycles, "scheduler"
        elif isinstance(op, StoreDirect):
            until = self.transfers.store_subtile(role.note.sm, self.cache.store(op.tile, op.value.parts))
        elif isinstance(op, Access) and isinstance(op.buffer, Buffer):
            until, cause = now + self.gpu.remote_cycles, "scheduler"
        elif isinstance(op, Access) and isinstance(op.buffer, GlobalBuffer):
            until = self.transfers.workspace(role.note.sm, op.buffer, is_read=isinstance(op, Read))
        else:
            raise TypeError(f"{op} has no timing")
        role.note.waits[cause] = until
        if cause == "epilogue":
            role.cta.cluster.note.worked_until = until
        return self.events.at(until, self.events.ready.append, role)

    def skipped(self, role: Role, idx: int) -> None:
        role.cta.cluster.note.skipped_at = self.events.now
        if self.recorder:
            self.recorder.mark("empty", role.cta.cluster, idx)

    def exited(self, cta: Cta) -> None:
        cluster_state: ClusterState = cta.cluster.note
        self.ended_at = self.events.now
        cluster_state.sms[cta.rank].vacate(self.ended_at, cluster_state)
        if not cta.cluster.live_roles:
            self.dispatcher.vacated(cluster_state.seat)

    # Shared with the ring solver

    def resume_all_at(self, when: float, roles: Sequence[Role]) -> None:
        if when > self.events.now:
            self.events.at(when, self.events.ready.extend, roles)
        else:
            self.events.ready.extend(roles)

    def begin_mainloops(self, role: Role, pair: bool, tile_of: Callable[[Cta], Tile]) -> list[tuple[Sm, Mainloop]]:
        cta, cluster_state = role.cta, role.cta.cluster.note
        cluster_state.worked_until = max(cluster_state.worked_until, 0.0)
        tiles = [(peer, tile_of(peer)) for peer in ((cta, cta.peer(cta.rank ^ 1)) if pair else (cta,))]
        is_real = self.kernel.tiles.is_real
        return [(cluster_state.sms[c.rank], Mainloop(t, is_real(t), cluster_state, role.note.waits)) for c, t in tiles]

    def _solver(self, cta: Cta, ring: RingShape) -> RingSolver:
        solvers: dict[RingShape, RingSolver] = cta.cluster.note.rings
        if ring not in solvers:
            if ring not in self.ring_costs:
                self.ring_costs[ring] = RingCosts(self.costs, ring)
            solvers[ring] = RingSolver(self, cta.cluster, ring, self.ring_costs[ring])
        return solvers[ring]

    # Events

    def _launch(self, seat: int, sms: list[Sm]) -> None:
        cluster = self.machine.launch_cluster(self.machine.queue.first)
        started_at = self.events.now + self.costs.setup_cycles
        cluster.note = ClusterState(seat, sms, started_at)
        roles = []
        for cta, sm in zip(cluster.ctas, sms, strict=True):
            for role in cta.roles:
                role.note = RoleTimes(sm)
            roles += cta.roles
        self.events.at(started_at, self.events.ready.extend, roles)
        if self.recorder:
            self.recorder.mark("launch", cluster, cluster.idx)

    def _run_ready(self, ready: deque[Role]) -> None:
        machine, transfers = self.machine, self.transfers
        while ready:
            self._resume(ready.popleft())
            if transfers.batch:
                transfers.flush()
            if machine.resumes > self._deadline:
                self._require_progress()

    def _resume_recorded(self, role: Role) -> None:
        assert self.recorder
        self.recorder.resumed(role)
        self.machine.resume(role)

    def _require_progress(self) -> None:
        machine = self.machine
        progress = machine.stores + machine.clusters_launched + machine.steals
        if progress == self._progress and not self.dispatcher.will_release:
            raise diagnose_endless(machine.clusters.values(), int(self._patience))
        self._progress, self._deadline = progress, machine.resumes + self._patience

    def _mma(self, jobs: Sequence[Job], op: Mma) -> None:
        role, now = jobs[0].role, self.events.now
        times: RoleTimes = role.note
        if not op.accumulate or not times.mainloops:
            b = op.b.parts[0].value
            times.mainloops = self.begin_mainloops(
                role, op.pair, lambda c: product(op.a.at(c.rank).parts[0].value, b).tile
            )
        done = 0.0
        for sm, mainloop in times.mainloops:
            end = sm.multiply(mainloop, now, self.costs.mma_cycles)
            if end > done:
                done = end
            if self.recorder:
                self.recorder.multiplied(sm, op, end - self.costs.mma_cycles, end)
        times.mmas_done_at = done + self.costs.mma_latency
        self.events.at(times.mmas_done_at, self.machine.finish, jobs)

    def _store_span(self, jobs: Sequence[Job], op: StoreSpan) -> None:
        times: RoleTimes = jobs[0].role.note
        times.drains, times.store_solver = True, times.store_solver or StoreSolver(self, jobs[0].role)
        times.store_solver.begin(jobs, op)

    def _commit(self, jobs: Sequence[Job], _: Commit) -> None:
        role, gpu = jobs[0].role, self.gpu
        is_local = len(jobs) == 1 and jobs[0].cta is role.cta
        done = max(role.note.mmas_done_at, self.events.now + gpu.barrier_cycles)
        self.events.at(done if is_local else done + gpu.remote_cycles, self.machine.finish, jobs)

    def _send(self, jobs: Sequence[Job], _: Op) -> None:
        self.events.at(self.events.now + self.gpu.remote_cycles, self.machine.finish, jobs)

    def _try_cancel(self, jobs: Sequence[Job], _: TryCancel) -> None:
        queue = self.machine.queue
        idx = queue.first if len(queue) and not self.dispatcher.wanted else None
        answer(self.machine, jobs, idx)
        self.clc_free = max(self.clc_free, self.events.now) + self.gpu.clc_interval_cycles
        self.events.at(self.clc_free + self.gpu.clc_latency_cycles, self.machine.finish, jobs)
        if self.recorder and idx is not None:
            self.recorder.mark("steal", jobs[0].cta.cluster, idx)

"""What both engines share: launches, the time of rare ops, and the watch for a kernel that gets nowhere."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from tilesim.machine.accesses import Access, Add, Hop, Read, ReadAll, Write
from tilesim.machine.atomics import CounterOp
from tilesim.machine.boxes import AddUp
from tilesim.machine.clc import respond
from tilesim.machine.control import ReadScalars
from tilesim.machine.dependence import GridWait, LaunchDependents
from tilesim.machine.descriptors import SetDescriptor
from tilesim.machine.diagnosis import diagnose_endless
from tilesim.machine.executor import Executor
from tilesim.machine.launch import Launch
from tilesim.machine.op import AsyncOp, Op
from tilesim.machine.peeks import TestWait
from tilesim.machine.state import Actor, Cluster, Cta, GlobalBuffer, Job, Role
from tilesim.machine.tmem import AllocTmem, FreeTmem
from tilesim.machine.values import Response, Sum
from tilesim.machine.watchdog import watchdog
from tilesim.machine.workspace import LoadWorkspace
from tilesim.results.run import IDLE_CAUSES
from tilesim.results.timeline import Mark, Timeline
from tilesim.timing.costs import Costs, at_clock, load_latency, miss_rate, slowed_share
from tilesim.timing.dispatch import Dispatcher, Grid
from tilesim.timing.recorder import Recorder
from tilesim.timing.sequence import reuse_distance
from tilesim.timing.speeds import costs_by_sm, spread_of
from tilesim.timing.tally import Departures, Tally
from tilesim.work.options import Options

# How often roles may resume with no progress: in a design; and in a compiled kernel, for it and for each CTA.
DESIGN_PATIENCE, KERNEL_PATIENCE, CTA_PATIENCE = 200_000, 20_000, 2_000
CLOCK_PATIENCE = 50  # times as long, if they wait for the clock
WATCH_RESUMES = 2_000


class Account(NamedTuple):
    """One SM's tensor core: its busy cycles, its idle ones by cause, and when its last store arrives."""

    busy: float
    idle: Sequence[float]
    written_at: float


class Totals(NamedTuple):
    """`flops`, `bf16_flops`, `mainloops` and the distinct `boxes` touched are counted for compiled kernels only."""

    resumes: int
    boxes: int
    mainloops: int
    flops: float
    bf16_flops: float
    l2_bytes: float
    dram_bytes: float
    loaded_bytes: float
    missed_bytes: float
    distinct_bytes: float


class Engine(Protocol):
    """What keeps the events, the memory queues and the accounts, and times the frequent ops."""

    name: str
    now: float

    def executor(self, launch: Launch) -> Executor: ...

    def run_events(self) -> None:
        """Until none is left. It calls `watch` once in `WATCH_RESUMES` resumes."""

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None:
        """Calls `action(argument)` at that time. Calls at equal times keep the order in which they were asked for."""

    def admit(self, cluster: Cluster, grid: Grid, sms: Sequence[int], starts_at: float) -> None: ...

    def pause(self, role: Role, until: float, cause: str) -> None:
        """Resumes the role then. Its tensor core's idle time until then is put down to `cause`."""

    def wake(self, role: Role, by: Actor) -> None: ...

    def request(self, when: float, l2: float, dram: float, distinct: float) -> float:
        """Adds these bytes to the memory queues, and gives the cycles until they are through."""

    def share_dram(self, share: float) -> None:
        """From now on another kernel takes that share of DRAM's bandwidth."""

    def send(self, sm: int, nbytes: float, wait: float) -> float:
        """When these bytes have left the SM, if the memory queues take them in `wait` cycles."""

    def charge(self, sm: int, until: float, cause: str) -> None:
        """Puts the idle time that is not yet accounted for down to `cause`."""

    def forget(self, cluster: Cluster) -> None:
        """Its last role has returned."""

    def vacate(self, cta: Cta) -> None:
        """Accounts for the time up to a CTA's exit."""

    def accounts(self) -> Sequence[Account]: ...

    def totals(self) -> Totals: ...


class TimingDriver(Engine):
    """Runs `launches` one after another. A subclass supplies the engine."""

    def __init__(self, launches: Sequence[Launch], options: Options, clock_mhz: float, timeline: Timeline | None):
        self.gpu, self.clock_mhz = at_clock(launches[0].gpu, clock_mhz), clock_mhz
        self.sm_costs = costs_by_sm(self.gpu, spread_of(self.gpu, options))
        self.grids = [Grid(i, each, self.executor(each), Costs(each, options)) for i, each in enumerate(launches)]
        self.dispatcher = Dispatcher(self, self.grids, options, clock_mhz)
        self.recorder = Recorder(timeline, lambda: self.now) if timeline else None
        self.places: dict[Cluster, tuple[Grid, int, Sequence[int]]] = {}  # with its seat and its SMs
        self.written: dict[GlobalBuffer, float] = {}  # the distinct bytes touched by then
        self._partial_sums: set[tuple[object, int]] = set()  # a new one is progress
        self.ended_at = self._clc_free = 0.0
        self._progress: tuple[int, ...] = ()
        self._progressed_at, self._reads_clock = 0, False
        self._poll_cycles = self.gpu.atomic_cycles
        self._vacated_at, self._triggered_at = [0.0] * self.gpu.num_sms, 0.0
        self._waiting: set[Cta] = set()  # those that have begun to wait for the kernel before
        self._triggered: set[Cta] = set()
        self._waits_first = False

    def run(self) -> Tally:
        """Raises `Violation` if a kernel has no proper end."""
        self.dispatcher.start()
        with _seldom_collecting():
            with watchdog(lambda: (self.totals().resumes, self.now)):
                self.run_events()  # which also returns when roles are stuck
            for grid in self.grids:
                grid.machine.conclude()
            return self.tally()

    # The machine's side

    def start(self, jobs: Sequence[Job], op: AsyncOp) -> None:
        """For a load from workspace, or something that is sent to another SM."""
        cta = jobs[0].role.cta
        grid, _, sms = self.places[cta.cluster]
        sm = sms[cta.rank]
        if isinstance(op, LoadWorkspace):
            self.at(self._read_workspace(sm, op.source), grid.machine.finish, jobs)
        else:
            self.at(self.now + self.sm_costs[sm].gpu.remote_cycles, grid.machine.finish, jobs)

    def cancel(self, role: Role) -> tuple[Response, float]:
        """The response to a `try_cancel`, and when it lands."""
        cta, now = role.cta, self.now
        grid, _, sms = self.places[cta.cluster]
        gpu, queue = self.sm_costs[sms[cta.rank]].gpu, grid.machine.queue
        idx = queue.first if queue.left and not self.dispatcher.wanted else None
        self._clc_free = max(self._clc_free, now) + gpu.clc_interval_cycles
        if self.recorder and idx is not None:
            self.recorder.timeline.marks.append(Mark(sms[0], "steal", now, idx))
        return respond(grid.machine, idx), self._clc_free + gpu.clc_latency_cycles

    def hold(self, role: Role, op: Op) -> None:
        grid, _, sms = self.places[role.cta.cluster]
        sm, now = sms[role.cta.rank], self.now
        gpu = self.sm_costs[sm].gpu
        if isinstance(op, TestWait):
            self._poll_cycles = max(1.0, gpu.barrier_cycles)
            self.pause(role, now + self._poll_cycles, "loads")
        elif isinstance(op, AllocTmem | FreeTmem):  # the allocator is the SM's own
            self.pause(role, now + gpu.barrier_cycles, "scheduler")
        elif isinstance(op, CounterOp) and op.takes_no_time:
            self.pause(role, now, "epilogue")
        elif isinstance(op, CounterOp) and grid.launch.has_workspace:
            self.pause(role, now + gpu.atomic_cycles + (0 if op.relaxed else gpu.fence_cycles), "epilogue")
        elif isinstance(op, CounterOp):
            self.pause(role, now + gpu.atomic_cycles, "scheduler")
        elif isinstance(op, SetDescriptor):
            self.pause(role, now + gpu.atomic_cycles + gpu.fence_cycles, "scheduler")
        elif isinstance(op, Read) and isinstance(op.buffer, GlobalBuffer):
            self.pause(role, self._read_workspace(sm, op.buffer), "epilogue")
        elif isinstance(op, ReadAll):
            self.pause(role, self._read_workspace(sm, *op.buffers, trips=op.trips), "epilogue")
        elif isinstance(op, Write | Add) and isinstance(op.buffer, GlobalBuffer):
            self.pause(role, self.write_workspace(grid, sm, op.buffer, op.value, isinstance(op, Add)), "epilogue")
        elif isinstance(op, Access | Hop):
            self.pause(role, now + gpu.remote_cycles, "epilogue" if isinstance(op, Hop) else "scheduler")
        elif isinstance(op, ReadScalars):
            self.pause(role, now + op.cycles, "loads")
        elif isinstance(op, GridWait):
            self._waiting.add(role.cta)
            self.pause(role, max(now, grid.costs.head_start_us * self.clock_mhz), "loads")
        elif isinstance(op, LaunchDependents):
            self._trigger(role.cta)
            self.pause(role, now, "loads")
        elif isinstance(op, AddUp):
            self._add_up(grid, op)
            self.pause(role, now, "epilogue")
        else:
            raise TypeError(f"{op} has no timing")

    def skipped(self, role: Role, idx: int) -> None:
        if self.recorder:
            self.recorder.timeline.marks.append(Mark(self.places[role.cta.cluster][2][0], "empty", self.now, idx))

    def exited(self, cta: Cta) -> None:
        cluster = cta.cluster
        grid, seat, sms = self.places[cluster] if cluster.live_roles else self.places.pop(cluster)
        if not grid.launch.spans_chip:
            self.ended_at = self._vacated_at[sms[cta.rank]] = self.now
            self._trigger(cta)
            self._triggered.remove(cta)
            self._waiting.discard(cta)
            self.vacate(cta)
        if not cluster.live_roles:
            self.dispatcher.vacated(seat)
            self.forget(cluster)

    def _trigger(self, cta: Cta) -> None:
        if cta not in self._triggered:
            self._triggered.add(cta)
            self._triggered_at, self._waits_first = self.now, self._waits_first or cta in self._waiting

    def read_register(self, role: Role, name: str) -> int:
        """A compiled kernel's `%smid`, `%nsmid`, or one of its clocks."""
        if name.endswith("smid"):
            return self.places[role.cta.cluster][2][role.cta.rank] if name == "smid" else self.gpu.num_sms
        self._reads_clock = True
        if name.startswith("clock"):
            return int(self.now)
        nanoseconds = int(1000 * (self.grids[0].costs.launch_us + self.now / self.clock_mhz))
        return nanoseconds >> 32 if name.endswith("hi") else nanoseconds

    def _miss_rate(self, sm: int, buffer: GlobalBuffer) -> float:
        """By its reuse distance."""
        touched = self.totals().distinct_bytes
        rate: float = miss_rate(self.sm_costs[sm].gpu, touched - self.written.get(buffer, touched))
        return rate

    def _read_workspace(self, sm: int, *buffers: GlobalBuffer, trips: int = 1) -> float:
        """When they have arrived."""
        now, nbytes, gpu = self.now, sum(buffer.nbytes for buffer in buffers), self.sm_costs[sm].gpu
        miss = sum(self._miss_rate(sm, buffer) * (buffer.nbytes / nbytes) for buffer in buffers)
        wait = self.request(now, nbytes, nbytes * miss, nbytes * miss)
        latency: float = load_latency(gpu, slowed_share(miss))
        return now + max(wait, nbytes / gpu.intake_bytes_per_cycle) + trips * latency

    def write_workspace(self, grid: Grid, sm: int, buffer: GlobalBuffer, value: object, adds: bool) -> float:
        """When it has left the SM. A buffer that is written for the first time misses as the output does."""
        if isinstance(value, Sum):
            self._partial_sums.add((value.tile, value.steps.bit_length()))
        nbytes, gpu, is_fresh = buffer.nbytes, self.sm_costs[sm].gpu, buffer not in self.written
        miss = grid.costs.first_miss["C"] if is_fresh else self._miss_rate(sm, buffer)
        distinct = nbytes if is_fresh else nbytes * miss
        self.written[buffer] = self.totals().distinct_bytes
        cost, trips = (gpu.l2_write_cost * gpu.l2_atomic_cost, 2) if adds else (gpu.l2_write_cost, 1)
        return self.send(sm, nbytes, self.request(self.now, nbytes * cost, nbytes * miss * trips, distinct))

    def _add_up(self, grid: Grid, op: AddUp) -> None:
        gpu, read, written = self.gpu, op.read_bytes, op.written_bytes
        distance = reuse_distance(sum(grid.launch.footprint.values()), 0, read + written)
        dram = written * grid.costs.first_miss["C"] + (not op.sums) * read * miss_rate(gpu, distance)
        wait = self.request(self.ended_at, read + written * gpu.l2_write_cost, dram, 0.0)
        self.ended_at += gpu.reduce_kernel_cycles + max(wait, op.sums * read / gpu.reduce_bytes_per_cycle)
        self._vacated_at, self._triggered_at = [self.ended_at] * gpu.num_sms, self.ended_at
        for sm in range(gpu.num_sms):
            self.charge(sm, self.ended_at, "held" if sm in self.dispatcher.held else "epilogue")

    # The dispatcher's side

    def place(self, grid: Grid, seat: int, sms: Sequence[int]) -> None:
        """Launches the grid's next cluster there."""
        cluster = grid.machine.launch_cluster(grid.machine.queue.first)
        self.places[cluster] = grid, seat, sms
        if self.recorder and not grid.launch.spans_chip:
            self.recorder.launched(cluster, sms, self.now)
        self.admit(cluster, grid, sms, self.now + grid.costs.setup_cycles)

    def close(self) -> float:
        """A launch's last cluster has left. Gives the time at which its last store arrives."""
        written = [account.written_at for account in self.accounts()]
        self.ended_at = max(self.ended_at, *written)
        for sm in self.dispatcher.held:
            self.charge(sm, self.ended_at, "held")
        for sm, written_at in enumerate(written):
            self.charge(sm, written_at, "epilogue")
            self.charge(sm, self.ended_at, "tail")
        return self.ended_at

    def watch(self) -> None:
        """Raises once roles have long resumed with nothing new stored or touched, and no id taken."""
        totals, grid = self.totals(), self.dispatcher.grid
        machine = grid.machine
        progress = machine.stores, machine.clusters_launched, machine.steals, totals.boxes, len(self._partial_sums)
        if progress != self._progress or self.dispatcher.will_release:
            self._progress, self._progressed_at = progress, totals.resumes
        elif (fruitless := totals.resumes - self._progressed_at) > self._patience(grid):
            raise diagnose_endless(machine.clusters.values(), fruitless)

    def _patience(self, grid: Grid) -> float:
        """Enough for every resident CTA to step or poll its way through the longest tile. Where the tiles are unknown,
        it grows with how long the kernel has been getting somewhere."""
        launch, ctas = grid.launch, len(grid.machine.clusters) * grid.launch.cluster.size
        if launch.tiles is None:
            patience = (KERNEL_PATIENCE + ctas * CTA_PATIENCE) * (CLOCK_PATIENCE if self._reads_clock else 1)
            return patience + 3 * self._progressed_at
        polls = 2 * grid.costs.mma_cycles * launch.resources.occupancy / self._poll_cycles
        return DESIGN_PATIENCE + ctas * max(launch.tiles.k_steps) * (8 + polls)

    def tally(self) -> Tally:
        machine, dispatcher, accounts, totals = self.grids[0].machine, self.dispatcher, self.accounts(), self.totals()
        busy_wait = None
        if dispatcher.asked_at is not None:
            busy_wait = (self.ended_at if dispatcher.got_at is None else dispatcher.got_at) - dispatcher.asked_at
        return Tally(
            engine=self.name,
            cycles=self.ended_at,
            busy=sum(account.busy for account in accounts) / len(accounts),
            idle={cause: sum(sm.idle[i] for sm in accounts) / len(accounts) for i, cause in enumerate(IDLE_CAUSES)},
            clusters_launched=machine.clusters_launched,
            steals=machine.steals,
            empty_ids=len(machine.empty_ids),
            l2_bytes=totals.l2_bytes,
            dram_bytes=totals.dram_bytes,
            l2_hit_rate=1 - totals.missed_bytes / totals.loaded_bytes if totals.loaded_bytes else 0.0,
            loaded_bytes=totals.loaded_bytes,
            busy_wait=busy_wait,
            clears_workspace=bool(self.written) and self.grids[0].launch.needs_clearing,
            timeline=self.recorder.timeline if self.recorder else None,
            flops=totals.flops,
            bf16_flops=totals.bf16_flops,
            mainloops=totals.mainloops,
            resumes=totals.resumes,
            busy_by_sm=[account.busy * costs.speed for account, costs in zip(accounts, self.sm_costs, strict=True)],
            touched_bytes=totals.distinct_bytes,
            departures=Departures(
                self.ended_at - self._triggered_at, [self.ended_at - at for at in self._vacated_at], self._waits_first
            ),
        )


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Collecting garbage less often saves a tenth of a run's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 5, 20)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)

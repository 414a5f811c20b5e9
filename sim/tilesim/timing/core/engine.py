"""The timing driver on the core."""

import types
from collections.abc import Sequence

from tilesim.machine.executor import Executor
from tilesim.machine.launch import Launch
from tilesim.machine.op import BLOCKED
from tilesim.machine.state import Accumulator, Barrier, Buffer, Cluster, Role
from tilesim.machine.tensor import ReadAcc, multiply_add
from tilesim.machine.values import UNWRITTEN, Block, Response, Sum
from tilesim.results.run import IDLE_CAUSES
from tilesim.results.timeline import Span
from tilesim.timing import costs
from tilesim.timing.core._core import Engine
from tilesim.timing.core.machine import CoreMachine, kind_of, make_sum, ring_of
from tilesim.timing.dispatch import Grid
from tilesim.timing.driver import WATCH_RESUMES, Account, TimingDriver, Totals
from tilesim.timing.tally import Tally
from tilesim.work.tiles import Tile

_CLASSES = {cls.__name__: cls for cls in (Accumulator, Barrier, Block, Buffer, ReadAcc, Response, Role, Sum, Tile)}
_HELPERS = {function.__name__: function for function in (kind_of, ring_of, make_sum, multiply_add)}
_CONSTANTS = ("WINDOW_CYCLES", "RECENT_CYCLES", "PIECES_OF_A_LOAD", "LATENCY_LEVELS", "LINE_BYTES", "L1_HIT_CYCLES")
_FIGURES = ("l2_bytes_per_cycle", "dram_stall", "l2_hit_mb", "l2_miss_mb", "l2_write_cost", "l2_multicast_cost")
_LATENCIES = ("load_latency_cycles", "dram_extra_cycles", "dram_queue_cycles")


class Core(Engine, TimingDriver):
    name = "core"

    def run(self) -> Tally:
        """Raises `NotImplementedError` where it gives up. The core and Python hold each other until it is freed."""
        try:
            self.open(self._description(), tuple(self.sm_costs), tuple(map(_described, self.grids)))
            return super().run()
        finally:
            self.free()

    def tally(self) -> Tally:
        if self.recorder:
            self.recorder.timeline.spans = self.spans(Span, _label, (*IDLE_CAUSES, "mma"))
        return super().tally()

    def executor(self, launch: Launch) -> Executor:
        return CoreMachine(launch, self, self)

    def admit(self, cluster: Cluster, grid: Grid, sms: Sequence[int], starts_at: float) -> None:
        self.add_cluster(cluster, grid.idx, sms, starts_at)

    def forget(self, cluster: Cluster) -> None:
        """Takes it apart, so that it is freed with no search for cycles. No diagnosis will ask about it."""
        for cta in cluster.ctas:
            cta.roles.clear()
            cta.objects.clear()
        cluster.ctas.clear()

    def accounts(self) -> Sequence[Account]:
        return [Account(*self.account(sm)) for sm in range(self.gpu.num_sms)]

    def totals(self) -> Totals:
        return Totals(*self.counts())

    def _description(self) -> object:
        recorder = self.recorder
        return types.SimpleNamespace(
            **_CLASSES,
            **_HELPERS,
            **{name.lower(): getattr(costs, name) for name in _CONSTANTS},
            **{name: getattr(self.gpu, name) for name in (*_FIGURES, *_LATENCIES)},
            Generator=types.GeneratorType,
            blocked=BLOCKED,
            unwritten=UNWRITTEN,
            dram_bytes_per_cycle=self.gpu.dram_bytes_per_us / self.clock_mhz,
            dirty_bytes=self.grids[0].costs.dirty_bytes,
            max_jobs=CoreMachine.max_jobs,
            cancel=self.cancel,
            skipped=self.skipped,
            watch=self.watch,
            watch_resumes=WATCH_RESUMES,
            breathe=lambda: None,
            records=bool(recorder),
            used=recorder and recorder.used,
            zoom_sm=-1 if not recorder or recorder.timeline.zoom_sm is None else recorder.timeline.zoom_sm,
        )


def _described(grid: Grid) -> object:
    _, launch, machine, own = grid
    assert isinstance(machine, CoreMachine)
    tiles, mma = launch.tiles, launch.mma
    return types.SimpleNamespace(
        **{name: getattr(tiles, name, None) for name in ("is_real", "share_inside", "stored_bytes")},
        **{name: getattr(own, name) for name in ("roles_per_sm", "step_bytes", "accumulates", "first_miss")},
        execute=machine.execute,
        exit=machine.exit,
        store=machine.store_at,
        move=machine.move,
        use_cta_group=machine.use_cta_group,
        empty_ids=machine.empty_ids,
        carried=tuple(own.carried),
        mma=mma,
        mma_elements=mma.m * mma.n if mma else 0,
        operands=tuple(launch.rows),
        rows=tuple(launch.rows.values()),
        is_blackwell=launch.is_blackwell,
    )


def _label(mainloop: Role | tuple[int, int, int]) -> str:
    return str(mainloop if isinstance(mainloop, Role) else Tile(*mainloop))

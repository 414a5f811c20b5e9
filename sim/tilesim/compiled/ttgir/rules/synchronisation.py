"""Barriers, fences, waits and Cluster Launch Control."""

from collections import Counter

from tilesim.compiled.runtime import barriers, cancel, laps, tma
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir.ir import Operation, Value
from tilesim.compiled.ttgir.writer import Writer, rule
from tilesim.machine.accesses import Fence, Read
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.boxes import CopyArrive
from tilesim.machine.dependence import GridWait, LaunchDependents
from tilesim.machine.groups import CommitCopies, CopyWait


@rule(
    "ttg.barrier",
    "ttng.tmem_wait",
    "ttg.local_dealloc",
    "ttng.fence_mbarrier_init_release_cluster",
    "ttng.tensormap_fenceproxy_acquire",
    "llvm.intr.assume",
    repeats=True,
)
def already_holds(out: Writer, op: Operation) -> None:
    """Barriers come from `lowering`, and inits and maps are visible at once."""


@rule("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def control_grids(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(GridWait() if op.name.endswith('wait') else LaunchDependents())}")


def _has_one_phase(out: Writer, barrier: Value) -> bool:
    """The compiler gives each load or MMA that it does not pipeline a fresh barrier, within one block. One barrier
    that stays for all laps and flips in each behaves the same."""
    if out.compiled.is_gluon or out.ctas > 1 or not barrier.source or barrier.source.name != "ttg.local_alloc":
        return False
    ops = out.flow.ops
    users = [op for op in ops if barrier in op.operands]
    is_straight = not any(op.successors for op in ops[ops.index(users[0]) : ops.index(users[-1])])
    counts = Counter(op.name for op in users)
    return is_straight and all(counts[f"ttng.{verb}_barrier"] == 1 for verb in ("init", "wait", "inval"))


@rule("ttng.init_barrier", repeats=True)
def initialise(out: Writer, op: Operation) -> None:
    out.repeats_unless(not _has_one_phase(out, op.operands[0]))
    settings = op.attributes["count"], out.sharers(op.operands[0]), out.compiled.is_gluon
    out.line(out.call(barriers.initialise, "w", op.operands[0], *settings))


@rule("ttng.inval_barrier", repeats=True)
def invalidate(out: Writer, op: Operation) -> None:
    out.repeats_unless(not _has_one_phase(out, op.operands[0]))
    out.line(out.call(barriers.invalidate, "w", op.operands[0]))


@rule("ttng.wait_barrier", repeats=True)
def wait(out: Writer, op: Operation) -> None:
    (view,), (phase,), predicate, _ = op.segments()
    sharers = out.sharers(view)
    with out.when(out.optional(predicate, "True"), f"not w.rank & {sharers}" if sharers else "True"):
        both = out.moving(laps.same if _has_one_phase(out, view) else laps.next_phase, [view, phase])
        out.line("yield " + out.call(Wait, f"barriers[{both}[0].offset]", f"{both}[1] & 1"))


@rule("ttng.arrive_barrier", "ttng.barrier_expect", repeats=True)
def arrive(out: Writer, op: Operation) -> None:
    view, attributes = op.operands[0], op.attributes
    count, tx, everyone = attributes.get("count", 1), attributes.get("size", 0), out.ctas - 1
    routing = out.sharers(view), everyone & ~attributes.get("fromCTA", everyone), attributes.get("multicastCTA", 0)
    with out.when(out.optional(op.operands[1:], "True")):
        barrier = out.moving(laps.next_barrier, view)
        if any(routing):
            out.line("yield from " + out.call(barriers.arrive_in_cluster, "w", barrier, count, tx, *routing))
        else:
            out.line("yield " + out.call(Arrive, f"barriers[{barrier}.offset]", count, *[f"tx={tx}"][: tx > 0]))


@rule("ttng.fence_async_shared", repeats=True)
def fence(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(Fence('shared'))}")


@rule("ttng.cluster_barrier", "ttng.cluster_wait", repeats=True)
def cluster_barrier(out: Writer, op: Operation) -> None:
    out.repeats_unless(out.ctas > 1)
    if out.ctas > 1:
        out.line("yield from " + out.call(barriers.meet, "w"))


@rule("ttng.cluster_arrive")
def cluster_arrive(out: Writer, op: Operation) -> None:
    ops = out.flow.ops
    if ops[ops.index(op) + 1].name != "ttng.cluster_wait":
        raise NotModelled("a cluster arrive apart from its wait")


@rule("ttg.async_commit_group", repeats=True)
def commit_copies(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(CommitCopies())}")


@rule("ttg.async_wait", repeats=True)
def wait_for_copies(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(CopyWait(op.attributes['num']))}")


@rule("ttng.async_copy_mbarrier_arrive", repeats=True)
def arrive_after_copies(out: Writer, op: Operation) -> None:
    barrier = f"barriers[{out.moving(laps.next_barrier, op.operands[0])}.offset]"
    threads = 32 * out.warps if op.attributes.get("noIncrement") else 0  # unlike other arrivals, each thread makes one
    out.line("yield " + out.call(CopyArrive, barrier, threads))


@rule("ttng.async_tma_store_wait")
def wait_for_stores(out: Writer, op: Operation) -> None:
    pending, read_only = op.attributes["pendings"], op.attributes.get("read_only", False)
    out.line("yield from " + out.call(tma.wait_for_stores, "w", pending, read_only))


@rule("ttng.clc_try_cancel")
def try_cancel(out: Writer, op: Operation) -> None:
    with out.when("not w.rank"):
        out.line("yield " + out.call(cancel.try_cancel, "w", *op.operands))


@rule("ttng.clc_load_result")
def load_response(out: Writer, op: Operation) -> None:
    buffer = out.call(cancel.response_buffer, "w.chip", op.operands[0])
    out.assign(out.call(cancel.as_response, f"(yield {out.call(Read, buffer)})"))


@rule("ttng.clc_is_canceled")
def is_granted(out: Writer, op: Operation) -> None:
    out.assign(f"{out.use(op.operands[0])}.granted")


@rule("ttng.clc_get_program_id")
def granted_id(out: Writer, op: Operation) -> None:
    out.assign(out.call(cancel.program_id, "w", op.operands[0], op.attributes["dim"]))

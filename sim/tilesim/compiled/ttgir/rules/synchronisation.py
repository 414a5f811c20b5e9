"""Barriers, fences, waits and Cluster Launch Control."""

from tilesim.compiled.runtime import barriers, cancel, tma
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir.ir import Operation
from tilesim.compiled.ttgir.writer import Writer, rule
from tilesim.machine.accesses import Fence, Read
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.boxes import CopyArrive
from tilesim.machine.groups import CommitCopies, CopyWait


@rule(
    "ttg.barrier",
    "ttng.tmem_wait",
    "ttg.local_dealloc",
    "ttng.fence_mbarrier_init_release_cluster",
    "ttng.tensormap_fenceproxy_acquire",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
    "llvm.intr.assume",
)
def already_holds(out: Writer, op: Operation) -> None:
    """A partition's warps are one role, launches run one after another, and inits and maps are visible at once."""


@rule("ttng.init_barrier")
def initialise(out: Writer, op: Operation) -> None:
    out.line(out.call(barriers.initialise, "w", op.operands[0], op.attributes["count"], out.sharers(op.operands[0])))


@rule("ttng.inval_barrier")
def invalidate(out: Writer, op: Operation) -> None:
    out.line(out.call(barriers.invalidate, "w", op.operands[0]))


@rule("ttng.wait_barrier")
def wait(out: Writer, op: Operation) -> None:
    (view,), (phase,), predicate, _ = op.segments()
    sharers = out.sharers(view)
    with out.when(out.optional(predicate, "True"), f"not w.rank & {sharers}" if sharers else "True"):
        out.line("yield " + out.call(Wait, f"barriers[{out.use(view)}.offset]", f"{out.use(phase)} & 1"))


@rule("ttng.arrive_barrier", "ttng.barrier_expect")
def arrive(out: Writer, op: Operation) -> None:
    view, attributes = op.operands[0], op.attributes
    count, tx, everyone = attributes.get("count", 1), attributes.get("size", 0), out.ctas - 1
    routing = out.sharers(view), everyone & ~attributes.get("fromCTA", everyone), attributes.get("multicastCTA", 0)
    with out.when(out.optional(op.operands[1:], "True")):
        if any(routing):
            out.line("yield from " + out.call(barriers.arrive_in_cluster, "w", view, count, tx, *routing))
        else:
            out.line("yield " + out.call(Arrive, f"barriers[{out.use(view)}.offset]", count, *[f"tx={tx}"][: tx > 0]))


@rule("ttng.fence_async_shared")
def fence(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(Fence())}")


@rule("ttng.cluster_barrier", "ttng.cluster_wait")
def cluster_barrier(out: Writer, op: Operation) -> None:
    if out.ctas > 1:
        out.line("yield from " + out.call(barriers.meet, "w"))


@rule("ttng.cluster_arrive")
def cluster_arrive(out: Writer, op: Operation) -> None:
    ops = out.flow.ops
    if ops[ops.index(op) + 1].name != "ttng.cluster_wait":
        raise NotModelled("a cluster arrive apart from its wait")


@rule("ttg.async_commit_group")
def commit_copies(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(CommitCopies())}")


@rule("ttg.async_wait")
def wait_for_copies(out: Writer, op: Operation) -> None:
    out.line(f"yield {out.bind(CopyWait(op.attributes['num']))}")


@rule("ttng.async_copy_mbarrier_arrive")
def arrive_after_copies(out: Writer, op: Operation) -> None:
    barrier = f"barriers[{out.use(op.operands[0])}.offset]"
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

"""Allocations, loads and stores in shared and tensor memory."""

from tilesim.compiled.runtime import laps, local
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir.ir import Operation, Value
from tilesim.compiled.ttgir.writer import Writer, rule
from tilesim.machine.tensor import Drain


def drain(out: Writer, data: Value) -> None:
    """An accumulator in registers costs its time where it is stored, as one in tensor memory does where it is read."""
    if data in out.sums and data.type.shape:
        out.unrepeatable.add(out.op)  # each lap would begin a tile
        out.line("w.has_stored = True")
        out.line(f"yield {out.bind(Drain(out.split(data).elements))}")


def slot(out: Writer, view: Value) -> str:
    return out.moving(laps.next_slot, view) if view.type.kind != "tensor" else out.use(view)


def _store(out: Writer, data: Value, view: Value) -> None:
    if data.type.element == "ptr":
        raise NotModelled("a tensor of pointers in shared memory")
    drain(out, data)
    if out.split(data).covers(out.split(view)):
        out.repeats_unless(out.moves(data.type) or view.type.kind == "tmem")
        out.line(out.call(local.store, "w", slot(out, view), data, out.owners(data)))
    else:
        out.unrepeatable.add(out.op)
        out.line("yield from " + out.call(local.store_across, "w", view, data, out.split(data)))


@rule("ttg.local_alloc", "ttng.tmem_alloc", repeats=True)
def allocate(out: Writer, op: Operation) -> None:
    out.allocate(op)
    if op.operands:
        _store(out, op.operands[0], op.results[0])


@rule("ttg.local_store", repeats=True)
def store_shared(out: Writer, op: Operation) -> None:
    _store(out, *op.operands)


@rule("ttng.tmem_store")
def store_tensor_memory(out: Writer, op: Operation) -> None:
    with out.when(out.use(op.operands[-1])):
        _store(out, op.operands[-2], op.operands[0])


@rule("ttg.local_load", "ttng.tmem_load", repeats=True)
def load(out: Writer, op: Operation) -> None:
    view, result, attributes = op.operands[0], op.results[0], op.attributes
    wanted = any(value in out.needed and value.type.kind == "tensor" for value in op.results)
    out.repeats_unless(wanted or not out.split(view).covers(out.split(result)))
    if view.type.kind == "tmem":
        out.line(f"yield {out.bind(Drain(out.split(result).elements))}")
    if out.split(view).covers(out.split(result)):
        out.assign(out.call(local.load, "w", slot(out, view), wanted, out.owners(result)), result)
    else:
        out.assign("yield from " + out.call(local.load_across, "w", view, out.split(result), wanted), result)
    if "redOp" in attributes and wanted:
        options = attributes["redOp"] == 2, attributes.get("abs", False), attributes.get("NaN", False)
        out.assign(out.call(local.reduce_rows, f"v{result.number}", *options), op.results[-1])


@rule("ttng.async_shared_store")
def store_async(out: Writer, op: Operation) -> None:
    data, view, barrier = op.operands
    out.line("yield " + out.call(local.AsyncStore, data, view, barrier, out.split(data), out.sharers(barrier)))


@rule("ttg.local_gather")
def gather(out: Writer, op: Operation) -> None:
    view, indices = op.operands[:2]
    out.assign(out.call(local.gather, "w", view, indices, out.split(indices), op.attributes["axis"]))


@rule("ttg.local_scatter")
def scatter(out: Writer, op: Operation) -> None:
    view, values, indices = op.operands[:3]
    out.line(out.call(local.scatter, "w", view, values, indices, out.split(indices), op.attributes["axis"]))

"""Loads, stores and atomics in global memory, by pointer and by TMA, and the inline assembly that has effects."""

import dataclasses

from tilesim.compiled.runtime import atomics, barriers, cancel, laps, numbers, pointers, probes, tma, transfers
from tilesim.compiled.runtime.ownership import Owners
from tilesim.compiled.runtime.shapes import NotModelled, Split
from tilesim.compiled.runtime.transfers import Access
from tilesim.compiled.ttgir import assembly
from tilesim.compiled.ttgir.expressions import expression_of
from tilesim.compiled.ttgir.flow import ATOMICS, is_poll
from tilesim.compiled.ttgir.ir import Operation, Value
from tilesim.compiled.ttgir.irtypes import Type, parse_type
from tilesim.compiled.ttgir.layouts import acting_warps
from tilesim.compiled.ttgir.rules.on_chip import drain, slot
from tilesim.compiled.ttgir.writer import Writer, rule
from tilesim.machine.accesses import Fence
from tilesim.machine.dependence import GridWait, LaunchDependents

RELAXED, ACQUIRE, RELEASE, ACQUIRE_RELEASE = 1, 2, 3, 4  # Triton's numbers
_ORDERS = {"acquire": ACQUIRE, "volatile": ACQUIRE, "release": RELEASE}
_UPDATES: dict[str, atomics.Update] = {"tt.atomic_cas": atomics.compare_and_swap, "tt.atomic_store": atomics.overwrite}
MAX_FLAGS = 64


def _access(out: Writer, op: Operation, address: Value, moves: bool) -> Access:
    dtype = parse_type(address.type.pointee).dtype
    holds_timings = any(value in out.timings for value in op.operands)
    return Access(out.split(address), dtype, moves, op.sites, holds_timings, _owners(out, op, address))


def _owners(out: Writer, op: Operation, address: Value) -> Owners | None:
    """Every warp that holds an address loads from it, and the first of them stores to it or does the atomic."""
    if op.name == "tt.load" and out.is_checked and not is_poll(op):
        return out.owners(address, acting_warps(out.flow, op.results[0], out.ctas, out.warps))
    return out.owners(address, first_only=op.name in ("tt.store", *ATOMICS) or not is_poll(op))


def _address(out: Writer, address: Value, mask: str) -> str:
    return out.call(cancel.unless_masked, out.name(address), mask) if address in out.undefined else out.name(address)


def _lanes(out: Writer, access: Access, address: Value, mask: str, fill: str) -> str:
    mask = out.moving(laps.same, mask)  # apart from the pointers, since each is shared by CTAs that the other is not
    lanes = out.call(access.lanes, "w", _address(out, address, mask), mask, repr("reads"), fill)
    out.repeats_unless(access.moves)
    return out.moving(laps.strided, lanes, is_shared=not access.moves)


@rule("tt.load", repeats=True)
def load(out: Writer, op: Operation) -> None:
    (address,), masks, other = op.segments()
    if is_poll(op) and (op in out.polls or not op.type.shape):
        return _atomic(out, op, None, masks, [], ACQUIRE)
    mask, wanted = out.optional(masks, "True"), op.results[0] in out.needed
    fill = out.optional(other, "None") if wanted and op.type.element != "ptr" else "None"
    access = _access(out, op, address, wanted)
    lanes = _lanes(out, access, address, mask, fill)
    loaded = out.call(transfers.load, "w", access, lanes)
    out.assign(out.call(pointers.from_addresses, loaded) if op.type.element == "ptr" and wanted else loaded)
    return out.line(f"l{op.results[0].number} = {lanes}")


@rule("tt.store")
def store(out: Writer, op: Operation) -> None:
    address, data, *masks = op.operands
    if data.type.element == "ptr":
        raise NotModelled("a store of pointers")
    if out.is_fenced and not data.type.shape and not data.type.is_float:
        return _atomic(out, op, atomics.overwrite, masks, [data], RELAXED)
    drain(out, data)
    mask, access = out.optional(masks, "True"), _access(out, op, address, True)
    everywhere = op.attributes.get("ignore_cta", False)
    stored = out.call(transfers.store, "w", access, _address(out, address, mask), data, mask, everywhere)
    return out.line(f"yield {stored}" if data.type.shape else stored)


@rule("ttg.async_copy_global_to_local", repeats=True)
def copy(out: Writer, op: Operation) -> None:
    (address,), (view,), masks, other = op.segments()
    if not out.split(address).covers(out.split(view)):
        raise NotModelled("a cp.async whose pointers and buffer are split differently among CTAs")
    access = dataclasses.replace(_access(out, op, address, out.moves(view.type)), split=out.split(view))
    mask, fill = out.optional(masks, "True"), out.optional(other, "None") if access.moves else "None"
    lanes = _lanes(out, access, address, mask, fill)
    out.line("yield " + out.call(transfers.Copy, "w", access, lanes, slot(out, view)))


def _spec(out: Writer, op: Operation, address: Value, update: atomics.Update | None, order: int) -> atomics.Atomic:
    access = _access(out, op, address, True)
    if op.name not in ATOMICS and op.name != "tt.store":  # lowering leaves these to every CTA that holds the address
        access = dataclasses.replace(access, split=dataclasses.replace(access.split, copies=0))
    is_used = op in out.polls or any(value in out.flow.used for value in op.results)
    may_be_polled = op in out.polls or (bool(out.polls) and access.split.elements <= MAX_FLAGS)
    are_flags = access.dtype.kind == "i" and may_be_polled
    acquires, releases = order in (ACQUIRE, ACQUIRE_RELEASE), order in (RELEASE, ACQUIRE_RELEASE)
    is_volatile = op.name == "tt.load" or ".volatile" in op.attributes.get("asm_string", "")
    scope = assembly.is_narrow(op), is_volatile and acquires and not out.is_fenced
    return atomics.Atomic(access, update, acquires, releases, is_used, are_flags, *scope)


def _atomic(
    out: Writer, op: Operation, update: atomics.Update | None, masks: list[Value], data: list[Value], order: int
) -> None:
    address, mask = op.operands[0], out.optional(masks, "True")
    if address.type.element != "ptr":
        raise NotModelled("inline assembly that takes an address as an integer")
    out.unrepeatable.add(op)
    for value in data:
        drain(out, value)
    spec = _spec(out, op, address, update, order)
    turn = out.source_of([out.name(value) for value in out.turns[op]]) if op in out.turns else "None"
    out.assign("yield from " + out.call(atomics.perform, "w", spec, _address(out, address, mask), mask, data, turn))
    if spec.is_used and spec.access.split.copies:  # only the first of the CTAs that hold an element has done it
        out.assign("yield from " + out.call(barriers.assemble, "w", f"v{op.results[0].number}", spec.access.split))


@rule("tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load", "tt.atomic_store")
def atomic(out: Writer, op: Operation) -> None:
    count = {"tt.atomic_cas": 2, "tt.atomic_load": 0}.get(op.name, 1)
    update = atomics.READ_MODIFY_WRITES.get(op.attributes.get("atomic_rmw_op", 0)) or _UPDATES.get(op.name)
    _atomic(out, op, update, op.operands[1 + count :], op.operands[1 : 1 + count], op.attributes["sem"])


@rule("tt.atomic_poll")
def poll(out: Writer, op: Operation) -> None:
    address, expected, *timeout = op.operands
    spec = _spec(out, op, address, None, op.attributes["sem"])
    timeout_ns = out.optional(timeout, "None")
    out.assign("yield from " + out.call(atomics.poll_until, "w", spec, address, expected, timeout_ns))


@rule(*assembly.OPS)
def inline_assembly(out: Writer, op: Operation) -> None:
    kind, detail = assembly.instruction_of(op)
    if kind == "register":
        reading = out.call(probes.read_register, "w", repr(detail), op.type.dtype, len(op.type.shape))
        return out.assign(f"yield from {reading}")
    if kind in ("load", "store", "add"):
        update = {"store": atomics.overwrite, "add": atomics.READ_MODIFY_WRITES[4]}.get(kind)
        return _atomic(out, op, update, [], op.operands[1:], _ORDERS.get(detail, RELAXED))
    if kind == "grid":
        out.line(f"yield {out.bind(GridWait() if detail == 'wait' else LaunchDependents())}")
    elif kind == "proxy-fence":
        out.line(f"yield {out.bind(Fence(detail or None))}")  # type: ignore[arg-type]
    elif kind == "fence" and out.is_checked and not assembly.is_narrow(op):
        out.line(f"w.fence({detail != 'release'}, {detail != 'acquire'})")
    if op.results:
        dummy = Operation("ub.poison", results=op.results)
        out.assign(str(expression_of(dummy, [], out.bind, False)))
    return None


@rule("ttg.global_scratch_alloc", repeats=True)
def scratch(out: Writer, op: Operation) -> None:
    out.define(out.bind(pointers.Pointers(None, op.attributes["ttg.global_scratch_memory_offset"])))


@rule("ttng.tensormap_create")
def make_map(out: Writer, op: Operation) -> None:
    (place,), (base,), _, shape, strides, _ = op.segments()
    kind = op.attributes["elem_type"], op.attributes["fill_mode"]
    made = out.memoised(out.call(tma.make_map, base, shape, strides, *kind))
    out.line(f"w.chip.maps[{out.use(place)}.base] = {made}")
    if out.is_checked:
        out.line(out.call(tma.note_rewrite, "w", place))


@rule("ttng.reinterpret_tensor_descriptor", repeats=True)
def use_map(out: Writer, op: Operation) -> None:
    out.define(out.use(op.operands[0]))


def _tma_access(out: Writer, op: Operation, descriptor: Type, view: Value, rank: int) -> Access:
    """The buffer may leave out axes of size 1 that the descriptor's block has."""
    split = out.split(view)
    if len(split.shape) != rank:
        ones, zeros = (1,) * (rank - len(split.shape)), (0,) * (rank - len(split.shape))
        padded = Split(ones + split.shape, ones + split.local, tuple(zeros + at for at in split.origins), split.copies)
        whole = Split(descriptor.shape, descriptor.shape, ((0,) * rank,) * out.ctas, split.copies)
        split = whole if split.is_whole else padded
    is_unsigned = descriptor.element.startswith("u") and op.name == "ttng.async_tma_reduce"
    return Access(split, (descriptor if is_unsigned else view.type).dtype, out.moves(view.type), op.sites)


def _footprint(out: Writer, op: Operation, corner: list[Value], view: Value, verb: str) -> tuple[Access, str]:
    descriptor = op.operands[0]
    access, current = _tma_access(out, op, descriptor.type, view, len(corner)), out.call(tma.current, "w", descriptor)
    if corner[0].type.shape:
        return access, out.call(tma.rows, "w", access, current, *corner, repr(verb))
    return access, out.call(tma.window, "w", access, current, corner, repr(verb))


@rule("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather", repeats=True)
def tma_load(out: Writer, op: Operation) -> None:
    _, *corner, barrier, view, predicate = op.operands
    if op.name != "ttng.async_tma_gather" and (offsets := op.segments()[2]):
        access, current = _tma_access(out, op, op.operands[0].type, view, 2), out.call(tma.current, "w", op.operands[0])
        footprint = out.call(tma.column, "w", access, current, op.segments()[1], offsets)
    else:
        access, footprint = _footprint(out, op, corner, view, "reads")
    routing = out.sharers(barrier), out.split(view).copies if op.attributes.get("multicast") else 0
    out.repeats_unless(access.moves)
    with out.when(out.use(predicate)):
        operands = out.moving(laps.strided, footprint), slot(out, view), out.moving(laps.next_barrier, barrier)
        handle = op.operands[:1] * out.is_checked
        out.line("yield " + out.call(tma.TmaLoad, "w", access, *operands, *routing, *handle))


@rule("ttng.async_tma_copy_local_to_global", "ttng.async_tma_scatter", "ttng.async_tma_reduce")
def tma_store(out: Writer, op: Operation) -> None:
    _, *corner, view = op.operands
    update = atomics.TMA_REDUCTIONS.get(op.attributes.get("kind", 0))
    if "kind" in op.attributes and update is None:
        raise NotModelled("a TMA reduction that increments or decrements")
    access, footprint = _footprint(out, op, corner, view, "writes")
    out.line("yield from " + out.call(tma.store, "w", access, footprint, view, update, op.operands[0]))


@rule("tt.print")
def show(out: Writer, op: Operation) -> None:
    attributes, types = op.attributes, tuple((value.type.dtype, value.type.shape) for value in op.operands)
    options = repr(attributes["prefix"]), attributes["hex"], types, tuple(attributes["isSigned"])
    out.line(out.call(probes.show, "w", *options, *op.operands))


@rule("tt.assert")
def require(out: Writer, op: Operation) -> None:
    condition = op.operands[0]
    own = out.call(numbers.own_part, condition, out.split(condition), "w.rank")
    out.line(out.call(probes.require, own, repr(op.attributes["message"])))

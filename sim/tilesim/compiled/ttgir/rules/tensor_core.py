"""Multiplies, and the waits and commits that cover them."""

import ml_dtypes

from tilesim.compiled.runtime import barriers, laps, tensor
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir.flow import REGISTER_DOTS, SCALED_DOT
from tilesim.compiled.ttgir.instructions import FP4, shape_of
from tilesim.compiled.ttgir.ir import Operation, Value
from tilesim.compiled.ttgir.rules.on_chip import slot
from tilesim.compiled.ttgir.writer import Writer, rule
from tilesim.machine.tensor import TensorCopy

_MOVES = ("ttg.convert_layout", "ttg.local_alloc", "ttng.tmem_alloc", "tt.fp_to_fp", "arith.extf", "arith.truncf")
_FP8 = {0: ml_dtypes.float8_e4m3fn, 1: ml_dtypes.float8_e5m2}  # by Triton's numbers
_TURNS = ("tt.trans", "ttg.memdesc_trans")


def _origin(operand: Value) -> tuple[Value | None, bool]:
    """The load or the buffer that an operand came from, and whether it has been transposed since."""
    value, is_turned, buffer = operand, False, None
    while True:
        if buffer is None and value.type.kind == "smem":
            buffer = value, is_turned
        source = value.source
        if source and source.name == "tt.load" and len(value.type.shape) > 1:
            return value, is_turned
        if not (source and source.operands and source.name in (*_MOVES, *_TURNS, "ttg.local_load")):
            return buffer or (None, False)
        value, is_turned = source.operands[0], is_turned != (source.name in _TURNS)


def _origins(out: Writer, op: Operation) -> list[str]:
    origins = (_origin(operand)[0] for operand in op.operands[:2])
    return [(slot(out, x) if x.type.kind == "smem" else f"l{x.number}") if x else "None" for x in origins]


def _format(op: Operation, which: int) -> object:
    kind, own, sums = op.attributes[f"{'ab'[which]}_type"], op.operands[which].type.shape, op.operands[2].type.shape
    if kind == FP4:
        return which if own[which] < sums[which] else 1 - which
    if kind not in _FP8:
        raise NotModelled("a scaled multiply of fp6 or 16-bit operands")
    return _FP8[kind]


def _scaled_name(op: Operation) -> str:
    kinds = {op.attributes["a_type"], op.attributes["b_type"]}
    return "mxfp8" if kinds != {FP4} else "nvfp4" if op.segments()[4][0].type.is_float else "mxfp4"


def _dot(out: Writer, op: Operation) -> tensor.Dot:
    a, b, c = op.operands[:3]
    splits = out.split(a), out.split(b), out.split(c)
    shape = shape_of(out, op)
    dot = tensor.Dot(
        shape=shape,
        element=_scaled_name(op) if op.name == SCALED_DOT else a.type.element,
        splits=splits,
        dtype=c.type.dtype,
        moves=out.arithmetic and (op.name not in REGISTER_DOTS or op.results[0] in out.needed),
        is_tf32=shape.unit != "fma" and op.name != SCALED_DOT,
        is_unsigned=op.attributes.get("is_unsigned", False),
        n_axis=-2 if _origin(b)[1] else -1,
        sites=op.sites,
        formats=(_format(op, 0), _format(op, 1)) if op.name == SCALED_DOT else (None, None),
    )
    out.dots.append(dot)
    return dot


@rule("tt.dot", repeats=True)
def multiply_registers(out: Writer, op: Operation) -> None:
    out.assign("yield from " + out.call(tensor.multiply_registers, "w", _dot(out, op), *op.operands, _origins(out, op)))


@rule("ttng.warp_group_dot", repeats=True)
def wgmma(out: Writer, op: Operation) -> None:
    a, b, c, *uses_c = op.operands
    operands = slot(out, a), slot(out, b), c, out.moving(laps.stays_set, uses_c[0]) if uses_c else "True"
    out.line("t = " + out.call(tensor.Wgmma, "w", _dot(out, op), *operands, _origins(out, op)))
    out.assign("t.result")
    out.line("yield t")
    if not op.attributes["isAsync"]:
        out.line("yield " + out.call(tensor.wait_for_sums, "w", 0))


@rule("ttng.warp_group_dot_wait", repeats=True)
def wait_for_sums(out: Writer, op: Operation) -> None:
    out.line("yield " + out.call(tensor.wait_for_sums, "w", op.attributes["pendings"]))
    for operand, result in zip(op.operands, op.results, strict=True):
        if result in out.needed:
            out.define(out.name(operand), result)


def _leads(out: Writer) -> str:
    return "not w.rank & 1" if out.pairs else "True"


def _commit(out: Writer, op: Operation, barrier: Value, multicast: list[Value]) -> None:
    """It reaches the pair, and every CTA that shares one of the `multicast` operands."""
    spans = [out.split(view).copies | out.pairs for view in multicast if view.type.kind == "smem"] or [int(out.pairs)]
    sharers = out.sharers(barrier)
    reach = tuple(spans) if any(spans) or sharers else ()
    out.line("yield " + out.call(tensor.commit, "w", out.moving(laps.next_barrier, barrier), sharers, reach, op.sites))


@rule("ttng.tc_gen5_mma", SCALED_DOT, repeats=True)
def tcgen05(out: Writer, op: Operation) -> None:
    (a,), (b,), (d,), _, *scales, (accumulates,), (predicate,), signalled, predicates = op.segments()
    views = [view for (view,) in scales if out.arithmetic or out.is_checked]
    if op.attributes.get("syncs_cluster"):
        out.unrepeatable.add(op)
        out.line("yield from " + out.call(barriers.meet, "w"))
    with out.when(out.use(predicate), _leads(out)):
        operands = slot(out, a), slot(out, b), d, out.moving(laps.stays_set, accumulates)
        out.line("yield " + out.call(tensor.Tcgen05, "w", _dot(out, op), *operands, _origins(out, op), *views))
        for barrier, signals in zip(signalled, predicates, strict=True):
            with out.when(out.use(signals)):
                _commit(out, op, barrier, [a, b] if op.attributes.get("multicast") else [])


@rule("ttng.tc_gen5_commit", repeats=True)
def commit(out: Writer, op: Operation) -> None:
    (barrier,), predicate, multicast = op.segments()
    with out.when(out.optional(predicate, "True"), _leads(out)):
        _commit(out, op, barrier, multicast)


@rule("ttng.tmem_copy", repeats=True)
def copy_to_tensor_memory(out: Writer, op: Operation) -> None:
    source, target, *signalled = op.operands
    with out.when(_leads(out)):
        if out.is_checked or out.moves(source.type):
            out.unrepeatable.add(op)
            out.line("yield " + out.call(tensor.TmemCopy, source, target, out.pairs, out.moves(source.type), op.sites))
        else:
            out.line(f"yield {out.bind(TensorCopy(out.split(source).elements * source.type.dtype.itemsize))}")
        for barrier in signalled:
            _commit(out, op, barrier, [])

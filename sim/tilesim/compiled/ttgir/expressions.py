"""Python expressions for the ops that only compute. Scalar integers, which every k-step needs, are written inline."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.compiled.runtime import numbers, pointers
from tilesim.compiled.runtime.numbers import as_scalar, spread
from tilesim.compiled.runtime.shapes import Array, NotModelled, Shape
from tilesim.compiled.ttgir import assembly, elementwise
from tilesim.compiled.ttgir.elementwise import COMPARISONS, Function
from tilesim.compiled.ttgir.ir import Operation
from tilesim.compiled.ttgir.irtypes import Type, parse_type
from tilesim.compiled.ttgir.layouts import register_axis

Bind = Callable[[object], str]
_WRAPPING = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*"}
_BITWISE = {"arith.andi": "&", "arith.ori": "|", "arith.xori": "^"}
_SCALAR: dict[str, object] = {
    "arith.divsi": numbers.quotient,
    "arith.remsi": numbers.remainder,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_SAME = ("ttg.convert_layout", "tt.broadcast")


def expression_of(op: Operation, operands: list[str], bind: Bind, on_arrays: bool) -> str | None:
    """`on_arrays` is for the body of a reduction, whose scalars stand for whole rows.

    Each value there has leading axes beyond those of its type, so axes are counted from the last.
    """
    if op.name in ("arith.constant", "ub.poison"):
        value = constant_of(op)
        return f"({value})" if isinstance(value, int) else bind(value)
    if op.name in _SAME or (op.name in ("tt.splat", "tt.unsplat", "tt.bitcast") and op.type.element == "ptr"):
        return operands[0]
    if op.name == "tt.addptr":
        return f"{bind(pointers.advance)}({', '.join(operands)}, {parse_type(op.type.pointee).dtype.itemsize})"
    if not on_arrays and op.operands and (inline := _inline(op, operands, bind)):
        return inline
    function = _pointer_function(op) or _shape_function(op, on_arrays) or _element_function(op, on_arrays)
    return f"{bind(function)}({', '.join(operands)})" if function else None


def constant_of(op: Operation) -> Any:
    type_, text = op.type, op.attributes.get("value", 0) if op.name == "arith.constant" else 0
    if type_.element == "ptr":
        return pointers.Pointers(None, 0)
    if isinstance(text, int) and type_.kind == "scalar" and not type_.is_float:
        return int(text)
    if type_.kind not in ("scalar", "tensor"):
        return None
    literal = str(text).split(" : ")[0].removeprefix("dense<").removesuffix(">")
    if literal.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(literal[3:-1]), type_.dtype).reshape(type_.shape)
    if literal.startswith("0x"):  # the bits of an infinity or a NaN
        array = np.array(int(literal, 16), f"u{type_.dtype.itemsize}").view(type_.dtype)
    else:
        array = np.array(ast.literal_eval(literal.replace("true", "1").replace("false", "0"))).astype(type_.dtype)
    if type_.kind == "scalar":
        return as_scalar(array)
    return array if array.ndim else array.reshape((1,) * len(type_.shape))


def _inline(op: Operation, operands: list[str], bind: Bind) -> str | None:
    name, first = op.name, op.operands[0].type
    if name == "arith.select" and first.kind == "scalar":
        return f"({operands[1]} if {operands[0]} else {operands[2]})"
    if first.kind != "scalar" or first.element not in ("i1", "i8", "i16", "i32", "i64"):
        return None
    if name in _BITWISE:
        return f" {_BITWISE[name]} ".join(operands)
    if name == "arith.cmpi" and op.attributes["predicate"] < (2 if first.bits == 1 else 6):
        return f" {COMPARISONS[op.attributes['predicate']]} ".join(operands)
    if name == "arith.extui":
        return f"{operands[0]} & {(1 << first.bits) - 1}"
    if first.bits == 1:
        return None
    half = 1 << first.bits - 1
    if name in _WRAPPING:
        exact = f" {_WRAPPING[name]} ".join(operands)
        return f"(t if {-half} <= (t := {exact}) < {half} else {bind(numbers.wrap)}(t, {first.bits}))"
    if name == "arith.extsi":
        return operands[0]
    if name == "arith.trunci":
        return f"{bind(numbers.wrap)}({operands[0]}, {op.type.bits})"
    return f"{bind(_SCALAR[name])}({', '.join(operands)})" if name in _SCALAR else None


def _element_function(op: Operation, on_arrays: bool) -> Function | None:
    if op.name in assembly.OPS:
        each = packed(op, assembly.function_of(op), on_arrays)
        return each if len(op.results) > 1 else lambda *operands: each(*operands)[0]
    if (function := elementwise.function_of(op)) is None:
        return None
    if on_arrays and op.name == "arith.select" and op.type.shape and not op.operands[0].type.shape:
        axes = (..., *[None] * len(op.type.shape))
        return lambda condition, a, b: np.where(np.asarray(condition)[axes], a, b)
    if op.type.element == "ptr":
        return _on_addresses(op, function)
    dtype, dtypes = op.type.dtype, [value.type.dtype for value in op.operands]
    if op.type.kind == "tensor" and op.name in ("arith.cmpi", "arith.andi"):
        return function
    if op.type.kind == "tensor":
        return lambda *operands: function(*operands).astype(dtype, copy=False)

    def on_scalars(*operands: Any) -> Any:
        result = np.asarray(function(*map(np.asarray, operands, dtypes))).astype(dtype)
        return result if on_arrays else as_scalar(result)

    return on_scalars


def packed(op: Operation, function: Function, on_arrays: bool) -> Function:
    """Applies a function of several elements at once to those that a thread holds side by side."""
    pack, shape = assembly.pack_of(op), op.type.shape
    axis = register_axis(op.type) - len(shape) if shape and pack > 1 else -1

    def single(*operands: Any) -> list[Any]:
        results = function(*(x for x in operands for _ in range(pack)))[::pack]
        return [np.array(x, ndmin=len(shape)) if shape or on_arrays else as_scalar(np.asarray(x)) for x in results]

    def grouped(*operands: Any) -> list[Any]:
        whole = np.broadcast_shapes(shape, *map(np.shape, operands))
        rows = [np.moveaxis(spread(x, whole), axis, -1) for x in operands]
        turned = np.moveaxis(np.empty(whole, np.bool_), axis, -1).shape
        rows = [x.reshape(-1, pack) for x in rows]
        parts = [
            spread(x, (math.prod(whole) // pack,)) for x in function(*(x[:, i] for x in rows for i in range(pack)))
        ]
        joined = (np.stack(parts[first : first + pack], -1) for first in range(0, len(parts), pack))
        return [np.moveaxis(x.reshape(turned), -1, axis) for x in joined]

    return grouped if pack > 1 and math.prod(shape) >= pack else single


def _pointer_function(op: Operation) -> Function | None:
    if op.name == "tt.int_to_ptr":
        return pointers.from_addresses
    if op.name == "tt.ptr_to_int":
        rank = len(op.type.shape)
        return lambda these: these.addresses(rank) if rank else these.base
    if op.name == "tt.expand_dims" and op.type.element == "ptr":
        return lambda these: these.each_term(lambda term: np.expand_dims(term, op.attributes["axis"]))
    return None


def _on_addresses(op: Operation, function: Function) -> Function:
    """Lifts a function on arrays to tensors of pointers."""
    ranks = [len(value.type.shape) for value in op.operands]

    def lifted(*operands: Any) -> Any:
        ranked = zip(operands, ranks, strict=True)
        arrays = (x.addresses(rank) if isinstance(x, pointers.Pointers) else x for x, rank in ranked)
        result, origin = function(*arrays), pointers.common_origin(*operands)
        if isinstance(result, tuple):
            return tuple(pointers.from_addresses(part, origin) for part in result)
        return pointers.from_addresses(result, origin)

    return lifted


def _shape_function(op: Operation, on_arrays: bool) -> Function | None:
    if op.name == "tt.make_range":
        indices = np.arange(op.attributes["start"], op.attributes["end"], dtype=np.int32)
        return lambda: indices
    if not (op.operands and op.results):
        return None
    function = (on_arrays and _in_rows(op, op.operands[0].type.shape)) or _rearrangement(op, op.operands[0].type)
    return _on_addresses(op, function) if function and op.type.element == "ptr" else function


def _in_rows(op: Operation, source: Shape) -> Function | None:
    """Where an operand has leading axes beyond its type's."""
    shape, attributes = op.type.shape, op.attributes

    def leading(x: Array) -> Shape:
        return np.shape(x)[: np.ndim(x) - len(source)]

    match op.name:
        case "tt.splat":
            return lambda x: np.asarray(x, op.type.dtype)[(..., *[None] * len(shape))]
        case "tt.expand_dims":
            return lambda x: np.expand_dims(x, attributes["axis"] - len(shape))
        case "tt.reshape" | "tt.unsplat":
            return lambda x: spread(x, leading(x) + source).reshape(leading(x) + shape)
        case "tt.trans":
            return lambda x: np.moveaxis(x, [a - len(shape) for a in attributes["order"]], range(-len(shape), 0))
        case "tt.split":
            return lambda x: (x[..., 0], x[..., -1])
        case "tt.cat" | "tt.gather" | "tt.histogram" | "ttg.fp4_to_fp":
            raise NotModelled(f"{op.name} in the function of a reduction")
    return None


def _rearrangement(op: Operation, source: Type) -> Function | None:
    shape, attributes = op.type.shape, op.attributes
    match op.name:
        case "tt.splat":
            dtype, rank = op.type.dtype, len(shape)
            return lambda x: np.array(x, dtype, ndmin=rank)
        case "tt.unsplat":
            return as_scalar
        case "tt.expand_dims":
            new_axis = (slice(None),) * attributes["axis"] + (None,)
            return lambda x: x[new_axis]
        case "tt.reshape":
            return lambda x: spread(x, source.shape).reshape(shape)
        case "tt.trans":
            return lambda x: x.transpose(attributes["order"])
        case "tt.join":
            return lambda a, b: np.stack(np.broadcast_arrays(a, b), -1)
        case "tt.split":
            return lambda x: (x[..., 0], x[..., -1]) if shape else (as_scalar(x[:1]), as_scalar(x[-1:]))
        case "tt.cat":
            return lambda a, b: np.concatenate([spread(a, source.shape), spread(b, source.shape)])
        case "tt.gather":
            return lambda x, at: _gather(spread(x, source.shape), spread(at, shape), attributes["axis"])
        case "ttg.fp4_to_fp":
            return lambda x: numbers.from_fp4(spread(x, source.shape), attributes["axis"]).astype(op.type.dtype)
        case "tt.histogram":
            return lambda x, mask=True: _histogram(spread(x, source.shape)[spread(mask, source.shape)], shape[0])
    return None


def _gather(x: Array, indices: Array, axis: int) -> Array:
    return np.take_along_axis(x, indices % x.shape[axis], axis)


def _histogram(values: Array, bins: int) -> Array:
    return np.bincount(values[(values >= 0) & (values < bins)], minlength=bins).astype(np.int32)

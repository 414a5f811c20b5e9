"""For each op that works element by element, a function on NumPy arrays."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tilesim.compiled.runtime import numbers
from tilesim.compiled.runtime.numbers import signed, unsigned
from tilesim.compiled.runtime.shapes import Array, NotModelled
from tilesim.compiled.ttgir.ir import Operation

Function = Callable[..., Any]
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_COMPARE: tuple[Function, ...] = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_COMPARE_FLOATS: tuple[Function, ...] = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _both(a: Array, b: Array) -> Any:
    """Most masks of rows and of columns are all set, and joining two is the dearest thing in a k-step."""
    if np.count_nonzero(a) == a.size:
        return b
    return a if np.count_nonzero(b) == b.size else a & b


def _signed(function: Function) -> Function:
    return lambda *operands: function(*map(signed, operands))


def _unsigned(function: Function) -> Function:
    return lambda *operands: function(*map(unsigned, operands))


def _fma(a: Array, b: Array, c: Array) -> Any:
    return a.astype(np.float64) * b.astype(np.float64) + c.astype(np.float64)


INTEGER: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": lambda a, b: a // b + (a % b != 0),
    "arith.divui": _unsigned(np.floor_divide),
    "arith.remui": _unsigned(np.remainder),
    "arith.ceildivui": _unsigned(lambda a, b: a // b + (a % b != 0)),
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": _unsigned(np.right_shift),
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.minui": _unsigned(np.minimum),
    "arith.maxui": _unsigned(np.maximum),
    "arith.extsi": signed,
    "arith.extui": unsigned,
    "arith.trunci": np.asarray,
    "math.absi": np.abs,
    "tt.mulhiui": numbers.high_product,
}

# By their names in libdevice, most of which MLIR's math dialect shares.
MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{name: getattr(np, name) for name in ("rint", "fabs", "fmin", "fmax", "fmod", "copysign", "hypot")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "signbit")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "exp10": special.exp10,
    "normcdf": special.ndtr,
    "finite": np.isfinite,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x) + np.where(np.abs(x - np.trunc(x)) >= 0.5, np.sign(x), 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "pow": np.power,
    "fdivide": np.divide,
    "fma": _fma,
}

FLOAT: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.minnumf": np.fmin,
    "arith.maxnumf": np.fmax,
    "arith.minimumf": np.minimum,
    "arith.maximumf": np.maximum,
    "math.absf": np.abs,
    "tt.precise_divf": np.divide,
    "tt.approx_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    **{f"math.{name}": function for name, function in MATH.items()},
}
_PACKED: tuple[Function, ...] = (np.add, np.subtract, np.multiply, _fma, np.fmin, np.fmax)


def function_of(op: Operation) -> Function | None:
    """It takes arrays of the operands' types. The caller converts what it gives to the result's type."""
    name, attributes = op.name, op.attributes
    if name == "arith.andi" and op.type.element == "i1":
        return _both
    if name in INTEGER and op.type.element == "i1":
        function = INTEGER[name] if "ui" in name else _signed(INTEGER[name])
        return lambda *operands: function(*operands) & 1
    if name in INTEGER:
        return INTEGER[name]
    if name in FLOAT:
        return widened(FLOAT[name])
    match name:
        case "arith.cmpi":
            predicate = attributes["predicate"]
            if predicate >= 6:
                return _unsigned(_COMPARE[predicate - 4])
            return _signed(_COMPARE[predicate]) if op.operands[0].type.element == "i1" else _COMPARE[predicate]
        case "arith.cmpf":
            return widened(_float_comparison(attributes["predicate"]))
        case "arith.select":
            return np.where
        case "arith.extf" | "arith.truncf" | "tt.fp_to_fp":
            return lambda x: numbers.to_float(x, op.type.dtype, attributes.get("rounding") == 0)
        case "arith.sitofp" | "arith.uitofp":
            return lambda x: (signed if name == "arith.sitofp" else unsigned)(x).astype(np.float64)
        case "arith.fptosi":
            return lambda x: numbers.to_integer(x, op.type.dtype)
        case "arith.fptoui":
            return lambda x: numbers.to_integer(x, unsigned(np.empty(0, op.type.dtype)).dtype)
        case "arith.bitcast" | "tt.bitcast":
            return lambda x: x.view(op.type.dtype)
        case "tt.clampf":
            low, high = (np.maximum, np.minimum) if attributes["propagateNan"] else (np.fmax, np.fmin)
            return widened(lambda x, least, most: high(low(x, least), most))
        case "ttng.packed_arith" if all(value.type.is_float for value in op.operands):
            return widened(_PACKED[attributes["op_kind"]])
        case "tt.extern_elementwise":
            return _library_function(attributes["symbol"])
    return None


def widened(function: Function) -> Function:
    return lambda *operands: function(*(x.astype(np.float32) if x.dtype.itemsize < 4 else x for x in operands))


def _float_comparison(predicate: int) -> Function:
    """MLIR numbers them: false, six ordered ones, ordered, six unordered ones, unordered, true."""

    def compare(a: Array, b: Array) -> Any:
        unordered = np.isnan(a) | np.isnan(b)
        if 1 <= predicate <= 6:
            return _COMPARE_FLOATS[predicate - 1](a, b) & ~unordered
        if 8 <= predicate <= 13:
            return _COMPARE_FLOATS[predicate - 8](a, b) | unordered
        return {0: unordered & False, 7: ~unordered, 14: unordered, 15: unordered | True}[predicate]

    return compare


def _library_function(symbol: str) -> Function:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    for candidate in (name, name.removesuffix("f"), name.removesuffix("d"), name.removesuffix("fd")):
        if candidate in MATH:
            return widened(MATH[candidate])
    raise NotModelled(f"the library function {symbol}")

"""PTX's floating-point instructions, on arrays of bits. Each computes in fp64 and rounds once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilesim.compiled.runtime import numbers
from tilesim.compiled.runtime.shapes import Array, NotModelled

Function = Callable[..., Any]
_FORMATS: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
_INTEGERS = {f"{sign}{bits}": f"{kind}{bits // 8}" for sign, kind in ("si", "uu") for bits in (8, 16, 32, 64)}
_MODIFIERS = {"rn", "rz", "rm", "rp", "rna", "rni", "rzi", "rmi", "rpi", "approx", "full", "ftz", "sat", "satfinite"}
_MODIFIERS |= {"relu", "NaN", "xorsign", "abs"}
_WHOLE: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_FUNCTIONS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a * b + c),
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "copysign": lambda sign, x: np.copysign(x, sign),
}


class _Type(NamedTuple):
    """`lanes` values lie side by side in a register, the first in its low bits."""

    name: str
    lanes: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_FORMATS.get(self.name) or _INTEGERS[self.name])

    @property
    def bits(self) -> int:
        return 4 if self.name == "e2m1" else 8 * self.dtype.itemsize

    def values(self, register: Array) -> list[Array]:
        lanes = (register >> np.uint64(i * self.bits) & np.uint64((1 << self.bits) - 1) for i in range(self.lanes))
        return [np.asarray(x).astype(f"u{self.dtype.itemsize}").view(self.dtype).astype(np.float64) for x in lanes]

    def register(self, values: Sequence[Array], modifiers: set[str]) -> Any:
        lanes = (numbers.unsigned(self._rounded(np.asarray(x), modifiers)).astype(np.uint64) for x in values)
        return sum(lane << np.uint64(i * self.bits) for i, lane in enumerate(lanes))

    def _rounded(self, x: Array, modifiers: set[str]) -> Array:
        for mode in modifiers & _WHOLE.keys():
            x = _WHOLE[mode](x)
        if self.name in _INTEGERS:
            return numbers.to_integer(np.asarray(x), self.dtype)
        if self.name == "tf32":
            return numbers.to_tf32(x, nearest="rz" not in modifiers)
        limits = ml_dtypes.finfo(self.dtype)
        x = np.maximum(x, 0) if "relu" in modifiers else x
        x = np.clip(np.nan_to_num(x), 0, 1) if "sat" in modifiers else x
        x = np.clip(x, -float(limits.max), float(limits.max)) if "satfinite" in modifiers else x
        if self.name == "ue8m0":
            exponent = (np.ceil if "rp" in modifiers else np.floor)(np.log2(np.abs(x)))
            return np.asarray(np.where(np.isnan(x), 255, np.clip(exponent + 127, 0, 255))).astype(np.uint8)
        x = np.where(np.abs(x) < float(limits.tiny), 0 * x, x) if "ftz" in modifiers else x
        nearest = np.asarray(x).astype(self.dtype)
        for mode, goal in (("rz", 0 * x), ("rm", -np.inf), ("rp", np.inf)):
            if mode in modifiers:
                wide = nearest.astype(np.float64)
                is_past = np.sign(wide - x) * np.sign(goal - x) < 0
                nearest = np.where(is_past, np.nextafter(nearest, np.asarray(goal).astype(self.dtype)), nearest)
        return nearest


def _extreme(name: str, modifiers: set[str]) -> Function:
    pick = getattr(np, f"{name}imum" if "NaN" in modifiers else f"f{name}")

    def extreme(first: Array, *others: Array) -> Any:
        result = np.abs(first) if "abs" in modifiers else first
        for other in others:
            result = pick(result, np.abs(other) if "abs" in modifiers else other)
        return (
            np.where(np.signbit(first) ^ np.signbit(others[0]), -result, result) if "xorsign" in modifiers else result
        )

    return extreme


def _comparison(relation: str, logic: Sequence[str], type_: _Type) -> Function:
    def compare(a: Array, b: Array, *more: Array) -> Any:
        [x], [y] = type_.values(a), type_.values(b)
        unordered = np.isnan(x) | np.isnan(y)
        if relation in ("nan", "num"):
            holds = unordered ^ (relation == "num")
        else:
            holds = np.where(unordered, relation.endswith("u"), getattr(operator, relation[:2])(x, y))
        return getattr(operator, f"__{logic[0]}__")(holds, more[0] > 0) if logic else holds

    return compare


def float_instruction(opcode: str, sources: Sequence[object]) -> tuple[Function, list[int]] | None:
    """A function of its sources' registers, and their widths. `None` for an instruction on integers alone."""
    name, *words = opcode.split(".")
    named = [word for word in words if word.removesuffix("x2") in (*_FORMATS, *_INTEGERS)]
    types, modifiers = [_Type(word.removesuffix("x2"), 1 + word.endswith("x2")) for word in named], {*words} - {*named}
    if name == "selp" or not any(type_.name in _FORMATS for type_ in types):
        return None
    result, source = types[0], types[-1]
    widths = [source.bits * source.lanes] * len(sources)
    if name == "setp" and source.lanes == 1:
        return _comparison(words[0], [word for word in words if word in ("and", "or", "xor")], source), widths
    if modifiers - _MODIFIERS:
        raise NotModelled(opcode)
    if name == "cvt":  # of two sources, the first makes the upper half
        return lambda *x: result.register([v for each in x[::-1] for v in source.values(each)], modifiers), widths
    if name not in (*_FUNCTIONS, "min", "max"):
        raise NotModelled(opcode)
    function = _FUNCTIONS.get(name) or _extreme(name, modifiers)
    return lambda *x: result.register(list(map(function, *map(source.values, x))), modifiers), widths

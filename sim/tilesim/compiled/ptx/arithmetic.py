"""Instructions that only compute, each as a Python expression of its operands, which are `{0}`, `{1}` and so on."""

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilesim.compiled.ptx.values import DATA, WARP, Value, known, lanes, lifted, members, spread, where

_INTEGER = r"\.(?P<kind>[bsu])(?P<bits>16|32|64)"
_ROUNDING = r"(?:\.(?:r[nzmp]a?i?|rs|ftz|sat|satfinite|relu|approx|full|NaN|xorsign|abs|oob))*"
_FLOAT = r"\.(?:b?f16(?:x2)?|f32(?:x2)?|f64)"
_NUMBER = r"\.(?:[su](?:8|16|32|64)|b?f16(?:x2)?|tf32|f32|f64|(?:e[2-5]m[1-3]|ue8m0)x[24])"
SPECIAL_FUNCTIONS = ("ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh")
_SIGNS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_FLOATS: dict[str, Callable[..., object]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}
_FLOATS |= {"min": np.fmin, "max": np.fmax, "neg": operator.neg, "abs": operator.abs}


class Formula(NamedTuple):
    """`bits` has the width of each operand. What `is_numeric` is computed only where it steers the kernel."""

    expression: str
    bits: tuple[int, ...]
    is_numeric: bool = False


def signed(text: str, bits: int) -> str:
    return f"(({text} ^ {1 << bits - 1}) - {1 << bits - 1})"


def _integer(name: str, part: str | None, kind: str, bits: int) -> Formula:
    mask, a, b = (1 << bits) - 1, *(signed(x, bits) if kind == "s" else x for x in ("{0}", "{1}"))
    product = {"lo": "{0} * {1}", "hi": f"({a} * {b} >> {bits})", "wide": f"{a} * {b}", None: ""}[part]
    out = 2 * bits if part == "wide" else bits
    forms = {
        "add": "{0} + {1}",
        "sub": "{0} - {1}",
        "neg": "0 - {0}",
        "mul": product,
        "mad": product + " + {2}",
        "abs": f"absolute({a})",
        **{name: f"{function}({a}, {b})" for name, function in (("div", "quotient"), ("rem", "remainder"))},
        **{name: f"{function}({a}, {b})" for name, function in (("min", "least"), ("max", "greatest"))},
        "not": f"{{0}} ^ {mask}",
        "cnot": "select({0} > 0, 0, 1)",
        "shl": "{0} << least({1}, 64)",
        "shr": f"{a} >> least({{1}}, 64)",
        "popc": "bit_count({0})",
        "clz": f"{bits} - bit_length({{0}})",
        "bfind": f"bit_length({a}) - 1 & {(1 << 32) - 1}",
        "bfind.shiftamt": f"select(bit_length({a}) > 0, {bits} - bit_length({a}), {(1 << 32) - 1})",
        "brev": f"reversed_bits({{0}}, {bits})",
        "bfe": f"extract({a}, {{1}} & 255, {{2}} & 255, {kind == 's'})",
        "bfi": "insert({0}, {1}, {2} & 255, {3} & 255)",
        **{name: f"{{0}} {sign} {{1}}" for name, sign in _LOGIC.items()},
    }
    count = max(int(digit) for digit in re.findall(r"\{(\d)\}", forms[name])) + 1
    widths = (bits, bits, out, bits)[:count]
    return Formula(forms[name] if name in _LOGIC else f"({forms[name]}) & {(1 << out) - 1}", widths)


def _comparison(relation: str, logic: str | None, kind: str, bits: int) -> Formula:
    if kind == "f":
        test = f"compare({relation!r}, {bits}, {{0}}, {{1}})" if bits > 16 else "DATA"
    elif relation in ("eq", "ne"):
        test = "({0} ^ {1}) " + ("< 1" if relation == "eq" else "> 0")
    else:
        flip = f" ^ {1 << bits - 1}" * (kind == "s")
        test = f"({{0}}{flip}) {_SIGNS[relation]} ({{1}}{flip})"
    return Formula(f"({test}) {_LOGIC[logic]} {{2}}" if logic else test, (bits, bits, 1)[: 2 + bool(logic)])


def _conversion(saturates: str | None, to: str, to_bits: int, kind: str, bits: int, register_bits: int) -> Formula:
    """Either side may be in a register that is wider than its type."""
    value = f"({{0}} & {(1 << bits) - 1})"
    value = signed(value, bits) if kind == "s" else value
    if saturates:
        low = -(1 << to_bits - 1) * (to == "s")
        value = f"greatest({low}, least({value}, {low + (1 << to_bits) - 1}))"
    value = f"({value} & {(1 << to_bits) - 1})"
    is_extended = to == "s" and register_bits > to_bits
    return Formula(f"{signed(value, to_bits)} & {(1 << register_bits) - 1}" if is_extended else value, (64,))


def formula_of(opcode: str, num_operands: int, register_bits: int) -> Formula | None:
    """`register_bits` is the width of its destination."""
    names = r"add|sub|neg|abs|div|rem|min|max|not|cnot|shl|shr|popc|clz|bfind(?:\.shiftamt)?|brev|bfe|bfi|and|or|xor"
    if found := re.fullmatch(rf"(?:({names})|(mul|mad)\.(lo|hi|wide)){_INTEGER}", opcode):
        return _integer(found[1] or found[2], found[3], found["kind"], int(found["bits"]))
    if found := re.fullmatch(rf"setp\.(eq|ne|{'|'.join(_SIGNS)})(?:\.(and|or|xor))?{_INTEGER}", opcode):
        return _comparison(found[1], found[2], found["kind"], int(found["bits"]))
    if found := re.fullmatch(
        r"setp\.((?:eq|ne|[lg][te])u?|num|nan)(?:\.(and|or|xor))?(?:\.ftz)?\.b?f(16|32|64)", opcode
    ):
        return _comparison(found[1], found[2], "f", int(found[3]))
    if found := re.fullmatch(r"(and|or|xor|not)\.pred", opcode):
        return Formula("{0} ^ True", (1,)) if found[1] == "not" else Formula(f"{{0}} {_LOGIC[found[1]]} {{1}}", (1, 1))
    if found := re.fullmatch(r"selp\.[bsuf](16|32|64)", opcode):
        return Formula(
            "{0} if {2} is True else {1} if {2} is False else select({2}, {0}, {1})", (int(found[1]),) * 2 + (1,)
        )
    if found := re.fullmatch(r"cvt(\.sat)?\.([su])(8|16|32|64)\.([su])(8|16|32|64)", opcode):
        return _conversion(found[1], found[2], int(found[3]), found[4], int(found[5]), register_bits)
    if found := re.fullmatch(r"shf\.([lr])\.(wrap|clamp)\.b32", opcode):
        count, both = "({2} & 31)" if found[2] == "wrap" else "least({2}, 32)", "({1} << 32 | {0})"
        return Formula(
            (f"{both} << {count} >> 32" if found[1] == "l" else f"{both} >> {count}") + " & 0xFFFFFFFF", (32,) * 3
        )
    if opcode in ("prmt.b32", "lop3.b32"):
        return Formula(
            *{"p": ("permute({1} << 32 | {0}, {2})", (32,) * 3), "l": ("lop3({0}, {1}, {2}, {3})", (32,) * 4)}[
                opcode[0]
            ]
        )
    return _numeric(opcode, num_operands)


def _numeric(opcode: str, num_operands: int) -> Formula | None:
    """Host-like scalar code may steer by floats, so the plainest have values."""
    if found := re.fullmatch(rf"({'|'.join(_FLOATS)})(?:\.rn)?\.f(32|64)", opcode):
        count = 1 if found[1] in ("neg", "abs") else 2
        return Formula(
            f"floating({found[1]!r}, {found[2]}, {', '.join(['{0}', '{1}'][:count])})", (int(found[2]),) * count, True
        )
    if found := re.fullmatch(r"cvt\.rn\.f(32|64)\.([su])(16|32|64)", opcode):
        value = signed("{0}", int(found[3])) if found[2] == "s" else "{0}"
        return Formula(f"to_float({value}, {found[1]})", (int(found[3]),), True)
    if found := re.fullmatch(r"cvt\.r([nzmp])i(?:\.ftz)?\.([su])(32|64)\.f(32|64)", opcode):
        return Formula(
            f"to_integer({found[1]!r}, {found[2] == 's'}, {found[3]}, {found[4]}, {{0}})", (int(found[4]),), True
        )
    names = "|".join([*_FLOATS, *SPECIAL_FUNCTIONS, "fma", "mad", "copysign", r"testp\.\w+"])
    if re.fullmatch(rf"(?:{names}){_ROUNDING}{_FLOAT}|cvt{_ROUNDING}{_NUMBER}{_NUMBER}", opcode):
        return Formula("DATA", (64,) * num_operands, True)
    return None


def _quotient(a: int, b: int) -> int:
    """Lanes that are switched off may hold anything, so zero is no error."""
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else -1


def _extract(value: int, start: int, length: int, is_signed: bool) -> int:
    field = value >> start & (1 << length) - 1
    return field - (field >> length - 1 << length) if is_signed and length else field


def _permute(both: int, selector: int) -> int:
    picked = ((both >> 8 * (selector >> 4 * i & 7) & 255, selector >> 4 * i & 8) for i in range(4))
    return sum((255 * (byte >> 7) if takes_sign else byte) << 8 * i for i, (byte, takes_sign) in enumerate(picked))


def _lop3(a: int, b: int, c: int, table: int) -> int:
    terms = ((a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in range(8) if table >> i & 1)
    return functools.reduce(operator.or_, terms, 0) & 0xFFFF_FFFF


def _float(bits: int, value: int) -> np.floating:
    return np.array(value, f"u{bits // 8}").view(f"f{bits // 8}")[()]  # type: ignore[return-value]


def _to_float(value: object, bits: int) -> int:
    return int(np.array(value, f"f{bits // 8}").view(f"u{bits // 8}"))


def _compare(relation: str, bits: int, a: int, b: int) -> bool:
    x, y = float(_float(bits, a)), float(_float(bits, b))
    if math.isnan(x) or math.isnan(y):
        return relation == "nan" or relation.endswith("u")
    return relation == "num" or (relation != "nan" and getattr(operator, relation[:2])(x, y))


def _to_integer(rounding: str, is_signed: bool, to_bits: int, bits: int, value: int) -> int:
    whole = {"n": np.rint, "z": np.trunc, "m": np.floor, "p": np.ceil}[rounding](np.nan_to_num(_float(bits, value)))
    low = -(1 << to_bits - 1) * is_signed
    return max(low, min(int(whole), low + (1 << to_bits) - 1)) % (1 << to_bits)


@functools.lru_cache(maxsize=1 << 14)
def shuffle(mode: str, value: Value, offsets: Value, limits: Value, _: int) -> tuple[Value, Value]:
    """Each lane's new value, and whether its source was in range."""
    values, found = spread(value), []
    for lane, offset, limit in zip(range(WARP), spread(offsets), spread(limits), strict=True):
        if offset.__class__ is not int:
            found.append((offset, offset))
            continue
        segment, offset = known(limit, "a shuffle's range") >> 8 & 31, offset & 31
        last = lane & segment | limit & 31 & ~segment
        source = {"up": lane - offset, "down": lane + offset, "bfly": lane ^ offset}.get(
            mode, lane & segment | offset & ~segment
        )
        is_inside = source >= last if mode == "up" else source <= last
        found.append((values[source if is_inside else lane], is_inside))
    return lanes(each for each, _ in found), lanes(each for _, each in found)


def vote(mode: str, mask: int, condition: Value) -> Value:
    if unknown := [each for each in map(spread(condition).__getitem__, members(mask)) if not isinstance(each, int)]:
        return unknown[0]
    held = where(mask, condition)
    return {"ballot": held, "all": held == mask, "any": held != 0, "uni": held in (0, mask)}[mode]


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "absolute": lifted(abs),
    "least": lifted(min),
    "greatest": lifted(max),
    "quotient": lifted(_quotient),
    "remainder": lifted(lambda a, b: a - b * _quotient(a, b)),
    "bit_count": lifted(int.bit_count),
    "bit_length": lifted(lambda a: (~a if a < 0 else a).bit_length()),
    "reversed_bits": lifted(lambda a, bits: int(f"{a:0{bits}b}"[::-1], 2)),
    "extract": lifted(_extract),
    "insert": lifted(lambda a, b, start, length: b & ~((1 << length) - 1 << start) | (a & (1 << length) - 1) << start),
    "permute": lifted(_permute),
    "lop3": lifted(_lop3),
    "compare": lifted(_compare),
    "floating": lifted(lambda name, bits, *values: _to_float(_FLOATS[name](*(_float(bits, x) for x in values)), bits)),
    "to_float": lifted(_to_float),
    "to_integer": lifted(_to_integer),
}


@functools.lru_cache(maxsize=1 << 14)
def reduce_lanes(name: str, is_signed: bool, mask: int, value: Value) -> Value:
    flip = (is_signed and name in ("min", "max")) << 31
    functions = {"min": FUNCTIONS["least"], "max": FUNCTIONS["greatest"]}
    function = functions.get(name) or getattr(operator, f"__{name}__")
    return (functools.reduce(function, (spread(value)[lane] ^ flip for lane in members(mask))) ^ flip) & 0xFFFF_FFFF


NAMESPACE = FUNCTIONS | {"shuffle": shuffle, "vote": vote, "reduce_lanes": reduce_lanes, "DATA": DATA}

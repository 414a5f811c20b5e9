"""Inline PTX that only computes, run on whole arrays. A register is an array of unsigned integers."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilesim.compiled.ptx.arithmetic import FUNCTIONS, formula_of
from tilesim.compiled.ptx.syntax import Instruction, Negated, Operand, Register, parse
from tilesim.compiled.runtime.numbers import unsigned
from tilesim.compiled.runtime.shapes import Array, NotModelled
from tilesim.compiled.ttgir.ptx_floats import float_instruction
from tilesim.errors import InputError

Registers = dict[str, Any]
Step = Callable[[Registers], None]
_CONSTRAINT_BITS = {"b": 1, "c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}
_NARROW = re.compile(r"(?!.*(64|wide|hi|shf|prmt))")  # no intermediate value passes 63 bits
_ON_ARRAYS: dict[str, Any] = {
    **{name: np.vectorize(function, otypes=[object]) for name, function in FUNCTIONS.items()},
    "absolute": np.abs,
    "least": np.minimum,
    "greatest": np.maximum,
    "select": np.where,
}


def _read(operand: Operand, bits: int) -> Callable[[Registers], Any]:
    if isinstance(operand, Register):
        return lambda registers: registers.get(operand.name, np.uint64(0))
    if isinstance(operand, Negated):
        return lambda registers: registers[operand.predicate.name] ^ np.uint64(1)
    if isinstance(operand, int):
        return lambda _: np.uint64(operand % (1 << bits))
    if not isinstance(operand, list):
        raise NotModelled(f"the operand {operand}")
    parts = [_read(part, bits // len(operand)) for part in operand]
    return lambda registers: sum(part(registers) << np.uint64(i * bits // len(parts)) for i, part in enumerate(parts))


def _write(registers: Registers, target: Operand, value: Array, bits: int, guard: Any) -> None:
    if isinstance(target, list):
        for i, part in enumerate(target):
            _write(registers, part, value >> np.uint64(i * bits // len(target)), bits // len(target), guard)
    elif isinstance(target, Register):
        value = value & np.uint64((1 << min(bits, target.bits)) - 1)
        registers[target.name] = value if guard is None else np.where(guard, value, registers.get(target.name, value))


def _integer_instruction(opcode: str, count: int, bits: int) -> tuple[Callable[..., Any], Sequence[int]]:
    formula = formula_of(opcode, count, bits)
    if formula is None or formula.is_numeric or "DATA" in formula.expression or len(formula.bits) != count:
        raise NotModelled(opcode)
    names, wide = [f"x{i}" for i in range(count)], np.int64 if _NARROW.match(opcode) else object
    function = eval(f"lambda {', '.join(names)}: {formula.expression.format(*names)}", dict(_ON_ARRAYS))
    return lambda *values: np.asarray(function(*(np.asarray(x).astype(wide) for x in values))), formula.bits


def _step(instruction: Instruction) -> Step:
    opcode, (target, *sources) = instruction.opcode, instruction.operands or [0]
    bits = target.bits if isinstance(target, Register) else 64
    if moved := re.fullmatch(r"mov\.(?:pred|[bsuf](16|32|64))", opcode):
        bits = int(moved[1] or 1)
        function, widths = np.asarray, [bits]
    elif not isinstance(target, Register):
        raise NotModelled(opcode)
    else:
        function, widths = float_instruction(opcode, sources) or _integer_instruction(opcode, len(sources), bits)  # type: ignore[assignment]
    reads = [_read(source, width) for source, width in zip(sources, widths, strict=True)]
    guard = _read(instruction.guard, 1) if instruction.guard else lambda _: None

    def step(registers: Registers) -> None:
        value = np.asarray(function(*(read(registers) for read in reads))).astype(np.uint64)
        _write(registers, target, value, bits, guard(registers))

    return step


def _compiled(text: str, constraints: Sequence[str]) -> list[Step]:
    """Operand `$i` becomes the register `%operand{i}_`."""
    if any(letter not in _CONSTRAINT_BITS for letter in constraints):
        raise NotModelled(f"the constraints {','.join(constraints)}")
    types = ({1: "pred"}.get(bits := _CONSTRAINT_BITS[letter], f"b{bits}") for letter in constraints)
    declarations = "".join(f".reg .{kind} %operand{i}_;" for i, kind in enumerate(types))
    body = re.sub(r"\$\{?(\d+)\}?" if "${" in text else r"\$(\d+)", r"%operand\1_", text.replace("%%", "%"))
    try:
        [kernel] = parse(f".target sm_90\n.entry inline() {{{declarations}\n{body}\n}}", "").values()
    except InputError as error:
        raise NotModelled(str(error).split(": ", 1)[-1]) from None
    return [_step(instruction) for instruction in kernel.instructions[:-1]]


def _per_register(dtype: np.dtype[Any], pack: int) -> int:
    return min(pack, max(1, 4 // dtype.itemsize))


def function_of(
    text: str, constraints: str, pack: int, inputs: Sequence[np.dtype[Any]], outputs: Sequence[np.dtype[Any]]
) -> Callable[..., list[Array]]:
    """It takes `pack` arrays for each input, and gives as many for each output. Narrow elements share registers."""
    listed = [each.strip().lstrip("=&") for each in constraints.split(",") if not each.strip().startswith("~")]
    ties = {i: int(letter) for i, letter in enumerate(listed) if letter.isdecimal()}
    steps = _compiled(text, [listed[ties.get(i, i)] for i in range(len(listed))])
    first_input = sum(pack // _per_register(dtype, pack) for dtype in outputs)

    def run(*elements: Array) -> list[Array]:
        registers, number, given = Registers(), first_input, iter(elements)
        for dtype in inputs:
            for _ in range(pack // (count := _per_register(dtype, pack))):
                parts = (unsigned(np.asarray(next(given), dtype)).astype(np.uint64) for _ in range(count))
                value = sum(part << np.uint64(8 * dtype.itemsize * i) for i, part in enumerate(parts))
                registers[f"%operand{number}_#0"] = registers[f"%operand{ties.get(number, number)}_#0"] = value
                number += 1
        for step in steps:
            step(registers)
        results, number = [], 0
        for dtype in outputs:
            for _ in range(pack // (count := _per_register(dtype, pack))):
                value, number = np.asarray(registers.get(f"%operand{number}_#0", np.uint64(0))), number + 1
                parts = (np.asarray(value >> np.uint64(8 * dtype.itemsize * i)) for i in range(count))
                results += [part.astype(f"u{dtype.itemsize}").view(dtype) for part in parts]
        return results

    return run

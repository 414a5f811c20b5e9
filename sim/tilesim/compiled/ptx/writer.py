"""Turns one instruction's operands into Python, and collects the statements that an opcode's rule makes of them.

In that Python, `r` has the registers, `w` is the warp, `m` has the lanes that run, and `k` those that the guard leaves.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tilesim.compiled.ptx.data import Data
from tilesim.compiled.ptx.state import RESERVED_SHARED_BYTES
from tilesim.compiled.ptx.syntax import Bracket, Instruction, Kernel, Negated, Operand, Register, Variable

SPECIAL = re.compile(
    r"%(?:(?:n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)\.[xyz]|laneid|warpid|lanemask_(?:eq|[lg][te])"
    r"|cluster_n?ctarank|dynamic_smem_size)"
)


@dataclass
class Statement:
    """`code` runs if a register that it `sets` is needed, and `otherwise` if none is.

    A "value" is an expression, a "question" a handler with its operands, and a "jump" the warp's way to its next block.
    """

    site: int
    guard: str
    kind: Literal["value", "question", "effect", "jump"]
    sets: tuple[int, ...] = ()
    code: str = ""
    otherwise: str = ""


def packed(variables: list[Variable], start: int = 0) -> tuple[dict[str, int], int]:
    """Their offsets, and where they end."""
    offsets = {}
    for variable in variables:
        offsets[variable.name] = start = -(-start // variable.alignment) * variable.alignment
        start += variable.nbytes
    return offsets, start


class Writer:
    """`static_bytes` of shared memory come before the dynamic part. `found` has what the kernel is seen to do."""

    instruction: Instruction
    site: int

    def __init__(self, kernel: Kernel, is_checked: bool) -> None:
        self.kernel, self.is_checked, self.data = kernel, is_checked, Data(kernel.instructions)
        self.statements: list[Statement] = []
        self.registers: dict[Register | str, int] = {}
        self.namespace: dict[str, Any] = {}
        self.found: set[str] = set()
        self.polls: set[int] = set()  # the instructions that may wait for another CTA, if their results are used
        self.products: dict[int, tuple[int, int]] = {}  # of each `mma.sync`, with its operands' bits
        self.element = "f16"
        spaces = {
            space: sorted(
                (each for each in kernel.variables.values() if each.space == space), key=lambda v: not v.nbytes
            )
            for space in ("shared", "local")
        }
        self.shared, end = packed(spaces["shared"], RESERVED_SHARED_BYTES)
        self.shared |= {each.name: end for each in spaces["shared"] if not each.nbytes}
        self.static_bytes = end - RESERVED_SHARED_BYTES
        self.offsets = packed(kernel.parameters)[0] | packed(spaces["local"])[0]

    @property
    def operands(self) -> list[Operand]:
        return self.instruction.operands

    def place(self, operand: Operand) -> int:
        """The index in `r`."""
        if not isinstance(operand, Register) and operand != "_":
            raise ValueError(f"{operand} is not a declared register")
        assert isinstance(operand, Register | str)
        return self.registers.setdefault(operand, len(self.registers))

    def value(self, operand: Operand, bits: int = 32) -> str:
        if isinstance(operand, Negated):
            return f"({self.value(operand.predicate)} ^ True)"
        if isinstance(operand, int):
            return str(operand & (1 << bits) - 1 if bits > 1 else bool(operand))
        if isinstance(operand, Register):
            return f"r[{self.place(operand)}]"
        if not isinstance(operand, str):
            raise ValueError("an operand should be a register or a number")
        if SPECIAL.fullmatch(operand):
            return f"w.specials[{operand[1:]!r}]"
        if operand in self.shared:
            return f"(w.window + {self.shared[operand]})"
        if operand in self.offsets or operand == "WARP_SZ":
            return str(self.offsets.get(operand, 32))
        if operand in self.kernel.variables:
            return f"w.grid.symbols[{operand!r}]"
        raise ValueError(f"{operand} is no declared register or variable, nor a special register that is modelled")

    def stored(self, operand: Operand, bits: int) -> str:
        return "DATA" if isinstance(operand, Register) and operand in self.data.unknown else self.value(operand, bits)

    def address(self, operand: Operand) -> str:
        if not isinstance(operand, Bracket):
            raise ValueError("an operand should be an address in brackets")
        base, bits = self.value(operand.base, 64), operand.base.bits if isinstance(operand.base, Register) else 64
        return f"({base} + {operand.offset} & {(1 << bits) - 1})" if operand.offset else base

    def vector(self, idx: int) -> list[Operand]:
        operand = self.operands[idx]
        return operand if isinstance(operand, list) else [operand]

    def name(self, thing: Any) -> str:
        """For something that the code refers to."""
        name = f"{getattr(thing, '__name__', 'constant')}_{id(thing):x}"
        self.namespace[name] = thing
        return name

    def add(self, kind: Any, sets: list[Operand], code: str, otherwise: str = "") -> None:
        guard = self.value(self.instruction.guard) if self.instruction.guard else ""
        self.statements.append(Statement(self.site, guard, kind, tuple(map(self.place, sets)), code, otherwise))

    def assign(self, register: Operand, expression: str) -> None:
        self.add("value", [register], expression)

    def do(self, code: str) -> None:
        self.add("effect", [], "", code)

    def call(self, function: Callable[..., Any], *operands: object) -> None:
        """For a function that runs at once, as the warp runs ahead."""
        self.do(f"{self.name(function)}({', '.join(map(str, ('w', self.site, 'k', *operands)))})")

    def emission(self, handler: Callable[..., Any], *operands: object) -> str:
        return f"w.emit({', '.join(map(str, (self.name(handler), self.site, 'k', *operands)))})"

    def emit(self, handler: Callable[..., Any], *operands: object) -> None:
        """For a handler that runs in step with the machine."""
        self.do(self.emission(handler, *operands))

    def question(self, handler: Callable[..., Any], *operands: object) -> str:
        return f"({', '.join(map(str, (self.name(handler), *operands)))},)"

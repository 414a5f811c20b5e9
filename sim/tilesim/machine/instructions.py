"""The instructions that warps issue between their async ops, as far as time depends on them."""

from collections.abc import Iterable
from typing import NamedTuple

from tilesim.machine.launch import MmaShape
from tilesim.machine.op import TimedOp

COPY_BYTES = 16  # the most that one thread loads at once
MMA_SETUP = 24  # a k-step's addresses, descriptors and fences, counted in the SASS of Triton's GEMMs
LOOP_INSTRUCTIONS = 12  # and its counters
# For each element, by the end of an op's or a library function's name: plain instructions, and special functions.
_DEAR = {
    **dict.fromkeys(("exp2", "rsqrt", "sqrt", "log2"), (0, 1)),
    **dict.fromkeys(("exp", "divf", "sin", "cos"), (2, 1)),
    **dict.fromkeys(("tanh", "erf", "log", "log1p", "expm1", "precise_divf", "precise_sqrt"), (10, 1)),
    **dict.fromkeys(("divsi", "divui", "remsi", "remui"), (20, 1)),
    "pow": (30, 2),
}
# What an epilogue does for each value that it makes. Quantizing finds a block's largest magnitude, and scales by it.
_EPILOGUES = {"bias": ("addf",), "swiglu": ("negf", "exp", "addf", "divf", "mulf"), "quantize": ("maxf", "mulf")}


class Instructions(NamedTuple):
    """What each of `warps` issues: plain arithmetic, special functions, loads through pointers, and barriers."""

    warps: int
    alu: float = 0
    sfu: float = 0
    copies: float = 0
    barriers: float = 0


class Issue(TimedOp):
    """Holds the role while its warps issue `instructions`. All roles on an SM share its schedulers. It orders nothing.

    Idle time that it causes between two tiles counts as the epilogue's if it `is_epilogue`, and otherwise as loads'.
    """

    is_same_in_every_lap = True

    def __init__(self, instructions: Instructions, is_epilogue: bool = False) -> None:
        if instructions.warps < 1 or not all(0 <= count < 1e12 for count in instructions):
            raise ValueError(f"cannot issue {instructions}")
        self.instructions, self.is_epilogue = instructions, is_epilogue


def element_cost(name: str) -> tuple[int, int]:
    return _DEAR.get(name) or _DEAR.get(name.removesuffix("f")) or (1, 0)


def epilogue_instructions(ops: Iterable[str], sums: float, warps: int) -> Instructions:
    alu = sfu = 0.0
    for op in ops:
        sums /= 1 + (op == "swiglu")
        for plain, special in map(element_cost, _EPILOGUES[op]):
            alu, sfu = alu + plain * sums, sfu + special * sums
    return Instructions(warps, alu / 32 / warps, sfu / 32 / warps)


def multiply_instructions(shape: MmaShape, spilled_bytes: int) -> Instructions:
    """Each thread stores and reloads its `spilled_bytes` once for each multiply."""
    products, alu = shape.m * shape.n / shape.warps, float(MMA_SETUP)
    if shape.unit == "mma.sync":  # each makes 16 x 8 sums over 32 bytes of K, from fragments that `ldmatrix` brings
        alu += products / (16 * 8) * shape.row_bytes / 32 + shape.fragment_bytes / (32 * COPY_BYTES)
    elif shape.unit == "fma":
        alu += products * shape.k / 32
    return Instructions(shape.warps, alu, copies=2 * spilled_bytes / COPY_BYTES)

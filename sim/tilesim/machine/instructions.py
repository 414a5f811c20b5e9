"""The instructions that warps issue between their async ops, as far as time depends on them."""

from typing import NamedTuple

from tilesim.machine.launch import MmaShape
from tilesim.machine.op import TimedOp

COPY_BYTES = 16  # the most that one thread loads at once
MMA_SETUP = 24  # a k-step's addresses, descriptors and fences, counted in the SASS of Triton's GEMMs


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


def multiply_instructions(shape: MmaShape, spilled_bytes: int) -> Instructions:
    """Each thread stores and reloads its `spilled_bytes` once for each multiply."""
    products, alu = shape.m * shape.n / shape.warps, float(MMA_SETUP)
    if shape.unit == "mma.sync":  # each makes 16 x 8 sums over 32 bytes of K, from fragments that `ldmatrix` brings
        alu += products / (16 * 8) * shape.row_bytes / 32 + shape.fragment_bytes / (32 * COPY_BYTES)
    elif shape.unit == "fma":
        alu += products * shape.k / 32
    return Instructions(shape.warps, alu, copies=2 * spilled_bytes / COPY_BYTES)

"""Which registers hold data and not control: what comes from an MMA, from floats, or in bulk from memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tilesim.compiled.ptx.syntax import Bracket, Instruction, Negated, Operand, Register

_SETS_NOTHING = ("bar", "nanosleep", "tcgen05.dealloc", "brx", "setmaxnreg")
_SUMS = re.compile(r"wgmma\.mma|tcgen05\.ld|ldmatrix|movmatrix|mma\.")
_FLOATS = re.compile(r"(?!setp|mov|selp|ld\.param|cvt\.r[nzmp]i).*\.(b?f(16|32|64)(x2)?|e[2-5]m[1-3]x[24])\b")
_BULK = re.compile(r"ldu?\.(?!param).*(\.v[48]\.|\.v2\.\w64|\.\w(8|16|128)$)")
_COPIES = ("mov.", "prmt.", "selp.", "shfl.")


def registers_in(operands: Iterable[Operand | None]) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, Negated):
            yield operand.predicate
        elif isinstance(operand, Bracket):
            yield from registers_in([operand.base, *operand.coordinates])
        elif isinstance(operand, list):
            yield from registers_in(operand)


def sets_and_reads(instruction: Instruction) -> tuple[list[Register], list[Register]]:
    operands = instruction.operands
    count = int(bool(operands) and not isinstance(operands[0], Bracket))
    count *= not instruction.opcode.startswith(_SETS_NOTHING) or ".red" in instruction.opcode
    return list(registers_in(operands[:count])), list(registers_in(operands[count:]))


class Data:
    """A store of one of `unknown` stores nothing that is known. `sums` are those among them that come from an MMA.

    `accumulators` has a number for each register that a wgmma adds to, which its copies share. `loaded` may be
    on their way from global memory.
    """

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._flows = [(each.opcode, *sets_and_reads(each)) for each in instructions]
        self._readers: defaultdict[Register, list[tuple[str, list[Register]]]] = defaultdict(list)
        for opcode, sets, reads in self._flows:
            for register in reads:
                self._readers[register].append((opcode, sets))
        self.sums = self._reached(self._set_by(_SUMS), ("",))
        self.unknown = self.sums | self._reached(self._set_by(_FLOATS) | self._set_by(_BULK), _COPIES)
        self.loaded = self._reached(self._set_by(re.compile(r"ldu?\.(?!.*\.?(param|shared|local))")), ("mov.",))
        self.accumulators = self._accumulators()

    def _set_by(self, pattern: re.Pattern[str]) -> set[Register]:
        return {register for opcode, sets, _ in self._flows if pattern.match(opcode) for register in sets}

    def _reached(self, found: set[Register], through: tuple[str, ...]) -> set[Register]:
        waiting = list(found)
        while waiting:
            for opcode, sets in self._readers[waiting.pop()]:
                fresh = set(sets) - found if opcode.startswith(through) else set()
                found |= fresh
                waiting += fresh
        return found

    def _accumulators(self) -> dict[Register, int]:
        held = self._reached(self._set_by(re.compile(r"wgmma\.mma")), ("mov.",))
        parents = {register: register for register in held}

        def root(register: Register) -> Register:
            while parents[register] != register:
                parents[register] = register = parents[parents[register]]
            return register

        for opcode, sets, reads in self._flows:
            if opcode.startswith("wgmma.mma") or (opcode.startswith("mov.") and held.intersection(reads)):
                tied = [root(each) for each in (sets + reads * opcode.startswith("mov.")) if each in held]
                parents.update(dict.fromkeys(tied, tied[0]) if tied else {})
        numbers = {each: i for i, each in enumerate(sorted({root(register) for register in held}))}
        return {register: numbers[root(register)] for register in held}

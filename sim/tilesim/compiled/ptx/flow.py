"""A kernel's statements as blocks: which statements are needed, and where lanes that part meet again."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilesim.compiled.ptx.syntax import Instruction
from tilesim.compiled.ptx.warp import EXIT, Join
from tilesim.compiled.ptx.writer import Statement

_REGISTER = re.compile(r"\br\[(\d+)\]")


def reads_of(*texts: str) -> list[int]:
    return [int(idx) for text in texts for idx in _REGISTER.findall(text)]


def keep_needed(statements: Sequence[Statement]) -> None:
    """Leaves `code` only where its results steer or address something, and `otherwise` only in the rest."""
    setters: defaultdict[int, list[Statement]] = defaultdict(list)
    waiting: list[int] = []
    for each in statements:
        waiting += reads_of(each.otherwise, each.guard) if each.otherwise or each.kind == "jump" else ()
        for idx in each.sets:
            setters[idx].append(each)
    needed: set[int] = set()
    while waiting:
        for each in setters.pop(waiting.pop(), ()):
            needed.add(id(each))
            waiting += reads_of(each.code, each.guard)
    for each in statements:
        if id(each) in needed:
            each.otherwise = ""
        elif each.kind != "jump":
            each.kind, each.sets, each.code = "effect", (), ""


@dataclass
class Block:
    """After a jump, `successors` are its targets and then the next block. One that `fails` goes nowhere."""

    statements: list[Statement] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    fails: bool = False


def blocks_of(statements: Sequence[Statement], instructions: Sequence[Instruction]) -> list[Block]:
    """Every instruction has a statement. A block ends with its first jump or question."""
    targets = {target for each in instructions for target in each.targets}
    blocks, starts = [Block()], dict[int, int]()
    for each in statements:
        last = blocks[-1].statements[-1:]
        if last and (last[0].kind in ("jump", "question") or (each.site in targets and each.site not in starts)):
            blocks.append(Block())
        starts.setdefault(each.site, len(blocks) - 1)
        blocks[-1].statements.append(each)

    def block_at(site: int) -> int:
        return EXIT if instructions[site].opcode in ("ret", "exit") and not instructions[site].guard else starts[site]

    for i, block in enumerate(blocks):
        end, own = block.statements[-1], [instructions[each.site] for each in block.statements]
        if end.kind == "jump":
            block.successors = [block_at(target) for target in own[-1].targets] or [EXIT]
        if end.kind != "jump" or end.guard:
            block.successors.append(i + 1 if blocks[i + 1].statements[0].site == end.site else block_at(end.site + 1))
        block.fails = any(not each.guard and (each.opcode == "trap" or "__assertfail" in each.operands) for each in own)
    return blocks


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask).bit_length() - 1
        mask ^= lowest


def _set_of(indices: Sequence[int]) -> int:
    return sum(1 << idx for idx in set(indices))


class Flow:
    """Sets of blocks and of registers are the bits of integers. `live` has, for each block, what is still read."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.reads, self.sets, overwrites = [0] * len(blocks), [0] * len(blocks), [0] * len(blocks)
        for i, block in enumerate(blocks):
            for each in block.statements:
                if each.code or each.otherwise or each.kind == "jump":
                    self.reads[i] |= _set_of(reads_of(each.code, each.otherwise, each.guard)) & ~overwrites[i]
                self.sets[i] |= _set_of(each.sets)
                overwrites[i] |= 0 if each.guard else _set_of(each.sets)
        everything = (1 << len(blocks)) - 1
        self.live, self._after = [0] * (len(blocks) + 1), [everything] * len(blocks) + [0]  # the last is EXIT's
        has_changed = True
        while has_changed:
            has_changed = False
            for i in reversed(range(len(blocks))):
                live, after = 0, everything
                for other in () if blocks[i].fails else blocks[i].successors:
                    live, after = live | self.live[other], after & self._after[other]
                found = self.reads[i] | live & ~overwrites[i], after | 1 << i
                has_changed |= found != (self.live[i], self._after[i])
                self.live[i], self._after[i] = found

    def join(self, idx: int) -> Join:
        after = self._after[idx] & ~(1 << idx)
        join = next((other for other in _bits(after) if self._after[other] == after), EXIT)
        seen, waiting, sets = {join, EXIT}, list(self.blocks[idx].successors), 0
        while waiting and join != EXIT:
            if (other := waiting.pop()) not in seen:
                seen.add(other)
                sets |= self.sets[other]
                waiting += self.blocks[other].successors
        between = [each for other in seen - {join, EXIT} for each in self.blocks[other].statements]
        acts = any(each.kind == "question" or (each.kind == "effect" and each.otherwise) for each in between)
        cost = None if acts or join == EXIT else len({each.site for each in between})
        return Join(join, list(_bits(sets & self.live[join])), cost)

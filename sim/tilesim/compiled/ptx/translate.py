"""Translates a kernel into Python: one function for each block, which every warp shares."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tilesim.compiled.ptx import memory, opcodes, synchronisation, tensor
from tilesim.compiled.ptx.arithmetic import NAMESPACE, SPECIAL_FUNCTIONS
from tilesim.compiled.ptx.data import sets_and_reads
from tilesim.compiled.ptx.flow import Block, Flow, blocks_of, keep_needed
from tilesim.compiled.ptx.syntax import Instruction, Kernel
from tilesim.compiled.ptx.values import WARP, select, truths
from tilesim.compiled.ptx.warp import Translation
from tilesim.compiled.ptx.writer import Statement, Writer
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.errors import InputError
from tilesim.machine.sites import TRANSLATED

SPECIAL_FUNCTION_SLOTS = 8  # a scheduler has four lanes for them
_FOLDED = re.compile(r"mov|cvta|ld\.param|cvt\.[su]\d+\.[su]\d+|bra|not\.pred|elect|wgmma\.(fence|commit)")
_DRAINING = re.compile(r"cvt|stmatrix|st\.shared|prmt")  # of sums, these are in the cost of a `Drain`


@dataclass(frozen=True)
class Translated:
    """`found` has what the kernel does, of "mma", "cancel", "poll" and "clock". `element` is its MMAs' type."""

    code: Translation
    static_bytes: int
    found: set[str]
    element: str


@functools.lru_cache(maxsize=32)
def translate(kernel: Kernel, is_checked: bool) -> Translated:
    """Raises `InputError` with the opcode and its line for anything that is not modelled, reachable or not."""
    out = Writer(kernel, is_checked)
    for out.site, out.instruction in enumerate(kernel.instructions):
        place = f"{kernel.file}:{out.instruction.line}"
        out.statements.append(Statement(out.site, "", "effect"))
        try:
            opcodes.write(out)
        except NotModelled as error:
            source = f", from {site}" if (site := out.instruction.sites[-1]).file != kernel.file else ""
            raise InputError(f"{place}{source}: {error} is not modelled") from None
        except (ValueError, LookupError, AssertionError, StopIteration, TypeError, ZeroDivisionError) as error:
            why = (
                error
                if str(error).startswith(("an operand", "%")) or "declared" in str(error)
                else "its operands do not fit"
            )
            raise InputError(f"{place}: {out.instruction.opcode}: {why}") from None
    keep_needed(out.statements)
    out.found |= {"poll" for each in out.statements if each.kind == "question" and each.site in out.polls}
    blocks = blocks_of(out.statements, kernel.instructions)
    flow = Flow(blocks)
    lines = [line for idx, block in enumerate(blocks) for line in _function(out, idx, block)]
    namespace = NAMESPACE | out.namespace | {"select": select, "truths": truths}
    exec(compile("\n".join(lines), f"{TRANSLATED}{kernel.name}>", "exec"), namespace)
    functions = [namespace[f"block_{idx}"] for idx in range(len(blocks))]
    sites = [each.sites for each in kernel.instructions]
    code = Translation(functions, functools.cache(flow.join), len(out.registers), sites)  # type: ignore[arg-type]
    return Translated(code, out.static_bytes, out.found, out.element)


class _Tally:
    """What a block's instructions take, from where the warp was last told."""

    def __init__(self, out: Writer) -> None:
        self.out, self.cost, self.drained, self.products, self.bits = out, 0, 0, 0, 0
        self.used: set[object] = set()

    def count(self, site: int, instruction: Instruction) -> Iterator[str]:
        out, opcode, reads = self.out, instruction.opcode, sets_and_reads(instruction)[1]
        if not _FOLDED.match(opcode) and not (_DRAINING.match(opcode) and out.data.sums.intersection(reads)):
            self.cost += SPECIAL_FUNCTION_SLOTS if opcode.startswith(SPECIAL_FUNCTIONS) else 1
        products, bits = out.products.get(site, (0, self.bits))
        self.products, self.bits = self.products + products, bits
        if opcode.startswith(("ld.", "wgmma")):
            self.used -= {"loads"} if opcode.startswith("ld.") else set(out.data.accumulators.values())
        for register in () if opcode.startswith(("mov.", "wgmma")) else reads:
            if (accumulator := out.data.accumulators.get(register)) is not None:
                if accumulator not in self.used:
                    yield f"{out.name(tensor.use_sums)}(w, {site}, m, {accumulator})"
                self.drained += WARP * max(1, register.bits // 32) * (register not in self.used)
                self.used |= {accumulator, register}
            if register in out.data.loaded and "loads" not in self.used:
                self.used.add("loads")
                yield from self.told(site)
                yield f"if w.is_loading: w.is_loading = False; w.emit({out.name(memory.use_loads)}, {site}, m)"

    def told(self, site: int) -> Iterator[str]:
        yield from (f"w.{name} += {count}" for name in ("cost", "drained") if (count := getattr(self, name)))
        if self.products:
            yield f"w.emit({self.out.name(tensor.multiply_registers)}, {site}, m, {self.products}, {self.bits})"
        self.cost = self.drained = self.products = 0


def _function(out: Writer, idx: int, block: Block) -> Iterator[str]:
    tally, lines, site = _Tally(out), list[str](), -1
    for each in block.statements:
        if site != (site := each.site):
            lines += tally.count(site, out.kernel.instructions[site])
        if each.kind == "value":
            lines.append(_assignment(each))
        elif each.kind == "effect" and each.otherwise:
            lines += [
                *tally.told(site),
                *_lanes_of(each),
                f"if k: {each.otherwise}" if each.guard else _unguarded(each.otherwise),
            ]
    yield f"def block_{idx}(w, r, m):"
    yield from (f"    {line}" for line in (*lines, *tally.told(site), *_ending(out, idx, block)))


def _unguarded(code: str) -> str:
    return re.sub(r"(?<=, )k\b", "m", code)


def _assignment(each: Statement) -> str:
    target = f"r[{each.sets[0]}]"
    if not each.guard:
        return f"{target} = {each.code}"
    chosen = f"({each.code}) if g is True else select(g, {each.code}, {target})"
    return f"if (g := {each.guard}) is not False: {target} = {chosen}"


def _lanes_of(each: Statement) -> list[str]:
    return [f"k = m if (g := {each.guard}) is True else 0 if g is False else w.among({each.site}, m, g)"] * bool(
        each.guard
    )


def _ending(out: Writer, idx: int, block: Block) -> list[str]:
    last, (taken, *others) = block.statements[-1], block.successors
    if last.kind == "question":
        lines = _lanes_of(last) or ["k = m"]
        if last.code.startswith(f"({out.name(synchronisation.test)},"):
            target, operands = f"r[{last.sets[0]}]", last.code.partition(",")[2]
            lines.append(f"if k and (g := {out.name(synchronisation.peek)}(w, {last.site}, k,{operands}) is not None:")
            lines.append(f"    {target} = g if k == m else select(truths(k), g, {target}); return {taken}")
        return [*lines, f"return w.ask({last.site}, r, m, k, {last.sets}, {taken}, {last.code}) if k else {taken}"]
    if last.kind == "jump" and last.otherwise:
        return [f"return w.jump({idx}, {last.site}, r, m, {last.otherwise}, {block.successors})"]
    if last.kind == "jump" and last.guard:
        parted = f"w.branch({idx}, {last.site}, r, m, g, {taken}, {others[0]})"
        return [f"return {taken} if (g := {last.guard}) is True else {others[0]} if g is False else {parted}"]
    return [f"return {taken}"]

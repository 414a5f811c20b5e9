"""Translates a compiled kernel into Python generators that yield the machine's ops.

Interpreting the IR op by op would cost several times as much in every k-step. None of the kernel's own text enters the
source except as a quoted string.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.compiled.runtime import barriers, cancel, numbers, tensor, transfers
from tilesim.compiled.runtime.host_tensors import HostTensors
from tilesim.compiled.runtime.launch import Code, MainMma
from tilesim.compiled.runtime.partitions import Crew, refusal
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir import assembly, boundary, rules
from tilesim.compiled.ttgir.compiler import Compiled
from tilesim.compiled.ttgir.expressions import expression_of, packed
from tilesim.compiled.ttgir.flow import ATOMICS, DOTS, Flow, Loop, loops_of
from tilesim.compiled.ttgir.instructions import issues_in, narrowest_load, shape_of
from tilesim.compiled.ttgir.ir import Block, Operation, Region, Value, walk
from tilesim.compiled.ttgir.lookahead import summarise
from tilesim.compiled.ttgir.lowering import Barriers
from tilesim.compiled.ttgir.naming import partitions_of, role_names, workers_of
from tilesim.compiled.ttgir.writer import REPEATABLE, RULES, Writer
from tilesim.machine.instructions import Instructions
from tilesim.machine.launch import MmaShape
from tilesim.machine.sites import TRANSLATED
from tilesim.results.run import RingShape

__all__ = ["rules", "translate"]

_COMBINING = ("tt.reduce", "tt.scan", "tt.map_elementwise")
_RETURNS = ("tt.return", "ttg.warp_yield", "ttg.warp_return", *(f"{name}.return" for name in _COMBINING))


@dataclass(frozen=True)
class Translated(Code):
    """Each of `parameters` turns an argument into what the kernel takes. It `sees_addresses` as integers."""

    parameters: Sequence[Callable[[HostTensors, str, Any], Any]] = ()
    sees_addresses: bool = False
    prints: bool = False


def translate(compiled: Compiled, arithmetic: bool, is_checked: bool = False, without: str = "") -> Translated:
    """Raises `InputError` with the op's name and line for anything that is not modelled, reachable or not.

    For an experiment, it is `without` the time of its "spills", its mainloops' "arithmetic" or "unpipelined" loads, or
    the arithmetic of its "epilogue".
    """
    flow = Flow(compiled.module, _has_effect)
    out = _Translator(compiled, flow, arithmetic or flow.steers_by_data(), is_checked)
    out.without = without
    try:
        for name, function in flow.functions.items():
            out.op = function
            out.function(out.functions[name], function.regions[0], is_called=name != compiled.name)
        out.summarise_loops()
    except NotModelled as error:
        raise refusal(error, out.op.sites) from None
    exec(compile("\n".join(out.source), f"{TRANSLATED}{compiled.name}>", "exec"), out.namespace)
    kernel: Any = out.namespace[out.functions[compiled.name]]
    parameters = flow.functions[compiled.name].regions[0][0].arguments
    own = flow.derived_from([op for op in flow.ops if op.name == "tt.get_program_id" or _has_effect(op)])
    main = max(out.dots, key=lambda dot: math.prod(dot.shape[:3]), default=None)
    return Translated(
        compiled=compiled,
        programs=functools.partial(out.crew.programs, kernel, role_names(flow, compiled.is_gluon), out.lines),
        parameters=[functools.partial(boundary.argument, value.type) for value in parameters],
        main_mma=MainMma(main.shape, main.element) if main else None,
        tmem_bytes=out.tmem_bytes,
        arithmetic=out.arithmetic,
        spins=bool(out.polls),
        reads_clock=bool(out.timings),
        multipliers=max(1, sum(any(op.name in DOTS for op in walk(region)) for region in partitions_of(flow))),
        compared=flow.compared_constants(),
        ring=_ring_of(out),
        is_uniform=not any(op.operands[0] in own for op in flow.named("cf.cond_br")),
        sees_addresses=any(flow.named(name) for name in ("tt.ptr_to_int", "tt.int_to_ptr")),
        prints=bool(flow.named("tt.print")),
    )


def _ring_of(out: "_Translator") -> RingShape | None:
    """But for its loads, which a run shows."""
    loops, compiled = out.mainloops, out.compiled
    if not loops.dots:
        return None
    issues = [each for block in loops.first for each in out.issues[block]]
    summed = Instructions(issues[0].warps, *map(sum, list(zip(*issues, strict=True))[1:])) if issues else None
    stages, mmas = loops.slots if compiled.is_gluon else compiled.stages, [out.shapes[dot] for dot in loops.dots]
    faults = loops.unpipelined_sites, compiled.spilled_bytes, narrowest_load(out, loops.first)
    return RingShape(stages, (), summed, (), mmas, *faults)


def _has_effect(op: Operation) -> bool:
    if op.name in assembly.OPS:
        try:
            return assembly.instruction_of(op).kind != "math"
        except NotModelled:
            return True
    return op.name in RULES or op.name in ("tt.call", "ttg.warp_specialize")


class _Translator(Writer):
    def __init__(self, compiled: Compiled, flow: Flow, arithmetic: bool, is_checked: bool) -> None:
        super().__init__(compiled, flow, arithmetic, is_checked)
        self.barriers = compiled.find_barriers() if is_checked else {}
        self.functions = {name: f"f{i}" for i, name in enumerate(flow.functions)}
        self.crew = Crew(max((len(workers_of(op)) for op in flow.named("ttg.warp_specialize")), default=0))
        self.fetching: set[Value] = set()
        self.issues: dict[Block, list[Instructions]] = {}
        self.shapes: dict[Operation, MmaShape] = {}
        self.on_arrays = self.is_staging = False
        self.innermost: dict[int, tuple[int, list[Block]]] = {}  # by the line left for its summary
        self.polls.update(flow.named("tt.atomic_poll"))
        for region in (region for op in flow.ops for region in op.regions if region and region[0].ops):
            for loop in loops_of(region):
                polls, state = flow.waiting_in(region[loop.first : loop.last + 1])
                self.polls.update(polls)
                if len(polls) == 1 and all(value.type.kind == "scalar" for value in state):
                    self.turns[polls[0]] = state

    def function(self, name: str, region: Region, is_called: bool = False) -> None:
        parameters = [f"v{value.number}" for value in region[0].arguments]
        with self.block(f"def {name}({', '.join(['w', *parameters])})"):
            self.line(f"w.frames.append({self.bind(sys._getframe)}())")
            self.line("barriers, memo, v0, at = w.barriers, w.run.sharing.memo, w.chip.cta.cluster_idx, 0")
            self.line("yield from ()", *[f"w.spread({self.warps})"] * (self.is_checked and not is_called))
            if len(region) == 1:
                self._ops(region[0], region)
            else:
                with self.block("while True"):
                    self._blocks(region, 0, len(region) - 1, loops_of(region))

    def _blocks(self, region: Region, first: int, last: int, loops: list[Loop]) -> None:
        """Each block runs if `at` names it. A loop has its own `while`, so that a k-step tests only its blocks."""
        at = first
        while at <= last:
            if loop := next((loop for loop in loops if loop.first == at and loop.last <= last), None):
                if any(op in self.turns for block in region[at : loop.last + 1] for op in block.ops):
                    self.line("w.last_poll = None")
                with self.block(f"while {at} <= at <= {loop.last}"):
                    is_innermost = not any(at < other.first <= loop.last for other in loops)
                    if is_innermost and not self.arithmetic and not self.is_checked:
                        self.innermost[len(self.source)] = at, region[at : loop.last + 1]
                        self.op = region[at].ops[-1]
                        self.line("")
                    self._blocks(region, at, loop.last, [other for other in loops if other != loop])
                at = loop.last + 1
            else:
                with self.block(f"if at == {at}"):
                    self._ops(region[at], region)
                at += 1

    def summarise_loops(self) -> None:
        for place, (first, blocks) in self.innermost.items():
            if summary := summarise(self, blocks):
                self.source[place] += f"if at == {first} and w.chip.repeats and {summary}"

    def _ops(self, block: Block, region: Region) -> None:
        start, issues = len(self.source), {} if self.on_arrays else issues_in(self, block)
        self.issues[block] = [issue.instructions for issue in issues.values()]
        self.shapes |= {op: shape_of(self, op) for op in block.ops if op.name in DOTS}
        for op in block.ops:
            self.op = op
            self.repeats_unless(op.regions or (_has_effect(op) and op.name not in REPEATABLE))
            if self.fetching and (op is block.ops[-1] or op.regions or self._needs_fetch(op)):
                self.fetching.clear()
                self.is_staging = False
                waits = self.without != "unpipelined" or block not in self.mainloops.blocks
                self.line(f"if w.fetches: {'yield ' * waits}{self.call(transfers.fetch, 'w')}")
            if op in issues:
                self.line(f"yield {self.bind(issues[op])}")
            self._require_awaited(op)
            meets = self.barriers.get(op.line, Barriers())
            self.line(*["w.sync()"] * meets.before)
            if meets.cluster:  # the timed run leaves it out, so that a check does not change the time
                self.line("if w.machine.observer: yield from " + self.call(barriers.meet, "w"))
            if op.successors:
                self.spans[block] = range(start, len(self.source))
                self._branch(op, region)
            elif op.name in _RETURNS:
                self._return(op)
            elif op.name == "ttg.warp_specialize":
                self._specialize(op)
            elif op.name == "tt.call":
                callee = self.functions[op.attributes["callee"][1:].strip('"')]
                self._assign_all(op, f"yield from {callee}({', '.join(['w', *map(self.name, op.operands)])})")
            elif _has_effect(op):
                for value in op.results:
                    if value.type.element.endswith("token"):
                        self.literals[value] = "None"
                RULES[op.name](self, op)
            else:
                self._compute(op)
            self.line(*["w.sync()"] * meets.after)
            if op.name in ("tt.load", *ATOMICS):
                self.fetching.update(op.results)

    def _needs_fetch(self, op: Operation) -> bool:
        """ptxas moves later loads above a store to shared memory, so loads that are only staged there overlap."""
        is_used = bool(self.fetching.intersection(op.operands))
        if op.name in ("ttg.local_alloc", "ttg.local_store"):
            self.is_staging |= is_used
            return False
        return is_used or (self.is_staging and _has_effect(op) and op.name != "tt.load")

    def _require_awaited(self, op: Operation) -> None:
        if not op.successors and op.name not in ("ttng.warp_group_dot_wait", "arith.select"):
            for i, value in enumerate(op.operands):
                if value in self.unawaited and value in self.needed and not (op.name in DOTS and i == 2):
                    self.line(self.call(tensor.require_awaited, "w", self.name(value)))

    def _branch(self, op: Operation, region: Region) -> None:
        if op.name not in ("cf.br", "cf.cond_br"):
            raise NotModelled(op.name)
        jumps = []
        for block, values in op.edges():
            pairs = [(a, b) for a, b in zip(block.arguments, values, strict=True) if a in self.needed]
            targets, sources = (f"v{a.number}" for a, _ in pairs), (self.name(b) for _, b in pairs)
            jumps.append(f"{', '.join(['at', *targets])} = {', '.join([str(region.index(block)), *sources])}")
        if len(jumps) == 1:
            self.line(jumps[0])
        else:
            self.line(f"if {self.use(op.operands[0])}: {jumps[0]}")
            self.line(f"else: {jumps[1]}")

    def _return(self, op: Operation) -> None:
        if op.name == "tt.return" and self.pairs:  # lowering adds this one, before tensor memory is freed
            ops = self.flow.ops
            if ops[ops.index(op) - 1].name != "ttng.cluster_barrier":
                self.line("yield from " + self.call(barriers.meet, "w"))
        if not self.on_arrays:
            self.line("w.leave()")
        self.line(f"return {self.source_of([self.name(value) for value in op.operands])}")

    def _assign_all(self, op: Operation, expression: str) -> None:
        self.op = op
        self.line("".join(f"v{value.number}, " for value in op.results) + "= " * bool(op.results) + expression)

    def _specialize(self, op: Operation) -> None:
        regions = [op.regions[0], *workers_of(op)]
        names = [f"p{len(self.source)}_{i}" for i in range(len(regions))]
        partitions, own = op.regions[1][0].ops[0].regions, self.warps
        for name, region in zip(names, regions, strict=True):
            self.op = op
            self.warps = op.attributes["partitionNumWarps"][partitions.index(region)] if region in partitions else own
            self.function(name, region)
        self.warps = own
        captures = [self.name(value) for value in op.regions[1][0].ops[0].operands]
        self._assign_all(op, "yield from " + self.call(self.crew.specialize, "w", names[0], names[1:], captures))

    def _compute(self, op: Operation) -> None:
        """An op that is not needed is still translated, and then dropped, so that an unknown one is always refused."""
        operands = [self._whole(op, value) for value in op.operands]
        expression = self._expression(op, operands)
        if expression is None:
            raise NotModelled(op.name)
        if op.name in ("arith.constant", "ub.poison"):
            self.literals[op.results[0]] = expression
        elif self.needed.intersection(op.results):
            is_pointer = op.type.element == "ptr"
            is_dear = (is_pointer or op.type.kind == "tensor") and expression not in operands
            shared = self.memoised(expression) if is_dear and not self.on_arrays and not op.regions else expression
            ahead = expression if is_pointer else shared  # each lap's pointers are new, so keeping them gains nothing
            self.define(self._unless_undefined(op, shared), ahead=self._unless_undefined(op, ahead))

    def _whole(self, op: Operation, value: Value) -> str:
        """An operand, which is first put together from all CTAs if the op needs more of it than one holds."""
        if self.ctas == 1 or value.type.kind != "tensor":
            return self.name(value)
        split = self.split(value)
        if op.name == "ttg.convert_layout":
            crosses = not split.covers(self.split(op.results[0]))
        elif op.name in ("tt.reduce", "tt.scan", "tt.gather"):
            crosses = split.local[op.attributes["axis"]] < split.shape[op.attributes["axis"]]
        else:
            crosses = op.name in ("tt.histogram", "tt.cat") and not split.is_whole
        if not crosses:
            return self.name(value)
        self.unrepeatable.add(op)
        self.line(f"x{value.number} = yield from " + self.call(barriers.assemble, "w", self.name(value), split))
        return f"x{value.number}"

    def _expression(self, op: Operation, operands: list[str]) -> str | None:
        if op.name == "tt.get_program_id":
            return f"w.run.program_id(v0, {op.attributes['axis']})"
        if op.name == "tt.get_num_programs":
            return f"w.run.grid[{op.attributes['axis']}]"
        if op.name == "ttg.memdesc_index":
            return f"{operands[0]}.slots[{operands[1]}]"
        if op.name in boundary.VIEW_OPS:
            return f"{self.bind(boundary.deriving(op, self.ctas))}({operands[0]})"
        if op.name in _COMBINING:
            return self._combine(op, operands)
        return expression_of(op, operands, self.bind, self.on_arrays)

    def _combine(self, op: Operation, operands: list[str]) -> str:
        (block, *more), name = op.regions[0], f"r{len(self.source)}"
        if more or any(map(_has_effect, block.ops)) or (self.on_arrays and op.name == "tt.scan"):
            raise NotModelled(f"{op.name} of a function with branches, effects or scans")
        self.needed.update(block.arguments)
        with self.block(f"def {name}({', '.join(f'v{value.number}' for value in block.arguments)})"):
            self.on_arrays, was_on_arrays = True, self.on_arrays
            self._ops(block, op.regions[0])
            self.on_arrays, self.op = was_on_arrays, op
        shape, attributes = op.operands[0].type.shape, op.attributes
        if op.name == "tt.reduce":
            call = self.call(numbers.reduce, name, shape, attributes["axis"], *operands)
        elif op.name == "tt.scan":
            call = self.call(numbers.scan, name, shape, attributes["axis"], attributes["reverse"], *operands)
        else:
            call = f"{self.call(packed, op, name, self.on_arrays)}({', '.join(operands)})"
        return call if len(op.results) > 1 else f"{call}[0]"

    def _unless_undefined(self, op: Operation, expression: str) -> str:
        is_choice = op.name == "arith.select" and op.operands[0].type.kind == "scalar"
        doubtful = [value for value in op.operands[: 1 if is_choice else None] if value in self.undefined]
        if not doubtful:
            return expression
        undefined = self.bind(cancel.UNDEFINED)
        instead = undefined if len(op.results) == 1 else f"[{undefined}] * {len(op.results)}"
        if op.name in ("arith.andi", "arith.ori") and op.type.element == "i1":
            instead = self.call(cancel.decided, op.name == "arith.ori", *map(self.name, op.operands))
        condition = " or ".join(f"{self.name(value)} is {undefined}" for value in doubtful)
        return f"{instead} if {condition} else {expression}"

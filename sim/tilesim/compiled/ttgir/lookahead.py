"""For each path through an innermost loop, writes the function that `laps.repeat` calls at the loop's header.

It is made of the lines that the path was translated to. Each branch, operand and carried value gets a generator that
computes only that, lap after lap. Its verdict is memoised on its own inputs, so CTAs share what they have in common.
Ops whose results are needed are unrepeatable, so none of this depends on what an op gives.
"""

import itertools
import re
import textwrap
from collections.abc import Callable

from tilesim.compiled.runtime import laps
from tilesim.compiled.ttgir.flow import Flow
from tilesim.compiled.ttgir.ir import Block, Operation, walk
from tilesim.compiled.ttgir.naming import workers_of
from tilesim.compiled.ttgir.writer import RULES, Writer, variables_in

MAX_PATHS = 4  # the shortest are kept, since a steady lap skips what a tile's first and last ones do
_LINE = re.compile(r"( *)(?:([\w, ]+) = )?(.+)")  # its indent, its targets and the rest
_RESETS = ("ttng.init_barrier", "ttng.inval_barrier", "ttng.tensormap_create", "ttng.tmem_store")


def summarise(out: Writer, blocks: list[Block]) -> str | None:
    """The statement for the head of a loop that has been translated, unless none of its laps can be repeated."""
    header, obstacles = blocks[0], out.unrepeatable | _disturbed(out.flow, blocks[0].ops[0])
    tails: dict[Block, list[list[Block]]] = {header: [[header]]}
    for block in reversed(blocks):
        onward = block.ops[-1].successors
        is_open = len(set(onward)) == len(onward) and not obstacles.intersection(block.ops)
        tails[block] = sorted(([block, *tail] for to in onward if is_open for tail in tails.get(to, [])), key=len)
        del tails[block][MAX_PATHS:]
    if not (paths := [_Path(out, path) for path in tails[header]]):
        return None
    inputs = sorted({name for path in paths for name in path.inputs})
    call = out.call(laps.repeat, "w", [path.write(inputs) for path in paths], *inputs)
    return f"(t := (yield from {call})) is not None: [{', '.join(paths[0].carried)}] = t; continue"


def _disturbed(flow: Flow, inside: Operation) -> set[Operation]:
    """The ops on barriers, tensor maps and accumulators that another partition may reset while this one loops."""
    regions = (region for op in flow.named("ttg.warp_specialize") for region in (op.regions[0], *workers_of(op)))
    others = [op for region in regions if inside not in (ops := list(walk(region))) for op in ops]
    if any(op.name == "tt.call" for op in others):
        others = flow.ops
    targets = {op.operands[0] for op in others if op.name in _RESETS}
    allocations = (flow.derived_from([op]) for op in flow.ops if op.name.endswith("_alloc"))
    places = {value for values in allocations if values & targets for value in values if value.type.kind != "tensor"}
    return {op for op in flow.ops if op.name in RULES and places.intersection(op.operands)}


class _Path:
    """One way from a loop's header back to it. `statements` compute its variables, in order."""

    def __init__(self, out: Writer, blocks: list[Block]) -> None:
        self.out, self.body = out, list[str]()
        self.statements: dict[str, str] = {}
        self.carried: dict[str, str] = {}
        conditions, effects = [], []
        for block, successor in itertools.pairwise(blocks):
            span, branch = out.spans[block], block.ops[-1]
            lines = textwrap.dedent("\n".join(out.source[span.start : span.stop]))
            for place, (indent, targets, rest) in zip(span, _LINE.findall(lines), strict=True):
                if place in out.definitions:
                    self.statements |= dict.fromkeys(targets.split(", "), f"{targets} = {out.definitions[place]}")
                else:
                    effects.append((place, indent, targets, rest))
            if branch.name == "cf.cond_br":
                conditions.append("not " * (successor is branch.successors[1]) + out.use(branch.operands[0]))
            passed = zip(successor.arguments, dict(branch.edges())[successor], strict=True)
            values = {out.name(to): out.name(value) for to, value in passed if to in out.needed}
            if successor is blocks[0]:
                self.carried = values
            else:
                self.statements |= {name: f"{name} = {value}" for name, value in values.items()}
        self.body += [f"if not (count := {self._look(laps.holds_for, holds)}): return" for holds in conditions]
        for effect in effects:
            self._add_effect(*effect)
        after = "".join(f"*{self._look(laps.last_of, value)}, " for value in self.carried.values())
        self.body.append(f"yield count, ({after})")
        self.inputs = set(variables_in(" ".join(self.body))) - {targets for _, _, targets, _ in effects}

    def _add_effect(self, place: int, indent: str, targets: str, rest: str) -> None:
        """An operand that has no pattern of its own has to stay the same."""
        if place in self.out.operands:
            pattern, expression = self.out.operands[place]
            self.body.append(f"{indent}count, {targets} = {self._look(laps.follow, expression, pattern)}")
            return
        for name in variables_in(rest):
            if name in self.statements or name in self.carried:
                self.body.append(f"{indent}count, same_{name} = {self._look(laps.follow, name, laps.same)}")
                rest = re.sub(rf"\b{name}\b", f"same_{name}", rest)
        self.body.append(f"{indent}{targets}{' = ' * bool(targets)}{rest}")

    def _look(self, judge: Callable[..., object], expression: str, *arguments: object) -> str:
        """Writes the generator of an expression's values, and gives the source for `judge` of the next `count`."""
        out, sources, names, pending = self.out, self.statements | self.carried, set[str](), {*variables_in(expression)}
        while pending:
            names |= pending
            pending = {other for name in pending for other in variables_in(sources.get(name, ""))} - names
        carried = {name: value for name, value in self.carried.items() if name in names}
        lap = [*dict.fromkeys(text for name, text in self.statements.items() if name in names), f"yield {expression}"]
        lap.append(f"[{', '.join(carried)}] = [{', '.join(carried.values())}]")
        inputs = ["w"] * bool(re.search(r"\bw\b", " ".join(lap))) + sorted(names - self.statements.keys())
        with out.block(f"def {(name := out.bind(None))}({', '.join(['memo', *inputs])})"), out.block("while True"):
            out.line(*lap)
        return out.memoised(out.call(judge, f"{name}({', '.join(['ahead', *inputs])})", "count", *arguments), "count")

    def write(self, inputs: list[str]) -> str:
        with self.out.block(f"def {(name := self.out.bind(None))}({', '.join(['w', 'count', *inputs])})"):
            self.out.line("barriers, memo, ahead = w.barriers, w.run.sharing.memo, w.run.sharing.ahead", *self.body)
        return name

"""For each path through an innermost loop, writes the function that `laps.repeat` calls at the loop's header.

It is made of the lines that the path was translated to. Each branch, operand and carried value gets a generator that
computes only that, lap after lap. Its verdict is memoised on its own inputs, so CTAs share what they have in common.
"""

import contextlib
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator

from tilesim.compiled.runtime import laps
from tilesim.compiled.runtime.laps import Pattern
from tilesim.compiled.ttgir.flow import Flow
from tilesim.compiled.ttgir.ir import Block, Operation, walk
from tilesim.compiled.ttgir.naming import workers_of
from tilesim.compiled.ttgir.writer import RULES, Writer, variables_in

MAX_PATHS = 4
_ASSIGNMENT = re.compile(r" *((?:\w+, )*\w+) = (.*)")
_REMAKES = ("ttng.init_barrier", "ttng.inval_barrier", "ttng.tensormap_create", "ttng.tmem_store")


class _Unpredictable(Exception):
    """A path depends on what one of its own ops gives."""


def summarise(out: Writer, blocks: list[Block]) -> str | None:
    """The statement for the head of a loop that has been translated, unless none of its laps can be repeated."""
    header, obstacles = blocks[0], out.unrepeatable | _disturbed(out.flow, blocks[0].ops[0])
    paths: dict[Block, list[list[Block]]] = {}
    for block in reversed(blocks):
        if not obstacles.intersection(block.ops):
            tails = [
                tail for to in block.ops[-1].successors for tail in ([[to]] if to is header else paths.get(to, []))
            ]
            paths[block] = sorted(([block, *tail] for tail in tails), key=len)[:MAX_PATHS]
    carried = [f"v{value.number}" for value in header.arguments if value in out.needed]
    usable = []
    for path in paths.get(header, []):
        with contextlib.suppress(_Unpredictable):
            usable.append(_Path(out, path))
    if not usable:
        return None
    inputs = sorted({name for path in usable for name in path.inputs})
    call = out.call(laps.repeat, "w", [path.write(inputs) for path in usable], *inputs)
    return f"(t := (yield from {call})) is not None: {out.source_of(list(carried))} = t; continue"


def _disturbed(flow: Flow, inside: Operation) -> set[Operation]:
    """The ops on barriers, tensor maps and accumulators that another partition may reset while this one loops."""
    regions = (region for op in flow.named("ttg.warp_specialize") for region in (op.regions[0], *workers_of(op)))
    others = [op for region in regions if inside not in (ops := list(walk(region))) for op in ops]
    if any(op.name == "tt.call" for op in others):
        others = flow.ops
    targets = {op.operands[0] for op in others if op.name in _REMAKES}
    allocations = (flow.derived_from([op]) for op in flow.ops if op.name.endswith("_alloc"))
    places = {value for values in allocations if values & targets for value in values if value.type.kind != "tensor"}
    return {op for op in flow.ops if op.name in RULES and places.intersection(op.operands)}


class _Path:
    """One way round a loop. `definitions` has, for each variable that it computes, the statement's place and text."""

    def __init__(self, out: Writer, blocks: list[Block]) -> None:
        self.out, self.generators, self.body = out, list[list[str]](), list[str]()
        self.definitions: dict[str, tuple[int, str]] = {}
        self.carried: dict[str, str] = {}
        self.results: set[str] = set()
        conditions, effects = list[str](), list[tuple[str, Pattern | None]]()
        for block, successor in itertools.pairwise(blocks):
            effects += self._read(block)
            branch = out.op = block.ops[-1]
            if branch.name == "cf.cond_br":
                if len(set(branch.successors)) == 1:
                    raise _Unpredictable
                conditions.append("not " * (successor is branch.successors[1]) + out.use(branch.operands[0]))
            for argument, value in zip(successor.arguments, dict(branch.edges())[successor], strict=True):
                if argument in out.needed and successor is blocks[0]:
                    self.carried[f"v{argument.number}"] = out.name(value)
                elif argument in out.needed:
                    self._define([f"v{argument.number}"], f"v{argument.number} = {out.name(value)}")
        for condition in conditions:
            self.body.append(f"if not (count := {self._look(laps.holds_for, condition)}): return")
        for text, pattern in effects:
            self._effect(text, pattern)
        after = "".join(f"*{self._look(laps.last_of, value)}, " for value in self.carried.values())
        self.body.append(f"yield count, ({after})")
        named = variables_in("\n".join(self.body))
        self.inputs = [name for name in named if name not in self.definitions and name not in self.results]

    def _read(self, block: Block) -> Iterator[tuple[str, Pattern | None]]:
        """Takes in the block's definitions, and gives its other lines."""
        out, span = self.out, self.out.spans[block]
        for i, text in zip(span, textwrap.dedent("\n".join(out.source[i] for i in span)).splitlines(), strict=True):
            targets = found[1].split(", ") if (found := _ASSIGNMENT.match(text)) else []
            if i in out.pure_lines:
                self._define(targets, text.strip())
            else:
                self.results.update(targets)
                yield text, out.patterns.get(i)

    def _define(self, targets: list[str], statement: str) -> None:
        self.definitions |= dict.fromkeys(targets, (len(self.definitions), statement))

    def _effect(self, text: str, pattern: Pattern | None) -> None:
        """An operand that has no pattern of its own has to stay the same."""
        indent, found = text[: -len(text.lstrip())], _ASSIGNMENT.match(text)
        if pattern and found:
            self.body.append(f"{indent}count, {found[1]} = {self._look(laps.follow, found[2], pattern)}")
            return
        for name in variables_in(found[2] if found else text):
            if name in self.definitions or name in self.carried:
                self.body.append(f"{indent}count, same_{name} = {self._look(laps.follow, name, laps.same)}")
                text = re.sub(rf"\b{name}\b", f"same_{name}", text)
            elif name in self.results and name.startswith("v"):
                raise _Unpredictable
        self.body.append(text)

    def _look(self, judge: Callable[..., object], expression: str, *arguments: object) -> str:
        """Source for what `judge` makes of an expression's values in the next `count` laps."""
        names, pending = set[str](), variables_in(expression)
        while pending:
            if (name := pending.pop()) in self.results:
                raise _Unpredictable
            if name not in names:
                names.add(name)
                pending += variables_in(
                    self.definitions[name][1] if name in self.definitions else self.carried.get(name, "")
                )
        inputs, carried = sorted(names - self.definitions.keys()), sorted(names & self.carried.keys())
        lap = [text for _, text in sorted({self.definitions[name] for name in names & self.definitions.keys()})]
        lap += [
            f"yield {expression}",
            f"[{', '.join(carried)}] = [{', '.join(map(self.carried.__getitem__, carried))}]",
        ]
        out, uses_w = self.out, any(re.search(r"\bw\b", text) for text in lap)
        call = f"{out.bind(None)}({', '.join(['w'] * uses_w + ['ahead', *inputs])})"
        self.generators.append(
            [f"def {call.replace('ahead', 'memo')}:", "    while True:", *(" " * 8 + text for text in lap)]
        )
        return out.memoised(out.call(judge, call, "count", *arguments), "count")

    def write(self, inputs: list[str]) -> str:
        out, name = self.out, self.out.bind(None)
        for text in itertools.chain(*self.generators):
            out.line(text)
        with out.block(f"def {name}({', '.join(['w', 'count', *inputs])})"):
            out.line("barriers, memo, ahead = w.barriers, w.run.sharing.memo, w.run.sharing.ahead")
            for text in self.body:
                out.line(text)
        return name

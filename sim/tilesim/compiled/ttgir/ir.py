"""A module in MLIR's generic form, read into plain objects."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilesim.compiled.ttgir.irtypes import Type, parse_type
from tilesim.compiled.ttgir.syntax import parse_attributes, split_list, take_group, unquote
from tilesim.machine.sites import Site

_HEAD = re.compile(r'(?:(%[^"]+) = )?"([\w.]+)"')
_ALIAS = re.compile(r"#[\w]+(?![\w.<])")
_PLACE = re.compile(r'(#loc\d*)|("(?:[^"\\]|\\.)*")(?::(\d+))?')


@dataclass(eq=False)
class Value:
    """`source` is the op that gives it, or `None` for a block's argument."""

    number: int
    type: Type
    source: Operation | None = field(default=None, repr=False)


@dataclass(eq=False)
class Block:
    label: str
    arguments: list[Value] = field(default_factory=list)
    ops: list[Operation] = field(default_factory=list)


Region = list[Block]


@dataclass(eq=False)
class Operation:
    """`sites` are the Python lines that it came from, innermost last, and `names` its variables, innermost first.

    `line` is the one of the module's text on which it ends.
    """

    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    sites: tuple[Site, ...] = ()
    names: tuple[str, ...] = ()
    line: int = 0

    @property
    def type(self) -> Type:
        return self.results[0].type

    def segments(self) -> list[list[Value]]:
        """The operands by the op's declared arguments, of which some are optional or lists."""
        rest = iter(self.operands)
        return [[next(rest) for _ in range(size)] for size in self.attributes["operandSegmentSizes"]]

    def edges(self) -> list[tuple[Block, list[Value]]]:
        """Where a branch may go, with the values that it passes."""
        if self.name == "cf.cond_br":
            return list(zip(self.successors, self.segments()[1:], strict=True))
        return [(block, self.operands) for block in self.successors]

    def walk(self) -> Iterator[Operation]:
        yield self
        for region in self.regions:
            yield from walk(region)


def walk(region: Region) -> Iterator[Operation]:
    for block in region:
        for op in block.ops:
            yield from op.walk()


def parse_module(text: str, locate: Callable[[str], str | None] = str) -> Operation:
    """`locate` gives the path under which to report a source file, or `None` to leave its lines out."""
    return _Parser(text, locate).module()


class _Parser:
    def __init__(self, text: str, locate: Callable[[str], str | None]) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self.aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#") and " = " in line)
        self.lines, self.at = self._read(lines), 0
        self.locate, self.count = locate, 0
        self.places: dict[str, list[Site | str]] = {}
        self.uses: list[tuple[Operation, list[str], ChainMap[str, Value]]] = []

    def _read(self, lines: list[str]) -> Iterator[str]:
        for at, line in enumerate(lines):
            if line and not line.startswith("#"):
                self.at = at
                yield line

    def module(self) -> Operation:
        module = self._operation(next(self.lines), ChainMap(), {})
        for op, names, scope in self.uses:  # last, because a block may use what a later one defines
            op.operands = [scope[name] for name in names]
        return module

    def _operation(self, line: str, scope: ChainMap[str, Value], blocks: dict[str, Block]) -> Operation:
        head = _HEAD.match(line)
        if head is None:
            raise ValueError(f"not an op in generic form: {line[:80]}")
        op = Operation(head[2])
        operands, rest = take_group(line[head.end() :], "(")
        self.uses.append((op, split_list(operands), scope))
        successors, rest = take_group(rest, "[")
        op.successors = [blocks.setdefault(label, Block(label)) for label in split_list(successors)]
        properties, rest = take_group(rest, "<{")
        while rest in ("({", "}, {"):
            rest = self._region(op, scope.new_child())
        attributes, rest = take_group(rest.removeprefix("})").lstrip(), "{")
        op.attributes = parse_attributes(properties) | parse_attributes(attributes)
        _, rest = take_group(rest.removeprefix(": "), "(")
        types, _, location = rest.removeprefix("-> ").partition(" loc(")
        results = split_list(types[1:-1] if types.startswith("(") else types)
        names = [name for item in split_list(head[1] or "") for name in _result_names(item)]
        op.results = [self._define(name, type_, scope, op) for name, type_ in zip(names, results, strict=True)]
        place, op.line = self._place(location), self.at
        op.sites = tuple(dict.fromkeys(item for item in reversed(place) if isinstance(item, Site)))
        op.names = tuple(item for item in place if isinstance(item, str))
        return op

    def _region(self, op: Operation, scope: ChainMap[str, Value]) -> str:
        """Reads one region, and gives the line that closes it."""
        region: Region = []
        blocks: dict[str, Block] = {}
        op.regions.append(region)
        while not (line := next(self.lines)).startswith("}"):
            if label := re.match(r"\^\w+", line):
                region.append(blocks.setdefault(label[0], Block(label[0])))
                for argument in split_list(take_group(line[label.end() :], "(")[0]):
                    name, type_ = argument.partition(" loc(")[0].split(": ", 1)
                    region[-1].arguments.append(self._define(name, type_, scope, None))
                continue
            if not region:
                region.append(Block("^entry"))
            region[-1].ops.append(self._operation(line, scope, blocks))
        return line

    def _define(self, name: str, type_: str, scope: ChainMap[str, Value], source: Operation | None) -> Value:
        self.count += 1
        value = scope[name] = Value(self.count, parse_type(self._expand(type_)), source)
        return value

    def _expand(self, text: str) -> str:
        return _ALIAS.sub(lambda alias: self._expand(self.aliases[alias[0]]), text)

    def _place(self, text: str) -> list[Site | str]:
        """The lines and variable names in a location, innermost first. Of fused locations, the first counts."""
        if text not in self.places:
            found: list[Site | str] = []
            for alias, quoted, line in _PLACE.findall(text):
                if alias:
                    found += self._place(self.aliases[alias])
                elif not line:
                    found.append(unquote(quoted))
                elif file := self.locate(unquote(quoted)):
                    found.append(Site(file, int(line)))
                if found and text.removeprefix("loc(").startswith("fused"):
                    break
            self.places[text] = found
        return self.places[text]


def _result_names(item: str) -> list[str]:
    name, _, count = item.partition(":")
    return [f"{name}#{i}" for i in range(int(count))] if count else [name]

"""Reads PTX into kernels, whose instructions have their registers, labels and source lines resolved."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilesim.compiled.runtime.shapes import Array
from tilesim.errors import InputError
from tilesim.machine.sites import CallSite, Site

MAX_CHARACTERS = 64_000_000
MAX_VARIABLE_BYTES, MAX_TITLE = 1 << 30, 64
_NAME = r"[A-Za-z_$%][\w$]*"
# LLVM counts on through the lines of inline assembly, as if they stood in the source.
_INLINE = re.compile(r"// begin inline asm(?:(?!// (?:begin|end) inline asm).)*// end inline asm", re.DOTALL)
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_STATEMENT = re.compile(
    r"\s*(?:(?P<line>\.(?:loc|file|version|target|address_size)\b[^\n]*)|(?P<section>\.section\b[^{};]*\{[^{}]*\})"
    rf"|(?P<brace>[{{}}])|(?P<label>{_NAME})\s*:(?!:)"
    r"|(?P<head>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{};]*);?|(?P<plain>[^;]*);)"
)
_INSTRUCTION = re.compile(rf"(?:@(!?)({_NAME})\s+)?([a-z]\w*(?:(?:\.|::)\w+)*)(.*)", re.DOTALL)
_TOKEN = re.compile(rf"{_NAME}(?:\.\w+)?|[0-9][\w.]*(?:(?<=\de)[-+]\d+)?|\S")
_VARIABLE = re.compile(rf"((?:\.[\w:]+\s+(?:\d+\s+)?)+)({_NAME})\s*((?:\[\s*\d{{0,12}}\s*\]\s*)*)(?:=(.*))?", re.DOTALL)
_TYPE = re.compile(r"\.(?:[bsuf]|bf)(8|16|32|64|128)(x2)?\b|\.pred\b")


class Register(NamedTuple):
    """A predicate has 1 bit. One that is declared in an inner scope has that scope's number in its name."""

    name: str
    bits: int


class Negated(NamedTuple):
    predicate: Register


class Bracket(NamedTuple):
    """`[base + offset]`, or for a tensor map `[base, {coordinates}]`."""

    base: "Register | str | int"
    offset: int
    coordinates: "list[Operand]"


# Text is a symbol, a label, a special register or the sink. A list is a vector, or `a|b`.
Operand = Register | Negated | Bracket | str | int | list["Operand"]


@dataclass(eq=False)
class Instruction:
    """`targets` are the indices of the instructions that it may branch to."""

    opcode: str
    operands: list[Operand]
    guard: Register | Negated | None
    line: int
    sites: tuple[Site, ...]
    targets: list[int] = field(default_factory=list)


class Variable(NamedTuple):
    """Dynamic shared memory has no bytes. `initial` is `None` if it holds addresses."""

    name: str
    space: str
    nbytes: int
    alignment: int
    initial: bytes | None

    def content(self) -> Array:
        content = np.zeros(self.nbytes, np.uint8)
        content[: len(self.initial or b"")] = list(self.initial or b"")
        return content


@dataclass(eq=False)
class Kernel:
    """`variables` has the module's as well as its own. `limits` are directives such as `reqntid`."""

    name: str
    file: str
    target: str
    parameters: list[Variable]
    limits: dict[str, tuple[int, ...]]
    variables: dict[str, Variable]
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def title(self) -> str:
        """Compilers put whole types into a name. This is the function's own."""
        parts, rest = list[str](), re.sub(r"^_ZN?L?", "", self.name) * self.name.startswith("_Z")
        while (found := re.match(r"\d{1,4}", rest)) and (not parts or self.name.startswith("_ZN")):
            end = found.end() + int(found[0])
            parts, rest = [*parts, rest[found.end() : end]], rest[end:]
        title = "::".join(parts) or self.name
        return title if len(title) <= MAX_TITLE else title[: MAX_TITLE - 3] + "..."


def parse(text: str, file: str) -> dict[str, Kernel]:
    """The module's kernels by name. `file` is for messages."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{file} has over {MAX_CHARACTERS:,} characters")
    text = _INLINE.sub(lambda found: re.sub(r"\.loc\s.*", "", found[0]), text)
    reader = _Reader(_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text), file)
    try:
        return reader.module()
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{file}:{reader.line}: {str(error)[:200]}") from None


def number(token: str, is_double: bool = False) -> int:
    """A float gives its bits."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", token):
        return int(token[2:], 16)
    if re.fullmatch(r"\d+\.\d*(e[-+]?\d+)?", token):
        return int.from_bytes(struct.pack("<d" if is_double else "<f", float(token)), "little")
    if found := re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19})U?|(0[0-7]{0,22})U?", token):
        return int(found[1], 0) if found[1] else int(found[2], 8)
    raise ValueError(f"{token!r} is not a number")


def _bits(qualifiers: str) -> int:
    if not (found := _TYPE.search(qualifiers)):
        raise ValueError(f"{' '.join(qualifiers.split())!r} names no type")
    return int(found[1] or 1) * (2 if found[2] else 1)


def _variable(text: str) -> Variable:
    found = _VARIABLE.fullmatch(text.strip())
    space = found and re.search(r"\.(param|shared|local|global|const)\b", found[1])
    if not found or not space:
        raise ValueError(f"cannot read the declaration {' '.join(text.split())!r}")
    qualifiers, name, sizes, initial = found.groups()
    nbytes = size = max(1, _bits(qualifiers) // 8)
    for count in [*re.findall(r"\.v([248])\b", qualifiers), *re.findall(r"\[\s*(\d*)", sizes)]:
        nbytes *= int(count or 0)
    aligned = re.search(r"\.align\s+(\d{1,5})\b", qualifiers.partition(".ptr")[0])
    values = None  # where it holds addresses
    if not re.search(r"(?<![\w.])[A-Za-z_$]", initial or ""):
        items = re.findall(r"(-?)([0-9][\w.]*)", initial or "")
        integers = (number(digits, size == 8) * (-1 if sign else 1) % (1 << 8 * size) for sign, digits in items)
        values = b"".join(value.to_bytes(size, "little") for value in integers)
    if nbytes > MAX_VARIABLE_BYTES:
        raise ValueError(f"{name} has {nbytes:,} bytes, over the limit of {MAX_VARIABLE_BYTES:,}")
    return Variable(
        name, space[1], max(nbytes, len(values or b"")), max(1, int(aligned[1])) if aligned else size, values
    )


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file, self.line, self.target = text, file, 1, ""
        self.files = dict(re.findall(r'^\s*\.file\s+(\d+)\s+"([^"\n]*)"', text, re.MULTILINE))
        self.statements = self._statements()
        self.variables: dict[str, Variable] = {}
        self.chains: dict[tuple[str, ...], tuple[Site, ...]] = {}  # of calls, by the place that they lead to
        self.sites: tuple[Site, ...] = ()
        self.scopes: list[tuple[int, dict[str, tuple[int, int, int]]]] = []  # each name's bits, count and lanes

    def _statements(self) -> Iterator[tuple[str, str]]:
        at, counted = 0, 0
        while found := _STATEMENT.match(self.text, at):
            kind, at = str(found.lastgroup), found.end()
            self.line, counted = self.line + self.text.count("\n", counted, found.start(kind)), found.start(kind)
            yield kind, found[kind]
        if rest := self.text[at:].lstrip():
            self.line += self.text.count("\n", counted, len(self.text) - len(rest))
            raise ValueError(f"{rest.splitlines()[0][:60]!r} does not end with a semicolon")

    def module(self) -> dict[str, Kernel]:
        kernels, head = {}, ""
        for kind, text in self.statements:
            if kind == "head" and not self.target:
                raise ValueError("this is not PTX: no .target comes before it")
            if text == "{" and ".entry" in head:
                kernel = self._body(self._head(head))
                kernels[kernel.name] = kernel
            elif text == "{" and head:
                self._skip_function()
            elif kind == "line" and text.startswith(".target"):
                self.target = "".join(re.findall(r"sm_\d+[af]?", text)[:1])
            elif kind == "plain" and text and not text.startswith((".pragma", ".alias")):
                variable = _variable(text)
                self.variables[variable.name] = variable
            elif kind in ("brace", "label"):
                raise ValueError(f"{text!r} is outside any kernel")
            head = text if kind == "head" else head * text.startswith((".pragma", ".loc"))
        if not kernels:
            raise ValueError("there is no kernel: no .entry with a body")
        return kernels

    def _skip_function(self) -> None:
        depth = 1
        for _, text in self.statements:
            if not (depth := depth + (text == "{") - (text == "}")):
                return
        raise ValueError("a function does not end")

    def _head(self, text: str) -> Kernel:
        if not (found := re.search(rf"\.entry\s+({_NAME})\s*(?:\(([^()]*)\))?([^()]*)$", text)):
            raise ValueError("cannot read the kernel's name and parameters")
        parameters = [_variable(each) for each in (found[2] or "").split(",") if each.strip()]
        directives = re.findall(r"\.(\w+)([\s\d,]*)", found[3])
        limits = {name: tuple(map(int, re.findall(r"\d{1,9}", sizes))) for name, sizes in directives}
        return Kernel(found[1], self.file, self.target, parameters, limits, dict(self.variables))

    def _body(self, kernel: Kernel) -> Kernel:
        labels: dict[tuple[int, str], int | list[str]] = {}
        jumps: list[tuple[Instruction, list[int]]] = []
        self.scopes, self.sites, num_scopes, label = [(0, {})], (), 1, ""
        for kind, text in self.statements:
            if text == "{":
                self.scopes.append((num_scopes := num_scopes + 1, {}))
            elif text == "}":
                self.scopes.pop()
            elif kind == "label":
                labels[self.scopes[-1][0], (label := text)] = len(kernel.instructions)
            elif kind == "line":
                self._locate(text)
            elif kind != "plain":
                raise ValueError(f"{kernel.name} does not end before this")
            elif text.startswith(".reg"):
                self._declare(text)
            elif text.startswith(".branchtargets"):
                labels[self.scopes[-1][0], label] = re.findall(_NAME, text)[1:]
            elif text.startswith("."):
                if not text.startswith((".pragma", ".callprototype", ".calltargets")):
                    variable = _variable(text)
                    kernel.variables[variable.name] = variable
            elif text:
                kernel.instructions.append(instruction := self._instruction(text))
                if instruction.opcode.startswith(("bra", "brx")):
                    jumps.append((instruction, [number for number, _ in reversed(self.scopes)]))
            if not self.scopes:
                break
        else:
            raise ValueError(f"{kernel.name} does not end: a brace is missing")
        kernel.instructions.append(Instruction("ret", [], None, self.line, (Site(self.file, self.line),)))
        ended_at = self.line
        for instruction, scopes in jumps:
            self.line = instruction.line
            instruction.targets = _resolved(instruction.operands[-1:], labels, scopes, True)
        self.line = ended_at
        return kernel

    def _locate(self, text: str) -> None:
        if found := re.match(r"\.loc\s+(\d+)\s+(\d{1,9})\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?", text):
            callers = tuple(CallSite(*site) for site in self.chains.get(found.groups()[3:], ()))
            own = (Site(self.files[found[1]], int(found[2])),) if found[1] in self.files and int(found[2]) else ()
            self.sites = self.chains[found.groups()[:3]] = callers + own

    def _declare(self, text: str) -> None:
        if not (found := re.fullmatch(r"\.reg((?:\s*\.\w+)+)\s+(.+)", text, re.DOTALL)):
            raise ValueError(f"cannot read the declaration {text!r}")
        vector = re.search(r"\.v([24])\b", found[1])
        for each in found[2].split(","):
            if not (named := re.fullmatch(rf"\s*({_NAME})\s*(?:<(\d{{1,9}})>)?\s*", each)):
                raise ValueError(f"{each.strip()!r} is not a register's name")
            self.scopes[-1][1][named[1]] = _bits(found[1]), int(named[2] or 0), int(vector[1]) if vector else 0

    def _named(self, token: str) -> Operand:
        name, _, part = token.partition(".")
        stem = name.rstrip("0123456789")
        for scope, names in reversed(self.scopes):
            if name in names and not names[name][1]:
                bits, _, lanes = names[name]
            elif stem != name and stem in names and int(name[len(stem) :][:10]) < names[stem][1]:
                bits, _, lanes = names[stem]
            else:
                continue
            parts = [part] if part or not lanes else list("xyzw"[:lanes])
            registers: list[Operand] = [Register(f"{name}{'.' * bool(each)}{each}#{scope}", bits) for each in parts]
            return registers if len(parts) > 1 else registers[0]
        return token

    def _instruction(self, text: str) -> Instruction:
        if not (found := _INSTRUCTION.fullmatch(text)):
            raise ValueError(f"{' '.join(text.split())[:60]!r} is not an instruction")
        negated, guard, opcode, rest = found.groups()
        tokens = _TOKEN.findall(re.sub(r"[()]", "", rest) if opcode.startswith("call") else rest)[::-1]
        operands = [] if opcode.startswith("call") else self._list(tokens, "", ".f64" in opcode)
        if opcode.startswith("call"):
            operands = [token for token in tokens[::-1] if token != ","]
        sites = self.sites or (Site(self.file, self.line),)
        return Instruction(opcode, operands, self._predicate(guard, bool(negated)) if guard else None, self.line, sites)

    def _predicate(self, name: str, is_negated: bool) -> Register | Negated:
        if not isinstance(register := self._named(name), Register) or register.bits != 1:
            raise ValueError(f"{name} is not a declared predicate")
        return Negated(register) if is_negated else register

    def _list(self, tokens: list[str], closing: str, is_double: bool) -> list[Operand]:
        """`tokens` are in reverse."""
        items: list[Operand] = []
        while tokens or closing:
            items.append(self._operand(tokens, is_double))
            if (after := tokens.pop() if tokens else "") == "|":
                items[-1] = [items[-1], self._operand(tokens, is_double)]
                after = tokens.pop() if tokens else ""
            if after == closing:
                break
            if after != "," or not tokens:
                raise ValueError(f"expected a comma{f' or {closing}' * bool(closing)}, not {after or 'the end'!r}")
        return items

    def _operand(self, tokens: list[str], is_double: bool) -> Operand:
        token = tokens.pop() if tokens else ""
        if token == "{":
            return self._list(tokens, "}", is_double)
        if token == "[":
            base, offset = self._operand(tokens, False), 0
            while tokens[-1:] in (["+"], ["-"]):
                tokens[-1:] = [] if tokens[-1] == "+" else ["-"]
                offset += self._integer(tokens)
            if not isinstance(base, Register | str | int) or (after := tokens and tokens.pop()) not in (",", "]"):
                raise ValueError("cannot read an address")
            return Bracket(base, offset, [] if after == "]" else _flat(self._list(tokens, "]", False)))
        if token == "!" and tokens:
            return self._predicate(tokens.pop(), True)
        if token == "-" and tokens:
            digits = tokens.pop()
            return number(digits, is_double) ^ 1 << (63 if is_double else 31) if "." in digits else -number(digits)
        if re.match(_NAME, token):
            return self._named(token)
        return number(token or "the end", is_double)

    def _integer(self, tokens: list[str]) -> int:
        if not isinstance(value := self._operand(tokens, False), int):
            raise ValueError("an address's offset should be a number")
        return value


def _flat(operands: list[Operand]) -> list[Operand]:
    return [each for operand in operands for each in (operand if isinstance(operand, list) else [operand])]


def _resolved(
    names: list[Operand], labels: dict[tuple[int, str], int | list[str]], scopes: list[int], may_be_table: bool
) -> list[int]:
    targets = []
    for name in names or ["nothing"]:
        found = next(
            (labels[scope, name] for scope in scopes if isinstance(name, str) and (scope, name) in labels), None
        )
        if found is None or (isinstance(found, list) and not may_be_table):
            raise ValueError(f"it branches to {name}, which is no label")
        targets += [found] if isinstance(found, int) else _resolved(list(found), labels, scopes, False)
    return targets

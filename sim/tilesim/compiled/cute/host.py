"""Runs a dumped host function as far as its launches need, and gives those."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilesim.compiled.cute import operations
from tilesim.compiled.cute.types import Value, as_bytes, bits_of, leaves, patterns, widths
from tilesim.compiled.ptx.copies import check_map
from tilesim.compiled.ptx.state import KernelLaunch, TensorMap, map_handle
from tilesim.compiled.ptx.syntax import Kernel
from tilesim.compiled.runtime.memory import GlobalMemory
from tilesim.compiled.runtime.shapes import NotModelled

_NAME = r"%[\w$.-]+(?:#\d+)?"
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)"?(.*)')
_FAILURES = (NotModelled, ValueError, LookupError, TypeError, ArithmeticError, AttributeError)


@dataclass
class Operation:
    results: list[str]
    name: str
    text: str
    regions: list[list["Operation"]] = field(default_factory=list)


class Unknown(NamedTuple):
    """A result that could not be worked out, which matters only if a launch takes it."""

    operation: str


def _split(text: str) -> list[str]:
    """At the commas that lie outside all brackets."""
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text):
        depth += (token in "(<[{") - (token in ")>]}")
        parts[-1:] = [parts[-1], ""] if token == "," and not depth else [parts[-1] + token]
    return [part.strip() for part in parts if part.strip()]


def _types_in(text: str) -> list[str]:
    listed = _split(text)
    return [each for part in listed for each in (_split(part[1:-1]) if part.startswith("(") else [part])]


def _type_in_use(name: str, later: Sequence[Operation]) -> str:
    """As the first operation that takes it and prints its operands' types has it."""
    for operation in later:
        operands = re.findall(_NAME, operation.text)
        if name in operands and (" -> " in operation.text or not operation.name.startswith("cute.make_")):
            types = _types_in(re.split(" -> | to ", operation.text.rpartition(" : ")[2])[0])
            if len(types) == len(operands):
                return types[operands.index(name)]
    raise LookupError(name)


class Module:
    """`parameters` has the names and types of the host function's."""

    def __init__(self, text: str, function: str, kernels: dict[str, Kernel]) -> None:
        aliases = dict(re.findall(r"^(!\w+) = (.*)", text, re.MULTILINE))
        text = re.sub(r" loc\((?:[^()]|\([^()]*\))*\)", "", text)
        self.lines = [
            re.sub(r"!\w+\b(?!\.)", lambda name: aliases.get(name[0], name[0]), line) for line in text.splitlines()
        ]
        self.kernels = kernels
        self.parameters, body = self._function(function)
        self.body = _block(line.strip() for line in body)[0]

    def _function(self, name: str) -> tuple[list[tuple[str, str]], list[str]]:
        head = re.compile(
            rf"( *)(?:\w+\.func|cuda\.kernel)(?: \w+)? @{re.escape(name)}\((.*?)\)(?: ->| attributes| \{{)"
        )
        for at, line in enumerate(self.lines):
            if found := head.match(line):
                parameters = [each.partition(": ") for each in _split(found[2])]
                named = [(name, re.sub(r" \{[^{}]*\}$", "", type_)) for name, _, type_ in parameters]
                return named, self.lines[at + 1 : self.lines.index(found[1] + "}", at) + 1]
        raise NotModelled(f"a dump with no function {name[:60]}")

    def launches(self, arguments: Sequence[Value], memory: GlobalMemory) -> list[tuple[Kernel, KernelLaunch]]:
        run = _Run(self, memory, dict(zip((name for name, _ in self.parameters), arguments, strict=True)))
        run.block(self.body)
        return run.launches

    def shared_bytes(self, kernel: str) -> int:
        """Its allocations lie in the order of their partitions, and then in their own."""
        text = "\n".join(self._function(kernel)[1])
        found = re.findall(r"memref\.alloca\(\)(?:.*partition_id = (\d+))?.* : (!cute\.memref<\w+, smem.*)", text)
        end = 0
        for _, type_ in sorted(found, key=lambda pair: pair[0]):
            alignment = int([*re.findall(r"align<(\d+)>", type_), max(1, bits_of(type_) // 8)][0])
            reach = 1 + sum((extent - 1) * step for extent, step in zip(*map(leaves, patterns(type_)), strict=True))
            end += -end % alignment + math.ceil(reach * bits_of(type_) / 8)
        return end

    def uses(self, kernel: str) -> list[int]:
        """For each parameter: 0 if it is not used, and otherwise among how many CTAs the compiler divides its box."""
        parameters, body = self._function(kernel)
        used, origins = set(re.findall(_NAME, "\n".join(body))), {name: name for name, _ in parameters}
        receivers = {name: int(name in used) for name in origins}
        for line in body:
            if found := re.match(
                rf"\s*({_NAME}) = cute_nvgpu\.atom\.(?:make_exec_tma|set_value)\S*?\s*\(({_NAME})", line
            ):
                origins[found[1]] = origins.get(found[2], "")
            elif found := re.match(rf"\s*cute\.copy\(({_NAME}).*multicast_layout = (#cute\.layout<[^>]*>)", line):
                extents, steps = map(leaves, patterns(found[2]))
                axes = zip([extents[0] >> ("use_2cta" in line), *extents[1:]], steps, strict=True)
                receivers[origins[found[1]]] = math.prod(extent for extent, step in axes if not step)
        return [receivers[name] for name, _ in parameters]


def _block(lines: Iterator[str]) -> tuple[list[Operation], bool]:
    """And whether another region follows."""
    block: list[Operation] = []
    for line in lines:
        if line.startswith("}"):
            return block, line.endswith("{")
        if found := _OPERATION.fullmatch(line):
            named = re.findall(rf"({_NAME})(?::(\d+))?", found[1] or "")
            results = [f"{name}#{i}" if count else name for name, count in named for i in range(int(count or 1))]
            block.append(operation := Operation(results, found[2], found[3]))
            has_more = line.endswith("{")
            while has_more:
                region, has_more = _block(lines)
                operation.regions.append(region)
    return block, False


def _launches_within(operation: Operation) -> bool:
    return "launch" in operation.name or any(_launches_within(each) for region in operation.regions for each in region)


class _Run:
    def __init__(self, module: Module, memory: GlobalMemory, values: dict[str, Value | Unknown]) -> None:
        self.module, self.memory, self.values = module, memory, values
        self.settings: dict[str, dict[str, list[str]]] = {}  # of each launch
        self.constants: set[str] = set()
        self.launches: list[tuple[Kernel, KernelLaunch]] = []

    def known(self, name: str) -> Value:
        if isinstance(value := self.values[name], Unknown):
            raise NotModelled(value.operation)
        return value

    def block(self, block: Sequence[Operation]) -> list[Value | Unknown]:
        """Gives what it yields."""
        for at, operation in enumerate(block):
            name, operands = operation.name, re.findall(_NAME, operation.text)
            results: Sequence[Value | Unknown] = [Unknown(name)] * len(operation.results)
            if name == "scf.yield":
                return [self.values[each] for each in operands]
            if name == "scf.if" and isinstance(condition := self.values[operands[0]], Value):
                results = self.block([*operation.regions, []][not condition.number])
            elif name == "cuda.launch_cfg.create":
                self.settings[operation.results[0]] = {
                    "block": operands[:3],
                    "shared": operands[3:4],
                    "grid": operands[4:7],
                }
            elif name.startswith("cuda.launch_cfg."):
                self.settings[operands[0]][name.rpartition(".")[2]] = operands[1:]
            elif name == "cuda.launch_ex":
                self.launch(_kernel_named(operation), self.settings[operands[0]], operands[1:])
            elif _launches_within(operation) or name in ("func.call", "call"):
                raise NotModelled(name)
            elif results and not operation.regions:
                results = self.results(operation, operands, block[at + 1 :])
            self.values.update(zip(operation.results, results, strict=True))
        return []

    def results(
        self, operation: Operation, operands: list[str], later: Sequence[Operation]
    ) -> Sequence[Value | Unknown]:
        name, count = operation.name, len(operation.results)
        self.constants.update(operation.results if name == "arith.constant" else ())
        try:
            if name == "cute.kernel_smem_size":
                return [Value("i64", (self.module.shared_bytes(_kernel_named(operation)),))]
            types = self.types(operation, operands, later)
            if not any(widths(each) or "atom" in each or "mma" in each for each in types):
                return [Value(each) for each in types]
            found = operations.results(name, operation.text, list(map(self.known, operands)), types)
            return found if len(found) == count else [Unknown(name)] * count
        except _FAILURES as error:
            return [Unknown(str(error) if isinstance(error, NotModelled) else name)] * count

    def types(self, operation: Operation, operands: list[str], later: Sequence[Operation]) -> list[str]:
        """Some operations print only their operands' types."""
        name, text = operation.name.removeprefix("cute."), operation.text
        if name == "arith.cmpi" or text.strip() in ("true", "false"):
            return ["i1"]
        if " -> " in text or not operands or name.startswith(("make_", "to_", "arith.", "cuda.")):
            return _types_in(re.split(" -> | : | to ", text)[-1])
        if name not in ("get_iter", "get_layout", "get_leaves", "get_scalars"):
            return [_type_in_use(result, later) for result in operation.results]
        [source] = _types_in(text.rpartition(" : ")[2])
        if name == "get_iter":
            return [f"!cute.ptr<i{bits_of(source)}>"]
        if name == "get_layout":
            return [f'!cute.layout<"{source.split(chr(34))[-2]}">']
        each = leaves(patterns(source))
        if name == "get_leaves" or "?" not in source:
            return [f'!cute.int_tuple<"{leaf}">' for leaf in each]
        return ["i64" if "i64" in leaf else "i32" for leaf in each if "?" in str(leaf)]

    def launch(self, name: str, settings: dict[str, list[str]], operands: list[str]) -> None:
        kernel, maps, uses = self.module.kernels[name], list[TensorMap](), self.module.uses(name)
        given, used = [], []
        for operand, receivers in zip(operands, uses, strict=True):
            if (value := self.known(operand)).source:
                maps.append(_tensor_map(value, max(1, receivers)))
            if content := map_handle(len(maps) - 1) if value.source else as_bytes(value):
                given.append((operand, content))
                used += given[-1:] if receivers else []
        # Releases differ in whether they leave out what is not used, what is given twice, and constants.
        distinct = [pair for pair in dict(given).items() if pair[0] in dict(used)]
        forms = given, used, distinct, [pair for pair in distinct if pair[0] not in self.constants]
        wanted = [each.nbytes for each in kernel.parameters]
        if (form := next((each for each in forms if [len(content) for _, content in each] == wanted), None)) is None:
            raise NotModelled(
                f"a launch whose parameters have {[len(each) for _, each in given]} bytes, and in PTX {wanted},"
            )
        sizes: Any = {key: tuple(self.known(each).number for each in names) for key, names in settings.items()}
        shapes, parameters = (sizes["grid"], sizes["block"], sizes.get("cluster_dim")), [content for _, content in form]
        launch = KernelLaunch(*shapes, sizes["shared"][0], parameters, self.memory, maps)
        launch.is_dependent = any(sizes.get("programmatic_stream_serialization_allowed", ()))
        self.launches.append((kernel, launch))


def _kernel_named(operation: Operation) -> str:
    return str(re.findall(r"::@(\w+)", operation.text)[0])


def _tensor_map(atom: Value, receivers: int) -> TensorMap:
    """The atom's basis has the box, and for each of its axes the tensor's mode."""
    assert atom.source
    box, basis = patterns(atom.type)
    box, basis = (list(each) if isinstance(each, tuple) else [each] for each in (box, basis))
    nbytes, axes = bits_of(atom.source.type) // 8, []
    for path in basis:
        if not re.fullmatch(r"1(@\d+)+", str(path)) or f"{8 * nbytes}" not in re.findall(
            r"tma_format = \w*?(\d+)", atom.type
        ):
            raise NotModelled("a TMA atom that merges modes or changes the type")
        trees = atom.source.trees
        for mode in reversed(path.split("@")[1:]):
            trees = [tree[int(mode)] for tree in trees]
        axes.append(trees)
    for axis in reversed(range(len(box))):
        share = math.gcd(box[axis], receivers)
        box[axis], receivers = box[axis] // share, receivers // share
    shape, strides = zip(*axes, strict=True)
    made = TensorMap(atom.source.numbers[0], nbytes, shape, tuple(nbytes * step for step in strides[1:]), tuple(box))
    if fault := check_map(made):
        raise NotModelled(f"a TMA atom of which {fault}")
    return made

"""What flows where in a kernel: which values are needed, what they derive from, and which loops only wait."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilesim.compiled.ttgir import assembly
from tilesim.compiled.ttgir.ir import Block, Operation, Region, Value
from tilesim.compiled.ttgir.irtypes import Type

REGISTER_DOTS = ("ttng.warp_group_dot", "tt.dot")
SCALED_DOT = "ttng.tc_gen5_mma_scaled"
DOTS = (*REGISTER_DOTS, "ttng.tc_gen5_mma", SCALED_DOT)
ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load", "tt.atomic_store", "tt.atomic_poll")
# Where each op that writes memory has the data, as opposed to the addresses and predicates, among its operands.
_DATA = {
    "tt.store": 1,
    "tt.atomic_rmw": 1,
    "ttg.local_store": 0,
    "ttg.local_alloc": 0,
    "ttng.tmem_alloc": 0,
    "ttng.tmem_store": -2,
    "ttng.async_shared_store": 0,
}
_READS = ("ttg.local_load", "ttng.tmem_load", "ttg.local_gather")
_GLOBAL_WRITES = ("tt.store", "tt.atomic_rmw", "ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce")
_HARMLESS = ("ttg.barrier", "cf.br", "cf.cond_br", "ttng.cluster_barrier", "llvm.intr.assume", *assembly.OPS)
_PASSING = ("cf.br", "cf.cond_br", "ttg.warp_yield", "ttg.warp_specialize.partitions", "ttng.warp_group_dot_wait")


def is_bulk(type_: Type) -> bool:
    """Whether values of this type are a GEMM's data, which timing can do without."""
    return type_.is_float or type_.element == "i8"


def data_of(op: Operation) -> Value | None:
    return op.operands[_DATA[op.name]] if op.name in _DATA and op.operands else None


def is_poll(op: Operation) -> bool:
    """Whether it reads global memory in a way that another CTA's write is meant to reach."""
    if op.name in assembly.OPS:
        return str(op.attributes["asm_string"]).lstrip("{ \n\t").startswith("ld.")
    is_volatile = op.name == "tt.load" and op.attributes.get("isVolatile")
    return bool(op.results and (is_volatile or op.name in ATOMICS) and not op.type.is_float)


class Loop(NamedTuple):
    """The blocks of a region from `first` to `last`."""

    first: int
    last: int


def loops_of(region: Region) -> list[Loop]:
    """Lowering keeps a loop's blocks together, so each backward branch spans one. Outer loops come first."""
    ends: dict[int, int] = {}
    for i, block in enumerate(region):
        for target in block.ops[-1].successors:
            if (first := region.index(target)) <= i:
                ends[first] = i
    for first in sorted(ends, reverse=True):
        ends[first] = max(last for inner, last in ends.items() if first <= inner <= ends[first])
    return [Loop(*pair) for pair in sorted(ends.items())]


class Flow:
    """The data flow of a module. `has_effect` tells the ops that run whether or not their results are used."""

    def __init__(self, module: Operation, has_effect: Callable[[Operation], bool]) -> None:
        self.ops, self.has_effect = list(module.walk()), has_effect
        self.functions = {op.attributes["sym_name"]: op for op in self.ops if op.name == "tt.func"}
        self.inputs: dict[Value, list[Value]] = defaultdict(list)
        self.outputs: dict[Value, list[Value]] = defaultdict(list)
        self.copies: dict[Value, list[Value]] = defaultdict(list)  # the outputs that are the very same value
        for op in self.ops:
            pairs = list(self._passed(op))
            for source, target in pairs:
                self.copies[source].append(target)
            if op.name == "arith.select" or not (pairs or op.name.endswith("_alloc")):
                inner = [value for child in op.walk() for value in child.operands]
                pairs += [(source, target) for source in inner for target in op.results]
            for source, target in pairs:
                self.inputs[target].append(source)
                self.outputs[source].append(target)
        self.used = {value for op in self.ops for value in op.operands}

    def _passed(self, op: Operation) -> Iterator[tuple[Value, Value]]:
        for block, values in op.edges():
            yield from zip(values, block.arguments, strict=True)
        if op.name == "ttng.warp_group_dot_wait":
            yield from zip(op.operands, op.results, strict=True)
        elif op.name == "arith.select":
            yield from ((value, op.results[0]) for value in op.operands[1:])
        elif op.name == "ttg.warp_specialize.partitions":
            for region in op.regions:
                yield from zip(op.operands, region[0].arguments, strict=True)
        elif op.name in ("ttg.warp_specialize", "tt.call"):
            body = op.regions[0] if op.regions else self.functions[op.attributes["callee"][1:].strip('"')].regions[0]
            yield from zip(op.operands, body[0].arguments, strict=True)
            for block in body:
                if not block.ops[-1].successors:
                    yield from zip(block.ops[-1].operands, op.results, strict=False)

    def named(self, *names: str) -> list[Operation]:
        return [op for op in self.ops if op.name in names]

    def derived_from(self, ops: Iterable[Operation]) -> set[Value]:
        return _closure((value for op in ops for value in op.results), self.outputs)

    def copies_of(self, ops: Iterable[Operation]) -> set[Value]:
        return _closure((value for op in ops for value in op.results), self.copies)

    def allocations_of(self, view: Value) -> set[Value]:
        """Those of shared memory that it may be a view of."""
        edges = {value: inputs for value, inputs in self.inputs.items() if value.type.kind == "smem"}
        return {x for x in _closure([view], edges) if x.source and x.source.name == "ttg.local_alloc"}

    def bands_of(self, allocation: Operation) -> int:
        """The constant in an index of the form `slot * bands`, if the allocation has one. It is only a hint."""
        ring = self.copies_of([allocation])
        indices = (op.operands[1].source for op in self.named("ttg.memdesc_index") if op.operands[0] in ring)
        factors = (op.operands[1].source for op in indices if op and op.name == "arith.muli")
        return max([1, *(op.attributes["value"] for op in factors if op and op.name == "arith.constant")])

    def needed(self, arithmetic: bool) -> set[Value]:
        """Without arithmetic: what steers, addresses and predicates, and the integers that are stored."""
        roots = [op.operands[0] for op in self.named("cf.cond_br")]
        for op in filter(self.has_effect, self.ops):
            if op.name not in _PASSING:
                roots += [value for value in op.operands if arithmetic or not self._is_data(op, value)]
        return _closure(roots, self.inputs)

    def _is_data(self, op: Operation, value: Value) -> bool:
        if op.name in DOTS:
            return value.type.kind == "tensor"
        is_moved = value is data_of(op) or op.name in ("tt.load", "ttg.async_copy_global_to_local")
        return is_moved and value.type.kind != "smem" and is_bulk(value.type)

    def steers_by_data(self) -> bool:
        """Whether something needed depends on data that the kernel itself computes or moves."""
        written = {value.type.element for op in self.named(*_GLOBAL_WRITES) for value in op.operands}
        for value in self.needed(False):
            name = value.source.name if value.source else ""
            if name in REGISTER_DOTS or name == "ttng.tmem_load":
                return True
            is_read_back = name in ("tt.load", *ATOMICS) and value.type.element in written
            if is_bulk(value.type) and (name in _READS or is_read_back):
                return True
        return False

    def compared_constants(self) -> tuple[int, ...]:
        """The integers that the kernel compares something loaded with."""
        loaded = self.derived_from(self.named("tt.load", *_READS))
        sources = (x.source for op in self.named("arith.cmpi") if op.results[0] in loaded for x in op.operands)
        texts = (str(op.attributes["value"]) for op in sources if op and op.name == "arith.constant")
        return tuple(int(found[1]) for text in texts if (found := re.match(r"(?:dense<)?(-?\d+)\b", text)))

    def waiting_in(self, blocks: list[Block]) -> tuple[list[Operation], list[Value]]:
        """If the loop does nothing but wait for global memory to change: the ops with which it looks, and what it
        carries from turn to turn and decides by, such as a count of its tries."""
        ops = [op for block in blocks for op in block.ops]
        polls = list(filter(is_poll, ops))
        if any(self.has_effect(op) and op not in polls and op.name not in ("tt.load", *_HARMLESS) for op in ops):
            return [], []
        steering = _closure((op.operands[0] for op in ops if op.name == "cf.cond_br"), self.inputs)
        state = [value for value in blocks[0].arguments if value in steering]
        return [op for op in polls if op.results[0] in steering], state


def _closure(start: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    pending = list(start)
    found = set(pending)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found

"""Counts the instructions that a block's ops become, from their types. The counts follow SASS only roughly."""

import math
import re
from collections import defaultdict
from typing import Any

from tilesim.compiled.ttgir import assembly
from tilesim.compiled.ttgir.flow import DOTS, SCALED_DOT
from tilesim.compiled.ttgir.ir import Block, Operation, Value, walk
from tilesim.compiled.ttgir.writer import RULES, Writer
from tilesim.machine.instructions import COPY_BYTES, Instructions, Issue, element_cost, multiply_instructions
from tilesim.machine.launch import MmaShape
from tilesim.machine.sites import Site

_POINTER_LOADS = ("tt.load", "ttg.async_copy_global_to_local")
_LOADS = (*_POINTER_LOADS, "ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")
_OUTPUTS = ("tt.store", "tt.atomic_rmw", "ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce")
_ORDERING = (*DOTS, *_OUTPUTS, "ttng.arrive_barrier", "ttng.tc_gen5_commit", "ttng.tmem_store")
_WAITS = ("ttng.wait_barrier", "ttg.async_wait", "ttng.warp_group_dot_wait", "ttng.async_tma_store_wait")
# A conversion of sums is part of draining them, and these others only rename registers.
_FREE = re.compile(
    r"constant|poison|splat|broadcast|expand_dims|reshape|trans|join|split|bitcast|truncf|convert_layout"
)
FP4 = 4  # among the types of a scaled multiply, by Triton's numbers
BY_A_CONSTANT = 2  # such a division is a multiplication and a shift
HEAVY = 8  # about how many plain instructions any other is worth, to divide their time among lines
SHUFFLES = 2 * 5  # and their additions, to reduce across a warp


def shape_of(out: Writer, dot: Operation) -> MmaShape:
    """A batch lies along M."""
    a, _, c = dot.operands[:3]
    unit: Any = "async" if dot.name != "tt.dot" else "mma.sync" if "nvidia_mma" in c.type.layout else "fma"
    *rows, columns = out.split(c).local
    bits, pair = 8 * a.type.dtype.itemsize, dot.attributes.get("two_ctas", False)
    depth = a.type.shape[-1]
    if dot.name == SCALED_DOT:  # beside fp8, an fp4 operand is padded to bytes
        of_a, of_b = (dot.attributes[name] == FP4 for name in ("a_type", "b_type"))
        depth, bits = math.prod(a.type.shape) * (1 + of_a) // c.type.shape[-2], 4 if of_a and of_b else 8
    return MmaShape(math.prod(rows), columns, depth, bits, pair, unit, out.warps, _b_readers(out, dot))


def _b_readers(out: Writer, dot: Operation) -> int:
    """Where several wgmmas take B from one ring: how many times as many of their A the rings hold as of their B."""
    flow, (a, b) = out.flow, dot.operands[:2]
    of_b = flow.allocations_of(b) if dot.name == "ttng.warp_group_dot" else set()
    sharing = [other for other in flow.named(dot.name) if of_b & flow.allocations_of(other.operands[1])] if of_b else []
    of_a = {ring for other in sharing for ring in flow.allocations_of(other.operands[0])}
    held_a, held_b = (
        sum(math.prod(x.type.shape) for x in rings) / math.prod(own.type.shape) for rings, own in ((of_a, a), (of_b, b))
    )
    return max(1, min(len(sharing), int(held_a / held_b))) if sharing else 1


def issues_in(out: Writer, block: Block) -> dict[Operation, Issue]:
    """What to yield before some of its ops: the instructions up to each op that others or the memory can see, and
    those of a whole run of loads before its first. One warp's scalar work alone is left out, as a design's is."""
    issues: dict[Operation, Issue] = {}
    counts, first_load, is_dear, is_epilogue = [0.0] * 4, None, False, False
    origins: defaultdict[tuple[Site, ...], float] = defaultdict(float)

    def close(before: Operation) -> None:
        nonlocal counts, first_load, is_dear, is_epilogue
        if is_dear:
            issues[before] = Issue(Instructions(out.warps, *counts), is_epilogue)
            issues[before].origins = dict(origins)
        origins.clear()
        counts, first_load, is_dear, is_epilogue = [0.0] * 4, None, False, False

    for op in block.ops:
        out.op = op
        own, on_data = _count(out, op), _is_on_data(out, op)
        if on_data and out.without == ("arithmetic" if block in out.mainloops.blocks else "epilogue"):
            own = Instructions(out.warps)
        if first_load and (op.name in (*_WAITS, *_ORDERING) or op.regions or on_data or op is block.ops[-1]):
            close(first_load)
        counts = [total + count for total, count in zip(counts, own[1:], strict=True)]
        origins[op.sites] += own.alu + HEAVY * (own.sfu + own.copies + own.barriers)
        is_dear |= bool(own.copies or own.barriers or (own.alu + own.sfu and (on_data or op.name == "tt.dot")))
        is_epilogue |= on_data
        if op.name in _LOADS:
            first_load = first_load or op
        elif op.name in _ORDERING or op.name in ("tt.call", "ttg.warp_specialize") or op is block.ops[-1]:
            close(op)
    return issues


def _computes(op: Operation) -> bool:
    return op.name in assembly.OPS and assembly.instruction_of(op).kind == "math"


def _is_on_data(out: Writer, op: Operation) -> bool:
    """Whether it computes on a tensor of numbers, and not of addresses or masks, which the compiler mostly folds."""
    values = [value for value in (*op.results, *op.operands) if value.type.kind == "tensor"]
    if (
        (op.name in RULES and not _computes(op))
        or not op.results
        or op.name in ("tt.addptr", "tt.call", "ttg.warp_specialize")
    ):
        return False
    return not _FREE.search(op.name) and any(value.type.is_float or value in out.data for value in values)


def _count(out: Writer, op: Operation) -> Instructions:
    warps = out.warps
    if op.name in DOTS:
        return multiply_instructions(shape_of(out, op), out.compiled.spilled_bytes * (out.without != "spills"))
    if op.name == "ttg.barrier":
        return Instructions(warps, barriers=warps > 1)
    if op.name == "ttng.warp_group_dot_wait":  # lowering lets several warpgroups meet after it
        return Instructions(warps, barriers=warps > 4 and not op.attributes.get("warpGroupLocal"))
    if op.name in _POINTER_LOADS and op.operands[0].type.shape:
        return Instructions(warps, copies=math.ceil(_each(out, op.operands[0]) / _vector(op)[0]))
    if _FREE.search(op.name):
        return Instructions(warps)
    if not _is_on_data(out, op):  # slots, pointers and waits are in the cost of the copy or multiply that they serve
        return Instructions(warps, sum(_cost_of(op)) * op.name.startswith(("arith.", "math.")))
    each = max(_each(out, value) for value in (*op.results, *op.operands) if value.type.kind == "tensor")
    inner = [_cost_of(child) for region in op.regions for child in walk(region) if child.results] or [_cost_of(op)]
    alu, sfu = (each * sum(counts) for counts in zip(*inner, strict=True))
    return Instructions(warps, alu + SHUFFLES * (op.name in ("tt.reduce", "tt.scan")), sfu)


def _vector(load: Operation) -> tuple[int, int]:
    """The elements that a thread loads at once, and their bytes."""
    widths = re.search(r"sizePerThread = \[([\d, ]+)\]", load.operands[0].type.layout)
    width = load.attributes.get("contiguity") or (max(map(int, widths[1].split(","))) if widths else 1)
    element_bytes = (load.results[0] if load.name == "tt.load" else load.operands[1]).type.dtype.itemsize
    return min(width, COPY_BYTES // element_bytes), min(width * element_bytes, COPY_BYTES)


def narrowest_load(out: Writer, blocks: list[Block]) -> int:
    """In bytes, among the loads of which each thread has enough for a whole vector."""
    loads = (op for block in blocks for op in block.ops if op.name in _POINTER_LOADS and op.operands[0].type.shape)
    return min((_vector(op)[1] for op in loads if _each(out, op.operands[0]) >= COPY_BYTES), default=COPY_BYTES)


def _each(out: Writer, value: Value) -> int:
    """The elements that one thread holds."""
    return math.ceil(out.split(value).elements / 32 / out.warps)


def _cost_of(op: Operation) -> tuple[float, float]:
    if op.name in assembly.OPS:
        return assembly.instruction_counts(op)
    if op.name in ("arith.addf", "arith.subf") and any(x.source and x.source.name == "arith.mulf" for x in op.operands):
        return 0, 0  # the two make an FMA
    name = str(op.attributes.get("symbol", op.name)).rpartition(".")[2].removeprefix("__nv_").removeprefix("fast_")
    if name.startswith(("div", "rem")) and (divisor := op.operands[1].source) and divisor.name == "arith.constant":
        return BY_A_CONSTANT, 0
    return element_cost(name)

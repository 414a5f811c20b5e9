"""The tensor core and tensor memory. A k-step's instructions become one multiply, which computes nothing."""

import functools
from typing import NamedTuple

import numpy as np

from tilesim.compiled.ptx.state import TMEM_COLUMNS, TMEM_ROW_LANES, shared_span, tmem_span
from tilesim.compiled.ptx.synchronisation import Ops, meet_warpgroup
from tilesim.compiled.ptx.values import WARP, Value, distinct, uniform
from tilesim.compiled.ptx.warp import Warp, repeatable
from tilesim.compiled.runtime.state import Steps
from tilesim.compiled.runtime.tensor import COMMITS_AT_ONCE
from tilesim.compiled.runtime.views import Span
from tilesim.machine.accesses import Fence
from tilesim.machine.findings import report
from tilesim.machine.groups import Await, MmaWait
from tilesim.machine.launch import MmaShape
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp
from tilesim.machine.state import Cta, Job, Role
from tilesim.machine.tensor import Multiply, OrderedCommit, TensorCopy
from tilesim.machine.tmem import AllocTmem, FreeTmem
from tilesim.machine.violation import Violation
from tilesim.work.dtypes import MMA_K_BYTES

WARPGROUP, WGMMA_ROWS, CHUNK_BYTES = 4, 64, 16
ALL_ROWS = tuple(range(8))
WHOLE_WARPGROUP = "a warp's wait for its wgmma is a wait for its whole warpgroup's"
_WGMMA_SWIZZLES = {1: 128, 2: 64, 3: 32}
_TCGEN05_SWIZZLES = {1: 128, 2: 128, 4: 64, 6: 32}


class Operand(NamedTuple):
    """One instruction's part of a matrix in shared memory. It is `transposed` unless K is contiguous."""

    descriptor: int
    rows: int
    transposed: bool

    @property
    def start(self) -> int:
        return (self.descriptor & 0x3FFF) * CHUNK_BYTES


class Kind(NamedTuple):
    """One CTA's share of an instruction, and where it adds up: a set of registers, or an address in TMEM."""

    m: int
    n: int
    bits: int
    pair: bool
    in_tmem: bool
    accumulator: int


def chunks_of(operand: Operand, bits: int, is_tcgen05: bool) -> np.ndarray:
    """The offsets of the 16 bytes that it reads, by the canonical layouts of the PTX ISA."""
    descriptor, rows, transposed = operand
    leading, stride = ((descriptor >> shift & 0x3FFF) * CHUNK_BYTES for shift in (16, 32))
    width = _TCGEN05_SWIZZLES.get(descriptor >> 61, 0) if is_tcgen05 else _WGMMA_SWIZZLES.get(descriptor >> 62, 0)
    if transposed:
        chunk, k = np.indices((max(1, rows * bits // 8 // CHUNK_BYTES), 8 * MMA_K_BYTES // bits), sparse=True)
        across = width // CHUNK_BYTES
        if width:
            offsets = chunk % across * CHUNK_BYTES + chunk // across * leading + k % 8 * width + k // 8 * stride
        else:
            offsets = chunk * stride + k % 8 * CHUNK_BYTES + k // 8 * leading
    else:
        row, half = np.indices((rows, MMA_K_BYTES // CHUNK_BYTES), sparse=True)
        offsets = row % 8 * (width or CHUNK_BYTES) + row // 8 * stride + half * (CHUNK_BYTES if width else leading)
    offsets = (offsets + operand.start).reshape(-1)
    return offsets ^ (offsets >> 3 & max(0, width - CHUNK_BYTES))


@functools.lru_cache(maxsize=4096)
def _span_of(operands: tuple[Operand, ...], bits: int, is_tcgen05: bool) -> Span:
    chunks = np.unique(np.concatenate([chunks_of(operand, bits, is_tcgen05) for operand in operands]))
    return shared_span(tuple(chunks.tolist()), CHUNK_BYTES)


def _useful(*shares: object) -> float:
    """From the part of each operand's load that was in bounds: A's and B's, and then the pair's other CTA's."""
    inside = [share if isinstance(share, float) else 1.0 for share in shares]
    return sum(inside[::2]) * sum(inside[1::2]) / (len(inside) // 2) ** 2


class _Touching:
    """`reads` and `writes` are the checker's."""

    reads: list[Span]
    writes: list[Span]
    w: Warp
    pair: bool

    def move(self, machine: Machine, job: Job) -> None:
        for cta in (job.cta, job.cta.peer(job.cta.rank ^ 1)) if self.pair else (job.cta,):
            for spans, writes in ((self.reads, False), (self.writes, True)):
                for span in spans:
                    self.w.touch(job, cta, span, writes)


class _Product(_Touching, Multiply):
    pass


class _Copy(_Touching, TensorCopy):
    def __repr__(self) -> str:
        return "tcgen05.cp"


@repeatable
def copy_to_tmem(w: Warp, mask: int, pair: bool, rows: int, row_bytes: int, target: Value, source: Value) -> Ops:
    """Fewer than 128 rows are copied to all lanes."""
    (address, descriptor), op = uniform(mask, target, source), _Copy(rows * row_bytes)
    op.pair, op.sites = pair, w.sites  # type: ignore[attr-defined]
    w.machine.use_cta_group(w.role, op, pair)
    if w.run.tracker:
        chunks = chunks_of(Operand(descriptor, rows, False), 8, True).reshape(rows, -1)[:, : row_bytes // CHUNK_BYTES]
        op.w, op.moves, op.reads = w, True, [shared_span(tuple(np.unique(chunks).tolist()), CHUNK_BYTES)]
        op.writes = [allocated(w, w.cta, ALL_ROWS, address % (1 << 16), row_bytes // 4)]
    return (op,)


def _accumulator(w: Warp, kind: Kind) -> Span:
    """64 rows lie in half the lanes or, in a pair, in all the lanes and half the columns."""
    lane, column = divmod(kind.accumulator, 1 << 16)
    rows = ALL_ROWS if kind.m > WGMMA_ROWS or kind.pair else ALL_ROWS[lane // TMEM_ROW_LANES % 2 :: 2]
    return allocated(w, w.cta, rows, column, kind.n // (2 if kind.pair and kind.m == WGMMA_ROWS else 1))


@repeatable
def _multiply(w: Warp, _: int, kind: Kind, readers: int, begins: bool, adds: bool, *steps: tuple[int, ...]) -> Ops:
    """Each of `steps` has the descriptors of A and B, and whether each is transposed. A is negative if it is not in
    shared memory. A block-scaled one has the addresses of both's scales too, of which the first columns are checked."""
    a = tuple(Operand(step[0], kind.m, bool(step[2])) for step in steps if step[0] >= 0)
    b = tuple(Operand(step[1], kind.n >> kind.pair, bool(step[3])) for step in steps)
    whole = MmaShape(kind.m, kind.n, len(steps) * 8 * MMA_K_BYTES // kind.bits, kind.bits, kind.pair, b_readers=readers)
    shape = whole if kind.in_tmem else whole._replace(m=WGMMA_ROWS // WARPGROUP, warps=1)
    left, right = (w.grid.loaded_buffer(w.cta, each[0].start) if each else None for each in (a, b))
    op = _Product(shape, left, right, begins, _useful)
    if not (main := w.grid.habits.main_mma) or kind.m * readers * kind.n > main.m * main.n:
        w.grid.habits.main_mma = whole._replace(m=kind.m * readers, b_readers=1)
    if kind.in_tmem:
        w.machine.use_cta_group(w.role, op, kind.pair)
        if kind.pair:
            w.machine.require_pair(w.role, "a 2-CTA MMA")
    op.sites = w.sites  # type: ignore[attr-defined]
    if w.run.tracker:
        op.w, op.moves = w, True
        op.reads = [_span_of(each, kind.bits, kind.in_tmem) for each in (a, b) if each]
        for span in op.reads:
            w.place(int(span.units[-1]), 1), w.place(span.offset, 1)
        op.writes = [_accumulator(w, kind)] if kind.in_tmem else []
        scales = dict.fromkeys(address % (1 << 16) for step in steps for address in step[4:])
        op.reads += op.writes * adds + [allocated(w, w.cta, ALL_ROWS, column, 1) for column in scales]
    return (op,)


def issue_mmas(w: Warp) -> None:
    pending, w.mmas, grid = w.mmas, [], w.grid
    by_kind: dict[Kind, list[tuple[int, ...]]] = {}
    for _, kind, _, step in pending:
        by_kind.setdefault(kind, []).append(step)
    site, first, adds, _ = pending[0]
    w.state.has_multiplied = True
    w.settle(site)
    for i, (kind, steps) in enumerate(by_kind.items()):
        (readers := grid.habits.a_operands[steps[0][1]]).add(
            steps[0][0] if steps[0][0] >= 0 else (w.idx // WARPGROUP, i)
        )
        begins = not i and (not adds or w.has_drained)
        w.effects.append((_multiply, site, 0, kind, len(readers), begins, adds, *steps))
        if not kind.in_tmem:
            grid.habits.multipliers = max(grid.habits.multipliers, WARPGROUP * len(readers) // len(by_kind))
            w.mma_groups.issued = w.writing[kind.accumulator] = w.mma_groups.issued + 1
    w.has_drained &= first.in_tmem


def wgmma(w: Warp, site: int, mask: int, kind: Kind, adds: Value, a: Value, b: Value, *transposed: int) -> None:
    if a.__class__ is not int or b.__class__ is not int or adds.__class__ is not bool or not w.is_fenced:
        w.site = site
        a, b, adds = uniform(mask, a, b, adds | 0)
        if not w.is_fenced:
            w.is_fenced = True
            w.emit(_report, site, mask, "undefined", "issues a wgmma with no wgmma.fence since it used the registers")
    w.mmas.append((site, kind, adds, (a, b, *transposed)))


def _report(w: Warp, _: int, kind: str, what: str) -> None:
    report(Violation(kind, f"{w.role} {what}"), w.role.step("does so"))  # type: ignore[arg-type]


def commit_wgmmas(w: Warp) -> None:
    if w.mmas:
        issue_mmas(w)
    w.mma_groups.commit()


@repeatable
def _wait_for_wgmmas(w: Warp, _: int, pending: int) -> Ops:
    if not w.machine.observer:
        return (MmaWait(pending),)
    w.run.assume(WHOLE_WARPGROUP)
    return MmaWait(pending), meet_warpgroup(w)


def wait_for_wgmmas(w: Warp, site: int, mask: int, groups: int) -> None:
    if w.mmas:
        issue_mmas(w)
    w.emit(_wait_for_wgmmas, site, mask, w.mma_groups.wait(groups))


def use_sums(w: Warp, site: int, mask: int, accumulator: int) -> None:
    """An instruction other than a wgmma or a move reads those registers."""
    if w.mmas:
        issue_mmas(w)
    if w.writing.pop(accumulator, 0) > w.mma_groups.awaited:
        w.emit(_report, site, mask, "race", "uses an accumulator before a wait has covered the MMA that writes it")
    w.is_fenced, w.has_drained = False, True


def tcgen05_mma(w: Warp, site: int, mask: int, bits: int, pair: bool, *operands: Value) -> None:
    """`operands` are the accumulator, the descriptors of A, B and the instruction, whether it adds, and any scales."""
    w.site = site
    for (d, a, b, instruction, adds, *scales), count in distinct(mask, *(each | 0 for each in operands)).items():
        kind = Kind((instruction >> 24 & 31) * 16 >> pair, (instruction >> 17 & 63) * 8, bits, pair, True, d)
        if kind.m not in (64, 128) or not 8 <= kind.n <= 256:
            raise Violation("undefined", f"an MMA's descriptor gives it {kind.m} rows a CTA and {kind.n} columns")
        if bits == 16 and instruction >> 7 & 7:
            w.grid.habits.element = "bf16"
        w.mmas += [(site, kind, bool(adds), (a, b, instruction >> 15 & 1, instruction >> 16 & 1, *scales))] * count


@repeatable
def multiply_registers(w: Warp, _: int, products: int, bits: int) -> Ops:
    """`mma.sync`. The products are taken to be those of one warp's square part of a tile."""
    side = 64 if products >= 64 * 64 * 16 else 32
    shape = MmaShape(side, side, max(1, products // side**2), bits, False, "mma.sync", 1)
    w.grid.habits.main_mma, w.state.has_multiplied = w.grid.habits.main_mma or shape, True
    return (Multiply(shape, None, None, False, _useful),)


@repeatable
def commit(w: Warp, mask: int, address: Value, multicast: Value) -> Ops:
    ops = []
    for (at, bits), count in distinct(mask, address, multicast or 0).items():
        barrier = w.mbarrier(at)
        barriers = [barrier] if multicast is None else [barrier.at(rank) for rank in w.ranks(bits)]
        w.run.assume(COMMITS_AT_ONCE)
        ops += [OrderedCommit(barriers, any(each.cta is not w.cta for each in barriers), w.sites)] * count
    return tuple(ops)


def allocated(w: Warp, cta: Cta, rows: tuple[int, ...], first: int, columns: int) -> Span:
    if not any(start <= first <= start + size - columns for start, size in cta[w.grid.ctas].tmem.items()):
        message = f"a stray access: TMEM columns {first} up to {first + columns} of {cta} are not allocated"
        report(Violation("undefined", message), w.role.step("uses them"))
    return tmem_span(rows, first, columns)


def allocate(w: Warp, mask: int, address: Value, count: Value, pair: bool) -> Steps:
    at, columns = uniform(mask, address, count)
    yield AllocTmem(_whole(columns), pair)
    (cta, offset), state = w.place(at, 4), w.state
    taken = {column for start, size in state.tmem.items() for column in range(start, start + size)}
    first = next(
        (start for start in range(0, TMEM_COLUMNS, columns) if taken.isdisjoint(range(start, start + columns))), 0
    )
    state.tmem[first], w.grid.habits.tmem_columns = columns, max(w.grid.habits.tmem_columns, len(taken) + columns)
    w.touch(w.role, cta, shared_span((offset,), 4), True)
    cta[w.grid.ctas].known.store(offset, 4, first)
    state.tmem_words.add(offset)
    yield Fence("shared")


def _whole(columns: int) -> int:
    if columns not in (32, 64, 128, 256, 512):
        raise Violation("undefined", f"TMEM comes in powers of two from 32 to {TMEM_COLUMNS} columns, not {columns}")
    return columns


def free(w: Warp, mask: int, address: Value, count: Value, pair: bool) -> Steps:
    """Every use of the columns must come first; for a pair, the other CTA's too."""
    first, columns = uniform(mask, address, count)
    span = allocated(w, w.cta, ALL_ROWS, first, _whole(columns))
    if w.machine.observer and w.run.tracker:
        for cta in (w.cta, w.machine.require_pair(w.role, "a 2-CTA dealloc")) if pair else (w.cta,):
            w.machine.update(w.role, w.run.tracker.cells(cta, cta[w.run.chips].cells, span))
    yield FreeTmem(columns, (), pair)
    w.state.tmem.pop(first, None)


class _TmemAccess(AsyncOp):
    """It may happen at any time until its warp waits for it."""

    async_proxy = False

    def __init__(self, w: Warp, span: Span, writes: bool) -> None:
        self.w, self.span, self.writes, self.sites = w, span, writes, w.sites
        self.lane = self.group = f"tcgen05.{'st' if writes else 'ld'}"

    def __repr__(self) -> str:
        return f"{self.group}({self.span})"

    def apply(self, machine: Machine, role: Role) -> None:
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        self.w.touch(job, job.cta, self.span, self.writes)


def access_tmem(w: Warp, mask: int, address: Value, lanes: int, columns: int, writes: bool) -> Ops:
    """For the checker alone. A warp reaches only its own quarter of the lanes."""
    lane, first = divmod(uniform(mask, address)[0], 1 << 16)
    lane = w.idx % WARPGROUP * WARP + lane % WARP
    span = allocated(w, w.cta, tuple(range(lane // TMEM_ROW_LANES, (lane + lanes) // TMEM_ROW_LANES)), first, columns)
    if w.machine.observer:
        return (_TmemAccess(w, span, writes),)
    w.touch(w.role, w.cta, span, writes)
    return ()


def wait_for_tmem(w: Warp, mask: int, which: str) -> Ops:
    return (Await(f"tcgen05.{which}"),) if w.machine.observer else ()

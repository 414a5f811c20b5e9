"""Matrix multiplies: wgmma, tcgen05, and the synchronous ones of warps. An async one reads its operands as it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilesim.compiled.runtime.barriers import barrier_at, retire
from tilesim.compiled.runtime.footprints import Footprint, Lanes
from tilesim.compiled.runtime.numbers import from_own_part, multiply, own_part, spread, unsigned
from tilesim.compiled.runtime.state import Chip, Steps, Warps, warps_of
from tilesim.compiled.runtime.views import View
from tilesim.compiled.ttgir.irtypes import Array, Split
from tilesim.machine.barriers import signal
from tilesim.machine.machine import Machine
from tilesim.machine.op import Job, TimedOp
from tilesim.machine.sites import Site
from tilesim.machine.state import Role
from tilesim.machine.tensor import Commit, MmaWait, TensorOp
from tilesim.machine.violation import Violation


@dataclass(frozen=True, eq=False)
class Dot:
    """One multiply of a kernel. `m`, `n` and `k` are one CTA's share of it, and a `batch` lies along M."""

    unit: Literal["async", "mma.sync", "fma"]
    m: int
    n: int
    k: int
    element: str
    itemsize: int
    splits: tuple[Split, Split, Split]
    dtype: np.dtype[Any]
    moves: bool
    is_tf32: bool
    is_unsigned: bool
    pair: bool
    n_axis: int  # where N lies in what B was loaded as
    sites: tuple[Site, ...]

    def product(self, a: Array, b: Array, c: Array | None) -> Array:
        if self.is_unsigned:
            a, b = unsigned(a), unsigned(b)
        return multiply(a, b, c, self.dtype, self.is_tf32)

    def registers(self, which: int, value: Array, rank: int) -> Array:
        split = self.splits[which]
        return spread(own_part(value, split, rank), split.local)


def _real_share(chip: Chip, origin: Any, axis: int) -> float:
    if isinstance(origin, Footprint):
        return origin.shares()[axis]
    if origin is None or origin.in_tmem or origin.stage not in chip.in_bounds:
        return 1.0
    return chip.in_bounds[origin.stage].get(origin.strides[axis], 1.0)


def useful_share(chip: Chip, dot: Dot, a: Any, b: Any) -> float:
    """The part of a multiply that lies inside the matrices. `a` and `b` are the buffers or the loads that its operands
    came from, where those are known."""
    if not (dot.pair or chip.in_bounds or a.__class__ is Lanes or b.__class__ is Lanes):
        return 1.0
    chips = [chip, chip.peer(chip.cta.rank ^ 1)] if dot.pair else [chip]
    rows = sum(_real_share(one, a, -2) * _real_share(one, a, -1) for one in chips)
    return rows * sum(_real_share(one, b, dot.n_axis) for one in chips) / len(chips) ** 2


class Multiply(TensorOp):
    """`begins_tile` and the `useful` share are for the result. Operands are views or, for A on Hopper, registers."""

    __slots__ = ("a", "b", "begins_tile", "dot", "useful")
    a: Any
    b: View
    begins_tile: bool
    dot: Dot
    useful: float

    def __repr__(self) -> str:
        return f"Mma({self.a if isinstance(self.a, View) else 'registers'}, {self.b})"

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.dot.sites

    def apply(self, machine: Machine, role: Role) -> None:
        job = Job(self, role, role.cta)
        role.mmas.append(job)
        machine.start(self, [job])


class Wgmma(Multiply):
    """Its result is an array from the start, which it fills when it ends."""

    __slots__ = ("c", "result")

    def __init__(self, w: Warps, dot: Dot, a: Any, b: View, c: Array | None, uses_c: bool, useful: float) -> None:
        self.useful = useful
        self.dot, self.a, self.b, self.c, self.pair = dot, a, b, c if uses_c else None, False
        self.begins_tile, w.has_stored = w.has_stored or not uses_c, False
        self.result = np.zeros(dot.splits[2].shape, dot.dtype) if dot.moves else None
        w.unawaited_sums.append(self.result)

    def finish(self, machine: Machine, job: Job) -> None:
        chip, dot, a, rank = warps_of(job.role).chip, self.dot, self.a, job.cta.rank
        if chip.run.tracker:
            for operand in (a, self.b):
                if isinstance(operand, View):
                    chip.touch(machine, job, operand, False)
        if self.result is not None:
            a = chip.array(a) if isinstance(a, View) else dot.registers(0, a, rank)
            c = own_part(self.c, dot.splits[2], rank)
            self.result[dot.splits[2].box(rank)] = dot.product(a, chip.array(self.b), c)
        self.retire(machine, job)


def wait_for_sums(w: Warps, pending: int) -> MmaWait:
    while len(w.unawaited_sums) > pending:
        w.unawaited_sums.popleft()
    return MmaWait(pending)


def require_awaited(w: Warps, value: Array | None) -> None:
    if value is not None and any(value is other for other in w.unawaited_sums):
        raise Violation("race", f"{w.role} uses an accumulator before a wait has covered the MMA that writes it")


class Tcgen05(Multiply):
    """With `pair`, each CTA of the pair multiplies its own A by both halves of B."""

    __slots__ = ("accumulates", "d")

    def __init__(self, w: Warps, dot: Dot, a: View, b: View, d: View, accumulates: bool, useful: float) -> None:
        self.useful = useful
        self.dot, self.a, self.b, self.d, self.accumulates, self.pair = dot, a, b, d, accumulates, dot.pair
        self.begins_tile, w.chip.fresh_accumulator = w.chip.fresh_accumulator or not accumulates, False

    def finish(self, machine: Machine, job: Job) -> None:
        own = warps_of(job.role).chip
        chips = [own, own.peer(job.cta.rank ^ 1)] if self.pair else [own]
        if self.pair:
            machine.reach(job, chips[1].cta)
        if own.run.tracker:
            for chip in chips:
                for view in (self.a, self.b, self.d)[: 2 + bool(self.accumulates)]:
                    chip.touch(machine, job, view, False)
                chip.touch(machine, job, self.d, True)
        if self.dot.moves:
            b = np.concatenate([chip.array(self.b) for chip in chips], -1)
            for chip in chips:
                d = chip.array(self.d)
                d[...] = self.dot.product(chip.array(self.a), b, d if self.accumulates else None)
        self.retire(machine, job)


class TmemCopy(TensorOp):
    """`tcgen05.cp`, from shared to tensor memory."""

    __slots__ = ("moves", "sites", "source", "target")

    def __init__(self, source: View, target: View, pair: bool, moves: bool, sites: tuple[Site, ...]) -> None:
        self.source, self.target, self.pair, self.moves, self.sites = source, target, pair, moves, sites

    def __repr__(self) -> str:
        return f"Copy({self.source}, {self.target})"

    def apply(self, machine: Machine, role: Role) -> None:
        job = Job(self, role, role.cta)
        role.mmas.append(job)
        machine.start(self, [job])

    def finish(self, machine: Machine, job: Job) -> None:
        own = warps_of(job.role).chip
        for chip in [own, own.peer(job.cta.rank ^ 1)] if self.pair else [own]:
            chip.touch(machine, job, self.source, False)
            chip.touch(machine, job, self.target, True)
            if self.moves:
                chip.array(self.target)[...] = chip.array(self.source)
        self.retire(machine, job)


class CountedCommit(Commit):
    """A commit that the role sees out before it exits.

    Triton's kernels rely on commits arriving in order, and on a multicast one reaching all its CTAs as one event.
    """

    __slots__ = ("barriers", "sites")
    trails = False

    def __init__(self, w: Warps, view: View, sharers: int, spans: Sequence[int], sites: tuple[Site, ...]) -> None:
        """Reaches each CTA whose rank differs from this one's only in the bits of one of `spans`."""
        if spans:
            everyone = range(len(w.chip.cta.cluster.ctas))
            ranks = {rank & ~sharers for rank in everyone if any(not (rank ^ w.rank) & ~span for span in spans)}
            self.barriers = [barrier_at(w.chip, view, rank) for rank in sorted(ranks)]
        else:
            self.barriers = [w.barriers[view.offset]]
        self.barrier, self.multicast, self.sites = self.barriers[0], spans, sites
        w.in_flight["mmas"] += 1

    def apply(self, machine: Machine, role: Role) -> None:
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        for barrier in self.barriers:
            if barrier.cta is not job.cta:
                machine.reach(job, barrier.cta)
            signal(machine, job, barrier, 1, 0, 0)
        retire(machine, job, "mmas")


class WarpDot(TimedOp):
    """A multiply that holds its warps: `mma.sync`, or plain FMAs."""

    __slots__ = ("begins_tile", "dot", "useful")

    def __init__(self, dot: Dot, begins_tile: bool, useful: float) -> None:
        self.dot, self.begins_tile, self.useful = dot, begins_tile, useful

    def __repr__(self) -> str:
        return "Mma"


def multiply_registers(w: Warps, dot: Dot, a: Array, b: Array, c: Array, useful: float) -> Steps:
    begins_tile, w.has_stored = w.has_stored, False
    yield WarpDot(dot, begins_tile, useful)
    if not dot.moves:
        return None
    a, b, c = (dot.registers(i, value, w.rank) for i, value in enumerate((a, b, c)))
    return from_own_part(dot.product(a, b, c), dot.splits[2], w.rank)

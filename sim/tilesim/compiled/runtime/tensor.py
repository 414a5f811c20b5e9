"""Matrix multiplies: wgmma, tcgen05, and the synchronous ones of warps. An async one reads its operands as it ends."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.compiled.runtime.barriers import barrier_at
from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.numbers import from_fp4, from_own_part, multiply, own_part, scale_values, spread, unsigned
from tilesim.compiled.runtime.shapes import Array, Split
from tilesim.compiled.runtime.state import Chip, Steps, Warps, warps_of
from tilesim.compiled.runtime.views import View
from tilesim.machine.findings import report
from tilesim.machine.groups import MmaWait
from tilesim.machine.launch import MmaShape
from tilesim.machine.machine import Machine
from tilesim.machine.sites import Site
from tilesim.machine.state import Job
from tilesim.machine.tensor import Multiply, OrderedCommit, TensorCopy
from tilesim.machine.violation import Violation

COMMITS_AT_ONCE = "one thread's commits land in order, and a multicast one reaches all its CTAs at once"


@dataclass(frozen=True, eq=False)
class Dot:
    """One multiply of a kernel. In its `shape`, a batch lies along M."""

    shape: MmaShape
    element: str
    splits: tuple[Split, Split, Split]
    dtype: np.dtype[Any]
    moves: bool
    is_tf32: bool
    is_unsigned: bool
    n_axis: int  # where N lies in what B was loaded as
    sites: tuple[Site, ...]
    formats: tuple[Any, Any] = (None, None)  # of a scaled one's operands: fp8's type, or the axis that fp4 is packed on

    def scaled(self, which: int, data: Array, scales: Array) -> Array:
        """A's or B's values. `scales` has a row for each of its own along M or N, and maybe more."""
        form = self.formats[which]
        values = from_fp4(data, form) if isinstance(form, int) else data.view(form).astype(np.float32)
        rows = values.T if which else values
        blocks = rows.reshape(len(rows), scales.shape[1], -1) * scale_values(scales[: len(rows)])[..., None]
        return np.asarray(blocks.reshape(rows.shape).T if which else blocks.reshape(rows.shape))

    def product(self, a: Array, b: Array, c: Array | None) -> Array:
        if self.is_unsigned:
            a, b = unsigned(a), unsigned(b)
        return multiply(a, b, c, self.dtype, self.is_tf32)

    def registers(self, which: int, value: Array, rank: int) -> Array:
        split = self.splits[which]
        return spread(own_part(value, split, rank), split.local)


Origin = View | Footprint | None  # the buffer or the load that an operand came from, where that is known


def _real_share(origin: Origin, bounds: object, axis: int) -> float:
    if isinstance(origin, Footprint):
        return origin.shares()[axis]
    return float(bounds.get(origin.strides[axis], 1.0)) if origin and isinstance(bounds, dict) else 1.0


def _useful_share(a: Origin, b: Origin, n_axis: int, *bounds: object) -> float:
    rows = columns = 0.0
    for of_a, of_b in zip(bounds[::2], bounds[1::2], strict=True):
        rows += _real_share(a, of_a, -2) * _real_share(a, of_a, -1)
        columns += _real_share(b, of_b, n_axis)
    return rows * columns / (len(bounds) // 2) ** 2


class _Product(Multiply):
    """`operands` are views or, for A on Hopper, registers."""

    operands: tuple[Any, View]

    def __init__(self, w: Warps, dot: Dot, origins: tuple[Origin, Origin], begins_tile: bool) -> None:
        a, b = (w.chip.buffer(x) if isinstance(x, View) and not x.in_tmem else None for x in origins)
        super().__init__(dot.shape, a, b, begins_tile, functools.partial(_useful_share, *origins, dot.n_axis))
        self.dot, self.sites, self.moves = dot, dot.sites, dot.moves or bool(w.run.tracker)

    def __repr__(self) -> str:
        if self.shape.unit != "async":
            return "Mma"
        return f"Mma({self.operands[0] if isinstance(self.operands[0], View) else 'registers'}, {self.operands[1]})"


class Wgmma(_Product):
    """Its result is an array from the start, which it fills when it ends."""

    def __init__(
        self, w: Warps, dot: Dot, a: Any, b: View, c: Array | None, uses_c: bool, origins: tuple[Origin, Origin]
    ) -> None:
        super().__init__(w, dot, origins, w.has_stored or not uses_c)
        self.operands, self.c, w.has_stored = (a, b), c if uses_c else None, False
        self.result = np.zeros(dot.splits[2].shape, dot.dtype) if dot.moves else None
        w.unawaited_sums.append(self.result)

    def move(self, machine: Machine, job: Job) -> None:
        chip, dot, (a, b), rank = warps_of(job.role).chip, self.dot, self.operands, job.cta.rank
        for operand in (a, b):
            if isinstance(operand, View):
                chip.touch(machine, job, operand, False)
        if self.result is not None:
            a = chip.array(a) if isinstance(a, View) else dot.registers(0, a, rank)
            c = own_part(self.c, dot.splits[2], rank)
            self.result[dot.splits[2].box(rank)] = dot.product(a, chip.array(b), c)


def wait_for_sums(w: Warps, pending: int) -> MmaWait:
    while len(w.unawaited_sums) > pending:
        w.unawaited_sums.popleft()
    return MmaWait(pending)


def require_awaited(w: Warps, value: Array | None) -> None:
    if value is not None and any(value is other for other in w.unawaited_sums):
        message = f"{w.role} uses an accumulator before a wait has covered the MMA that writes it"
        report(Violation("race", message), w.role.step("uses it"))


def _chips(job: Job, pair: bool) -> list[Chip]:
    own = warps_of(job.role).chip
    return [own, own.peer(job.cta.rank ^ 1)] if pair else [own]


class Tcgen05(_Product):
    """With `pair`, each CTA of the pair multiplies its own A by both halves of B. A scaled one has `scales`."""

    def __init__(
        self,
        w: Warps,
        dot: Dot,
        a: View,
        b: View,
        d: View,
        accumulates: bool,
        origins: tuple[Origin, Origin],
        *scales: View,
    ) -> None:
        super().__init__(w, dot, origins, d.stage in w.chip.fresh_stages or not accumulates)
        w.chip.fresh_stages.discard(d.stage)
        self.operands, self.d, self.accumulates, self.scales = (a, b), d, accumulates, scales

    def move(self, machine: Machine, job: Job) -> None:
        chips, (a, b) = _chips(job, self.pair), self.operands
        for chip in chips:
            for view in (a, b, *self.scales, *[self.d] * bool(self.accumulates)):
                chip.touch(machine, job, view, False)
            chip.touch(machine, job, self.d, True)
        if self.dot.moves:
            both = np.concatenate([chip.array(b) for chip in chips], -1)
            for chip in chips:
                d, operands = chip.array(self.d), [chip.array(a), both]
                for which, scales in enumerate(self.scales):
                    operands[which] = self.dot.scaled(which, operands[which], chip.array(scales))
                d[...] = self.dot.product(operands[0], operands[1], d if self.accumulates else None)


class TmemCopy(TensorCopy):
    moves = True

    def __init__(self, source: View, target: View, pair: bool, has_data: bool, sites: tuple[Site, ...]) -> None:
        self.source, self.target, self.pair, self.has_data, self.sites = source, target, pair, has_data, sites
        super().__init__(source.nbytes)

    def __repr__(self) -> str:
        return f"Copy({self.source}, {self.target})"

    def move(self, machine: Machine, job: Job) -> None:
        for chip in _chips(job, self.pair):
            chip.touch(machine, job, self.source, False)
            chip.touch(machine, job, self.target, True)
            if self.has_data:
                chip.put(self.target, chip.array(self.source))


def commit(w: Warps, view: View, sharers: int, spans: Sequence[int], sites: tuple[Site, ...]) -> OrderedCommit:
    """Reaches each CTA whose rank differs from this one's only in the bits of one of `spans`."""
    if not spans:
        return OrderedCommit([w.barriers[view.offset]], False, sites)
    w.run.assume(COMMITS_AT_ONCE)
    everyone = range(len(w.chip.cta.cluster.ctas))
    ranks = {rank & ~sharers for rank in everyone if any(not (rank ^ w.rank) & ~span for span in spans)}
    return OrderedCommit([barrier_at(w.chip, view, rank) for rank in sorted(ranks)], True, sites)


def multiply_registers(w: Warps, dot: Dot, a: Array, b: Array, c: Array, origins: tuple[Origin, Origin]) -> Steps:
    """A multiply that holds its warps: `mma.sync`, or plain FMAs."""
    begins_tile, w.has_stored = w.has_stored, False
    yield _Product(w, dot, origins, begins_tile)
    if not dot.moves:
        return None
    a, b, c = (dot.registers(i, value, w.rank) for i, value in enumerate((a, b, c)))
    return from_own_part(dot.product(a, b, c), dot.splits[2], w.rank)

"""One warp as the machine's program.

It runs its translated blocks ahead of the machine and only notes their effects, until it needs an answer: a value from
memory, or a barrier's phase. Then the effects become ops, in order. Lanes that part at a branch run one side after the
other, each with its own copy of the registers, and meet where all paths from that branch do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, NamedTuple

from tilesim.compiled.ptx.laps import with_repeats
from tilesim.compiled.ptx.state import OFFSET_MASK, RANK_SHIFT, RESERVED_SHARED_BYTES, Bytes, Grid
from tilesim.compiled.ptx.values import ALL_LANES, DATA, FRESH, WARP, Value, distinct, select, spread, truths, where
from tilesim.compiled.runtime.footprints import Footprint
from tilesim.compiled.runtime.partitions import Begin, refusal, see_out
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Program, Steps
from tilesim.compiled.runtime.views import Span
from tilesim.machine.control import Skip
from tilesim.machine.instructions import Instructions, Issue
from tilesim.machine.named_barriers import Signal
from tilesim.machine.op import Op
from tilesim.machine.sites import Site
from tilesim.machine.state import Actor, Barrier, Cta
from tilesim.machine.tensor import Drain
from tilesim.machine.violation import Step, Violation

EXIT = -1
MAX_AHEAD = 8192  # effects
WORTH_AN_OP = 16  # instructions; fewer are added to the next ones
Effect = tuple[Any, ...]  # a handler, its instruction's index, the lanes, and the operands
Handler = Callable[..., Any]
Block = Callable[["Warp", list[Value], int], Any]
_QUIET: set[Handler] = set()


class Join(NamedTuple):
    """The first block on every way on from a branch, and the live registers that may be set before it.

    If the instructions between only compute, `cost` counts them.
    """

    block: int
    differing: list[int]
    cost: int | None


@dataclass(frozen=True)
class Translation:
    """A block gives the next one's index, or steps that end with it. `sites` go by instruction."""

    blocks: list[Block]
    join: Callable[[int], Join]
    num_registers: int
    sites: list[tuple[Site, ...]]


class Groups:
    """Commit groups. The machine counts single jobs."""

    def __init__(self) -> None:
        self.issued = self.awaited = 0
        self.ends: list[int] = []

    def commit(self) -> None:
        self.ends = [*self.ends[-63:], self.issued]

    def wait(self, pending: int) -> int:
        """The jobs that may stay in flight."""
        self.awaited = max(self.awaited, self.ends[-1 - pending] if pending < len(self.ends) else 0)
        return self.issued - self.awaited


def repeatable(handler: Handler) -> Handler:
    """For a handler that gives a tuple of ops, the same for the same operands, and does nothing else."""
    handler.is_repeatable = True  # type: ignore[attr-defined]
    return handler


def quiet(handler: Handler) -> Handler:
    """For a handler that a CTA may use to pass a polled value among its own warps."""
    _QUIET.add(handler)
    return handler


@repeatable
def _issue(w: "Warp", _: int, count: int, drained: int) -> tuple[Op, ...]:
    issue = Issue(Instructions(1, count), w.has_drained)
    return (Drain(drained), issue) if drained else (issue,)


class Warp(Program):
    """`cost` counts the instructions since the last `Issue`, and `drained` the accumulator elements that they read.

    `mmas` are those that have yet to become an op, which `issue_mmas` makes of them.
    """

    def issue_mmas(self) -> None:
        raise NotImplementedError

    def __init__(
        self, grid: Grid, code: Translation, idx: int, specials: Callable[[Cta, int], dict[str, Value]], cta: Cta
    ):
        super().__init__(grid.run, cta)
        self.grid, self.code, self.idx, self.cta, self.specials = grid, code, idx, cta, specials(cta, idx)
        self.alive: int = self.specials["alive"]
        self.state = cta[grid.ctas]
        self.window = cta.rank << RANK_SHIFT
        self.effects: list[Effect] = []
        self.site = self.cost = self.drained = self.num_peeks = 0
        self.mmas: list[Any] = []
        self.mma_groups, self.store_groups = Groups(), Groups()
        self.writing: dict[int, int] = {}  # for each accumulator in registers, the count of MMAs up to its last
        self.is_fenced = self.is_loading = self.has_drained = False
        self.asked: dict[object, int] = {}  # how often it has tested each barrier in vain
        self.last_asked: object = None  # its last test of a barrier, if it has had no effect since
        self.registers: list[Value] = []  # as they were at its last question
        self.deeds = 0  # its effects, other than those that a loop may have while it only waits
        self.unfenced_init: Step | None = None
        self.locals: dict[int, Bytes] = {}  # by lane
        self._made: dict[Effect, tuple[Op, ...]] = {}
        self.send = self._life().send

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.code.sites[self.site]

    def close(self) -> None:
        """Its cluster has exited, and events in global memory still name its role."""
        kept = self.code, self.site
        vars(self).clear()
        self.code, self.site = kept

    # While it runs ahead

    def emit(self, *effect: Any) -> None:
        if self.mmas:
            self.issue_mmas()
        if self.cost >= WORTH_AN_OP or self.drained:
            self.settle(effect[1])
        self.last_asked = None
        self.deeds += effect[0] not in _QUIET
        self.effects.append(effect)

    def settle(self, site: int) -> None:
        """Lets the instructions so far take their time."""
        if self.cost or self.drained:
            self.effects.append((_issue, site, ALL_LANES, self.cost, self.drained))
            self.cost = self.drained = 0

    def among(self, site: int, mask: int, condition: Value) -> int:
        self.site = site
        return where(mask, condition)

    def whole(self, site: int, mask: int, members: Value) -> int:
        """For an instruction at which those lanes wait for each other. Gives the ones that take part."""
        if mask != self.alive and any(named & self.alive & ~mask for (named,) in distinct(mask, members)):
            self.site = site
            raise NotModelled("a warp-wide instruction that lanes reach by paths which do not meet before it")
        return mask & members if members.__class__ is int else mask

    def part(self, block: int, site: int, r: list[Value], mask: int, ways: Sequence[tuple[int, int]]) -> Steps:
        """Each of `ways` is a block and the lanes that go there."""
        ways, (join, differing, _) = [way for way in ways if way[1]], self.code.join(block)
        if len(ways) == 1:
            return ways[0][0]
        before = r[:] if differing or sum(start != join for start, _ in ways) > 1 else None
        for start, own in ways:
            if start != join:
                registers = before[:] if before else r
                yield from self.execute(start, own, registers, join)
                for i in differing:
                    if before and registers[i] is not before[i]:
                        r[i] = select(truths(own), registers[i], r[i])
            if join == EXIT:
                self.alive &= ~own
        return join

    def branch(self, block: int, site: int, r: list[Value], mask: int, condition: Value, taken: int, other: int) -> Any:
        if DATA in spread(condition) and (join := self.code.join(block)).cost is not None:
            self.cost += join.cost  # data is taken to send some lanes each way
            for i in join.differing:
                r[i] = DATA
            return join.block
        going = self.among(site, mask, condition)
        if going in (0, mask):
            return taken if going else other
        return self.part(block, site, r, mask, sorted([(taken, going), (other, mask & ~going)]))

    def jump(self, block: int, site: int, r: list[Value], mask: int, idx: Value, targets: Sequence[int]) -> Any:
        self.site, ways = site, dict[int, int]()
        for (chosen,) in distinct(mask, idx):
            if chosen >= len(targets):
                raise Violation("undefined", f"an indexed branch takes target {chosen} of {len(targets)}")
            own = sum(1 << lane for lane, value in enumerate(spread(idx)) if value == chosen) & mask
            ways[targets[chosen]] = ways.get(targets[chosen], 0) | own
        return self.part(block, site, r, mask, list(ways.items()))

    def ask(
        self, site: int, r: list[Value], mask: int, going: int, into: Sequence[int], after: int, question: Effect
    ) -> Steps:
        """Puts the values that the question's handler gives for the lanes that are `going` into those registers."""
        self.emit(_nothing, site, going)
        self.settle(site)
        yield from self.flush()
        self.site, self.registers = site, r
        values = yield from question[0](self, going, *question[1:])
        for i, value in zip(into, values, strict=False):
            r[i] = value if going == mask else select(truths(going), value, r[i])
        return after

    def execute(self, block: int, mask: int, r: list[Value], until: int) -> Steps:
        blocks = self.code.blocks
        while block != until and block != EXIT:
            block = blocks[block](self, r, mask)
            if block.__class__ is GeneratorType:
                block = yield from block
            if len(self.effects) > MAX_AHEAD:
                yield from self.flush()

    # In step with the machine

    def flush(self) -> Steps:
        effects, self.effects, made = self.effects, [], self._made
        run: list[Op] = []
        for effect in effects:
            if (ops := made.get(effect)) is not None:
                run += ops
                continue
            handler, self.site, *operands = effect
            is_repeated = self.chip.repeats and hasattr(handler, "is_repeatable")
            if run and not is_repeated:
                yield from with_repeats(run)
                run = []
            ops = handler(self, *operands) or ()
            if not is_repeated:
                yield from (op for op in ops) if ops.__class__ is tuple else ops
                continue
            run += ops
            if not hasattr(handler, "moves_on"):
                made[effect] = ops
        yield from with_repeats(run)

    def _life(self) -> Steps:
        yield Begin()
        try:
            try:
                yield from self.execute(0, self.alive, [FRESH] * self.code.num_registers, EXIT)
                self.emit(_nothing, len(self.code.sites) - 1, 0)
                self.settle(self.site)
            except (NotModelled, Violation):
                site = self.site
                yield from self.flush()  # what came before it may end the run in another way
                self.site = site
                raise
            yield from self.flush()
        except Violation as violation:
            violation.steps = violation.steps or (Step(str(self.role), "is here", self.sites),)
            raise
        except NotModelled as error:
            raise refusal(error, self.sites) from None
        self.unawaited_stores = self.store_groups.issued - self.store_groups.awaited
        yield from see_out(self)
        yield from self._leave()

    def _leave(self) -> Steps:
        """A barrier of the whole CTA counts only live warps. A cluster that never multiplies was empty."""
        state, ctas = self.state, self.cta.cluster.ctas
        state.live_warps -= 1
        if (
            not state.live_warps
            and self.grid.habits.main_mma
            and not any(cta[self.grid.ctas].has_multiplied for cta in ctas)
        ):
            yield Skip(self.cta.cluster_idx)
        for (_, count), barrier in state.named.items():
            if not count and barrier.arrived and len(barrier.arrived) == state.live_warps:
                yield Signal(barrier)
            barrier.count -= not count

    def place(self, address: int, nbytes: int) -> tuple[Cta, int]:
        """The CTA and the offset that an address in the cluster's shared memory means."""
        rank, offset, ctas = (address & ALL_LANES) >> RANK_SHIFT, address & OFFSET_MASK, self.cta.cluster.ctas
        if rank >= len(ctas) or not RESERVED_SHARED_BYTES <= offset <= self.run.sizes[0] - nbytes:
            have = f"{len(ctas)} CTAs have from {RESERVED_SHARED_BYTES:#x} up to {self.run.sizes[0]:#x}"
            raise Violation("undefined", f"a stray access: shared memory at {offset:#x} of CTA {rank}; {have}")
        return ctas[rank], offset

    def mbarrier(self, address: int) -> Barrier:
        cta, offset = self.place(address, 8)
        return cta[self.grid.mbarrier(offset)]

    def ranks(self, bits: int) -> tuple[int, ...]:
        if not 0 < bits < 1 << len(self.cta.cluster.ctas):
            raise Violation("undefined", f"the multicast mask {bits:#b} does not fit {len(self.cta.cluster.ctas)} CTAs")
        return tuple(rank for rank in range(WARP) if bits >> rank & 1)

    def touch(self, actor: Actor, cta: Cta, span: Span, writes: bool) -> None:
        """For the checker. What is written is not known until it is stored as such."""
        if self.run.tracker:
            cta[self.run.chips].touch(self.machine, actor, span, writes)
            if writes and not span.in_tmem:
                (state := cta[self.grid.ctas]).known.forget(span)
                state.written.add(span)
                state.tmem_words.discard(span.offset)

    def read_data(self, actor: Actor, footprint: Footprint) -> None:
        """Since nothing is computed from it, it matters only in what the launch writes."""
        if (tracker := self.run.tracker) and footprint.origin in tracker.region_map.in_global:
            self.run.read(self.machine, actor, footprint)
        elif tracker:
            self.run.note(self.machine, actor, footprint, False)


@quiet
@repeatable
def _nothing(*_: object) -> tuple[Op, ...]:
    return ()

"""The life of each role: the default warps run the kernel, and the others run what `warp_specialize` hands them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Body, Program, Run, Steps, Warps, warps_of
from tilesim.errors import InputError
from tilesim.machine.findings import warn
from tilesim.machine.groups import Await, StoreWait
from tilesim.machine.machine import Machine
from tilesim.machine.named_barriers import Signal, Sync
from tilesim.machine.op import Op
from tilesim.machine.sites import Site
from tilesim.machine.state import Cta, NamedBarrier, Role, Shared
from tilesim.machine.violation import Step, Violation

OUTLIVES_STORES = "a CTA's shared memory outlasts the TMA stores that it does not wait for"
OUTLIVES_LOADS = "a CTA's shared memory outlasts the TMA loads that it does not wait for"


def refusal(what: object, sites: tuple[Site, ...]) -> InputError:
    place, code = (f"{sites[-1]}: ", f"\n    {sites[-1].code}") if sites else ("", "")
    return InputError(f"{place}{what} is not modelled by the simulated GPU{code}")


class Begin(Op):
    """Lets a program reach its machine, so that accesses which never block need no op."""

    def apply(self, machine: Machine, role: Role) -> None:
        w = warps_of(role)
        w.machine, w.role = machine, role


class Crew:
    """The `workers` partitions beside the default one, and the two barriers at which they start and join."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.start, self.join = (
            Shared(name, lambda shared, cta: NamedBarrier(shared, cta, None, workers + 1))
            for name in ("the next warp_specialize or the kernel's end", "the end of warp_specialize")
        )

    def specialize(self, w: Warps, default: Body, partitions: tuple[Body, ...], captures: tuple[Any, ...]) -> Steps:
        if not self.workers:
            return (yield from default(w))
        w.chip.tasks, w.chip.captures = partitions, captures
        yield Signal(w.chip.cta[self.start])
        results = yield from default(w)
        yield Sync(w.chip.cta[self.join])
        return results

    def programs(
        self, kernel: Body, roles: list[str], lines: list[tuple[Site, ...]], run: Run, arguments: Sequence[Any]
    ) -> dict[str, Callable[[Cta], Any]]:
        lives: list[Callable[[Warps], Steps]] = [lambda w: self.lead(w, kernel, arguments)]
        lives += [functools.partial(self.serve, idx=idx) for idx in range(self.workers)]
        programs = (functools.partial(Warps, run, lines=lines, life=life) for life in lives)
        return dict(zip(roles, programs, strict=True))

    def lead(self, w: Warps, kernel: Body, arguments: Sequence[Any]) -> Steps:
        def life() -> Steps:
            yield from kernel(w, *arguments)
            if self.workers:
                w.chip.is_over = True
                yield Signal(w.chip.cta[self.start])

        return _live(w, life())

    def serve(self, w: Warps, idx: int) -> Steps:
        def life() -> Steps:
            chip = w.chip
            yield Sync(chip.cta[self.start])
            while not chip.is_over:
                if idx < len(chip.tasks):
                    w.frames.clear()
                    yield from chip.tasks[idx](w, *chip.captures)
                yield Await("remote")
                yield Signal(chip.cta[self.join])
                yield Sync(chip.cta[self.start])

        return _live(w, life())


def _live(w: Warps, life: Steps) -> Steps:
    yield Begin()
    try:
        yield from life
    except Violation as violation:
        violation.steps = violation.steps or (Step(str(w.role), "is here", w.sites),)
        raise
    except NotModelled as error:
        raise refusal(error, w.sites) from None
    yield from see_out(w)
    w.end()


def see_out(w: Program) -> Steps:
    """Gluon's tutorials and CUTLASS end on a store or a prefetch that nothing waits for, so those are only warnings."""
    if w.unawaited_stores:
        w.run.assumptions.add(OUTLIVES_STORES)
        step = Step(str(w.role), f"issued {w.last_store}", getattr(w.last_store, "sites", ()))
        warn(Violation("undefined", f"{w.chip.cta} can exit while a TMA store is in flight", (step,)))
        yield StoreWait(0)
    yield Await("copies")
    if w.machine.unfinished(w.role, "loads"):
        yield Await("loads")  # which tells the checker nothing, so that it warns of any load that no barrier covers
        if w.chip.cta.live_roles == 1 and not w.machine.observer:
            w.run.assumptions.add(OUTLIVES_LOADS)
            if not w.run.tracker:
                warn(Violation("undefined", f"{w.chip.cta} exits while a TMA load is in flight"), w.role.step("exits"))
    yield Await("commits")
    yield Await("remote")

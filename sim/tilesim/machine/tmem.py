"""Allocating tensor memory by hand. Accumulators that a design declares need none of this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilesim.machine.atomics import CounterOp
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED, expect
from tilesim.machine.state import Accumulator, Counter, Cta, Role, Shared, Token, require_local
from tilesim.machine.values import UNWRITTEN
from tilesim.machine.violation import Violation

COLUMNS = 512


class _Allocation(NamedTuple):
    """`ordinal` counts the CTA's allocations before it, and so names the peer's half of a pair's."""

    columns: int
    ordinal: int


class _Tmem(Counter):
    """One CTA's allocator. The columns in use are a counter, so that who gets contended TMEM is a choice like any
    other atomic."""

    def __init__(self, cta: Cta) -> None:
        super().__init__(f"TMEM of {cta}")
        self.cta = cta
        self.live: list[_Allocation] = []
        self.num_made, self.last_columns = 0, COLUMNS
        self.ahead: list[Role] = []  # those that have done their half of a pair's op, and wait for the peer's
        self._made: dict[int, Token] = {}

    def made(self, ordinal: int) -> Token:
        return self._made.setdefault(ordinal, Token(f"the TMEM allocation of {self.cta}", self.cta))


TMEM: Shared[_Tmem] = Shared("TMEM", lambda _, cta: _Tmem(cta))


class _Allocator(CounterOp):
    """With `pair`, the hardware may or may not hold the first CTA until the second has issued the op too. Here it is
    held, which shows each hang, and yet the op orders nothing, which shows each race."""

    counter: _Tmem
    spins = False

    def __init__(self, columns: int, pair: bool | None = None) -> None:
        if columns not in (32, 64, 128, 256, 512):
            raise ValueError(f"TMEM comes in powers of two from 32 to {COLUMNS} columns, not {columns}")
        self.value, self.pair, self.relaxed = columns, pair, True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value})"

    def apply(self, machine: Machine, role: Role) -> Any:
        machine.require_blackwell("TMEM")
        if self.pair:
            role.cta.shares_tmem = machine.require_pair(role, f"a 2-CTA {type(self).__name__}").shares_tmem = True
        if self.pair is not None:
            machine.use_cta_group(role, self, self.pair)
        self.counter, self._is_done = role.cta[TMEM], False
        return super().apply(machine, role)

    def resume(self, machine: Machine, role: Role) -> Any:
        if self._is_done:
            return None
        if not self.perform(machine, role):
            self.counter.waiters.append(role)
            return BLOCKED
        self._is_done = True
        return self._meet_peer(machine, role) if self.pair else None

    def perform(self, machine: Machine, role: Role) -> bool:
        """Does this CTA's half, unless it has to wait for columns."""
        raise NotImplementedError

    def _meet_peer(self, machine: Machine, role: Role) -> Any:
        peer = _peer_of(role.cta)
        if not peer.cta.live_roles:
            _report_exited(role, self, peer.cta)
        elif peer.ahead:
            first = peer.ahead.pop(0)
            if str(first.op) != str(self):
                steps = first.step(f"runs {first.op}"), role.step(f"runs {self}")
                report(Violation("undefined", f"the CTAs of a pair meet in {first.op} and {self}, which differ", steps))
            machine.driver.wake(first, role)
        else:
            self.counter.ahead.append(role)
            return BLOCKED
        return None

    def explain(self, role: Role) -> str:
        if self._is_done:
            return f"may be held in {self} until {_peer_of(role.cta).cta} issues it too"
        return f"waits for {self.value} columns of TMEM; {self.counter.value} of {COLUMNS} are allocated"


class AllocTmem(_Allocator):
    """`tcgen05.alloc`: blocks until that many of the CTA's 512 columns are free. They must be freed before it exits.

    No allocation may be larger than an earlier one of its CTA. With `pair`, a role in each CTA of a pair issues it.
    If `pair` is not given, each CTA allocates alone, whatever its MMAs are.
    """

    def updated(self, old: int) -> int | None:
        return old + self.value if old + self.value <= COLUMNS else None

    def perform(self, machine: Machine, role: Role) -> bool:
        tmem = self.counter
        if self.value > tmem.last_columns:
            sizes = f"{self.value} TMEM columns after {tmem.last_columns}"
            message = f"{role} allocates {sizes}; a CTA's allocations may not grow, so make the largest first"
            report(Violation("undefined", message), role.step(f"runs {self}"))
        if self.updated(tmem.value) is None:
            return False
        if self.pair and machine.observer:
            machine.observer.accessed(role, tmem.made(tmem.num_made), True)
        tmem.live.append(_Allocation(self.value, tmem.num_made))
        tmem.num_made, tmem.last_columns = tmem.num_made + 1, self.value
        CounterOp.resume(self, machine, role)
        return True


class FreeTmem(_Allocator):
    """`tcgen05.dealloc` of one allocation. It spoils the `accumulators` that lay there, so all their uses come first.

    With `pair`, a role in each CTA of a pair issues it, after the peer's `AllocTmem` and the peer's uses too.
    """

    def __init__(self, columns: int, accumulators: Sequence[Accumulator] = (), pair: bool | None = None) -> None:
        super().__init__(columns, pair)
        self.accumulators = [expect(acc, Accumulator, "what is freed") for acc in accumulators]

    def updated(self, old: int) -> int:
        return old - self.value

    def perform(self, machine: Machine, role: Role) -> bool:
        tmem = self.counter
        freed = next((each for each in tmem.live if each.columns == self.value), None)
        if freed is None:
            sizes = " + ".join(str(each.columns) for each in tmem.live) or "0"
            message = f"{role} frees {self.value} TMEM columns, of {sizes} allocated; each allocation is freed whole"
            report(Violation("undefined", message), role.step(f"runs {self}"))
            return True
        for acc in self.accumulators:
            require_local(acc, role, "frees")
            if self.pair:
                machine.update(role, (acc, acc.at(acc.cta.rank ^ 1)))
                machine.spoil(acc)
            else:
                machine.write(role, acc, UNWRITTEN)
        if self.pair and machine.observer:
            machine.observer.accessed(role, _peer_of(role.cta).made(freed.ordinal), False)
        tmem.live.remove(freed)
        CounterOp.resume(self, machine, role)
        return True


def _peer_of(cta: Cta) -> _Tmem:
    return cta.peer(cta.rank ^ 1)[TMEM]


def _report_exited(role: Role, op: object, peer: Cta) -> None:
    message = f"{role} issues {op} for its pair, and {peer} exits without it"
    report(Violation("undefined", message, (role.step(f"runs {op}"),)))


def leave_tmem(machine: Machine, last: Role) -> None:
    """A CTA's last role has returned."""
    cta = last.cta
    if (tmem := cta.objects.get(TMEM)) and tmem.value:
        report(Violation("undefined", f"{cta} exits with {tmem.value} columns of TMEM still allocated"))
    while cta.shares_tmem and (ahead := _peer_of(cta).ahead):
        role = ahead.pop(0)
        _report_exited(role, role.op, cta)
        machine.driver.wake(role, last)

"""Atomics and polls on real memory. One on a single integer is the machine's `CounterOp`, and can order accesses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.compiled.runtime.footprints import Footprint, Lanes
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.numbers import own_part, spread, unsigned
from tilesim.compiled.runtime.ownership import Touch
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.shapes import Array
from tilesim.compiled.runtime.state import Program, Steps, place, warps_of
from tilesim.compiled.runtime.tracker import WordUse
from tilesim.compiled.runtime.transfers import Access
from tilesim.machine.atomics import CounterOp
from tilesim.machine.boxes import Put
from tilesim.machine.machine import Machine
from tilesim.machine.op import BLOCKED
from tilesim.machine.state import Counter, Role
from tilesim.machine.violation import Step

Update = Callable[..., Any]
POLL_NS = 300  # what one poll takes off a timeout
VOLATILE_ACQUIRES = "a volatile load that sees a flag also acquires what was released with it"


def exchange(_: Array, new: Array) -> Array:
    return new


def overwrite(_: Array, new: Array) -> Array:
    """A store, which unlike an exchange does not carry on what earlier writes released."""
    return new


def compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(unsigned(old) == unsigned(expected), new, old)


def _on_unsigned(pick: Update) -> Update:
    return lambda old, new: pick(unsigned(old), unsigned(new)).view(old.dtype)


# By Triton's numbers for them.
READ_MODIFY_WRITES: dict[int, Update] = {
    1: np.bitwise_and,
    2: np.bitwise_or,
    3: np.bitwise_xor,
    4: np.add,
    5: np.add,
    6: np.maximum,
    7: np.minimum,
    8: _on_unsigned(np.maximum),
    9: _on_unsigned(np.minimum),
    10: exchange,
}
TMA_REDUCTIONS: dict[int, Update] = {
    1: np.add,
    2: np.fmin,
    3: np.fmax,
    6: np.bitwise_and,
    7: np.bitwise_or,
    8: np.bitwise_xor,
}


@dataclass(frozen=True)
class Atomic:
    """One atomic op of a kernel. Without an `update` it only reads. It `orders` if it goes element by element.

    It `is_narrow` if its scope is its CTA, and `is_volatile` if it is a volatile load with no fence to acquire for it.
    """

    access: Access
    update: Update | None
    acquires: bool
    releases: bool
    is_used: bool
    orders: bool
    is_narrow: bool
    is_volatile: bool

    def touch(self, lanes: Lanes) -> Touch:
        return Touch(lanes, self.access.owners, self.update is not None, True, self.is_narrow)


class WordOp(CounterOp):
    """An atomic on one integer. With `stuck_at`, seeing that value again would change nothing, so it sleeps instead."""

    def __init__(
        self, w: Program, atomic: Atomic, lanes: Lanes, allocation: Allocation, idx: int, operands: list[Array]
    ) -> None:
        dtype, self.lanes = atomic.access.dtype, lanes
        address = self.address = allocation.start + idx * dtype.itemsize
        counter = w.run.counters.setdefault(address, Counter(f"{allocation.name}[{idx}]"))
        super().__init__(counter, 0, relaxed=not (atomic.acquires or atomic.releases))
        self.atomic, self.allocation, self.idx, self.operands = atomic, allocation, idx, operands
        self.cell, allocation.is_read = allocation.elements(dtype)[idx : idx + 1], True
        self.stuck_at: int | None = None
        counter.value = int(self.cell[0])
        if atomic.orders and atomic.is_used:
            w.run.watched[address] = self.cell

    def __repr__(self) -> str:
        return f"{'Atomic' if self.atomic.update else 'Poll'}({self.counter})"

    def updated(self, old: int) -> int | None:
        update = self.atomic.update
        return int(update(np.array([old], self.cell.dtype), *self.operands)[0]) if update else None

    def resume(self, machine: Machine, role: Role) -> Any:
        atomic, counter, cell, run = self.atomic, self.counter, self.cell, warps_of(role).run
        old = counter.value = int(cell[0])
        new = self.updated(old)
        changes = new not in (None, old)
        if run.tracker:  # first, so that what a poll acquires is not taken to precede it
            place(machine, role)
            is_blind = atomic.update in (overwrite, exchange)
            counts = not is_blind and atomic.update is not compare_and_swap
            use = WordUse(cell.dtype, atomic.is_used, atomic.is_used or not is_blind, counts, changes)
            run.tracker.touch_word(machine, role, self.allocation, self.idx, use)
            if atomic.is_volatile:
                run.assume(VOLATILE_ACQUIRES)
        if old == self.stuck_at and not changes:
            counter.waiters.append(role)
            return BLOCKED
        if machine.observer:
            writes = changes or atomic.update not in (None, compare_and_swap)
            order = {"relaxed": self.relaxed, "acquires": atomic.acquires, "releases": atomic.releases}
            reads, touch = atomic.update is not overwrite, atomic.touch(self.lanes)
            machine.observer.atomic(role, counter, reads=reads, writes=writes, access=touch, **order)
        if changes:
            self.allocation.will_write()
            cell[:] = new
            run.last_writes[self.address] = Step(str(role), f"changes it from {old} to {new}", atomic.access.sites)
            run.wake_spinners(machine, self.address, cell.itemsize)
            counter.value = int(cell[0])
        return old

    def last_write(self, role: Role) -> Step | None:
        return warps_of(role).run.last_writes.get(self.address)

    def explain(self, role: Role) -> str:
        if self.updated(self.counter.value) not in (None, self.counter.value):
            return f"updates {self.counter} again, which is at {self.counter.value}"
        return f"spins on {self.counter}, which stays at {self.counter.value}"


def perform(
    w: Program, atomic: Atomic, pointers: Pointers, mask: Any, operands: tuple[Any, ...], turn: object
) -> Steps:
    """Gives the old values. `turn` is the state of a loop that only waits, if this is its one poll."""
    access = atomic.access
    is_mine = not w.rank & access.split.copies
    lanes = access.lanes(w, pointers, mask if is_mine else False, "updates" if atomic.update else "reads")
    if any(operand is None for operand in operands):
        w.run.touch(w.machine, w.role, atomic.touch(lanes))
        return (yield Put(lanes.box, reduces=True))
    arrays = [spread(np.asarray(own_part(x, access.split, w.rank), access.dtype), lanes.shape) for x in operands]
    if atomic.orders or (access.dtype.kind == "i" and lanes.nbytes == access.dtype.itemsize):
        if w.run.tracker:
            w.run.note(w.machine, w.role, lanes, bool(atomic.update))
        return access.result(w, (yield from _word_by_word(w, atomic, lanes, arrays, turn)))
    old = update_all(lanes, atomic.update, *arrays) if atomic.update else lanes.read()
    w.run.touch(w.machine, w.role, atomic.touch(lanes))
    if atomic.is_used:
        w.fetches.append(lanes)
    if atomic.update:
        yield Put(lanes.box, reduces=True)
    return access.result(w, old)


def _word_by_word(w: Program, atomic: Atomic, lanes: Lanes, operands: list[Array], turn: object) -> Steps:
    """Lanes that only read one word share the reading. A loop can sleep only while it polls a single word."""
    old, pieces, is_first = np.zeros(lanes.shape, atomic.access.dtype), list(lanes.pieces()), True
    for allocation, indices, where in pieces:
        chosen, words, seen = [np.reshape(array[where], -1) for array in operands], np.reshape(indices, -1), []
        words, word_of = (words, np.arange(len(words))) if atomic.update else np.unique(words, return_inverse=True)
        for i, idx in enumerate(words.tolist()):
            op = WordOp(w, atomic, lanes, allocation, idx, [array[i : i + 1] for array in chosen])
            op.takes_no_time, is_first = not is_first or (op.relaxed and not atomic.is_used), False
            seen.append((yield from _poll(w, op, turn if len(words) == len(pieces) == 1 else None)))
        old[where] = np.array(seen, old.dtype)[word_of].reshape(np.shape(indices))
    return old


def _poll(w: Program, op: WordOp, turn: object) -> Steps:
    question = turn, op.counter, [array.tobytes() for array in op.operands]
    if turn is not None and w.last_poll and w.last_poll[0] == question:
        op.stuck_at = w.last_poll[1]
    old = yield op
    w.last_poll = question, old
    return old


def poll_until(w: Program, atomic: Atomic, pointers: Pointers, expected: Any, timeout_ns: int | None) -> Steps:
    """Gives, for each element, whether it came to hold what is expected in time."""
    access = atomic.access
    lanes = access.lanes(w, pointers, True, "reads")
    wanted = spread(np.asarray(own_part(expected, access.split, w.rank), access.dtype), lanes.shape)
    reached = np.zeros(lanes.shape, np.bool_)
    for allocation, indices, where in lanes.pieces():
        outcomes = []
        for idx, value in zip(np.reshape(indices, -1).tolist(), np.reshape(wanted[where], -1).tolist(), strict=True):
            op = WordOp(w, atomic, lanes, allocation, idx, [])
            while (seen := (yield op)) != value and (timeout_ns is None or (timeout_ns := timeout_ns - POLL_NS) > 0):
                op.stuck_at = seen if timeout_ns is None else None
            outcomes.append(seen == value)
        reached[where] = np.reshape(outcomes, np.shape(indices))
    return access.result(w, reached)


def update_all(footprint: Footprint, update: Update, *operands: Array) -> Array:
    """Updates every element, and gives the old values. Lanes that share an address take turns."""
    old = np.zeros(footprint.shape, footprint.dtype)
    for allocation, indices, where in footprint.pieces():
        allocation.will_write()
        allocation.is_read = True
        elements, flat = allocation.elements(footprint.dtype), np.reshape(indices, -1)
        values = [np.reshape(operand[where], -1) for operand in operands]
        seen, waiting = np.empty(len(flat), footprint.dtype), np.arange(len(flat))
        while len(waiting):
            first = np.unique(flat[waiting], return_index=True)[1]
            now, waiting = waiting[first], np.delete(waiting, first)
            seen[now] = elements[flat[now]]
            elements[flat[now]] = update(seen[now], *(value[now] for value in values))
        old[where] = seen.reshape(np.shape(indices))
    return old

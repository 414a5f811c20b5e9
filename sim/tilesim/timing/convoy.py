"""Mainloops in their steady state, advanced together with one event for each k-step of the whole chip."""

import heapq
import itertools
from collections.abc import Callable

from tilesim.timing.costs import RingCosts
from tilesim.timing.events import Events
from tilesim.timing.memory import Memory, Traffic


class Convoy:
    """Rings with the same costs and load latency wait in the same queue, so they share one period.

    Each tick solves that period from the queue's present length and turns the members' traffic into a steady flow.
    A flow above the bandwidth lengthens the queue, and so the period, until the two balance.
    """

    def __init__(self, events: Events, memory: Memory, costs: RingCosts, fill_cycles: tuple[float, float]) -> None:
        self.events, self.memory, self.costs, self.fill_cycles = events, memory, costs, fill_cycles
        self.members: list[tuple[float, int, Traffic, Callable[[], None]]] = []  # a heap, by the step to leave at
        self.traffic = [0.0, 0.0, 0.0]  # of one step of all members
        self.steps = self.ticked_at = self.period = 0.0
        self._order = itertools.count()
        self._is_ticking = False

    def join(self, num_steps: int, traffic: Traffic, leave: Callable[[], None]) -> None:
        """Carries `traffic` for each of that many steps, then calls `leave`."""
        now = self.events.now
        if not self._is_ticking:
            self._is_ticking = True
            self._start_step(now)
        position = self.steps + (now - self.ticked_at) / self.period
        heapq.heappush(self.members, (position + num_steps, next(self._order), traffic, leave))
        self._carry(traffic, 1)
        self._schedule_leavers()

    def _carry(self, traffic: Traffic, sign: int) -> None:
        self.memory.add_flow(self.events.now, traffic, sign / self.period)
        total = self.traffic
        total[0] += sign * traffic.l2
        total[1] += sign * traffic.dram
        total[2] += sign * traffic.distinct

    def _start_step(self, now: float) -> None:
        unqueued, beyond_queue = self.fill_cycles
        period = self.costs.period(max(unqueued, self.memory.request(now) + beyond_queue))
        period = max(period, self.costs.mma_cycles * (1 + self.memory.stall))
        if period != self.period and self.period:
            self.memory.add_flow(now, Traffic(*self.traffic), 1 / period - 1 / self.period)
        self.period, self.ticked_at = period, now
        self.events.at(now + period, self._tick)

    def _tick(self, _: None) -> None:
        self.steps += 1
        if self.members:
            self._start_step(self.events.now)
            self._schedule_leavers()
        else:
            self._is_ticking = False

    def _schedule_leavers(self) -> None:
        members = self.members
        while members and members[0][0] <= self.steps + 1:
            member = heapq.heappop(members)
            self.events.at(self.ticked_at + (member[0] - self.steps) * self.period, self._leave, member)

    def _leave(self, member: tuple[float, int, Traffic, Callable[[], None]]) -> None:
        self._carry(member[2], -1)
        member[3]()

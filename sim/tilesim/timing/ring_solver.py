"""`tile` detail: one cluster's operand ring, solved from its recurrence with no barriers and no role switches.

For k-step i of a ring with S stages:

    start[i] = max(free[i - S], TMA idle)       full[i] = start[i] + transfer, queue and latency
    done[i] = max(full[i], done[i - 1]) + MMA    free[i] = done[i] + release

A tile's first S steps and its last few are stepped through, which carries the ring's state from tile to tile.
The steps between are steady, and a `Convoy` covers them. The CTAs of a cluster move in step.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from tilesim.machine.op import Job
from tilesim.machine.spans import LoadSpan, MmaSpan, RingShape, TailSpan
from tilesim.machine.state import Cluster, Role
from tilesim.timing.convoy import Convoy
from tilesim.timing.costs import RingCosts
from tilesim.timing.memory import Traffic
from tilesim.timing.sms import Mainloop, Sm
from tilesim.work.tiles import Work

if TYPE_CHECKING:
    from tilesim.timing.driver import TimingDriver


class Irregular(Exception):
    """The roles of a cluster disagree on what goes through their ring. Only `slot` detail can say what follows."""


class _Span:
    """One work tile's way through the ring: steps `begin` up to `end` of all that the ring has carried."""

    __slots__ = ("begin", "end", "fill_cycles", "jobs", "loaders", "mainloops", "traffic", "work")

    def __init__(self, position: int, work: Work) -> None:
        self.begin, self.end, self.work = position, position + work.num_steps, work
        self.loaders: list[Role] = []
        self.jobs: list[Job] = []
        self.mainloops: list[tuple[Sm, Mainloop]] = []
        self.traffic: Traffic | None = None  # of one step
        self.fill_cycles = (0.0, 0.0)


class RingSolver:
    def __init__(self, driver: TimingDriver, cluster: Cluster, ring: RingShape, costs: RingCosts) -> None:
        self.driver, self.events, self.ring, self.costs = driver, driver.events, ring, costs
        self.cluster = cluster
        self.sms: list[Sm] = cluster.note.sms
        self.spans: dict[int, _Span] = {}
        self.to_load: deque[_Span] = deque()  # spans that all loaders have begun
        self.issuing: _Span | None = None  # the one that they have not left yet
        self.multiplying: _Span | None = None
        self.tails: list[tuple[Role, int]] = []
        self.started = self.multiplied = 0  # steps so far
        self.frees = deque([0.0] * ring.stages)  # when the slots of the next steps are free, as far as is known
        self.fulls: deque[float] = deque()  # when the steps that are started, but not multiplied, land
        self.issued_at = self.done_at = self.last_free = 0.0
        self.start_is_due = self.multiply_is_due = False

    # The roles' side

    def load(self, role: Role, op: LoadSpan) -> None:
        span = self._span(op.position, op.work)
        span.loaders.append(role)
        if len(span.loaders) == len(self.sms):
            if span.begin != (self.to_load[-1].end if self.to_load else self.started):
                raise Irregular
            self.to_load.append(span)
            self.issuing = span
            self._let_loaders_go()
            self._plan_start()

    def multiply(self, job: Job, op: MmaSpan) -> None:
        span = self._span(op.position, op.work)
        span.jobs.append(job)
        span.mainloops += self.driver.begin_mainloops(job.role, op.pair, lambda cta: cta.tile(op.work))
        if len(span.mainloops) == len(self.sms):
            if self.multiplying or span.begin != self.multiplied or span.end <= span.begin:
                raise Irregular
            self.multiplying, self.issued_at = span, self.events.now
            self._multiply_landed()
            self._plan_start()

    def tail(self, role: Role, op: TailSpan) -> None:
        self.tails.append((role, op.position))
        self._let_tails_go()

    def _span(self, position: int, work: Work) -> _Span:
        span = self.spans.get(position)
        if span is None:
            span = self.spans[position] = _Span(position, work)
        elif span.work != work:
            raise Irregular
        return span

    def _let_loaders_go(self) -> None:
        """Loaders leave a span when they have issued its last step, which they do as soon as its slot is free."""
        span = self.issuing
        if span and (ahead := span.end - 1 - self.started) < len(self.frees):
            self.issuing = None
            self.driver.resume_all_at(self.frees[ahead], span.loaders)

    def _let_tails_go(self) -> None:
        if due := [role for role, position in self.tails if position <= self.multiplied]:
            self.tails = [(role, position) for role, position in self.tails if position > self.multiplied]
            self.driver.resume_all_at(self.last_free, due)

    # The recurrence

    def _plan_start(self) -> None:
        if self.to_load and self.frees and not self.start_is_due:
            self.start_is_due = True
            when = self.frees[0]
            for sm in self.sms:
                if sm.load_free > when:
                    when = sm.load_free
            self.events.at(when, self._start)

    def _start(self, _: None = None, may_cruise: bool = True) -> None:
        span, now = self.to_load[0], self.events.now
        traffic = span.traffic or self._look_up(span)
        if may_cruise and self.started - span.begin >= self.ring.stages and self._cruise(span, traffic):
            return
        self.start_is_due = False
        self.frees.popleft()
        for sm in self.sms:
            sm.load_free = (now if now > sm.load_free else sm.load_free) + self.costs.load_cycles
        unqueued, beyond_queue = span.fill_cycles
        unqueued += self.sms[0].load_free - self.costs.load_cycles - now  # another CTA of the SM got in first
        queued = self.driver.memory.request(now, *traffic) + beyond_queue
        self.fulls.append(now + (queued if queued > unqueued else unqueued))
        self.started += 1
        if self.started == span.end:
            self.to_load.popleft()
        self._multiply_landed()
        self._plan_start()

    def _look_up(self, span: _Span) -> Traffic:
        """Finds what of the tile hits L2, and spreads that evenly over its steps."""
        cache, now, ring, shape = self.driver.cache, self.events.now, self.ring, self.cluster.shape
        group, m, n, k_begin, k_end, _ = span.work
        l2 = dram = distinct = 0.0
        latencies = []
        b_bytes = ring.b_bytes * (2 if self.costs.costs.pair else 1)
        for operand, first, count, nbytes in (("A", m, shape.m, ring.a_bytes), ("B", n, shape.n, b_bytes)):
            slowest = 0.0
            for idx in range(first, first + count):
                reader = cache.begin_pass(now, operand, group, idx, k_begin)
                moved = reader.read(k_end - k_begin, nbytes)
                l2, dram, distinct = l2 + moved[0], dram + moved[1], distinct + moved[2]
                slowest = max(slowest, reader.latency)
            latencies.append(slowest)
        steps = k_end - k_begin
        span.fill_cycles = self.costs.fill_cycles(*latencies)
        span.traffic = Traffic(l2 / steps, dram / steps, distinct / steps)
        return span.traffic

    def _multiply_landed(self) -> None:
        costs, fulls, frees = self.costs, self.fulls, self.frees
        while fulls and (span := self.multiplying):
            issue = fulls[0] if fulls[0] > self.issued_at else self.issued_at
            if self.driver.sms_are_shared and issue > self.events.now:
                # Another CTA may use the tensor core until then, so it cannot be booked ahead.
                if not self.multiply_is_due:
                    self.multiply_is_due = True
                    self.events.at(issue, self._multiply_now)
                return
            fulls.popleft()
            done = 0.0
            for sm, mainloop in span.mainloops:
                end = sm.multiply(mainloop, issue, costs.mma_cycles)
                if end > done:
                    done = end
            done += costs.mma_latency
            if not costs.frees_late:
                frees.append(done + costs.release_cycles)
            elif self.multiplied > span.begin:
                if self.done_at > issue:
                    issue = self.done_at
                frees.append(issue + costs.release_cycles)
            self.issued_at, self.done_at = issue, done
            self.multiplied += 1
            if self.multiplied == span.end:
                self._end(span)
            if self.issuing:
                self._let_loaders_go()

    def _multiply_now(self, _: None) -> None:
        self.multiply_is_due = False
        self._multiply_landed()
        self._plan_start()

    def _end(self, span: _Span) -> None:
        self.multiplying = None
        del self.spans[span.begin]
        self.last_free = self.done_at + self.costs.release_cycles
        if self.costs.frees_late:
            self.frees.append(self.last_free)
        for job in span.jobs:
            job.role.note.mmas_done_at = self.done_at
        self.driver.resume_all_at(self.issued_at, [job.role for job in span.jobs])
        self.events.at(self.done_at, self.driver.machine.finish, span.jobs)
        if self.tails:
            self._let_tails_go()

    def _cruise(self, span: _Span, traffic: Traffic) -> bool:
        """Hands the steady steps to a convoy, after which the ring's state is the same, only later."""
        driver, stages = self.driver, self.ring.stages
        steps = span.end - 1 - self.started
        if self.costs.period(span.fill_cycles[0]) > self.costs.mma_cycles:
            steps -= steps % stages  # such a ring moves in bursts, and its state repeats only lap by lap
        if steps < 2 or self.fulls or self.multiplying is not span or driver.sms_are_shared:
            return False
        key = (self.ring, span.fill_cycles)
        convoy = driver.convoys.get(key)
        if convoy is None:
            convoy = driver.convoys[key] = Convoy(self.events, driver.memory, self.costs, span.fill_cycles)
        joined_at = self.events.now

        def leave() -> None:
            shift, busy = self.events.now - joined_at, steps * self.costs.mma_cycles
            for sm, mainloop in span.mainloops:
                sm.cruise(mainloop, shift, busy)
            self.frees = deque([free + shift for free in self.frees])
            self.issued_at += shift
            self.done_at += shift
            self.started += steps
            self.multiplied += steps
            self._let_loaders_go()
            self._start(may_cruise=False)

        convoy.join(steps, traffic, leave)
        return True

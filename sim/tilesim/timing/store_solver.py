"""`tile` detail: one role's epilogue, solved from its recurrence.

For subtile i through B staging buffers:

    read[i] = issue[i - 1] + drain       issue[i] = max(read[i], sent[i - B])       sent[i] = issue[i] + port and queue

With no staging buffers, the next read starts when the subtile before it has been sent.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tilesim.machine.op import Job
from tilesim.machine.spans import StoreSpan
from tilesim.machine.state import Role

if TYPE_CHECKING:
    from tilesim.timing.driver import TimingDriver


class StoreSolver:
    def __init__(self, driver: TimingDriver, role: Role) -> None:
        self.driver, self.events, self.role = driver, driver.events, role
        self.spans: deque[tuple[Sequence[Job], StoreSpan]] = deque()
        self.sent: deque[float] = deque()  # when the stores that still hold staging buffers end
        self.free_at = 0.0  # when the role can read its next subtile

    def begin(self, jobs: Sequence[Job], op: StoreSpan) -> None:
        self.spans.append((jobs, op))
        if len(self.spans) == 1:
            self._begin_tile()

    def _begin_tile(self) -> None:
        op = self.op = self.spans[0][1]
        self.left, self.traffic = op.parts, self.driver.cache.store(op.tile, op.parts)
        self.drain_cycles = self.driver.costs.drain_cycles / op.parts
        self.free_at = max(self.free_at, self.events.now)
        self._read()

    def _read(self) -> None:
        op, issue = self.op, self.free_at + self.drain_cycles
        self.left -= 1
        if not self.left and op.early:
            self._end_span(issue)
        if op.stages and len(self.sent) == op.stages and (reusable := self.sent.popleft()) > issue:
            issue = reusable
        self.events.at(issue, self._issue)

    def _issue(self, _: None) -> None:
        op, times = self.op, self.role.note
        sent = self.driver.transfers.store_subtile(times.sm, self.traffic)
        if sent < times.stores_done_at:
            sent = times.stores_done_at
        times.stores_done_at, self.free_at = sent, self.events.now if op.stages else sent
        if op.stages:
            self.sent.append(sent)
        if self.left:
            self._read()
            return
        if not op.early:
            self._end_span(self.free_at)
        self.role.cta.cluster.note.worked_until = sent
        self.events.at(sent, self.driver.machine.finish, self.spans.popleft()[0])
        if self.spans:
            self._begin_tile()

    def _end_span(self, when: float) -> None:
        self.role.note.waits["epilogue"] = when
        self.driver.resume_all_at(when, (self.role,))

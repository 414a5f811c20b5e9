"""Fills in a timeline's marks and tracks. A run that needs no timeline has no recorder."""

from collections.abc import Sequence
from typing import Literal

from tilesim.machine.copies import Load, Store
from tilesim.machine.op import Job
from tilesim.machine.state import Buffer, Cluster, Role
from tilesim.machine.tensor import Mma
from tilesim.results.timeline import Mark, Timeline, TrackSpan
from tilesim.timing.events import Events
from tilesim.timing.sms import Sm


class Recorder:
    def __init__(self, timeline: Timeline, events: Events) -> None:
        self.timeline, self.events = timeline, events
        self.follows_roles = timeline.all_roles or timeline.zoom_sm is not None
        self._ran_at: dict[tuple[int, int, str], float] = {}

    def mark(self, kind: Literal["launch", "steal", "empty"], cluster: Cluster, idx: int) -> None:
        self.timeline.marks.append(Mark(cluster.note.sms[0].idx, kind, self.events.now, idx))

    def resumed(self, role: Role) -> None:
        sm, now = role.note.sm.idx, self.events.now
        if self.timeline.all_roles or sm == self.timeline.zoom_sm:
            key = (sm, role.cta.cluster_idx, role.name)
            if role.op is not None and now > self._ran_at[key]:
                self.timeline.tracks.append(TrackSpan(sm, role.name, "role", self._ran_at[key], now, str(role.op)))
            self._ran_at[key] = now

    def loaded(self, jobs: Sequence[Job], op: Load, issued_at: float, landed_at: float) -> None:
        for job in jobs:
            self._slot(job.cta.cluster.note.sms[job.cta.rank], op.buffer, "load", issued_at, landed_at, op.block)

    def multiplied(self, sm: Sm, op: Mma, begin: float, end: float) -> None:
        for buffer in (op.a, op.b):
            self._slot(sm, buffer, "mma", begin, end, "MMA")

    def stored(self, sm: Sm, op: Store, sent_at: float) -> None:
        self._slot(sm, op.buffer, "store", self.events.now, sent_at, op.tile)

    def _slot(self, sm: Sm, buffer: Buffer, kind: str, begin: float, end: float, label: object) -> None:
        if sm.idx == self.timeline.zoom_sm:
            track = f"{buffer.shared.name}[{buffer.idx or 0}]"
            self.timeline.tracks.append(TrackSpan(sm.idx, track, kind, begin, end, str(label)))

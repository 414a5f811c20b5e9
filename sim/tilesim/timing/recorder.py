"""Fills in a timeline's marks and tracks. A run that needs no timeline has no recorder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.machine.boxes import BoxLoad, BoxStore
from tilesim.machine.copies import Load, Store
from tilesim.machine.op import Op
from tilesim.machine.repeat import expanding
from tilesim.machine.state import Buffer, Cluster, Program
from tilesim.machine.tensor import Mma, Multiply
from tilesim.machine.workspace import StoreWorkspace
from tilesim.results.timeline import Mark, Timeline, TrackSpan


@dataclass(frozen=True)
class Recording:
    """What to keep for a plot or a trace: every SM's tensor core, one SM's slots and roles, or all SMs' roles."""

    zoom_sm: int | None = None
    all_roles: bool = False


class Recorder:
    """The engine reports the loads, MMAs and stores of the clusters on `zoom_sm`, whose roles give ops one by one.

    Where several CTAs share that SM, its tracks follow one at a time: the first, and then the next to launch after it.
    """

    def __init__(self, timeline: Timeline, clock: Callable[[], float]) -> None:
        self.timeline, self.clock = timeline, clock
        self._followed: Cluster | None = None

    def launched(self, cluster: Cluster, sms: Sequence[int], now: float) -> None:
        self.timeline.marks.append(Mark(sms[0], "launch", now, cluster.idx))
        zoom_sm, all_roles = self.timeline.zoom_sm, self.timeline.all_roles
        if zoom_sm in sms and not (self._followed and self._followed.live_roles):
            self._followed = cluster
        for cta, sm in zip(cluster.ctas, sms, strict=True):
            for role in cta.roles:
                if zoom_sm in sms:
                    role.send = expanding(role)
                if self._followed is cluster if sm == zoom_sm else all_roles:
                    role.send = self._following(role.send, role.name, sm).send

    def _following(self, send: Callable[[Any], Op], name: str, sm: int) -> Program:
        value = None
        while True:
            try:
                op = send(value)
            except StopIteration:
                return
            began = self.clock()
            value = yield op
            if self.clock() > began:
                self.timeline.tracks.append(TrackSpan(sm, name, "role", began, self.clock(), str(op)))

    def used(self, op: Op, sm: int, begin: float, end: float) -> None:
        """An op has filled, multiplied or stored slots of that SM."""
        if sm != self.timeline.zoom_sm:
            return
        buffers: Sequence[Buffer | None]
        if isinstance(op, Mma | Multiply):
            buffers, kind, label = (op.a, op.b), "mma", "MMA"
        else:
            assert isinstance(op, Load | BoxLoad | Store | BoxStore | StoreWorkspace)
            buffers, kind, label = (op.buffer,), "load" if isinstance(op, Load | BoxLoad) else "store", op.label
        for buffer in (buffer for buffer in buffers if buffer and buffer.cta.cluster is self._followed):
            track = f"{buffer.shared.name}[{buffer.idx or 0}]"
            self.timeline.tracks.append(TrackSpan(sm, track, kind, begin, end, label))

"""Chrome trace JSON, for Perfetto: an SM is a process, and its tensor core, roles and slots are threads."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tilesim.files import PathLike, replacing
from tilesim.results.run import IDLE_CAUSES, Result
from tilesim.results.timeline import Timeline

Event = dict[str, Any]


class _Threads:
    """Spans on one thread must not overlap, so a track gets as many threads as it needs."""

    def __init__(self) -> None:
        self.lanes: dict[tuple[int, str], list[list[Any]]] = {}  # each lane's thread id and last end
        self.names: list[Event] = []

    def place(self, pid: int, track: str, begin: float, end: float) -> int:
        lanes = self.lanes.setdefault((pid, track), [])
        lane = next((lane for lane in lanes if lane[1] <= begin), None)
        if lane is None:
            name = f"{track} ({len(lanes) + 1})" if lanes else track
            lanes.append(lane := [len(self.names) + 1, end])
            self.names.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": lane[0], "args": {"name": name}})
        lane[1] = end
        return int(lane[0])


def _events(timeline: Timeline, prefix: str, first_pid: int, threads: _Threads) -> Iterator[Event]:
    def ns(cycles: float) -> int:
        return round(timeline.us(cycles) * 1000)

    for sm in range(timeline.num_sms):
        yield {"ph": "M", "name": "process_name", "pid": first_pid + sm, "args": {"name": f"{prefix}SM {sm}"}}
    spans = [
        (0, round(timeline.launch_us * 1000), sm, "tensor core", "launch", "launch") for sm in range(timeline.num_sms)
    ]
    spans += [
        (ns(s.begin), ns(s.end), s.sm, "tensor core", s.kind, s.label or IDLE_CAUSES[s.kind]) for s in timeline.spans
    ]
    spans += [(ns(s.begin), ns(s.end), s.sm, s.track, s.kind, s.label) for s in timeline.tracks]
    for begin, end, sm, track, kind, name in sorted(spans):
        if end > begin:
            tid = threads.place(first_pid + sm, track, begin, end)
            when = {"ts": begin / 1000, "dur": (end - begin) / 1000}
            yield {"ph": "X", "name": name, "cat": kind, "pid": first_pid + sm, "tid": tid, **when}
    for mark in timeline.marks:
        pid, at = first_pid + mark.sm, ns(mark.at)
        place = {"pid": pid, "tid": threads.place(pid, "tile ids", at, at), "ts": at / 1000}
        yield {"ph": "i", "s": "t", "name": mark.kind, "cat": "ids", **place, "args": {"id": mark.cluster_idx}}


def write_trace(results: Result | Sequence[Result], path: PathLike) -> None:
    """Writes the timelines as Chrome trace JSON, which Perfetto opens."""
    results = [results] if isinstance(results, Result) else results
    timelines, threads, first_pid = [result.recorded() for result in results], _Threads(), 1
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ns", "traceEvents": [\n')
        for result, timeline in zip(results, timelines, strict=True):
            for event in _events(timeline, f"{result.name}: " if len(results) > 1 else "", first_pid, threads):
                file.write(json.dumps(event) + ",\n")
            first_pid += timeline.num_sms
        file.write(",\n".join(map(json.dumps, threads.names)) + "\n]}\n")

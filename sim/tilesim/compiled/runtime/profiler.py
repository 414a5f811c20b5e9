"""Follows some clusters op by op, and puts each wait down to a source line and a cause."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from tilesim.compiled.runtime.state import Program, Steps
from tilesim.machine.atomics import CounterOp
from tilesim.machine.barriers import Arrive, Wait
from tilesim.machine.boxes import BoxLoad, CopyArrive, Fetch, Put
from tilesim.machine.clc import TryCancel
from tilesim.machine.dependence import GridWait
from tilesim.machine.groups import Await
from tilesim.machine.instructions import Issue
from tilesim.machine.named_barriers import ClusterSync, Sync
from tilesim.machine.op import Op
from tilesim.machine.sites import Site
from tilesim.machine.state import Cta, Shared
from tilesim.machine.tensor import Drain, Multiply, OrderedCommit
from tilesim.results.profile import ProfileLine

MAX_CLUSTERS = 16
_CAUSES = {
    Fetch: "global load",
    Issue: "instructions",
    Drain: "accumulator read",
    Put: "global store",
    Multiply: "MMA",
    CounterOp: "atomic or flag",
    Sync: "other warps",
    ClusterSync: "cluster barrier",
    GridWait: "the kernel before",
}
_GROUPS = {"mmas": "MMA", "commits": "MMA", "copies": "cp.async", "loads": "TMA load", "stores": "TMA store"}
_SIGNALS = {BoxLoad: "TMA load", CopyArrive: "cp.async", OrderedCommit: "MMA", TryCancel: "try_cancel"}
Programs = dict[str, Callable[[Cta], Any]]


class Profiler:
    """Of a grid of which so many were `launched`. A wait for an mbarrier is for whatever signals that."""

    def __init__(self, launched: int) -> None:
        count = min(launched, MAX_CLUSTERS)
        self.clusters = {(2 * i + 1) * launched // (2 * count) for i in range(count)} | {0}

    def following(self, programs: Programs) -> Programs:
        """For a fresh run."""
        self._cycles: dict[tuple[str, Site, object], float] = defaultdict(float)
        self._signals: dict[object, dict[str, None]] = defaultdict(dict)
        self._lives: dict[str, set[Cta]] = defaultdict(set)
        return {role: functools.partial(self._start, role, make) for role, make in programs.items()}

    def _start(self, role: str, make: Callable[[Cta], Any], cta: Cta) -> Any:
        program = make(cta)
        if cta.cluster.idx in self.clusters:
            self._lives[role].add(cta)
            program.send = self._ops(role, program, program.send).send
        return program

    def _ops(self, role: str, program: Program, send: Callable[[Any], Op]) -> Steps:
        op = send((yield send(None)))  # the first gives it its machine
        driver: Any = program.machine.driver
        while True:
            began, sites = driver.now, program.sites
            self._note_signal(role, op)
            value = yield op
            if (cycles := driver.now - began) > 0:
                origins = {at: weight for at, weight in getattr(op, "origins", {}).items() if weight} or {sites: 1}
                for at, weight in origins.items():
                    self._cycles[role, at[-1] if at else Site("", 0), _cause(op)] += (
                        cycles * weight / sum(origins.values())
                    )
            try:
                op = send(value)
            except StopIteration:
                return

    def _note_signal(self, role: str, op: Any) -> None:
        what = next((name for kind, name in _SIGNALS.items() if isinstance(op, kind)), "")
        what = what or role * (isinstance(op, Arrive) and not op.tx)
        for barrier in (getattr(op, "barriers", None) or [getattr(op, "barrier", None)]) if what else ():
            self._signals[barrier and barrier.shared][what] = None

    @property
    def ctas(self) -> int:
        return max(map(len, self._lives.values()), default=0)

    def lines(self, clock_mhz: float) -> Iterator[ProfileLine]:
        found: dict[str, dict[Site, dict[str, float]]] = {
            role: defaultdict(lambda: defaultdict(float)) for role in self._lives
        }
        for (role, site, cause), cycles in self._cycles.items():
            if isinstance(cause, Shared):
                signals = sorted(self._signals[cause].keys() - {role})
                cause = " or ".join(signals if len(signals) < 3 else ["other warps"]) or f"mbarrier {cause.name}"
            found[role][site][str(cause)] += cycles / clock_mhz / len(self._lives[role])
        for role, sites in found.items():
            totals = {site: sum(waits.values()) for site, waits in sites.items()}
            for site in sorted(totals, key=totals.__getitem__, reverse=True):
                waits = dict(sorted(sites[site].items(), key=lambda item: -item[1]))
                yield ProfileLine(role, *site, site.code, totals[site], totals[site] / sum(totals.values()), waits)


def _cause(op: Op) -> object:
    if isinstance(op, Wait):
        return op.barrier.shared
    if isinstance(op, Await):
        return _GROUPS.get(op.group, "another CTA")
    return next((name for kind, name in _CAUSES.items() if isinstance(op, kind)), re.split(r"\W", str(op))[0])

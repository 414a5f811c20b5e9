"""Watches a run, and reports a `Hazard` where it could have gone another way with the same choices."""

import weakref
from collections import defaultdict
from collections.abc import Sequence

from tilesim.checking.clocks import SEEN, SEEN_BY_SOME, VISIBLE, Clocks, Event, Origin, hazard
from tilesim.checking.exchanges import Exchanges, not_guaranteed
from tilesim.checking.phases import Phases, Signal
from tilesim.checking.places import ByPlace
from tilesim.checking.races import ATOMIC, NARROW_ATOMIC, READ, WRITE, Shadow
from tilesim.checking.threads import Lane, Thread
from tilesim.machine.driver import WarpAccess
from tilesim.machine.findings import report, warn
from tilesim.machine.state import Actor, Barrier, Cell, Cluster, Counter, Cta, GlobalBuffer, Job, Role

WARPGROUP = 4
EARLY_ARRIVALS = "an arrival counts even if no wait has seen the barrier's last phase end, as PTX asks that one has"


class HappensBefore:
    """`origin` is set by the driver before each op. A job is one event, and its clock is kept only until it lands."""

    def __init__(self, exchanges: Exchanges) -> None:
        self.clocks, self.exchanges = Clocks(), exchanges
        self.origin: Origin = None
        self.threads: dict[Role, Thread] = {}
        self.phases, self.shadows = ByPlace(Phases), ByPlace(Shadow)
        self._counters = weakref.WeakKeyDictionary[Counter, int]()  # the clock that a read acquires
        self._reaching: dict[Cta, list[Event]] = defaultdict(list)  # the events that need it alive
        self._in_flight: dict[Job, tuple[int, int, Origin]] = {}  # its clock, and how many went before it in its lane
        self._arrivals = 0  # the bits of all plain arrivals, once some can change places
        self._grid_ended: Event | None = None  # the kernel before, as the first role to wait for it saw that
        self._landing: tuple[Event, int]
        self.assumptions: set[str] = set()  # about the hardware

    def stamp(self, actor: Actor) -> tuple[Event, int]:
        """The event and clock of what the actor, or its first warp, does now. A job acts only while it finishes."""
        if isinstance(actor, Job):
            assert self._landing[0].actor is actor
            return self._landing
        thread, event = self.threads[actor], self.clocks.new_event(actor, self.origin)
        thread.clock |= SEEN << event.bit
        return event, thread.clock | thread.first if thread.first else thread.clock

    # Keeping the state as small as the machine's

    def sweep(self) -> None:
        """Between two steps, now and then."""
        if not self.clocks.should_sweep or self.exchanges.is_seen:
            return
        for cta, events in self._reaching.items():
            known = self._known_to(cta)
            events[:] = [event for event in events if not known >> event.bit & 1]
        mask, needed = self.clocks.sweep(), dict[tuple[Role, str | None], int]()
        for job, (clock, place, origin) in self._in_flight.items():
            self._in_flight[job] = clock & mask, place, origin
            needed.setdefault((job.role, job.op.lane), place)
        for role, thread in self.threads.items():
            thread.keep(mask)
            for name, lane in thread.lanes.items():
                lane.keep(mask, needed.get((role, name), lane.finished))
        for phases in self.phases.values():
            phases.keep(mask)
        self._counters.update([(counter, clock & mask) for counter, clock in self._counters.items()])
        self._arrivals &= mask

    def forget(self, cluster: Cluster) -> None:
        """It has exited, with nothing in flight."""
        self.phases.drop(cluster)
        self.shadows.drop(cluster)
        for role in (role for cta in cluster.ctas for role in cta.roles):
            del self.threads[role]

    def is_quiet(self, cluster: Cluster) -> bool:
        return not any(job.cta.cluster is cluster for job in self._in_flight)

    # Roles and their jobs

    def launched(self, cluster: Cluster) -> None:
        self.threads.update((role, Thread()) for cta in cluster.ctas for role in cta.roles)

    def spread(self, role: Role, warps: int) -> None:
        self.threads[role].sync()
        self.threads[role].warps = warps

    def synced(self, role: Role) -> None:
        self.threads[role].sync()

    def issued(self, job: Job) -> None:
        thread, place = self.threads[job.role], 0
        thread.effects += 1
        if name := job.op.lane:
            lane = thread.lanes.get(name) or thread.lanes.setdefault(name, Lane())
            place = lane.issued
            lane.issued += not job.op.trails
        self._in_flight[job] = thread.clock | thread.first if thread.first else thread.clock, place, self.origin

    def finishing(self, job: Job) -> None:
        clock, place, origin = self._in_flight.pop(job)
        event = self.clocks.new_event(job, origin)
        clock |= SEEN << event.bit
        if job.op.lane:
            thread = self.threads[job.role]
            lane = thread.lanes[job.op.lane]
            clock |= lane.done[place]
            if not job.op.trails:
                lane.finish(clock)
            elif job.cta is job.role.cta:  # commits to a role's own CTA also keep their order
                clock = thread.committed = clock | thread.committed
        self._landing = event, clock

    def awaited(self, role: Role, what: str, pending: int) -> None:
        """A thread waits only for its own copies and stores, and a warpgroup for its own MMAs."""
        thread, name = self.threads[role], "mmas" if what == "commits" else what
        if not (lane := thread.lanes.get(name)):
            return
        done = lane.done.get(lane.issued - pending, 0)
        if thread.warps > 1 and what == "stores":
            thread.first |= done
        elif thread.warps > {"copies": 1, "mmas": WARPGROUP}.get(what, thread.warps):
            thread.clock |= self.clocks.partly(done)
            thread.some |= done
        else:
            thread.clock |= done

    def reached(self, actor: Actor, cta: Cta) -> None:
        self._reaching[cta].append(self.stamp(actor)[0])

    def _known_to(self, cta: Cta) -> int:
        clock = 0
        for own in cta.roles:
            clock |= self.threads[own].clock | self.threads[own].first
        return clock

    def exited(self, role: Role) -> None:
        self.threads[role].sync()
        if (cta := role.cta).live_roles:
            return
        clock = self._known_to(cta)
        for event in self._reaching.pop(cta, ()):
            if not clock >> event.bit & 1:
                is_own = event.actor.role.cta is cta
                who = "its own async work is" if is_own else "another CTA's access to it is"
                found = hazard("undefined", f"{cta} can exit while {who} in flight", cta, (event, f"reaches {cta}"))
                (warn if is_own and isinstance(event.actor, Job) and event.actor.op.may_outlive else report)(found)

    # Barriers

    def initialised(self, role: Role, barrier: Barrier) -> None:
        self.phases[barrier].__init__(self.stamp(role)[0])  # type: ignore[misc]

    def signalled(self, actor: Actor, barrier: Barrier, arrivals: int, expected: int, delivered: int) -> None:
        phases, (event, clock) = self.phases[barrier], self.stamp(actor)
        self.threads[actor.role].effects += 1
        phases.require_init(barrier, event, clock)
        if arrivals and phases.last and not any(wait.is_in(clock) for wait in phases.waits):
            self.assumptions.add(EARLY_ARRIVALS)
        if self.exchanges.is_seen and not (expected or delivered):
            self._arrivals |= SEEN << event.bit
        if confusion := phases.signal(barrier, Signal(event, clock, arrivals, expected - delivered)):
            assert phases.last
            due = [phases.older, *(signal.clock for signal in phases.last.signals)]
            lost = not_guaranteed(due, [signal.clock for signal in phases.running.early])
            # No arrival is taken to be known, or each repeat of the run would find that out for one lap more.
            self.exchanges.record(self.clocks, phases.last.end.bit, lost | self._arrivals, confusion)

    def flipped(self, barrier: Barrier) -> None:
        self.phases[barrier].require_seen(barrier)
        self._flip(barrier)

    def _flip(self, place: object) -> Phases:
        phases = self.phases[place]
        last = phases.running.signals[-1].event
        end = self.clocks.new_event(last.actor, last.origin)
        phases.flip(place, end, self.exchanges.lost.get(end.bit, 0))
        return phases

    def waited(self, role: Role, barrier: Barrier, parity: int) -> None:
        phases, thread, event = self.phases[barrier], self.threads[role], self.clocks.new_event(role, self.origin)
        phases.require_init(barrier, event, thread.clock)
        phases.wait(barrier, event, thread.clock)
        if thread.warps > 1:  # each warp looks for itself
            thread.some |= SEEN << event.bit
            thread.clock |= phases.released
        else:
            thread.clock |= phases.released | SEEN << event.bit

    def tested(self, role: Role, barrier: Barrier) -> None:
        self.phases[barrier].test(barrier, *self.stamp(role))

    def has_seen_end(self, role: Role, barrier: Barrier) -> bool:
        """Whether the role must find the barrier's last phase ended, in every interleaving."""
        last = self.phases[barrier].last
        return not last or not last.unknown_to(self.threads[role].clock)

    def joined(self, role: Role, place: object) -> None:
        self.threads[role].sync()
        self.phases[place].signal(place, Signal(*self.stamp(role), 1, 0))

    def released(self, place: object, waiters: Sequence[Role]) -> None:
        phases = self._flip(place)
        for role in waiters:
            self.threads[role].clock |= phases.released

    # Dependent launch

    def grid_waited(self, role: Role) -> None:
        self._grid_ended = self._grid_ended or self.clocks.new_event(role, None)
        self.threads[role].clock |= SEEN << self._grid_ended.bit

    def follows_grid_wait(self, actor: Actor) -> bool:
        return bool(self._grid_ended and self._grid_ended.is_in(self.stamp(actor)[1], VISIBLE))

    # Memory

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None:
        event, clock = self.stamp(actor)
        if write and isinstance(cell, GlobalBuffer):
            self.clocks.in_global |= 1 << event.bit
        self.shadows[cell].access(cell, event, clock, WRITE if write else READ)

    def accessed_by(self, actor: Actor, cells: Sequence[Cell], access: WarpAccess) -> None:
        if isinstance(actor, Job) or (thread := self.threads[actor]).warps == 1:
            event, clock = self.stamp(actor)
        else:
            event, clock = self.clocks.new_event(actor, self.origin), thread.clock
            event.warps = access
            thread.unsynced.append(event)
            thread.clock |= SEEN_BY_SOME << event.bit
            if access.is_by_first_warp:
                thread.first |= SEEN << event.bit
                clock |= thread.first
            else:
                thread.some |= SEEN << event.bit
        use = _use_of(access)
        if use is not READ and isinstance(actor, Role) and isinstance(cells[0], GlobalBuffer):
            self.clocks.in_global |= 1 << event.bit
        for cell in cells:
            self.shadows[cell].access(cell, event, clock, use)

    def fenced(self, role: Role, of_shared: bool = True, of_global: bool = True) -> None:
        thread, fenced = self.threads[role], self.clocks.fenced
        thread.clock = fenced(thread.clock, of_shared, of_global)
        if thread.warps > 1:
            thread.first, thread.some = (fenced(clock, of_shared, of_global) for clock in (thread.first, thread.some))

    def ordered(self, role: Role, acquires: bool, releases: bool) -> None:
        self.threads[role].fence(acquires, releases)

    def atomic(
        self,
        role: Role,
        counter: Counter,
        *,
        reads: bool,
        writes: bool,
        relaxed: bool,
        acquires: bool = True,
        releases: bool = True,
        access: WarpAccess | None = None,
    ) -> None:
        """A read-modify-write adds to what a later read acquires; a store starts anew."""
        thread, released = self.threads[role], self._counters.get(counter, 0)
        is_by_first = thread.warps > 1 and access is not None and access.is_by_first_warp
        if access:
            self.shadows[counter].access(counter, *self.stamp(role), _use_of(access))
        if writes:
            own = thread.release(self.clocks, is_by_first, relaxed or not releases)
            self._counters[counter] = own | released if reads else own
        if reads:
            thread.acquire(self.clocks, released, is_by_first, relaxed or not acquires)


def _use_of(access: WarpAccess) -> str:
    if access.is_atomic:
        return NARROW_ATOMIC if access.is_narrow else ATOMIC
    return WRITE if access.writes else READ

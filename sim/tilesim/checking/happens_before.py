"""Watches a run, and raises a `Hazard` where it could have gone another way with the same choices."""

from collections.abc import Sequence
from typing import Any

from tilesim.checking.clocks import Clocks, Event, hazard
from tilesim.checking.phases import Phases, Signal
from tilesim.checking.races import Shadow
from tilesim.machine.op import Actor, Job
from tilesim.machine.state import Barrier, Cell, Cluster, Counter, Cta, Role


class Thread:
    """A role's or job's note. A job is one event; a role's `lanes` hold the clocks of its finished jobs, in order."""

    __slots__ = ("clock", "committed", "effects", "event", "issued", "lanes", "origin", "place")

    def __init__(self, clock: int = 0, origin: object = None) -> None:
        self.clock, self.origin = clock, origin
        self.event: Event | None = None
        self.lanes: dict[str, list[int]] = {}
        self.issued: dict[str, int] = {}
        self.committed = 0
        self.place = 0  # how many jobs went before it in its lane
        self.effects = 0  # counts what others could notice, to tell a spin from progress


class HappensBefore:
    """`origin` is set by the driver before each op."""

    def __init__(self) -> None:
        self.clocks = Clocks()
        self.origin: object = None

    def event(self, actor: Actor) -> Event:
        thread: Thread = actor.note
        if thread.event:
            return thread.event
        bit = self.clocks.new_bit()
        thread.clock |= 3 << bit
        return Event(bit, actor, self.origin)

    def launched(self, cluster: Cluster) -> None:
        cluster.note = Phases()
        for cta in cluster.ctas:
            cta.note = []  # the events that need it alive
            for role in cta.roles:
                role.note = Thread()

    def issued(self, job: Job) -> None:
        thread: Thread = job.role.note
        job.note = Thread(thread.clock, self.origin)
        thread.effects += 1
        if lane := job.op.lane:
            job.note.place = thread.issued.get(lane, 0)
            if not job.op.trails:
                thread.issued[lane] = job.note.place + 1

    def finishing(self, job: Job) -> None:
        thread: Thread = job.note
        bit = self.clocks.new_bit()
        thread.clock |= 3 << bit
        thread.event = Event(bit, job, thread.origin)
        if job.op.lane:
            done = job.role.note.lanes.setdefault(job.op.lane, [0])
            thread.clock |= done[thread.place]
            if not job.op.trails:
                done.append(thread.clock)
            elif job.cta is job.role.cta:  # commits to a role's own CTA also keep their order
                thread.clock = job.role.note.committed = thread.clock | job.role.note.committed

    def awaited(self, role: Role, what: str, pending: int) -> None:
        thread: Thread = role.note
        if (known := thread.issued.get(what, 0) - pending) > 0:
            thread.clock |= thread.lanes[what][known]

    def reached(self, actor: Actor, cta: Cta) -> None:
        cta.note.append(self.event(actor))

    def exited(self, role: Role) -> None:
        cta, clock = role.cta, 0
        if cta.live_roles:
            return
        for own in cta.roles:
            clock |= own.note.clock
        for event in cta.note:
            if not clock >> event.bit & 1:
                who = "its own async work is" if event.actor.role.cta is cta else "another CTA's access to it is"
                raise hazard("undefined", f"{cta} can exit while {who} in flight", cta, (event, f"reaches {cta}"), None)

    def initialised(self, role: Role, barrier: Barrier) -> None:
        self.first_use(barrier, Phases()).init = self.event(role)

    def signalled(self, actor: Actor, barrier: Barrier, arrivals: int, expected: int, delivered: int) -> None:
        phases: Phases = barrier.note or self.first_use(barrier, Phases())
        signal = Signal(self.event(actor), actor.note.clock, arrivals, expected - delivered)
        actor.role.note.effects += 1
        phases.require_init(barrier, signal.event, signal.clock)
        phases.signal(barrier, signal)
        phases.require_seen(barrier, signal)

    def flipped(self, barrier: Barrier) -> None:
        barrier.note.flip(barrier)

    def waited(self, role: Role, barrier: Barrier, parity: int) -> None:
        phases: Phases = barrier.note or self.first_use(barrier, Phases())
        event = self.event(role)
        phases.require_init(barrier, event, role.note.clock)
        phases.wait(barrier, event, role.note.clock)
        role.note.clock |= phases.released

    def joined(self, role: Role, place: Any) -> None:
        phases: Phases = place.note or self.first_use(place, Phases())
        phases.signal(place, Signal(self.event(role), role.note.clock, 1, 0))

    def released(self, place: Any, waiters: Sequence[Role]) -> None:
        phases: Phases = place.note
        phases.flip(place)
        if isinstance(place, Cluster):  # it has also waited for the roles that returned
            for role in (role for cta in place.ctas for role in cta.roles if role.exited):
                phases.released |= role.note.clock
        for role in waiters:
            role.note.clock |= phases.released

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None:
        shadow: Shadow = cell.note or self.first_use(cell, Shadow())
        shadow.access(cell, self.event(actor), actor.note.clock, write)

    def first_use(self, thing: Any, note: Any) -> Any:
        thing.note = note
        return note

    def fenced(self, role: Role) -> None:
        role.note.clock = self.clocks.fenced(role.note.clock)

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
    ) -> None:
        """A counter's note is the clock that a read acquires. A read-modify-write adds to it; a store starts anew."""
        thread: Thread = role.note
        released: int = counter.note or 0
        if writes:
            own = thread.clock if releases and not relaxed else self.clocks.only_happened(thread.clock)
            counter.note = own | released if reads else own
        if reads:
            thread.clock |= released if acquires and not relaxed else self.clocks.only_happened(released)

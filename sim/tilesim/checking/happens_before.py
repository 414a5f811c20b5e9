"""Watches a run, and raises a `Hazard` where it could have gone another way with the same choices."""

from collections import defaultdict
from collections.abc import Sequence

from tilesim.checking.clocks import Clocks, Event, Origin, hazard
from tilesim.checking.phases import Phases, Signal
from tilesim.checking.races import Shadow
from tilesim.machine.state import Actor, Barrier, Cell, Cluster, Counter, Cta, Job, Role


class Thread:
    """What a role has synchronised with. Its `lanes` hold the clocks of its finished jobs, in order."""

    def __init__(self) -> None:
        self.clock = self.committed = 0
        self.lanes: dict[str, list[int]] = {}
        self.issued: dict[str, int] = {}
        self.effects = 0  # counts what others could notice, to tell a spin from progress


class HappensBefore:
    """`origin` is set by the driver before each op. A job is one event, and its clock is kept only until it lands."""

    def __init__(self) -> None:
        self.clocks = Clocks()
        self.origin: Origin = None
        self.threads: dict[Role, Thread] = {}
        self.phases: dict[object, Phases] = defaultdict(Phases)
        self.shadows: dict[Cell, Shadow] = defaultdict(Shadow)
        self._counters: dict[Counter, int] = {}  # the clock that a read acquires
        self._reaching: dict[Cta, list[Event]] = defaultdict(list)  # the events that need it alive
        self._in_flight: dict[Job, tuple[int, int, Origin]] = {}  # its clock, and how many went before it in its lane
        self._landing: tuple[Event, int]

    def stamp(self, actor: Actor) -> tuple[Event, int]:
        """The event and clock of what the actor does now. A job acts only while it is the one that is finishing."""
        if isinstance(actor, Job):
            assert self._landing[0].actor is actor
            return self._landing
        thread, bit = self.threads[actor], self.clocks.new_bit()
        thread.clock |= 3 << bit
        return Event(bit, actor, self.origin), thread.clock

    def launched(self, cluster: Cluster) -> None:
        self.threads.update((role, Thread()) for cta in cluster.ctas for role in cta.roles)

    def issued(self, job: Job) -> None:
        thread, place = self.threads[job.role], 0
        thread.effects += 1
        if lane := job.op.lane:
            place = thread.issued.get(lane, 0)
            if not job.op.trails:
                thread.issued[lane] = place + 1
        self._in_flight[job] = thread.clock, place, self.origin

    def finishing(self, job: Job) -> None:
        (clock, place, origin), bit = self._in_flight.pop(job), self.clocks.new_bit()
        clock |= 3 << bit
        if job.op.lane:
            thread = self.threads[job.role]
            done = thread.lanes.setdefault(job.op.lane, [0])
            clock |= done[place]
            if not job.op.trails:
                done.append(clock)
            elif job.cta is job.role.cta:  # commits to a role's own CTA also keep their order
                clock = thread.committed = clock | thread.committed
        self._landing = Event(bit, job, origin), clock

    def awaited(self, role: Role, what: str, pending: int) -> None:
        thread = self.threads[role]
        if (known := thread.issued.get(what, 0) - pending) > 0:
            thread.clock |= thread.lanes[what][known]

    def reached(self, actor: Actor, cta: Cta) -> None:
        self._reaching[cta].append(self.stamp(actor)[0])

    def exited(self, role: Role) -> None:
        cta, clock = role.cta, 0
        if cta.live_roles:
            return
        for own in cta.roles:
            clock |= self.threads[own].clock
        for event in self._reaching.pop(cta, ()):
            if not clock >> event.bit & 1:
                who = "its own async work is" if event.actor.role.cta is cta else "another CTA's access to it is"
                raise hazard("undefined", f"{cta} can exit while {who} in flight", cta, (event, f"reaches {cta}"))

    def initialised(self, role: Role, barrier: Barrier) -> None:
        self.phases[barrier] = Phases(init=self.stamp(role)[0])

    def signalled(self, actor: Actor, barrier: Barrier, arrivals: int, expected: int, delivered: int) -> None:
        phases, (event, clock) = self.phases[barrier], self.stamp(actor)
        self.threads[actor.role].effects += 1
        phases.require_init(barrier, event, clock)
        phases.signal(barrier, Signal(event, clock, arrivals, expected - delivered))

    def flipped(self, barrier: Barrier) -> None:
        self.phases[barrier].require_seen(barrier)
        self.phases[barrier].flip(barrier)

    def waited(self, role: Role, barrier: Barrier, parity: int) -> None:
        phases, (event, clock) = self.phases[barrier], self.stamp(role)
        phases.require_init(barrier, event, clock)
        phases.wait(barrier, event, clock)
        self.threads[role].clock |= phases.released

    def joined(self, role: Role, place: object) -> None:
        self.phases[place].signal(place, Signal(*self.stamp(role), 1, 0))

    def released(self, place: object, waiters: Sequence[Role]) -> None:
        phases = self.phases[place]
        phases.flip(place)
        if isinstance(place, Cluster):  # it has also waited for the roles that returned
            for role in (role for cta in place.ctas for role in cta.roles if role.exited):
                phases.released |= self.threads[role].clock
        for role in waiters:
            self.threads[role].clock |= phases.released

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None:
        event, clock = self.stamp(actor)
        self.shadows[cell].access(cell, event, clock, write)

    def fenced(self, role: Role) -> None:
        thread = self.threads[role]
        thread.clock = self.clocks.fenced(thread.clock)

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
        """A read-modify-write adds to what a later read acquires; a store starts anew."""
        thread, released = self.threads[role], self._counters.get(counter, 0)
        if writes:
            own = thread.clock if releases and not relaxed else self.clocks.only_happened(thread.clock)
            self._counters[counter] = own | released if reads else own
        if reads:
            thread.clock |= released if acquires and not relaxed else self.clocks.only_happened(released)

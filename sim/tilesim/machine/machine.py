"""The machine: launches clusters, runs their roles op by op, and finishes their async jobs."""

import inspect
from collections.abc import Sequence
from typing import Any

from tilesim.errors import DesignError, NotApplicable
from tilesim.machine.clc import LaunchQueue
from tilesim.machine.diagnosis import diagnose_hang
from tilesim.machine.driver import Driver, Observer
from tilesim.machine.launch import Launch
from tilesim.machine.named_barriers import settle_cluster_sync
from tilesim.machine.op import BLOCKED, Actor, AsyncOp, Job, Op
from tilesim.machine.output import Output
from tilesim.machine.sites import Site, own_site, raised_at, suspended_at
from tilesim.machine.state import Cluster, Cta, Role
from tilesim.machine.tmem import require_freed
from tilesim.machine.violation import Step, Violation
from tilesim.work.tiles import Tile

MAX_JOBS_IN_FLIGHT = 300_000


class Machine:
    def __init__(self, launch: Launch, driver: Driver, observer: Observer | None = None) -> None:
        self.launch, self.driver, self.observer = launch, driver, observer
        self.queue = LaunchQueue(launch.grid)
        self.output = Output(launch.tiles) if launch.tiles else None
        self.clusters: dict[int, Cluster] = {}  # those that are running
        self.empty_ids: set[int] = set()
        self.clusters_launched = self.steals = self.stores = self.resumes = self.jobs_in_flight = 0

    # What a driver calls

    def launch_cluster(self, idx: int) -> Cluster:
        """Takes an id from the queue and sets up its CTAs together. The driver then resumes their roles."""
        self.queue.take(idx)
        self.clusters_launched += 1
        cluster = self.clusters[idx] = Cluster(idx, self.launch.cluster)
        for spec in self.launch.roles:
            for rank in spec.ranks:
                cta = cluster.ctas[rank]
                try:
                    program = spec.program(cta)
                except Exception as error:
                    raise design_error(error, raised_at(error) or defined_at(spec.program)) from error
                if not hasattr(program, "send"):
                    problem = TypeError(f"role {spec.name!r} must be a generator function that yields ops")
                    raise design_error(problem, defined_at(spec.program))
                cta.roles.append(Role(spec.name, cta, program))
                cta.live_roles += 1
                cluster.live_roles += 1
        if self.observer:
            self.observer.launched(cluster)
        return cluster

    def resume(self, role: Role) -> None:
        """Runs a role until it blocks or returns."""
        self.resumes += 1
        op, role.op = role.op, None
        try:
            value = None if op is None else op.resume(self, role)
            send = role.program.send
            while value is not BLOCKED:
                op = send(value)
                value = op.apply(self, role)
            role.op = op
        except StopIteration:
            self._exit(role)
        except (Exception, SystemExit) as error:
            raise self._blame(error, role, op) from None

    def fetch(self, role: Role, value: Any) -> Op | None:
        """For a driver that interleaves single ops: the role's next op, given the last one's value, or its exit."""
        self.resumes += 1
        op: Any = None
        try:
            op = role.program.send(value)
            if isinstance(op, Op):
                return op
            raise TypeError
        except StopIteration:
            self._exit(role)
            return None
        except (Exception, SystemExit) as error:
            raise self._blame(error, role, op) from None

    def execute(self, role: Role, op: Op) -> Any:
        """Applies a fetched op, or resumes the one that the role is blocked on. Gives its value, or `BLOCKED`."""
        blocked, role.op = role.op, None
        try:
            value = op.resume(self, role) if blocked else op.apply(self, role)
        except Exception as error:
            raise self._blame(error, role, op) from None
        if value is BLOCKED:
            role.op = op
        return value

    def finish(self, jobs: Sequence[Job]) -> None:
        self.jobs_in_flight -= len(jobs)
        for job in jobs:
            try:
                if self.observer:
                    self.observer.finishing(job)
                    self.reach(job, job.cta)
                elif not job.cta.live_roles:
                    self.reach(job, job.cta)
                job.op.finish(self, job)
            except Violation as violation:
                violation.steps = violation.steps or (
                    Step(str(job.role), f"issued {job.op}", getattr(job.op, "sites", ())),
                )
                raise

    def conclude(self) -> None:
        """Once nothing can move: raises unless the kernel has ended with its whole output."""
        if self.clusters:
            raise diagnose_hang(self.clusters.values(), len(self.queue))
        if self.output:
            self.output.check_complete()

    # What ops call

    def start(self, op: AsyncOp, jobs: Sequence[Job]) -> None:
        self.jobs_in_flight += len(jobs)
        if self.jobs_in_flight > MAX_JOBS_IN_FLIGHT:
            raise Violation("livelock", f"over {MAX_JOBS_IN_FLIGHT:,} async ops are in flight, and none is waited for")
        if self.observer:
            for job in jobs:
                self.observer.issued(job)
        self.driver.starts[op.__class__](jobs, op)

    def reach(self, actor: Actor, cta: Cta) -> None:
        if not cta.live_roles:
            if actor.cta is cta and actor.role.cta is cta:
                raise Violation("undefined", f"{cta} exits with {actor} still in flight")
            raise Violation("undefined", f"{actor} reaches {cta}, which has exited")
        if self.observer:
            self.observer.reached(actor, cta)

    def store(self, actor: Actor, value: object, tile: Tile, part: int, parts: int) -> None:
        if self.output and self.output.store(actor, value, tile, part, parts):
            self.stores += 1

    def require_blackwell(self, what: str) -> None:
        if not self.launch.is_blackwell:
            raise NotApplicable(f"{what} needs a Blackwell GPU: b200, gb200 or gb300")

    def _exit(self, role: Role) -> None:
        cta, cluster = role.cta, role.cta.cluster
        role.exited = True
        cta.live_roles -= 1
        cluster.live_roles -= 1
        if self.observer:
            self.observer.exited(role)
        if cluster.syncing:
            settle_cluster_sync(self, cluster, role)
        if not cluster.live_roles:
            del self.clusters[cluster.idx]
        if not cta.live_roles:
            require_freed(cta)
            self.driver.exited(cta)

    def _blame(self, error: BaseException, role: Role, op: object) -> BaseException:
        """Gives an error the line of the design that caused it."""
        suspended = suspended_at(role.program)
        stack = suspended or raised_at(error)
        if isinstance(error, Violation):
            error.steps = error.steps or (Step(str(role), f"runs {op}" if suspended else "is here", stack),)
            return error
        if type(error).__module__.startswith("tilesim."):  # bad input, or a driver's own signal
            return error
        if suspended and not isinstance(op, Op):
            hint = "; use `yield from` for a helper" if inspect.isgenerator(op) else ""
            error = TypeError(f"{role.name} yields {op!r}, which is not an op{hint}")
        return design_error(error, stack)


def design_error(error: BaseException, stack: Sequence[Site]) -> DesignError:
    site = own_site(stack)
    place, code = (f"{site}: ", f"\n    {site.code}" if site.code else "") if site else ("", "")
    failure = DesignError(f"{place}{type(error).__name__}: {error}{code}")
    failure.__cause__ = error
    return failure


def defined_at(function: object) -> tuple[Site, ...]:
    code = getattr(function, "__code__", None)
    return (Site(code.co_filename, code.co_firstlineno),) if code else ()

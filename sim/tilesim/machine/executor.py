"""The machine as drivers see it: launches clusters, runs their roles op by op, and finishes their jobs."""

from collections.abc import Sequence
from typing import Any

from tilesim.machine.dependence import requiring_grid_wait
from tilesim.machine.diagnosis import diagnose_hang
from tilesim.machine.driver import Driver, Observer
from tilesim.machine.groups import Await
from tilesim.machine.launch import Launch
from tilesim.machine.machine import Machine
from tilesim.machine.named_barriers import settle_cluster_barrier
from tilesim.machine.op import BLOCKED, Op
from tilesim.machine.repeat import expanding
from tilesim.machine.sites import defined_at, design_error, raised_at, suspended_at
from tilesim.machine.state import Cluster, Job, Role
from tilesim.machine.tmem import leave_tmem
from tilesim.machine.violation import Step, Violation


class Executor(Machine):
    """Roles give the ops of each `Repeat` one by one, unless the driver sees to that and turns `expands` off."""

    def __init__(self, launch: Launch, driver: Driver, observer: Observer | None = None, expands: bool = True):
        super().__init__(launch, driver, observer)
        self.expands = expands
        self._roles = [(spec.name, spec.program, rank) for spec in launch.roles for rank in spec.ranks]
        self.clusters: dict[int, Cluster] = {}  # those that are running

    def launch_cluster(self, idx: int) -> Cluster:
        """Takes an id from the queue and sets up its CTAs together. The driver then resumes their roles."""
        self.queue.take(idx)
        self.clusters_launched += 1
        cluster = self.clusters[idx] = Cluster(idx, self.launch.cluster)
        for name, make, rank in self._roles:
            cta = cluster.ctas[rank]
            try:
                program = make(cta)
            except Exception as error:
                raise design_error(error, raised_at(error) or defined_at(make)) from error
            try:
                role = Role(name, cta, program)
            except AttributeError:
                problem = TypeError(f"role {name!r} must be a generator function that yields ops")
                raise design_error(problem, defined_at(make)) from None
            if self.expands:
                role.send = expanding(role)
            if self.observer and self.launch.is_dependent and self.launch.tiles:
                role.send = requiring_grid_wait(self, role)
            cta.roles.append(role)
            cta.live_roles += 1
        cluster.live_roles = len(self._roles)
        if self.observer:
            self.observer.launched(cluster)
        return cluster

    def resume(self, role: Role) -> None:
        """Runs a role until it blocks or returns."""
        self.resumes += 1
        op, role.op = role.op, None
        try:
            value = None if op is None else op.resume(self, role)
            send = role.send
            while value is not BLOCKED:
                op = send(value)
                value = op.apply(self, role)
            role.op = op
        except StopIteration:
            self.exit(role)
        except (Exception, SystemExit) as error:
            raise self._blame(error, role, op) from None

    def fetch(self, role: Role, value: Any) -> Op | None:
        """For a driver that interleaves single ops: the role's next op, given the last one's value, or its exit."""
        self.resumes += 1
        try:
            return role.send(value)
        except StopIteration:
            self.exit(role)
            return None
        except (Exception, SystemExit) as error:
            raise self._blame(error, role, None) from None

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
            op, role = job.op, job.role
            try:
                if self.observer:
                    self.observer.finishing(job)
                    self.reach(job, job.cta)
                elif not job.cta.live_roles:
                    self.reach(job, job.cta)
                if op.moves:
                    op.move(self, job)
                op.finish(self, job)
            except Violation as violation:
                violation.steps = violation.steps or (Step(str(role), f"issued {op}", getattr(op, "sites", ())),)
                raise
            if group := op.group:
                left = role.unfinished[group] = role.unfinished[group] - 1
                if isinstance(wait := role.op, Await) and wait.group == group and wait.allowed(role) == left:
                    self.driver.wake(role, job)

    def conclude(self) -> None:
        """Once nothing can move: raises unless the kernel has ended with its whole output."""
        if self.clusters:
            raise diagnose_hang(self.clusters.values(), self.queue.left)
        if self.output:
            self.output.check_complete()

    def exit(self, role: Role) -> None:
        cta, cluster = role.cta, role.cta.cluster
        role.exited = True
        cta.live_roles -= 1
        cluster.live_roles -= 1
        if self.observer:
            self.observer.exited(role)
        if cluster.phase:
            settle_cluster_barrier(self, role)
        if not cluster.live_roles:
            del self.clusters[cluster.idx]
        if not cta.live_roles:
            if cta.objects or cta.shares_tmem:
                leave_tmem(self, role)
            self.driver.exited(cta)

    def _blame(self, error: BaseException, role: Role, op: Op | None) -> BaseException:
        """Gives an error the line of the design that caused it."""
        suspended = suspended_at(role.program)
        stack = suspended or raised_at(error)
        if isinstance(error, Violation):
            error.steps = error.steps or (Step(str(role), f"runs {op}" if suspended and op else "is here", stack),)
            return error
        if type(error).__module__.startswith("tilesim."):  # bad input, or a driver's own signal
            return error
        return design_error(error, stack)

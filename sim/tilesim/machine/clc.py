"""Cluster Launch Control, which takes ids from the launch queue."""

from collections.abc import Sequence

from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp, expect
from tilesim.machine.state import Barrier, Buffer, Job, Role, require_local
from tilesim.machine.values import Response
from tilesim.machine.violation import Violation

RESPONSE_BYTES = 16


class TryCancel(AsyncOp):
    """Asks for a cluster that has not launched. Later a `Response` lands in `buffer` and 16 bytes on `barrier`.

    With `multicast`, both land in every CTA of the cluster. It makes no arrival.
    """

    def __init__(self, buffer: Buffer, barrier: Barrier, multicast: bool = False) -> None:
        self.buffer = expect(buffer, Buffer, "TryCancel's buffer")
        self.barrier = expect(barrier, Barrier, "TryCancel's barrier")
        self.multicast = multicast

    def __repr__(self) -> str:
        return f"TryCancel({self.buffer}, {self.barrier})"

    def apply(self, machine: Machine, role: Role) -> None:
        machine.require_blackwell("Cluster Launch Control")
        require_local(self.buffer, role, "asks for a response in")
        require_local(self.barrier, role, "has a response signal")
        if self.buffer.nbytes < RESPONSE_BYTES:
            raise ValueError(f"a response takes {RESPONSE_BYTES} bytes, and {self.buffer} has {self.buffer.nbytes}")
        if role.cta.saw_failure:
            message = f"{role} issues a try_cancel after its CTA has seen one fail"
            report(Violation("undefined", message), role.step(f"runs {self}"))
        machine.start(self, [Job(self, role, cta) for cta in (role.cta.cluster.ctas if self.multicast else [role.cta])])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.write(job, self.buffer.at(job.cta.rank), job.value)
        machine.signal(job, self.barrier.at(job.cta.rank), 0, 0, RESPONSE_BYTES)


def respond(machine: Machine, cluster_idx: int | None) -> Response:
    """The driver's decision on one request: the id that it cancels, or `None` if it fails."""
    if cluster_idx is not None:
        machine.queue.take(cluster_idx)
        machine.steals += 1
    return Response(cluster_idx)


def answer(machine: Machine, jobs: Sequence[Job], cluster_idx: int | None) -> None:
    response = respond(machine, cluster_idx)
    for job in jobs:
        job.value = response

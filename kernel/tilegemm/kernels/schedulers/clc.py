"""Work stealing with Cluster Launch Control: a cluster cancels the launch of another and runs its tile.

The three schedulers differ in what they do on meeting the empty ids that pad a grid sized for capacity.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

from tilegemm.kernels import dialect
from tilegemm.kernels.dialect import barriers, words_layout
from tilegemm.kernels.queue import Queue, acquire, close, publish
from tilegemm.kernels.schedulers.common import Shares, count_work, work_at
from tilegemm.kernels.space import Space

RESPONSE_BYTES = gl.constexpr(16)


class Mailbox(NamedTuple):
    """A pair's first CTA asks for both, once both are `ready`: done with the last responses, and expecting more."""

    responses: gl.shared_memory_descriptor
    answered: gl.shared_memory_descriptor
    ready: gl.shared_memory_descriptor


@gluon.jit
def make_mailbox(shares: Shares, V: gl.constexpr) -> Mailbox:
    responses = gl.allocate_shared_memory(gl.int64, [V.responses, 2], words_layout(V.ctas))
    answered = barriers(1, 1)
    ready = barriers(1, 1, at_leader=True) if V.ctas > 1 else answered  # a tuple cannot leave it out
    return Mailbox(responses, answered.index(0), ready.index(0))


@gluon.jit
def _ask(mailbox: Mailbox, phase: gl.tensor, count: gl.constexpr) -> gl.tensor:
    """Makes `count` requests and waits for the responses. Gives the next phase."""
    fence_async_shared()  # a response is an async write to bytes that were just read
    mbarrier.expect(mailbox.answered, count * RESPONSE_BYTES)
    if gl.num_ctas() > 1:
        mbarrier.arrive(mailbox.ready)
        mbarrier.wait(mailbox.ready, phase)
    for i in gl.static_range(count):
        dialect.clc.try_cancel(mailbox.responses.index(i), mailbox.answered)
    mbarrier.wait(mailbox.answered, phase)
    return phase ^ 1


@gluon.jit
def _granted(mailbox: Mailbox, i: gl.tensor) -> gl.tensor:
    """The id in a response, or -1. No request may follow a failure."""
    response, idx = dialect.clc.load_result(mailbox.responses.index(i)), -1
    if response.is_canceled():
        idx = response.program_id(0)
    return idx


@gluon.jit
def _steal_until(
    limit: gl.tensor, num_work: gl.tensor, space: Space, queue: Queue, mailbox: Mailbox, V: gl.constexpr
) -> gl.tuple:
    """Runs tiles until a request fails or an id reaches `limit`. Gives that id, the entries sent, and the phase."""
    idx, sent, phase = gl.program_id(0), 0, 0
    while (idx >= 0) & (idx < limit):
        if idx < num_work:
            sent = publish(queue, sent, work_at(space, idx, V), V)
        acquire(queue, sent, V)
        phase = _ask(mailbox, phase, 1)
        idx = _granted(mailbox, 0)
    return idx, sent, phase


@gluon.jit
def clc(space: Space, queue: Queue, mailbox: Mailbox, V: gl.constexpr) -> None:
    """Steals again after an empty id."""
    _, sent, _ = _steal_until(space.num_ids, count_work(space, V), space, queue, mailbox, V)
    close(queue, sent, V)


@gluon.jit
def clc_exit(space: Space, queue: Queue, mailbox: Mailbox, V: gl.constexpr) -> None:
    """Exits at an empty id, and leaves the rest to be launched."""
    num_work = count_work(space, V)
    _, sent, _ = _steal_until(num_work, num_work, space, queue, mailbox, V)
    close(queue, sent, V)


@gluon.jit
def clc_drain(space: Space, queue: Queue, mailbox: Mailbox, V: gl.constexpr) -> None:
    """From the first empty id on, cancels in batches. Nothing promises ids in order, so a real one is still run."""
    num_work = count_work(space, V)
    lowest, sent, phase = _steal_until(num_work, num_work, space, queue, mailbox, V)
    while lowest >= 0:
        phase = _ask(mailbox, phase, V.responses)
        for i in range(V.responses):
            idx = _granted(mailbox, i)
            if (idx >= 0) & (idx < num_work):
                sent = publish(queue, sent, work_at(space, idx, V), V)
            lowest = gl.minimum(lowest, idx)
    close(queue, sent, V)

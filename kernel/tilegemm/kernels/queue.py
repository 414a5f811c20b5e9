"""The ring through which a CTA's scheduler warp hands work to its other roles.

Every scheduler uses it, so the divisions and the search of the groups are off the tensor core's critical path, and take
none of the accumulator's registers. The CTAs of a pair run the same scheduler, each for its own queue.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tilegemm.kernels.dialect import barriers, vector_layout, words_layout
from tilegemm.kernels.space import Work

ENTRY_WORDS = gl.constexpr(16)


class Queue(NamedTuple):
    """The loader arrives at `credit` as it starts each tile."""

    entries: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    credit: gl.shared_memory_descriptor


@gluon.jit
def make_queue(readers: gl.constexpr, V: gl.constexpr) -> Queue:
    entries = gl.allocate_shared_memory(gl.int32, [V.queue_stages, ENTRY_WORDS], words_layout(V.ctas))
    full = barriers(V.queue_stages, 1)
    empty = barriers(V.queue_stages, readers)
    credit = barriers(1, 1) if V.throttles else full  # a tuple cannot leave it out
    return Queue(entries, full, empty, credit.index(0))


@gluon.jit
def _words() -> gl.tensor:
    """Every thread holds a whole entry, so that picking a field needs no shuffle."""
    return gl.arange(0, ENTRY_WORDS, vector_layout(ENTRY_WORDS, gl.num_warps(), gl.num_ctas()))


@gluon.jit
def acquire(queue: Queue, sent: gl.tensor, V: gl.constexpr) -> None:
    """Waits until another tile may be claimed: for a free slot and, if throttled, for the loader to start the last."""
    if V.throttles:
        mbarrier.wait(queue.credit, (sent - 1) & 1, pred=sent > 0)
    mbarrier.wait(queue.empty.index(sent % V.queue_stages), (sent // V.queue_stages & 1) ^ 1)


@gluon.jit
def _send(queue: Queue, sent: gl.tensor, entry: gl.tensor, V: gl.constexpr) -> None:
    acquire(queue, sent, V)
    queue.entries.index(sent % V.queue_stages).store(entry)
    mbarrier.arrive(queue.full.index(sent % V.queue_stages))


@gluon.jit
def publish(queue: Queue, sent: gl.tensor, work: Work, V: gl.constexpr) -> gl.tensor:
    """Hands a tile to the other roles. `sent` counts the tiles so far, and the new count is given."""
    words = _words()
    entry = words * 0
    for i in gl.static_range(len(work)):
        entry = gl.where(words == i, work[i], entry)
    _send(queue, sent, entry, V)
    return sent + 1


@gluon.jit
def close(queue: Queue, sent: gl.tensor, V: gl.constexpr) -> None:
    """Ends the CTA's work."""
    _send(queue, sent, _words() * 0 - 1, V)


@gluon.jit
def _field(entry: gl.tensor, i: gl.constexpr) -> gl.tensor:
    return gl.sum(gl.where(_words() == i, entry, 0), 0)


@gluon.jit
def receive(queue: Queue, taken: gl.tensor, V: gl.constexpr) -> Work:
    """The entry after the first `taken`. Its `idx` is negative once the queue is closed."""
    slot = taken % V.queue_stages
    mbarrier.wait(queue.full.index(slot), taken // V.queue_stages & 1)
    entry = queue.entries.index(slot).load(_words().type.layout)
    mbarrier.arrive(queue.empty.index(slot))
    return Work(*[_field(entry, i) for i in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)])

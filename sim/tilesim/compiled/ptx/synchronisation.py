"""mbarriers, named and cluster barriers, fences and Cluster Launch Control. A handler takes a warp and its lanes."""

import functools
import operator
import re
from pathlib import Path
from typing import Any

from tilesim.compiled.ptx.state import shared_span
from tilesim.compiled.ptx.values import FAILED_ID, WARP, Value, distinct, lifted, members, spread, uniform
from tilesim.compiled.ptx.warp import Warp, quiet, repeatable
from tilesim.compiled.runtime.barriers import REMOTE_IN_ORDER
from tilesim.compiled.runtime.cancel import response_buffer
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.runtime.state import Steps
from tilesim.machine.accesses import Fence, Read
from tilesim.machine.barriers import Arrive, ArriveAndWait, ArriveDrop, Init, RemoteArrive, Wait
from tilesim.machine.clc import RESPONSE_BYTES, TryCancel
from tilesim.machine.dependence import GridWait, LaunchDependents
from tilesim.machine.findings import report, warn
from tilesim.machine.groups import Await
from tilesim.machine.machine import MAX_COUNT, Machine
from tilesim.machine.named_barriers import ClusterArrive, ClusterWait, Signal, Sync
from tilesim.machine.op import Op
from tilesim.machine.peeks import ReadPhase, TestWait
from tilesim.machine.resources import MAX_NAMED_BARRIERS
from tilesim.machine.state import Job, NamedBarrier, Shared
from tilesim.machine.values import GARBAGE_ID, Response
from tilesim.machine.violation import Step, Violation

MAX_VAIN_TESTS = 8  # of one barrier's phase, before a loop is taken to be polling several things
SLEEP_CYCLES = 64  # whatever time is asked for
_WRAPPERS = re.compile("barrier|pipeline")
Ops = tuple[Op, ...]


def initialise(w: Warp, mask: int, address: Value, count: Value) -> Steps:
    """A barrier has no name in PTX, so it takes one from the line, outside any library of wrappers, that sets it up."""
    for at, arrivals in distinct(mask, address, count):
        barrier, sites = w.mbarrier(at), w.sites
        if not 0 < arrivals <= MAX_COUNT:
            raise Violation("undefined", f"an mbarrier expects 1 to {MAX_COUNT} arrivals, not {arrivals}")
        if "(" not in barrier.shared.name:
            site = next(
                (site for site in reversed(sites[:-1]) if not _WRAPPERS.search(Path(site.file).name)), sites[-1]
            )
            barrier.shared.name += f" ({Path(site.file).name}:{site.line})"
        yield Init(barrier, arrivals)
        w.unfenced_init = Step(str(w.role), f"initialises {barrier}", sites)


def invalidate(w: Warp, mask: int, address: Value) -> None:
    for (at,) in distinct(mask, address):
        w.machine.invalidate(w.role, barrier := w.mbarrier(at))
        barrier.count = barrier.phase = barrier.tx = 0


@repeatable
def arrive(w: Warp, mask: int, address: Value, count: Value, tx: Value) -> Ops:
    ops: list[Op] = []
    for (at, arrivals, nbytes), lanes in distinct(mask, address, count, tx).items():
        if (barrier := w.mbarrier(at)).cta is w.cta:
            ops.append(Arrive(barrier, arrivals * lanes, tx=nbytes * lanes))
        else:
            w.run.assume(REMOTE_IN_ORDER)
            ops.append(op := RemoteArrive(barrier, arrivals * lanes, tx=nbytes * lanes))
            op.sites = w.sites
    return tuple(ops)


def arrive_for_phase(w: Warp, mask: int, address: Value, count: Value, tx: Value) -> Steps:
    """The state that it gives is the parity to wait for."""
    phase = yield ReadPhase(w.mbarrier(*uniform(mask, address)))
    yield from iter(arrive(w, mask, address, count, tx))
    return (phase & 1,)


def drop(w: Warp, mask: int, address: Value) -> Ops:
    return tuple(ArriveDrop(w.mbarrier(at)) for (at,), lanes in distinct(mask, address).items() for _ in range(lanes))


@repeatable
def _wait(w: Warp, mask: int, address: Value, parity: Value) -> Ops:
    return tuple(Wait(w.mbarrier(at), bit & 1) for at, bit in distinct(mask, address, parity))


def wait(w: Warp, site: int, mask: int, address: Value, parity: Value) -> None:
    """For a loop that does nothing but ask again."""
    if w.asked:
        w.asked.pop((address, parity), None)
    if w.mmas:
        w.issue_mmas()
    w.settle(site)
    w.emit(_wait, site, mask, address, parity)


def peek(w: Warp, site: int, mask: int, address: Value, parity: Value) -> bool | None:
    """Answers a single test where that needs no look at the barrier, and otherwise gives `None`.

    "Not yet" is always a lawful answer, and the kernel then waits. To ask again at once is to wait. A check also takes
    the paths of tests that pass.
    """
    question = address, parity
    if w.last_asked == (site, question):
        wait(w, site, mask, address, parity)
        return True
    w.last_asked, w.num_peeks = (site, question), w.num_peeks + 1
    w.asked[question] = w.asked.get(question, 0) + 1
    return None if w.machine.observer or w.asked[question] > MAX_VAIN_TESTS else False


def test(w: Warp, mask: int, address: Value, parity: Value) -> Steps:
    at, bit = uniform(mask, address, parity)
    barrier, is_polling = w.mbarrier(at), w.asked[address, parity] > MAX_VAIN_TESTS
    if is_polling:
        passes = yield TestWait(barrier, bit & 1)
    elif passes := (yield ReadPhase(barrier)) & 1 != bit & 1:
        w.run.has_probed = True
        if passes := (w.num_peeks + w.cta.cluster_idx) % 3:
            yield Wait(barrier, bit & 1)
    elif w.machine.observer:
        w.machine.observer.tested(w.role, barrier)
    if passes:
        del w.asked[address, parity]
    return (bool(passes),)


def _named(w: Warp, key: tuple[int, int], name: str) -> NamedBarrier:
    state, shared = w.state, w.grid.cache.setdefault(name, Shared[Any](name, lambda *_: None))
    if key not in state.named:
        state.named[key] = NamedBarrier(shared, w.cta, None, key[1] or state.live_warps)
    return state.named[key]


@quiet
def meet_whole_cta(w: Warp, mask: int, idx: Value) -> Ops:
    (number,) = uniform(mask, idx)
    return (Sync(_named(w, (number, 0), f"barrier {number}")),)


@quiet
@repeatable
def meet(w: Warp, mask: int, idx: Value, threads: Value, blocks: bool) -> Ops:
    """To a timed run, a barrier with a count is an mbarrier, which the core keeps."""
    number, count = uniform(mask, idx, threads)
    if number >= MAX_NAMED_BARRIERS or count % WARP or not count:
        raise Violation("undefined", f"barrier {number} for {count} threads: there are 16, each for whole warps")
    key, name = (number, count // WARP), f"barrier {number} of {count} threads"
    if count == WARP:
        return ()
    if w.machine.observer:
        return ((Sync if blocks else Signal)(_named(w, key, name)),)
    return ((ArriveAndWait if blocks else Arrive)(w.cta[w.grid.declared_barrier(key, name, count // WARP)]),)


@quiet
def meet_and_vote(w: Warp, mask: int, idx: Value, threads: Value, how: str, condition: Value) -> Steps:
    """`bar.red`. All have voted by the time that the first goes on, and it clears the way for the next vote."""
    votes = w.state.votes.setdefault(number := uniform(mask, idx)[0], [])
    votes += [spread(condition)[lane] for lane in members(mask)]
    yield from meet_whole_cta(w, mask, idx) if threads is None else meet(w, mask, idx, threads, True)
    if w.state.votes.get(number) is votes:
        del w.state.votes[number]
    return (sum(votes) if how == "popc" else functools.reduce(getattr(operator, f"{how}_"), votes),)


def meet_warpgroup(w: Warp) -> Op:
    return Sync(_named(w, (MAX_NAMED_BARRIERS + w.idx // 4, 4), f"the wgmma of warpgroup {w.idx // 4}"))


def cluster_arrive(w: Warp, mask: int, is_relaxed: bool) -> Ops:
    """CUTLASS has an init after its last fence, so that is only a warning."""
    if is_relaxed and w.unfenced_init and w.machine.observer and len(w.cta.cluster.ctas) > 1:
        message = "no fence.mbarrier_init lies between an init and a relaxed arrival at the cluster barrier"
        warn(Violation("undefined", message), w.unfenced_init, w.role.step("arrives"))
        w.fence(False, True)
    w.unfenced_init = None
    return Await("remote"), ClusterArrive(relaxed=is_relaxed)


def cluster_wait(w: Warp, mask: int) -> Ops:
    return (ClusterWait(),)


@repeatable
def proxy_fence(w: Warp, mask: int, only: Any) -> Ops:
    return (Fence(only),)


@quiet
def memory_fence(w: Warp, mask: int, acquires: bool, releases: bool) -> None:
    w.fence(acquires, releases)
    w.unfenced_init = None if releases else w.unfenced_init


def fail(w: Warp, mask: int, message: str) -> None:
    raise Violation("invariant", message)


def refuse(w: Warp, mask: int, what: str) -> None:
    raise NotModelled(what)


class _Cancel(TryCancel):
    """Responses that land in one place need no order among themselves. If one is lost for it, so is its tile."""

    def finish(self, machine: Machine, job: Job) -> None:
        machine.update(job, parts := self.buffer.at(job.cta.rank).parts)
        for part in parts:
            part.value = job.value
        machine.signal(job, self.barrier.at(job.cta.rank), 0, 0, RESPONSE_BYTES)


def try_cancel(w: Warp, mask: int, response: Value, barrier: Value, is_multicast: bool) -> Steps:
    w.run.has_cancelled = True
    for (at, signalled), lanes in distinct(mask, response, barrier).items():
        cta, offset = w.place(at, RESPONSE_BYTES)
        if offset % RESPONSE_BYTES:
            report(Violation("undefined", f"a response must lie at a multiple of 16, and {offset:#x} is none"))
        for receiver in cta.cluster.ctas if is_multicast else [cta]:
            receiver[w.grid.ctas].responses.add(offset)
        buffer = response_buffer(cta[w.run.chips], shared_span((offset,), RESPONSE_BYTES))
        for _ in range(lanes):
            op: Any = (_Cancel if w.machine.observer else TryCancel)(buffer, w.mbarrier(signalled), is_multicast)
            op.sites = w.sites
            yield op


def read_response(w: Warp, offset: int) -> Steps:
    """Gives its bits: the first CTA's x, y and z, of 32, 16 and 16 bits, and then whether it was granted."""
    response = yield Read(response_buffer(w.chip, shared_span((offset,), RESPONSE_BYTES)))
    is_granted = isinstance(response, Response) and response.granted
    assert w.grid.launch.cluster
    idx = response.cluster_idx if is_granted else GARBAGE_ID
    x, y, z = (w.run.program_id(idx, axis) * size for axis, size in enumerate(w.grid.launch.cluster))
    return x | y << 32 | z << 48 | is_granted << 64


@lifted
def cancelled_id(response: int, axis: int, decodes_garbage: bool) -> Value:
    if not (response >> 64 & 1 or decodes_garbage):
        return FAILED_ID
    return (response & 0xFFFF_FFFF, response >> 32 & 0xFFFF, response >> 48 & 0xFFFF, 0)[axis]


def control_grids(w: Warp, mask: int, waits: bool) -> Ops:
    """A wait by some lanes is taken for the whole warp's."""
    return (GridWait() if waits else LaunchDependents(),)

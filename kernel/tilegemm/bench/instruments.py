"""The small kernels that look at the GPU itself, and the one that keeps SMs from a GEMM."""

# mypy: allow-untyped-decorators

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

from tilegemm.kernels.dialect import clc, special_register, wide_special_register

BALLAST_WORDS = gl.constexpr(1024)  # of 8 bytes: the unit in which a CTA takes shared memory that it has no use for


@gluon.jit
def _cycles() -> gl.tensor:
    return wide_special_register("clock64")


@gluon.constexpr_function
def _layout(ctas: int, is_shared: bool) -> gl.constexpr:
    """Of a vector of which each CTA in a cluster has its own part."""
    parts = [[1 << bit] for bit in range(ctas.bit_length() - 1)]
    if is_shared:
        return gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout=parts)
    return gl.BlockedLayout([1], [32], [1], [0], cga_layout=parts)


@gluon.jit
def _fill_sm(UNITS: gl.constexpr, CTAS: gl.constexpr) -> gl.shared_memory_descriptor:
    """Takes so much shared memory that no other large CTA fits beside this one, and gives it as a buffer."""
    return gl.allocate_shared_memory(gl.int64, [UNITS, BALLAST_WORDS * CTAS], _layout(CTAS, True))


@gluon.jit
def _dawdle(seed: gl.tensor, cycles: gl.tensor) -> gl.tensor:
    """Spins for one to two times `cycles`, so that CTAs do not end in step. Gives the clock at the end."""
    now = _cycles()
    until = now + cycles + cycles * ((seed * 40503 >> 4) & 63) // 64
    while now < until:
        now = _cycles()
    return now


@gluon.jit
def cluster_sms(sms: gl.tensor, cycles: gl.tensor, UNITS: gl.constexpr, CTAS: gl.constexpr) -> None:
    """Each CTA writes its SM to `sms[cluster, rank]`."""
    ballast = _fill_sm(UNITS, CTAS)
    # A scalar would be stored by a cluster's first CTA alone.
    lanes = gl.arange(0, 32 * CTAS, _layout(CTAS, False))
    sm = special_register("smid")
    gl.store(sms + gl.program_id(0) * CTAS + lanes // 32, sm + 0 * lanes, mask=lanes % 32 == 0)
    _dawdle(gl.program_id(0) * 7 + sm, cycles)
    ballast._keep_alive()


@gluon.jit
def cta_lifetimes(lives: gl.tensor, cycles: gl.tensor, UNITS: gl.constexpr) -> None:
    """Each CTA writes its SM, and that SM's clock at its first op and at its last but one."""
    began = _cycles()
    ballast = _fill_sm(UNITS, 1)
    own = lives + 3 * gl.program_id(0)
    gl.store(own, special_register("smid").to(gl.int64))
    gl.store(own + 1, began)
    gl.store(own + 2, _dawdle(gl.program_id(0), cycles))
    ballast._keep_alive()


@gluon.jit
def atomic_chains(
    counters: gl.tensor, stride: gl.tensor, spent: gl.tensor, length: gl.tensor, UNITS: gl.constexpr
) -> None:
    """Each CTA writes the cycles that `length` atomics took, each of which needs the answer to the one before."""
    ballast = _fill_sm(UNITS, 1)
    # One lane of a vector, since the answer to a scalar atomic would also cross shared memory and a barrier.
    lanes = gl.arange(0, 32, _layout(1, False))
    counter, is_first = counters + gl.program_id(0) * stride + 0 * lanes, lanes == 0
    seen, began = 0 * lanes, _cycles()
    for i in range(length + 1):
        if i == 1:  # the first one misses L2
            began = _cycles()
        seen = gl.atomic_add(counter, 1 + (seen >> 31), mask=is_first, sem="relaxed")
    gl.store(spent + gl.program_id(0) + 0 * lanes, _cycles() - began + (seen >> 31), mask=is_first)
    ballast._keep_alive()


@gluon.jit
def cancel_round_trips(tallies: gl.tensor, UNITS: gl.constexpr) -> None:
    """Each CTA that launches cancels others until it fails, and writes its grants and the cycles that they took."""
    ballast = _fill_sm(UNITS, 1)
    response = gl.allocate_shared_memory(gl.int64, [2], _layout(1, True))
    answered = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(answered, count=1)
    grants, spent, is_granted = gl.to_tensor(0), gl.to_tensor(0).to(gl.int64), True
    while is_granted:
        fence_async_shared()
        mbarrier.expect(answered, 16)
        began = _cycles()
        clc.try_cancel(response, answered)
        mbarrier.wait(answered, grants & 1)
        took = _cycles() - began
        is_granted = clc.load_result(response).is_canceled()
        if is_granted:
            grants += 1
            spent += took
    gl.store(tallies + 2 * gl.program_id(0), grants.to(gl.int64))
    gl.store(tallies + 2 * gl.program_id(0) + 1, spent)
    ballast._keep_alive()


@gluon.jit
def hold_sms(
    arrived: gl.tensor, released: gl.tensor, gave_up: gl.tensor, patience_cycles: gl.tensor, UNITS: gl.constexpr
) -> None:
    """Each CTA keeps its SM until `released` is set. It gives up in the end, so that it cannot hang the GPU."""
    ballast = _fill_sm(UNITS, 1)
    until = _cycles() + patience_cycles
    gl.atomic_add(arrived, 1, sem="relaxed")
    is_held = True
    while is_held & (_cycles() < until):
        gl.inline_asm_elementwise("nanosleep.u32 2000; mov.u32 $0, 0;", "=r", [], dtype=gl.int32, is_pure=False, pack=1)
        is_held = gl.load(released, volatile=True) == 0
    if is_held:
        gl.store(gave_up, 1)
    ballast._keep_alive()

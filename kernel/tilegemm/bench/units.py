"""The small kernels that time one unit of an SM: its mbarriers, TMA and Hopper's tensor core.

Each CTA writes to `spent` the cycles of `length` operations in a steady state.
"""

# mypy: allow-untyped-decorators

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from tilegemm.kernels.dialect import barriers, tma_load, tma_store, wide_special_register
from tilegemm.kernels.operands import slots_for


@gluon.jit
def _report(spent: gl.tensor, began: gl.tensor) -> None:
    gl.store(spent + gl.program_id(0), wide_special_register("clock64") - began)


@gluon.jit
def _rest() -> None:
    pass


@gluon.jit
def _volley(turns: gl.shared_memory_descriptor, spent: gl.tensor, length: gl.tensor, side: gl.constexpr) -> None:
    began = wide_special_register("clock64")
    for i in range(length // 2):
        mbarrier.wait(turns.index(side), (i + side + 1) & 1)
        mbarrier.arrive(turns.index(1 - side))
    if side == 1:
        _report(spent, began)


@gluon.jit
def barrier_hops(spent: gl.tensor, length: gl.tensor) -> None:
    """Two warps wake each other in turn."""
    turns = barriers(2, 1)
    gl.warp_specialize(
        [(_rest, ()), (_volley, (turns, spent, length, 0)), (_volley, (turns, spent, length, 1))], [1, 1], [32, 32]
    )


@gluon.jit
def _box(matrix: tma.tensor_descriptor, i: gl.tensor, boxes: gl.tensor) -> gl.tuple:
    """Each CTA goes round its own `boxes`."""
    return (gl.program_id(0) * boxes + (i & boxes - 1)) * matrix.block_shape[0], gl.to_tensor(0)


@gluon.jit
def tma_loads(
    matrix: tma.tensor_descriptor, spent: gl.tensor, length: gl.tensor, boxes: gl.tensor, DEPTH: gl.constexpr
) -> None:
    """`DEPTH` loads are in flight. As many go untimed before these as are timed, and fill L2 if they go round."""
    slots, full = slots_for(matrix, DEPTH), barriers(DEPTH, 1)
    fence_async_shared()
    began = wide_special_register("clock64")
    for i in range(2 * length + DEPTH):
        mbarrier.wait(full.index(i % DEPTH), (i // DEPTH & 1) ^ 1)
        if i == length + DEPTH - 1:
            began = wide_special_register("clock64")
        if i < 2 * length:
            mbarrier.expect(full.index(i % DEPTH), matrix.block_type.nbytes)
            tma_load(matrix, _box(matrix, i, boxes), full.index(i % DEPTH), slots.index(i % DEPTH))
    _report(spent, began)


@gluon.jit
def tma_stores(matrix: tma.tensor_descriptor, spent: gl.tensor, length: gl.tensor, boxes: gl.tensor) -> None:
    source = gl.allocate_shared_memory(matrix.dtype, matrix.block_shape, matrix.layout)
    source.store(gl.full(matrix.block_shape, 1, matrix.dtype, gl.BlockedLayout([1, 8], [4, 8], [1, 1], [1, 0])))
    fence_async_shared()
    began = wide_special_register("clock64")
    for i in range(2 * length):
        if i == length:
            began = wide_special_register("clock64")
        tma_store(matrix, _box(matrix, i, boxes), source)
        tma.store_wait(3)
    _report(spent, began)
    tma.store_wait(0)


@gluon.jit
def wgmma_steps(sink: gl.tensor, spent: gl.tensor, length: gl.tensor, N: gl.constexpr, PENDING: gl.constexpr) -> None:
    """One warpgroup runs k-steps of 64 x `N` x 64, and leaves `PENDING` of them in flight."""
    plain: gl.constexpr = gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])
    swizzled: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    a = gl.allocate_shared_memory(gl.bfloat16, [64, 64], swizzled, gl.full([64, 64], 1, gl.bfloat16, plain))
    b = gl.allocate_shared_memory(gl.bfloat16, [N, 64], swizzled, gl.full([N, 64], 1, gl.bfloat16, plain))
    fence_async_shared()
    acc = hopper.warpgroup_mma_init(
        gl.zeros([64, N], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, N, 16]))
    )
    began = wide_special_register("clock64")
    for _ in range(length):
        issued = hopper.warpgroup_mma(a, b.permute((1, 0)), acc, is_async=True)
        acc = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(PENDING, [issued]))
    sums = hopper.warpgroup_mma_wait(0, [acc])
    _report(spent, began)
    gl.store(sink + gl.program_id(0), gl.sum(gl.sum(sums, 1), 0))

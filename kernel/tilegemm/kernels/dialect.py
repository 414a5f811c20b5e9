"""The Gluon names that differ between Triton releases, and the layouts that differ between one CTA and a pair."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

clc: Any = getattr(blackwell, "clc", None)
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
copy_async = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier

if hasattr(blackwell, "get_tmem_reg_layout"):

    @gluon.constexpr_function
    def tmem_registers(tmem: gl.base_type, warps: int) -> gl.constexpr:
        return blackwell.get_tmem_reg_layout(tmem.element_ty, tmem.shape, tmem.layout, warps)

else:

    @gluon.constexpr_function
    def tmem_registers(tmem: gl.base_type, warps: int) -> gl.constexpr:
        return tmem.get_reg_layout(warps)


@gluon.constexpr_function
def vector_layout(per_thread: int, warps: int, ctas: int, is_split: bool = False) -> gl.BlockedLayout:
    """A pair's CTAs each hold the whole vector, or half of it if it `is_split`."""
    return gl.BlockedLayout([per_thread], [32], [warps], [0], cga_layout=[[int(is_split)]] * (ctas - 1))


@gluon.constexpr_function
def words_layout(ctas: int) -> gl.SwizzledSharedLayout:
    """Plain shared memory, of which each CTA has a copy."""
    return gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout=[[0]] * (ctas - 1))


@gluon.constexpr_function
def _barrier_layout(ctas: int, at_leader: bool) -> mbarrier.MBarrierLayout:
    return mbarrier.MBarrierLayout([[int(not at_leader)]] * (ctas - 1))


@gluon.jit
def barriers(stages: gl.constexpr, count: gl.constexpr, at_leader: gl.constexpr = False) -> gl.shared_memory_descriptor:
    """`count` is for each CTA. A barrier `at_leader` counts both CTAs of a pair, and only the first waits for it."""
    words: gl.constexpr = 1 if at_leader else gl.num_ctas()
    made = gl.allocate_shared_memory(gl.int64, [stages, words], _barrier_layout(gl.num_ctas(), at_leader))
    for i in gl.static_range(stages):
        mbarrier.init(made.index(i), count=count)
    return made


@gluon.jit
def instruction(text: gl.constexpr) -> None:
    """PTX that has no operands. Triton's inline assembly must have a result."""
    gl.inline_asm_elementwise(text + "; mov.u32 $0, 0;", "=r", [], gl.int32, is_pure=False, pack=1)


@gluon.jit
def wait_for_earlier_kernel() -> None:
    """A launch overlaps the end of the kernel before it, whose global memory must not be touched until after this."""
    instruction("griddepcontrol.wait")


@gluon.jit
def special_register(name: gl.constexpr) -> gl.tensor:
    return gl.inline_asm_elementwise("mov.u32 $0, %" + name + ";", "=r", [], gl.int32, is_pure=False, pack=1)


@gluon.jit
def wide_special_register(name: gl.constexpr) -> gl.tensor:
    return gl.inline_asm_elementwise("mov.u64 $0, %" + name + ";", "=l", [], gl.int64, is_pure=False, pack=1)

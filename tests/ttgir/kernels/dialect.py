"""The Gluon names that differ between Triton 3.6 and later releases."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
clc = getattr(blackwell, "clc", None)
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier
copy_async = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)

if hasattr(blackwell, "get_tmem_reg_layout"):

    @gluon.jit
    def tmem_load(tmem):
        layout: gl.constexpr = blackwell.get_tmem_reg_layout(tmem.dtype, tmem.shape, tmem.layout, gl.num_warps())
        return tmem.load(layout)

else:

    @gluon.jit
    def tmem_load(tmem):
        return tmem.load()


def describe(tensor, *block, **layout):
    """A host descriptor with the default swizzle."""
    names = {"float16": gl.float16, "bfloat16": gl.bfloat16, "float32": gl.float32, "float8_e4m3fn": gl.float8e4nv}
    dtype = names[str(tensor.dtype).removeprefix("torch.")]
    shared = gl.NVMMASharedLayout.get_default_for(list(block), dtype, **layout)
    return TensorDescriptor.from_tensor(tensor, list(block), shared)

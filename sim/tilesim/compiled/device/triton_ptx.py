"""A Triton launch as one of its PTX, for a second opinion on what the compiler made of a kernel."""

import functools
import struct
from typing import Any

from tilesim.compiled.ptx.state import KernelLaunch, TensorMap, Triple, map_handle
from tilesim.compiled.ptx.syntax import Kernel, parse
from tilesim.compiled.ptx.values import WARP
from tilesim.compiled.runtime.host_tensors import HostTensors
from tilesim.compiled.ttgir import compiler
from tilesim.errors import InputError


@functools.lru_cache(maxsize=64)
def _kernel_in(text: str, name: str) -> Kernel:
    return parse(text, f"{name}.ptx")[name]


def launch_of(source: Any, metadata: Any, grid: Triple, arguments: tuple[Any, ...]) -> tuple[Kernel, KernelLaunch]:
    kernel = _kernel_in(compiler.cached(source, metadata, "ptx").read_text(), metadata.name)
    memory, maps, parameters = HostTensors(), list[TensorMap](), list[bytes]()
    given: list[Any] = [*compiler.flatten_arguments(source, arguments), ("", 0), ("", 0)]  # and its scratch memory
    if metadata.global_scratch_size:
        raise InputError(f"{metadata.name} makes tensor maps on the device, which is not modelled in PTX")
    for (name, value), variable in zip(given, kernel.parameters, strict=False):
        if hasattr(value, "block_shape"):
            memory.register(name, value.base, value.shape, value.strides)
            size, box = (metadata.tensordesc_meta[len(maps)][key] for key in ("elem_size", "block_size"))
            strides = tuple(size * stride for stride in value.strides[-2::-1])
            maps.append(TensorMap(value.base.data_ptr(), size, tuple(value.shape[::-1]), strides, tuple(box[::-1])))
            parameters.append(map_handle(len(maps) - 1))
        elif isinstance(value, float):
            parameters.append(struct.pack({2: "<e", 4: "<f", 8: "<d"}[variable.nbytes], value))
        else:
            if hasattr(value, "data_ptr"):
                memory.register(name, value)
            number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
            parameters.append((number % (1 << 8 * variable.nbytes)).to_bytes(variable.nbytes, "little"))
    registers, _ = compiler.resources_of(compiler.cached(source, metadata, "cubin").read_bytes())
    ctas, block = (grid[0] * metadata.num_ctas, *grid[1:]), (WARP * metadata.num_warps, 1, 1)
    cluster = metadata.num_ctas, 1, 1
    launch = KernelLaunch(ctas, block, cluster, metadata.shared, parameters, memory, maps, registers)
    launch.trusts_copies, launch.is_dependent = source.language.name != "GLUON", metadata.launch_pdl
    return kernel, launch

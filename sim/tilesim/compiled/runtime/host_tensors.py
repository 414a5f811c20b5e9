"""Global memory that is the host's own: the storage of CPU tensors, at their real addresses."""

import ctypes
import gc
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilesim.compiled.runtime.memory import Allocation, Extent, GlobalMemory
from tilesim.compiled.runtime.shapes import Array
from tilesim.errors import InputError

_WRAPPED_AS = "base", "storage", "data"  # by Triton's `reinterpret`, and by the tensors of `triton_kernels`


class HostTensors(GlobalMemory):
    def register(self, name: str, tensor: Any, shape: Sequence[int] = (), strides: Sequence[int] = ()) -> Allocation:
        """A descriptor has a `shape` and `strides` of its own."""
        while not isinstance(tensor, torch.Tensor) and (held := [x for x in _WRAPPED_AS if hasattr(tensor, x)]):
            tensor = getattr(tensor, held[0])
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"argument {name} is a {type(tensor).__name__}; the simulated GPU takes CPU tensors")
        if tensor.device.type != "cpu":
            raise InputError(f"argument {name} is on {tensor.device}; the simulated GPU takes CPU tensors")
        storage, size = tensor.untyped_storage(), tensor.element_size()
        allocation = self.add(Allocation(name, storage.data_ptr(), bytes_of(storage), storage))
        shape, strides = tuple(shape or tensor.shape), tuple(size * step for step in strides or tensor.stride())
        extent = Extent(name, tensor.data_ptr() - allocation.start, shape, strides)
        last = extent.offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        if all(shape) and last < len(allocation.bytes):  # a descriptor for ragged batches claims far more
            allocation.extents.append(extent)
        return allocation

    def search(self, address: int) -> Allocation | None:
        """Its tensor need not be an argument, so this looks through all that are alive."""
        for candidate in gc.get_objects():
            storage = candidate.untyped_storage() if is_in_memory(candidate) else None
            if storage is not None and 0 <= address - storage.data_ptr() < storage.nbytes():
                return self.register(f"the tensor of shape {tuple(candidate.shape)}", candidate)
        return None


def bytes_of(storage: Any) -> Array:
    return np.frombuffer((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()), np.uint8)


def is_in_memory(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return False
    try:
        return bool(tensor.is_cpu and tensor.layout == torch.strided and tensor.untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError):  # one of torch's stand-ins, which have no data
        return False

"""Global memory, which is the host's own: the storage of CPU tensors, at their real addresses."""

import ctypes
import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.shapes import Array, Shape
from tilesim.errors import InputError
from tilesim.machine.violation import Violation


class Extent(NamedTuple):
    """The part of a storage that one argument is. Its offset and strides are in bytes."""

    name: str
    offset: int
    shape: Shape
    strides: Shape


class Allocation:
    """One tensor's storage. `initial` is a copy from before the launch first wrote to it."""

    def __init__(self, name: str, storage: Any) -> None:
        self.name, self.storage = name, storage
        self.start, self.end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        self.bytes = np.frombuffer((ctypes.c_char * storage.nbytes()).from_address(self.start), np.uint8)
        self.initial: Array | None = None
        self.extents: list[Extent] = []
        self._unwritten: dict[np.dtype[Any], Array | None] = {}

    def unwritten(self, dtype: np.dtype[Any]) -> Array | None:
        """Which elements nothing had written before the launch, if there are any."""
        if dtype not in self._unwritten:
            self._unwritten[dtype] = unwritten.find(self.bytes if self.initial is None else self.initial, dtype)
        return self._unwritten[dtype]

    def will_write(self) -> None:
        if self.initial is None:
            self.initial = self.bytes.copy()

    def elements(self, dtype: np.dtype[Any]) -> Array:
        return self.bytes[: len(self.bytes) // dtype.itemsize * dtype.itemsize].view(dtype)

    def stray(self, verb: str, address: int, itemsize: int) -> Violation:
        return Violation(
            "undefined",
            f"a stray access: the kernel {verb} element {(address - self.start) // itemsize:,} of {self.name}, "
            f"whose storage has {len(self.bytes) // itemsize:,}",
        )


class GlobalMemory:
    """The allocations that one launch reaches."""

    def __init__(self) -> None:
        self.allocations: dict[tuple[int, int], Allocation] = {}

    def register(self, name: str, tensor: Any, shape: Sequence[int] = (), strides: Sequence[int] = ()) -> Allocation:
        """A descriptor has a `shape` and `strides` of its own."""
        while not isinstance(tensor, torch.Tensor) and hasattr(tensor, "base"):  # Triton's `reinterpret`
            tensor = tensor.base
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"argument {name} is a {type(tensor).__name__}; the simulated GPU takes CPU tensors")
        if tensor.device.type != "cpu":
            raise InputError(f"argument {name} is on {tensor.device}; the simulated GPU takes CPU tensors")
        storage = tensor.untyped_storage()
        key = storage.data_ptr(), storage.nbytes()
        if key not in self.allocations:
            self.allocations[key] = Allocation(name, storage)
        size, allocation = tensor.element_size(), self.allocations[key]
        shape, strides = tuple(shape or tensor.shape), tuple(size * step for step in strides or tensor.stride())
        extent = Extent(name, tensor.data_ptr() - allocation.start, shape, strides)
        last = extent.offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        if all(shape) and last < len(allocation.bytes):  # a descriptor for ragged batches claims far more
            allocation.extents.append(extent)
        return allocation

    def holding(self, address: int, verb: str) -> Allocation:
        """The allocation at an address that the kernel had as an integer, as from a table of groups. Its tensor need
        not be an argument, so this may have to look through all that are alive."""
        for allocation in self.allocations.values():
            if allocation.start <= address < allocation.end:
                return allocation
        for candidate in gc.get_objects():
            storage = candidate.untyped_storage() if is_in_memory(candidate) else None
            if storage is not None and 0 <= address - storage.data_ptr() < storage.nbytes():
                return self.register(f"the tensor of shape {tuple(candidate.shape)}", candidate)
        raise Violation("undefined", f"a stray access: the kernel {verb} address {address:#x}, which is in no tensor")

    def written(self) -> list[Allocation]:
        return [allocation for allocation in self.allocations.values() if allocation.initial is not None]

    def snapshot(self) -> dict[Allocation, Array]:
        return {allocation: allocation.bytes.copy() for allocation in self.written()}

    def restore(self, snapshot: dict[Allocation, Array] | None = None) -> None:
        """Puts back a snapshot, or memory as it was before the launch."""
        for allocation in self.written():
            assert allocation.initial is not None
            allocation.bytes[:] = (snapshot or {}).get(allocation, allocation.initial)


def is_in_memory(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return False
    try:
        return bool(tensor.is_cpu and tensor.layout == torch.strided and tensor.untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError):  # one of torch's stand-ins, which have no data
        return False

"""Plays the log of a CUDA program: its memory, its tensor maps and its launches, in the order that it made them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tilesim.compiled.device.launcher import Launcher
from tilesim.compiled.ptx.copies import check_map
from tilesim.compiled.ptx.state import KernelLaunch, TensorMap
from tilesim.compiled.ptx.syntax import Kernel
from tilesim.compiled.runtime import unwritten
from tilesim.compiled.runtime.memory import Allocation, Extent, GlobalMemory
from tilesim.compiled.runtime.shapes import Array
from tilesim.errors import InputError

_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # by `CUtensorMapDataType`
READ_BACK = "The program had read device memory back, and got none of what kernels had written there."


class _Reached(GlobalMemory):
    """Of a program's allocations, those that a launch turns out to use."""

    def __init__(self, replay: "Replay") -> None:
        super().__init__()
        self.replay = replay

    def search(self, address: int) -> Allocation | None:
        if not (kept := self.replay.holding(address)):
            return None
        fresh = self.add(Allocation(kept.name, kept.start, kept.bytes))
        fresh.uncomputed = kept.uncomputed
        fresh.extents = kept.extents[-1:] or [Extent(f"{kept.name}, in bytes,", 0, (len(kept.bytes),), (1,))]
        return fresh


class Replay:
    """It has a method for each kind of line in the log. Bytes come as their offset and count in the file `data`."""

    def __init__(self, launcher: Launcher, kernels: dict[str, Kernel], data: Path) -> None:
        self.launcher, self.kernels, self.data = launcher, kernels, data
        self.allocations: dict[int, Allocation] = {}
        self.maps: list[TensorMap] = []
        self.variables: dict[str, Array] = {}
        self.num_allocations = self.num_launches = 0
        self.notes: list[str] = []

    def play(self, log: Path) -> None:
        with log.open() as lines:
            for kind, *fields in (json.loads(line) for line in lines if line.endswith("\n")):
                getattr(self, kind)(*fields)

    def holding(self, address: int) -> Allocation | None:
        return next((each for each in self.allocations.values() if each.start <= address < each.end), None)

    def _bytes(self, where: list[int]) -> Array:
        return np.fromfile(self.data, np.uint8, where[1], offset=where[0])

    def _range(self, address: int, nbytes: int) -> tuple[Allocation, Array]:
        if not (allocation := self.holding(address)) or address + nbytes > allocation.end:
            raise InputError(f"the program copies or sets {nbytes:,} bytes that do not lie within one allocation")
        return allocation, allocation.bytes[address - allocation.start :][:nbytes]

    def _put(self, address: int, nbytes: int, content: Any) -> Allocation:
        allocation, target = self._range(address, nbytes)
        target[:], (low, high) = content, allocation.uncomputed
        if address <= low and high <= address + nbytes:
            allocation.uncomputed = 0, 0
        return allocation

    def allocate(self, address: int, nbytes: int) -> None:
        self.num_allocations += 1
        self.allocations[address] = Allocation(
            f"allocation {self.num_allocations}", address, np.zeros(nbytes, np.uint8)
        )
        if self.launcher.settings.schedules:
            unwritten.fill(self.allocations[address].bytes)

    def free(self, address: int) -> None:
        del self.allocations[address]

    def write(self, address: int, content: list[int]) -> None:
        self._put(address, content[1], self._bytes(content))

    def set(self, address: int, value: int, nbytes: int) -> None:
        self._put(address, nbytes, value)

    def copy(self, address: int, source: int, nbytes: int) -> None:
        origin, content = self._range(source, nbytes)
        low, high = max(source, origin.uncomputed[0]), min(source + nbytes, origin.uncomputed[1])
        allocation = self._put(address, nbytes, content)
        if low < high:
            allocation.uncomputed = allocation.widened(low - source + address, high - source + address)

    def read(self) -> None:
        self.notes = [READ_BACK] * bool(self.num_launches)

    def assign(self, name: str, offset: int, content: list[int]) -> None:
        declared = next((each.variables[name] for each in self.kernels.values() if name in each.variables), None)
        if declared and offset + content[1] <= declared.nbytes:
            self.variables.setdefault(name, declared.content())[offset : offset + content[1]] = self._bytes(content)

    def lack(self, what: str) -> None:
        raise InputError(f"the program asks for {what}, which the simulated GPU does not have")

    def map(self, base: int, element: int, interleave: int, *axes: int) -> None:
        if element >= len(_ELEMENT_BYTES) or interleave or any(step != 1 for step in axes[3::4]):
            raise InputError("a tensor map that is interleaved, strided or of packed narrow types is not modelled")
        self.maps.append(made := TensorMap(base, _ELEMENT_BYTES[element], axes[::4], axes[5::4], axes[2::4]))
        if fault := check_map(made):
            raise InputError(f"the program makes a tensor map that the driver would refuse: {fault}")
        strides = (made.element_bytes, *made.strides)
        reach = sum((size - 1) * stride for size, stride in zip(made.shape, strides, strict=True))
        if (allocation := self.holding(base)) and all(made.shape) and base + reach < allocation.end:
            allocation.extents.append(Extent(allocation.name, base - allocation.start, made.shape[::-1], strides[::-1]))

    def synchronize(self) -> None:
        self.launcher.stream.drain()

    def launch(self, name: str, *fields: Any) -> None:
        grid, block, cluster, shared_bytes, most_shared, is_dependent, *parameters = fields
        if name not in self.kernels:
            raise InputError(f"the program launches {name or 'a kernel'}, of which it holds no PTX")
        if shared_bytes > most_shared:
            raise InputError(
                f"{self.kernels[name].title} is launched with {shared_bytes:,} bytes of dynamic shared memory, "
                f"and may have {most_shared:,}; raise that with cudaFuncSetAttribute"
            )
        memory, values = _Reached(self), [self._bytes(each).tobytes() for each in parameters]
        shapes = tuple(grid), tuple(block), tuple(cluster) if any(cluster) else None
        launch = KernelLaunch(*shapes, shared_bytes, values, memory, self.maps, None, self.notes, self.variables)
        launch.is_dependent = bool(is_dependent)
        self.launcher.run_ptx(self.kernels[name], launch)
        self.num_launches += 1
        for allocation in memory.allocations.values():
            if allocation.start in self.allocations:
                self.allocations[allocation.start].uncomputed = allocation.uncomputed

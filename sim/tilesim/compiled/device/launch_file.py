"""A launch file: the grid, parameters, buffers and tensor maps of one launch of a PTX kernel. See docs/formats.md."""

import math
from pathlib import Path
from typing import Annotated, Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tilesim.compiled.ptx.copies import check_map
from tilesim.compiled.ptx.state import MAP_BYTES, KernelLaunch, TensorMap, map_handle
from tilesim.compiled.ptx.syntax import MAX_CHARACTERS, Kernel, parse
from tilesim.compiled.runtime.memory import Allocation, Extent, GlobalMemory
from tilesim.errors import InputError, prefixed, unknown
from tilesim.files import read_text, read_toml

FORMAT = 1
MAX_BYTES = 8 << 30  # of all buffers
FIRST_ADDRESS, GAP = 0x7F00_0000_0000, 1 << 21
TYPES: dict[str, np.dtype[Any]] = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"{prefix}{bits}": np.dtype(f"f{bits // 8}") for prefix in ("f", "fp") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8": np.dtype(ml_dtypes.float8_e4m3fn),
}

_Count = Annotated[int, Field(strict=True, ge=0, lt=2**40)]
_Sizes = Annotated[tuple[_Count, ...], BeforeValidator(lambda sizes: sizes if isinstance(sizes, list) else [sizes])]
_Triple = Annotated[_Sizes, Field(min_length=1, max_length=3)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Buffer(_Table):
    """With neither `values` nor `fill`, it holds data that nothing may steer by."""

    type: str
    shape: _Sizes | None = None
    values: list[int | float | str] | None = None
    fill: int | float | None = None


class _Map(_Table):
    """Axes go from the outermost, and all is in elements."""

    buffer: str
    box: _Sizes
    shape: _Sizes | None = None
    strides: _Sizes | None = None
    offset: Annotated[int, Field(gt=-(2**62), lt=2**62)] = 0


class _File(_Table):
    kernel: str = ""
    grid: _Triple
    block: _Triple | None = None
    cluster: _Triple | None = None
    shared_bytes: _Count = 0
    registers: Annotated[int, Field(ge=1, le=255)] | None = None
    pdl: bool = False
    parameters: list[Any] = []
    buffers: dict[str, Any] = {}
    maps: dict[str, Any] = {}


def read_kernels(path: Path) -> dict[str, Kernel]:
    return parse(read_text(path, MAX_CHARACTERS), str(path))


def read_launch(path: Path, kernels: dict[str, Kernel]) -> tuple[Kernel, KernelLaunch]:
    table = read_toml(path, FORMAT)
    with prefixed(path):
        file = _File(**table)
        named = (
            [kernels[file.kernel]] if file.kernel in kernels else [k for k in kernels.values() if file.kernel in k.name]
        )
        if len(named) != 1:
            raise InputError(f"kernel = {file.kernel!r} should be part of the name of one of {', '.join(kernels)}")
        [kernel], things = named, _Things(file)
        if len(file.parameters) != len(kernel.parameters):
            wanted = ", ".join(f"{each.nbytes} bytes" for each in kernel.parameters) or "none"
            raise InputError(
                f"it has {len(file.parameters)} parameters, and {kernel.name} takes {len(kernel.parameters)}: {wanted}"
            )
        parameters = []
        for i, (value, variable) in enumerate(zip(file.parameters, kernel.parameters, strict=True)):
            with prefixed(f"parameter {i}"):
                parameters.append(things.encoded(value, variable.nbytes))
    shapes: list[Any] = [sizes and (*sizes, 1, 1)[:3] for sizes in (file.grid, file.block, file.cluster)]
    grid, block, cluster = shapes
    return kernel, KernelLaunch(
        grid,
        block,
        cluster,
        file.shared_bytes,
        parameters,
        things.memory,
        things.maps,
        file.registers,
        is_dependent=file.pdl,
    )


def _type(name: str) -> np.dtype[Any]:
    if name not in TYPES:
        raise unknown("type", name, TYPES)
    return TYPES[name]


def _number(value: Any, dtype: np.dtype[Any]) -> bytes:
    """An integer may be signed or not."""
    if not isinstance(value, int if dtype.kind in "iu" else int | float):
        raise InputError(f"{value!r} is no {dtype.name}")
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return np.array(float(value), dtype).tobytes()
    if not -(1 << 8 * dtype.itemsize - 1) <= value < 1 << 8 * dtype.itemsize:
        raise InputError(f"{value} does not fit in {dtype.itemsize} bytes")
    return int(value).to_bytes(dtype.itemsize, "little", signed=value < 0)


class _Things:
    """A file's buffers and maps. Each map lies in global memory too, for a kernel that takes its address."""

    def __init__(self, file: _File) -> None:
        self.memory, self.maps, self.next = GlobalMemory(), list[TensorMap](), FIRST_ADDRESS
        self.named: dict[str, Allocation] = {}
        self.buffers: dict[str, _Buffer] = {}
        for name, table in file.buffers.items():
            with prefixed(f"buffer {name}"):
                self.buffers[name] = _Buffer.model_validate(table)
                self._allocate(name, self.buffers[name])
        for name, table in file.maps.items():
            with prefixed(f"map {name}"):
                self.maps.append(self._map(_Map.model_validate(table)))
                self._place(name, MAP_BYTES).bytes[:] = list(map_handle(len(self.maps) - 1))
        for name, buffer in self.buffers.items():
            with prefixed(f"buffer {name}"):
                self._fill(self.named[name], buffer)

    def _place(self, name: str, nbytes: int) -> Allocation:
        if name in self.named:
            raise InputError("a buffer has the same name")
        if nbytes + sum(len(each.bytes) for each in self.named.values()) > MAX_BYTES:
            raise InputError(f"the buffers take over {MAX_BYTES >> 30} GiB")
        self.named[name] = self.memory.add(Allocation(name, self.next, np.zeros(nbytes, np.uint8)))
        self.next += (nbytes // GAP + 2) * GAP
        return self.named[name]

    def _allocate(self, name: str, buffer: _Buffer) -> None:
        if buffer.shape is None and buffer.values is None:
            raise InputError("give shape or values")
        shape, size = buffer.shape or (len(buffer.values or ()),), _type(buffer.type).itemsize
        allocation = self._place(name, size * math.prod(shape))
        strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        allocation.extents.append(Extent(name, 0, shape, strides))

    def _fill(self, allocation: Allocation, buffer: _Buffer) -> None:
        dtype = _type(buffer.type)
        elements = allocation.elements(dtype)
        if buffer.values is not None:
            if len(buffer.values) != len(elements):
                raise InputError(f"it has {len(buffer.values)} values, and its shape {len(elements)}")
            each = (self.encoded(x, dtype.itemsize) if isinstance(x, str) else _number(x, dtype) for x in buffer.values)
            elements[:] = np.frombuffer(b"".join(each), dtype)
        elif buffer.fill is not None:
            elements[:] = np.frombuffer(_number(buffer.fill, dtype), dtype)
        else:
            allocation.uncomputed = allocation.start, allocation.end

    def _map(self, given: _Map) -> TensorMap:
        if given.buffer not in self.buffers:
            raise unknown("buffer", given.buffer, self.buffers)
        allocation, size = self.named[given.buffer], _type(self.buffers[given.buffer].type).itemsize
        shape = given.shape or allocation.extents[0].shape
        strides = given.strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if strides[-1:] != (1,):
            raise InputError("its last stride must be 1")
        outer = tuple(size * stride for stride in strides[-2::-1])
        made = TensorMap(allocation.start + size * given.offset, size, shape[::-1], outer, given.box[::-1])
        if fault := check_map(made):
            raise InputError(fault)
        return made

    def encoded(self, value: Any, nbytes: int | None) -> bytes:
        """In a structure, where no size is given, a number has 32 bits and a map lies whole."""
        if isinstance(value, str):
            if value not in self.named:
                raise unknown("buffer or map", value, self.named)
            is_whole = value not in self.buffers and nbytes != 8
            found = self.named[value].bytes.tobytes() if is_whole else self.named[value].start.to_bytes(8, "little")
        elif (
            isinstance(value, dict)
            and all(key.isascii() and key.isdigit() and len(key) < 9 for key in value)
            and nbytes
        ):
            whole = bytearray(nbytes)
            for key, field in value.items():
                own = self.encoded(field, None)
                whole[int(key) : int(key) + len(own)] = own
                if int(key) + len(own) > nbytes:
                    raise InputError(f"its field at {key} does not lie within its {nbytes} bytes")
            found = bytes(whole)
        elif isinstance(value, dict) and len(value) == 1:
            [(name, number)] = value.items()
            found = _number(number, _type(name))
        elif (name := f"{'f' if isinstance(value, float) else 'i'}{8 * (nbytes or 4)}") in TYPES:
            found = _number(value, TYPES[name])
        else:
            raise InputError(f"it has {nbytes} bytes, so give a map's name, or a table of its fields by their offsets")
        if len(found) != (nbytes or len(found)):
            raise InputError(f"{value!r} has {len(found)} bytes, and should have {nbytes}")
        return found

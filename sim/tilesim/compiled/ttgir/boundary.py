"""From what the IR says of a kernel's parameters and views to the runtime's objects."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.compiled.runtime.footprints import Descriptor
from tilesim.compiled.runtime.host_tensors import HostTensors
from tilesim.compiled.runtime.numbers import as_scalar, wrap
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.views import View
from tilesim.compiled.ttgir.ir import Operation
from tilesim.compiled.ttgir.irtypes import Type, split_of

VIEW_OPS = ("ttng.tmem_subslice", *(f"ttg.memdesc_{name}" for name in ("subslice", "trans", "reshape", "reinterpret")))


def argument(type_: Type, memory: HostTensors, name: str, value: Any) -> Any:
    if type_.kind == "descriptor":
        strides = [stride * type_.dtype.itemsize for stride in value.strides]
        rounds = getattr(value, "round_f32_to_tf32", False)
        base = _pointer(memory, name, value.base, value.shape, value.strides)
        descriptor = Descriptor(base, value.shape, strides, value.padding == "nan", rounds)
        if hasattr(value, "pixel_box_lower_corner"):
            steps = (value.element_strides or [1] * len(strides))[1:-1]
            descriptor.pixels = list(
                zip(value.pixel_box_lower_corner, value.pixel_box_upper_corner, steps, strict=True)
            )
        return descriptor
    if type_.element == "ptr":
        return _pointer(memory, name, value)
    return as_scalar(np.array(value, type_.dtype)) if type_.is_float else wrap(int(value), type_.bits)


def _pointer(memory: HostTensors, name: str, value: Any, *extent: Any) -> Pointers:
    if value is None or isinstance(value, int):
        return Pointers(None, value or 0)
    return Pointers(memory.register(name, value, *extent), value.data_ptr())


def deriving(op: Operation, ctas: int) -> Callable[[Any], Any]:
    """What one of `VIEW_OPS` makes of each view. A slot that does not exist stays what it is."""
    split, attributes, rank = split_of(op.type, ctas), op.attributes, len(op.operands[0].type.shape)

    def derive(view: Any) -> Any:
        if not isinstance(view, View):
            return view
        if op.name.endswith("subslice"):
            axis = attributes.get("dim", rank - 1)
            starts = attributes.get("offsets") or [attributes["offset"] * (i == axis) for i in range(rank)]
            return view.sliced(split, starts)
        if op.name.endswith("trans"):
            return view.transposed(split, attributes["order"])
        return view.reshaped(split) if op.name.endswith("reshape") else view.reinterpreted(op.type.dtype, split)

    return functools.cache(derive)

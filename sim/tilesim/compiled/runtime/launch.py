"""One call of a kernel: its arguments as the translated code takes them, and its roles as the machine does."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilesim.compiled.runtime.footprints import Descriptor
from tilesim.compiled.runtime.memory import GlobalMemory
from tilesim.compiled.runtime.numbers import as_scalar, wrap
from tilesim.compiled.runtime.pointers import Pointers
from tilesim.compiled.runtime.state import Run, Steps, Warps
from tilesim.compiled.runtime.tracker import AccessTracker, RegionMap
from tilesim.compiled.ttgir.irtypes import Shape, Type
from tilesim.compiled.ttgir.translate import Code
from tilesim.errors import InputError
from tilesim.machine.launch import Launch, RoleSpec
from tilesim.work.config import ClusterShape

MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_CTAS = 1_000_000


class Call:
    """Each `start` gives a fresh run of it from its initial memory."""

    def __init__(
        self, code: Code, grid: Shape, arguments: Iterable[tuple[str, Any]], is_blackwell: bool, is_checked: bool
    ) -> None:
        compiled = code.compiled
        if not all(0 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
            raise InputError(f"{compiled.name} has the grid {grid}; a GPU takes from 0 up to {MAX_GRID}")
        self.code, self.grid, self.clusters, self.is_blackwell = code, grid, math.prod(grid), is_blackwell
        if (ctas := self.clusters * compiled.ctas) > MAX_CTAS:
            raise InputError(f"{compiled.name} launches {ctas:,} CTAs, over the limit of {MAX_CTAS:,}")
        self.memory = GlobalMemory()
        pairs = zip(arguments, code.parameters, strict=True)
        self.arguments = [self._argument(name, value, parameter.type) for (name, value), parameter in pairs]
        self.sizes = compiled.smem_bytes, code.tmem_bytes
        self.region_map = RegionMap(*self.sizes) if is_checked else None
        self._has_run = False

    def _argument(self, name: str, value: Any, type_: Type) -> Any:
        if type_.kind == "descriptor":
            strides = [stride * type_.dtype.itemsize for stride in value.strides]
            rounds = getattr(value, "round_f32_to_tf32", False)
            return Descriptor(self._pointer(name, value.base), value.shape, strides, value.padding == "nan", rounds)
        if type_.element == "ptr":
            return self._pointer(name, value)
        return as_scalar(np.array(value, type_.dtype)) if type_.is_float else wrap(int(value), type_.bits)

    def _pointer(self, name: str, value: Any) -> Pointers:
        if value is None or isinstance(value, int):
            return Pointers(None, value or 0)
        return Pointers(self.memory.register(name, value), value.data_ptr())

    def start(self) -> tuple[Run, Launch]:
        code, crew, ctas = self.code, self.code.crew, self.code.compiled.ctas
        self.memory.restore()
        tracker = AccessTracker(self.region_map, code.compiled.is_gluon) if self.region_map else None
        run = Run(self.grid, self.memory, self.sizes, tracker, prints=not self._has_run)
        self._has_run = True
        lives: list[Callable[[Warps], Steps]] = [lambda w: crew.lead(w, code.kernel, self.arguments)]
        lives += [functools.partial(crew.serve, idx=idx) for idx in range(crew.workers)]

        def role(name: str, life: Callable[[Warps], Steps]) -> RoleSpec:
            program: Any = functools.partial(Warps, run, lines=code.lines, life=life)
            return RoleSpec(name, program, range(ctas))

        roles = [role(*pair) for pair in zip(code.roles, lives, strict=True)]
        return run, Launch(roles, self.clusters, ClusterShape(ctas, 1), self.is_blackwell)

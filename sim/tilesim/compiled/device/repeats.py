"""Launches that have been simulated. One with the same arguments and the same inputs is only played back."""

import hashlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tilesim.compiled.device.stream import Effect
from tilesim.compiled.runtime.launch import Call
from tilesim.compiled.runtime.shapes import Array

MAX_BYTES, MAX_LAUNCHES = 1 << 30, 4096


class _Kept(NamedTuple):
    """By allocation: the digest of each that it read, and each that it wrote, with the bits of plain stores."""

    effect: Effect
    inputs: dict[int, bytes]
    outputs: dict[int, tuple[Array, Array | None]]
    nbytes: int


def _digest(content: Array) -> bytes:
    return hashlib.sha256(content.data).digest()


def key_of(call: Call, signature: Hashable) -> Hashable:
    """All that a run depends on, but for the contents of memory."""
    allocations = list(call.memory.allocations.values())
    stored = (
        (i, start - each.start, end - start, *ages)
        for start, end, *ages in call.before.stored
        for i, each in enumerate(allocations)
        if each.start <= start < each.end
    )
    layout = tuple((len(each.bytes), each.start % 16, *each.extents) for each in allocations)
    return signature, call.grid, layout, tuple(sorted(stored)), call.before.ending, bool(call.dependence)


class Repeats:
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._nbytes = 0

    def play(self, key: Hashable, call: Call) -> Effect | None:
        allocations, kept = list(call.memory.allocations.values()), self._kept.get(key)
        if not kept or any(_digest(allocations[i].bytes) != digest for i, digest in kept.inputs.items()):
            return None
        for i, (content, stored) in kept.outputs.items():
            np.copyto(allocations[i].bytes, content, where=True if stored is None else stored)
        return kept.effect

    def keep(self, key: Hashable, call: Call, effect: Effect) -> None:
        """It holds on to no tensor. The oldest make room."""
        inputs, outputs, masks = {}, {}, effect.masks()
        for i, each in enumerate(call.memory.allocations.values()):
            if each.is_read:
                inputs[i] = _digest(each.bytes if each.initial is None else each.initial)
            if each.initial is not None:
                is_whole = each.is_read or each.stored is None
                outputs[i] = each.bytes.copy(), None if is_whole else np.asarray(each.stored)[: len(each.bytes)] > 0
        nbytes = sum(map(len, masks.values())) + sum(2 * len(content) for content, _ in outputs.values())
        self._drop(key)
        self._kept[key] = _Kept(effect._replace(masks=masks.copy), inputs, outputs, nbytes)
        self._nbytes += nbytes
        while self._nbytes > MAX_BYTES or len(self._kept) > MAX_LAUNCHES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: Hashable) -> None:
        if kept := self._kept.pop(key, None):
            self._nbytes -= kept.nbytes

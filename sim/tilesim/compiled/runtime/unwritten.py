"""Memory that nothing has written. `torch.empty` fills it with a pattern, which any write by anyone then replaces."""

from typing import Any

import numpy as np

from tilesim.compiled.runtime.shapes import Array

PATTERN = 0xFFF5  # repeated, it is a NaN of every float type from 16 bits, and one that no arithmetic gives
PROOF_BYTES = 8  # a narrow integer can equal the pattern by chance, so it counts only in a run of this length
_BYTES = np.frombuffer(PATTERN.to_bytes(2, "little"), np.uint8)


def fill(memory: Array) -> None:
    memory[: len(memory) & ~1].view(np.uint16)[:] = PATTERN
    memory[len(memory) & ~1 :] = _BYTES[0]


def find(memory: Array, dtype: np.dtype[Any]) -> Array | None:
    """Which elements hold the pattern, if any do."""
    pairs, size = memory[: len(memory) & ~1].view(np.uint16) == PATTERN, dtype.itemsize
    if not pairs.any():
        return None
    if size == 1 or (size == 2 and dtype.kind in "iu"):
        run = np.ones(min(PROOF_BYTES // 2, len(pairs)), np.uint8)
        pairs = np.convolve(np.convolve(pairs, run, "valid") == len(run), run) > 0
    if size == 1:
        found = np.append(pairs.repeat(2), pairs[-1] & (memory[2 * len(pairs) :] == _BYTES[0]))
    else:
        found = pairs[: len(memory) // size * size // 2].reshape(-1, size // 2).all(1)
    return found if found.any() else None

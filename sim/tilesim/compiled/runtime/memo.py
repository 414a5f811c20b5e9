"""Results that the CTAs of a launch share, such as the offsets and masks of a tile row."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
MAX_BYTES, ENTRY_BYTES = 64 << 20, 400


class Memo(dict[Hashable, Any]):
    """A key has integers by value and all else by `id`, so results are never changed. It empties when it is full."""

    def __init__(self, keeps_tiles: bool) -> None:
        self.operands: list[object] = []  # kept alive, so that no id in a key comes to mean something else
        self.nbytes, self.keeps_tiles = 0, keeps_tiles

    def keep(self, key: Hashable, result: T, *operands: object) -> T:
        """Equal masks become one object, so that what follows from them is shared too."""
        if self.nbytes > MAX_BYTES:
            self.clear()
            self.operands, self.nbytes = [], 0
        if isinstance(result, np.ndarray):
            if result.dtype == np.bool_:
                result = self.setdefault((result.shape, result.tobytes()), result)
            elif not self.keeps_tiles and result.size > max(result.shape, default=1):
                return result
        for value in (result, *operands):
            self.nbytes += value.nbytes if isinstance(value, np.ndarray) else 0
        self.nbytes += ENTRY_BYTES
        self.operands += operands
        self[key] = result
        return result


class Sharing:
    """What all runs of one call share. Looking ahead in loops has its own memo, so that it cannot fill the other.

    That one keeps masks and vectors, but no whole tile of offsets, of which each k-step may make a new one.
    """

    def __init__(self) -> None:
        self.memo, self.ahead = Memo(keeps_tiles=True), Memo(keeps_tiles=False)
        self.longest: dict[object, int] = {}  # the most laps repeated at once, by path through a loop

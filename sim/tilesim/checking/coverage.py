"""What a run exercised: which rings wrapped, and how many pieces a tile was reduced from."""

from typing import Any

from tilesim.checking.happens_before import HappensBefore
from tilesim.machine.op import Actor
from tilesim.machine.state import Barrier, Cell, GlobalBuffer, Placed
from tilesim.machine.values import Sum
from tilesim.work.tiles import Tile


class CoveringObserver(HappensBefore):
    def __init__(self) -> None:
        super().__init__()
        self.wrapped: dict[str, bool] = {}
        self.most_pieces = 1
        self._writers: dict[GlobalBuffer, set[int]] = {}
        self._pieces: dict[Tile, set[int]] = {}

    def first_use(self, thing: Any, note: Any) -> Any:
        if isinstance(thing, Placed) and thing.idx is not None:
            self.wrapped.setdefault(thing.shared.name, False)
        return super().first_use(thing, note)

    def flipped(self, barrier: Barrier) -> None:
        super().flipped(barrier)
        if barrier.phase == 2 and barrier.idx is not None:
            self.wrapped[barrier.shared.name] = True

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None:
        super().accessed(actor, cell, write)
        if isinstance(cell, GlobalBuffer):
            self._count_pieces(actor, cell, write)
        elif write and cell.note.num_writes == 2 and isinstance(cell, Placed) and cell.idx is not None:
            self.wrapped[cell.shared.name] = True

    def _count_pieces(self, actor: Actor, cell: GlobalBuffer, write: bool) -> None:
        """A tile's pieces are the clusters whose partial sums of it were read, and those that read them."""
        if write:
            self._writers.setdefault(cell, set()).add(actor.cta.cluster_idx)
        elif isinstance(cell.value, Sum):
            clusters = self._pieces.setdefault(cell.value.tile, set())
            clusters |= {actor.cta.cluster_idx, *self._writers[cell]}
            self.most_pieces = max(self.most_pieces, len(clusters))

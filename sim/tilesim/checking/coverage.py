"""What a run exercised: which rings wrapped, and how many pieces a tile was reduced from."""

from collections.abc import Iterator, Sequence

from tilesim.checking.exchanges import Exchanges
from tilesim.checking.happens_before import HappensBefore
from tilesim.machine.driver import WarpAccess
from tilesim.machine.state import Actor, Barrier, Cell, Cluster, GlobalBuffer, Placed
from tilesim.machine.values import Sum
from tilesim.work.tiles import Tile


class CoveringObserver(HappensBefore):
    def __init__(self, exchanges: Exchanges) -> None:
        super().__init__(exchanges)
        self._rings: set[tuple[str, bool]] = set()  # of the clusters that have exited
        self.most_pieces = 1
        self._writers: dict[GlobalBuffer, set[int]] = {}
        self._pieces: dict[Tile, set[int]] = {}

    def rings(self) -> Iterator[tuple[str, bool]]:
        """For each slot that was used, the name of its ring and whether it was used again."""
        yield from sorted(self._rings)
        for cluster in {*self.phases.places, *self.shadows.places}:
            yield from self._rings_of(cluster)

    def forget(self, cluster: Cluster) -> None:
        self._rings.update(self._rings_of(cluster))
        super().forget(cluster)

    def _rings_of(self, cluster: Cluster) -> Iterator[tuple[str, bool]]:
        for place in self.phases.places.get(cluster, ()):
            if isinstance(place, Placed) and place.idx is not None:
                yield place.shared.name, isinstance(place, Barrier) and place.phase > 1
        for cell in self.shadows.places.get(cluster, ()):
            if isinstance(cell, Placed) and cell.idx is not None:
                yield cell.shared.name, self.shadows[cell].num_writes > 1

    def accessed(self, actor: Actor, cell: Cell, write: bool) -> None:
        super().accessed(actor, cell, write)
        if isinstance(cell, GlobalBuffer):
            self._count_pieces(actor, cell, write)

    def accessed_by(self, actor: Actor, cells: Sequence[Cell], access: WarpAccess) -> None:
        super().accessed_by(actor, cells, access)
        if access.is_atomic and isinstance(cells[0], GlobalBuffer) and isinstance(cells[0].value, Sum):
            self._count_pieces(actor, cells[0], write=True)

    def _count_pieces(self, actor: Actor, cell: GlobalBuffer, write: bool) -> None:
        """A tile's pieces are the clusters whose partial sums of it were read, and those that read them."""
        if write:
            self._writers.setdefault(cell, set()).add(actor.cta.cluster_idx)
        elif isinstance(cell.value, Sum):
            clusters = self._pieces.setdefault(cell.value.tile, set())
            clusters |= {actor.cta.cluster_idx, *self._writers[cell]}
            self.most_pieces = max(self.most_pieces, len(clusters))

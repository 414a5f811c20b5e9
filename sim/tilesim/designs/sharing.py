"""How a scheduler shares out the work, in the terms that the closed form and extrapolation need."""

from dataclasses import dataclass
from typing import Literal, get_args

from tilesim.work.partition import StreamKPlan

NextTile = Literal["stride", "atomic", "launch", "steal"]
OnEmpty = Literal["exit", "steal", "drain"]


@dataclass(frozen=True)
class WorkSharing:
    """Tiles are handed out in id order, and `next_tile` says how a cluster comes by one.

    A persistent grid steps through the real tiles by its own size (`stride`), or draws them from a counter (`atomic`).
    With `stride`, tiles may be cut along K: as `stream_k` plans, or each in `splits` pieces. Those run on
    neighbouring clusters or, if `by_split`, all tiles' first pieces before their second, with the middle ones
    added by atomics. If the reduction is `parallel`, a tile's last piece adds all the others, and they wait for none.

    A grid with a cluster for each id runs one tile in each (`launch`), or cancels launches and runs their tiles
    (`steal`). Given an empty id, a cluster does as `on_empty` says: it exits, steals again, or drains the remaining
    ids with `drain_batch` cancels in flight.
    """

    next_tile: NextTile
    splits: int = 1
    stream_k: StreamKPlan | None = None
    on_empty: OnEmpty = "exit"
    drain_batch: int = 1
    by_split: bool = False
    parallel: bool = False

    def __post_init__(self) -> None:
        for name, words in (("next_tile", get_args(NextTile)), ("on_empty", get_args(OnEmpty))):
            if getattr(self, name) not in words:
                raise ValueError(f"{name} must be one of {', '.join(words)}, not {getattr(self, name)!r}")
        if min(self.splits, self.drain_batch) < 1:
            raise ValueError(f"splits and drain_batch must be at least 1, not {self.splits} and {self.drain_batch}")
        if (self.splits > 1) + (self.stream_k is not None) > (self.next_tile == "stride"):
            raise ValueError("tiles are cut by either splits or stream_k, and only where next_tile is stride")
        if self.on_empty != "exit" and self.next_tile != "steal":
            raise ValueError(f"on_empty can be {self.on_empty} only where next_tile is steal")

    @property
    def is_persistent(self) -> bool:
        return self.next_tile in ("stride", "atomic")

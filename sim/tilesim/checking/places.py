"""The checker's state for barriers and cells."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from tilesim.machine.state import Cluster

T = TypeVar("T")


class ByPlace(dict[Any, T]):
    """State that is made on first use, and can be dropped with the cluster that its place lies in."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.make = make
        self.places: dict[Cluster, list[object]] = defaultdict(list)

    def __missing__(self, place: Any) -> T:
        if cta := getattr(place, "cta", None):
            self.places[cta.cluster].append(place)
        made = self[place] = self.make()
        return made

    def drop(self, cluster: Cluster) -> None:
        for place in self.places.pop(cluster, ()):
            del self[place]

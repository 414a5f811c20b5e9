"""What one run has done to each region of an allocation, and the rules on who must come after whom there."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tilesim.checking.clocks import Event
from tilesim.checking.happens_before import HappensBefore
from tilesim.compiled.runtime.regions import Regions
from tilesim.compiled.runtime.shapes import Array
from tilesim.machine.findings import report
from tilesim.machine.machine import Machine
from tilesim.machine.state import Actor, GlobalBuffer
from tilesim.machine.violation import Step, Violation

# The state of a region. Scratch has been read back since it was written, or holds a clock's reading.
UNTOUCHED, RESULT, SCRATCH, IN_FLIGHT = range(4)
NEVER_WRITTEN = "It comes from torch.empty or its like, and neither the host nor an earlier launch has written there."


class Act(NamedTuple):
    """Something that an actor did, in a run that tracks happens-before."""

    event: Event
    step: Step

    @staticmethod
    def now(machine: Machine, actor: Actor, step: Step) -> "Act | None":
        observer = machine.observer
        return Act(observer.stamp(actor)[0], step) if isinstance(observer, HappensBefore) else None

    def can_follow(self, machine: Machine, actor: Actor) -> bool:
        """Whether it need not have come before what the actor does now, as it has in this run."""
        assert isinstance(machine.observer, HappensBefore)
        return not self.event.is_in(machine.observer.stamp(actor)[1])


@dataclasses.dataclass(slots=True)
class Region:
    """`wait` completed the TMA store that last wrote it. The other acts are kept only for integers."""

    state: int = UNTOUCHED
    writer: Step | None = None
    wait: Act | None = None
    first_write: Act | None = None
    last_store: Act | None = None
    last_count: Act | None = None  # an atomic that builds on the old value, as an add does
    cell: GlobalBuffer | None = None

    def require_set(self, machine: Machine, actor: Actor, word: str) -> None:
        """Some write must come before this read of a word that began unwritten, in every interleaving."""
        if self.state == UNTOUCHED:
            message = f"an atomic or a poll reads {word}, which nothing has written"
            report(Violation("uninitialized", message, (actor.step("reads it"),), (NEVER_WRITTEN,)))
        elif self.first_write and self.first_write.can_follow(machine, actor):
            message = f"an atomic or a poll can read {word} before anything has written it"
            steps = self.first_write.step, actor.step("need not wait for that")
            report(Violation("uninitialized", message, steps, (NEVER_WRITTEN,)))

    def require_no_lost_update(self, machine: Machine, actor: Actor, name: str, counts: bool) -> None:
        """Before a plain store, or an atomic that `counts`. Flags are often stored and polled, so polls are let be."""
        if (other := self.last_store if counts else self.last_count) and other.can_follow(machine, actor):
            message = f"a store to {name} and an atomic update of it can come in either order, so one can be lost"
            report(Violation("race", message, (other.step, actor.step(f"writes {name}"))))

    def require_landed(self, machine: Machine, actor: Actor, name: str) -> None:
        if (machine.observer and self.state == IN_FLIGHT) or (self.wait and self.wait.can_follow(machine, actor)):
            message = f"{actor} reads {name} while a TMA store to it may still be on its way"
            note = "A read-only store wait frees the buffer, but does not wait for the write to global memory."
            report(Violation("race", message, tuple(filter(None, (self.writer, actor.step("reads it")))), (note,)))


class Record:
    """`dtype` is what it was last written as."""

    def __init__(self, regions: Regions) -> None:
        self.regions, self.dtype = regions, np.dtype[Any](np.uint8)
        self.is_written = self.is_polled = False
        self._by_label = [Region()]

    @property
    def by_label(self) -> list[Region]:
        """A region that has been split off is as its parent was."""
        for parent in self.regions.parents[len(self._by_label) :]:
            self._by_label.append(dataclasses.replace(self._by_label[parent], cell=None))
        return self._by_label

    def holding(self, elements: Array, itemsize: int) -> list[Region]:
        labels = self.regions.of(self.regions.places(elements, itemsize))
        return list(map(self.by_label.__getitem__, labels))

    @property
    def states(self) -> Array:
        return np.array([region.state for region in self.by_label], np.uint8)

    def states_of(self, elements: Array, itemsize: int) -> Array:
        return self.regions.at(self.states, elements, itemsize)

    def writer_of(self, byte: int) -> Step | None:
        return self.by_label[int(self.regions.labels[byte // self.regions.unit])].writer

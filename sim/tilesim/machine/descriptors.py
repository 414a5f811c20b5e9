"""TMA descriptors that a kernel rewrites, as a grouped GEMM does for each group."""

import operator
from typing import TypeVar

from tilesim.machine.machine import Machine
from tilesim.machine.op import TimedOp, expect
from tilesim.machine.state import Descriptor, Job, Role
from tilesim.machine.values import UNWRITTEN, Block
from tilesim.work.tiles import Tile

Place = TypeVar("Place", Block, Tile)


class SetDescriptor(TimedOp):
    """Points a descriptor at another group: `tensormap.replace`, with the fences that publish it.

    A copy may read its descriptor at any time until it is complete, so those in flight must be waited for first.
    """

    def __init__(self, descriptor: Descriptor, group: int) -> None:
        self.descriptor = expect(descriptor, Descriptor, "SetDescriptor's descriptor")
        self.value = operator.index(group)

    def __repr__(self) -> str:
        return f"SetDescriptor({self.descriptor}, {self.value})"

    def resume(self, machine: Machine, role: Role) -> None:
        machine.write(role, self.descriptor, self.value)


def check_descriptor(descriptor: Descriptor | None) -> None:
    if descriptor is not None:
        expect(descriptor, Descriptor, "a copy's descriptor")


def through(machine: Machine, job: Job, descriptor: Descriptor | None, place: Place) -> Place:
    """What a copy that asks for `place` really reaches."""
    if descriptor is None or (group := machine.read(job, descriptor)) is UNWRITTEN:
        return place
    return place._replace(group=group)

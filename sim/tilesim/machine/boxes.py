"""A compiled kernel's loads and stores, as far as order and time depend on them. Its runtime adds the data."""

from collections.abc import Sequence
from typing import NamedTuple

from tilesim.machine.launch import Rows
from tilesim.machine.machine import Machine
from tilesim.machine.op import AsyncOp, Lap, Op, TimedOp
from tilesim.machine.state import Address, Barrier, Buffer, Job, Role


class Box(NamedTuple):
    """`nbytes` of global memory within `span` bytes from `address`, which moves by `stride` in each lap of a loop."""

    address: int
    span: int
    nbytes: int
    stride: int = 0

    def __str__(self) -> str:
        return f"{self.nbytes:,} bytes at {self.address:#x}"

    def advanced(self, lap: Lap) -> "Box":
        return self._replace(address=self.address + lap.idx * self.stride)


class BoxLoad(AsyncOp):
    """A TMA load of `nbytes`, in `rows`, into the CTAs of `ranks`. `box` is the part that is in bounds.

    It leaves `bounds` in `buffer`, which `Multiply.useful` reads. It then delivers its bytes to `barrier` in the CTA
    whose rank is the receiver's without the bits of `sharers`.
    """

    group = "loads"

    def __init__(
        self,
        buffer: Buffer,
        box: Box,
        bounds: object,
        nbytes: int,
        rows: Rows,
        ranks: Sequence[int],
        barrier: Address | None = None,
        sharers: int = 0,
    ) -> None:
        self.buffer, self.box, self.bounds, self.nbytes, self.rows = buffer, box, bounds, nbytes, rows
        self.ranks, self.barrier, self.sharers = ranks, barrier, sharers

    def __repr__(self) -> str:
        return f"Load({self.buffer})"

    @property
    def label(self) -> str:
        return str(self.box)

    def advanced(self, lap: Lap) -> Op:
        sizes, barrier = (self.nbytes, self.rows), self.barrier and self.barrier.advanced(lap)
        kind = BoxLoad if barrier else BoxCopy
        return kind(
            self.buffer.advanced(lap), self.box.advanced(lap), self.bounds, *sizes, self.ranks, barrier, self.sharers
        )

    def apply(self, machine: Machine, role: Role) -> None:
        role.copies_issued += self.group == "copies"
        if self.ranks:
            machine.start(self, [Job(self, role, role.cta.peer(rank)) for rank in self.ranks])

    def finish(self, machine: Machine, job: Job) -> None:
        self.buffer.at(job.cta.rank).value = self.bounds
        if self.barrier:
            barrier = self.barrier.find(job.cta.peer(job.cta.rank & ~self.sharers))
            if barrier.cta is not job.cta:
                machine.reach(job, barrier.cta)
            machine.signal(job, barrier, 0, 0, self.nbytes)


class BoxCopy(BoxLoad):
    """`cp.async`. It has no barrier, and lands after the role's earlier copies."""

    async_proxy = False
    lane = group = "copies"


class CopyArrive(AsyncOp):
    """Once the role's earlier copies have landed, makes `count` arrivals or, with none, lets go of the phase."""

    async_proxy = False
    lane = group = "copies"

    def __init__(self, barrier: Barrier, count: int) -> None:
        self.barrier, self.count = barrier, count

    def advanced(self, lap: Lap) -> Op:
        return CopyArrive(self.barrier.advanced(lap), self.count)

    def apply(self, machine: Machine, role: Role) -> None:
        if not self.count:  # a byte holds a phase open just as one more pending arrival does
            machine.signal(role, self.barrier, 0, 1, 0)
        role.copies_issued += 1
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        machine.signal(job, self.barrier, self.count, 0, int(not self.count))


class BoxStore(AsyncOp):
    """A TMA store from `buffer`, as a commit group of its own. One that `reduces` reads as much as it writes."""

    lane = group = "stores"

    def __init__(self, buffer: Buffer, box: Box, reduces: bool) -> None:
        self.buffer, self.box, self.reduces = buffer, box, reduces

    def __repr__(self) -> str:
        return f"Store({self.buffer})"

    @property
    def label(self) -> str:
        return str(self.box)

    def apply(self, machine: Machine, role: Role) -> None:
        machine.start(self, [Job(self, role, role.cta)])

    def finish(self, machine: Machine, job: Job) -> None:
        pass


class Fetch(TimedOp):
    """Waits for loads into registers. Unless one `is_tensor`, they only steer the kernel."""

    def __init__(self, boxes: Sequence[Box], rows: Sequence[Rows], is_tensor: bool) -> None:
        self.boxes, self.rows, self.is_tensor = boxes, rows, is_tensor

    def __repr__(self) -> str:
        return "Load"

    def advanced(self, lap: Lap) -> Op:
        return Fetch([box.advanced(lap) for box in self.boxes], self.rows, self.is_tensor)


class Put(TimedOp):
    """The time that a store or a reduction from registers holds its role."""

    def __init__(self, box: Box, reduces: bool = False) -> None:
        self.box, self.reduces = box, reduces

    def __repr__(self) -> str:
        return "StoreDirect"


class AddUp(TimedOp):
    """The whole chip reads `read_bytes`, and writes what it makes of them. If it `sums` slices, they are in L2."""

    def __init__(self, read_bytes: int, written_bytes: int, sums: bool) -> None:
        self.read_bytes, self.written_bytes, self.sums = read_bytes, written_bytes, sums

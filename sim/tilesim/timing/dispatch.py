"""The hardware's work distributor: launches clusters as room appears, and yields SMs to a higher-priority kernel."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.executor import Executor
from tilesim.machine.launch import Launch
from tilesim.machine.placement import cluster_seats
from tilesim.timing.costs import Costs, busy_dram_share
from tilesim.work.options import Options

NO_SEAT = -1
COLD_START = 0.9  # what later waves are taken to need of the time of the first, which miss L2 more


def seats_left(gpu: Gpu, size: int, options: Options) -> int:
    """The clusters of that size that fit, at one CTA per SM, beside the other kernel. It takes stranded SMs first."""
    busy_dram_share(gpu, options)
    if options.busy_sms > gpu.num_sms:
        raise InputError(f"busy_sms = {options.busy_sms}, but {gpu.name} has {gpu.num_sms} SMs")
    left = min(gpu.max_clusters(size), (gpu.num_sms - options.busy_sms) // size)
    if not left and options.busy_for_us is None:
        raise InputError(
            f"busy_sms = {options.busy_sms} of {gpu.num_sms} leaves no room for a cluster of {size}; "
            "hold fewer, or give busy_for_us"
        )
    return left


class Grid(NamedTuple):
    """One launch on its way through the GPU, and its place among the run's."""

    idx: int
    launch: Launch
    machine: Executor
    costs: Costs


class Chip(Protocol):
    """What the dispatcher asks of the timing driver."""

    now: float

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None: ...

    def charge(self, sm: int, until: float, cause: str) -> None: ...

    def place(self, grid: Grid, seat: int, sms: Sequence[int]) -> None: ...

    def share_dram(self, share: float) -> None: ...

    def close(self) -> float: ...


class Dispatcher:
    """A seat is a set of SMs that holds `occupancy` clusters. Clusters launch in id order, spread over the seats, and
    each of `grids` begins when the last store of the one before it has arrived.

    The other kernel takes SMs as they fall idle and starts when it has them all. While it waits, nothing launches and
    every `try_cancel` fails.
    """

    def __init__(self, chip: Chip, grids: Sequence[Grid], options: Options, clock_mhz: float) -> None:
        self.chip, self.options, self.clock_mhz, self.gpu = chip, options, clock_mhz, grids[0].launch.gpu
        self._later = deque(grids)
        self.wanted = 0  # SMs that the other kernel still waits for
        self.held: list[int] = []
        self.asked_at: float | None = None
        self.got_at: float | None = None

    def start(self) -> None:
        self._take_next()
        self._dram_share = busy_dram_share(self.gpu, self.options)
        if self.options.busy_sms:
            seats_left(self.gpu, self.grid.launch.cluster.size, self.options)
            self.chip.at(self.options.busy_from_us * self.clock_mhz, self._ask)
        self.chip.at(0, self._begin)

    @property
    def will_release(self) -> bool:
        return bool(self.held) and not self.wanted and self.options.busy_for_us is not None

    def vacated(self, seat: int) -> None:
        """A cluster has left."""
        if seat != NO_SEAT:
            self.residents[seat] -= 1
            if self.wanted and not self.residents[seat]:
                self._hold_seat(seat)
                self._start_other_kernel()
        if self.queue.left and self._misses_deadline():
            self.queue.left = 0
        if self.queue.left:
            self.chip.at(self.chip.now + self.gpu.cta_gap_cycles, self._free, (self.grid, seat))
        elif not self.grid.machine.clusters:
            self._end()

    def _misses_deadline(self) -> bool:
        """Clusters that are alike go on at about the same pace, which counts those that still run as done."""
        launch = self.grid.launch
        ahead = launch.is_uniform * COLD_START * launch.grid / (launch.grid - self.queue.left)
        return self.chip.now * max(1.0, ahead) > launch.deadline_us * (self.options.clock_mhz or self.gpu.boost_mhz)

    def _take_next(self) -> None:
        self.grid = self._later.popleft()
        launch, self.queue = self.grid.launch, self.grid.machine.queue
        self.seats = [] if launch.spans_chip else cluster_seats(self.gpu, launch.cluster.size)
        self.residents = [0] * len(self.seats)
        self.room = deque(seat for _ in range(launch.resources.occupancy) for seat in range(len(self.seats)))
        self._held_seats = {i for i, seat in enumerate(self.seats) if any(sm in self.held for sm in seat)}
        self._parked: list[int] = []  # room in held seats

    def _begin(self, _: None) -> None:
        if self.grid.launch.spans_chip:
            self.chip.place(self.grid, NO_SEAT, (0,))
        elif self.grid.launch.grid:
            self._fill()
        else:
            self._end()

    def _end(self) -> None:
        ended_at = self.chip.close()
        if self._later:
            self._take_next()
            self.chip.at(ended_at, self._begin)

    def _free(self, place: tuple[Grid, int]) -> None:
        if place[0] is self.grid:
            self.room.append(place[1])
            self._fill()

    def _fill(self, _: None = None) -> None:
        while self.room and self.queue.left and not self.wanted:
            seat = self.room.popleft()
            if seat in self._held_seats:
                self._parked.append(seat)
            else:
                self.residents[seat] += 1
                self.chip.place(self.grid, seat, self.seats[seat])

    def _is_over(self) -> bool:
        """Whether nothing is left that takes a seat."""
        return self.grid.launch.spans_chip or not (self.queue.left or any(self.residents))

    def _ask(self, _: None) -> None:
        if self._is_over():
            return
        self.asked_at, self.wanted = self.chip.now, self.options.busy_sms
        seated = {sm for seat in self.seats for sm in seat}
        self._hold([sm for sm in range(self.gpu.num_sms) if sm not in seated][: self.wanted])
        for seat in reversed(range(len(self.seats))):
            if self.wanted and not self.residents[seat]:
                self._hold_seat(seat)
        self._start_other_kernel()

    def _hold_seat(self, seat: int) -> None:
        self._held_seats.add(seat)
        self._hold(self.seats[seat])

    def _hold(self, sms: Sequence[int]) -> None:
        self.wanted = max(0, self.wanted - len(sms))
        self.held += sms
        for sm in sms:
            self.chip.charge(sm, self.chip.now, "tail")

    def _start_other_kernel(self) -> None:
        if not self.wanted:
            self.got_at = self.chip.now
            self._use_dram(self._dram_share)
            self.chip.at(self.got_at, self._fill)
            if self.options.busy_for_us is not None:
                self.chip.at(self.got_at + self.options.busy_for_us * self.clock_mhz, self._release)

    def _use_dram(self, share: float) -> None:
        if self._dram_share:
            self.chip.share_dram(share)

    def _release(self, _: None) -> None:
        if self._is_over():
            return
        for sm in self.held:
            self.chip.charge(sm, self.chip.now, "held")
        self.held, self._held_seats = [], set()
        self._use_dram(0.0)
        self.room.extend(self._parked)
        self._fill()

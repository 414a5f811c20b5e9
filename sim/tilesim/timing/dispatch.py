"""The hardware's work distributor: launches clusters as room appears, and yields SMs to a higher-priority kernel."""

from collections import deque
from collections.abc import Callable

from tilesim.designs.kernel import Kernel
from tilesim.errors import InputError
from tilesim.machine.clc import LaunchQueue
from tilesim.machine.placement import cluster_seats
from tilesim.timing.events import Events
from tilesim.timing.sms import Sm


def seats_left(kernel: Kernel) -> int:
    """The clusters that fit, at one CTA per SM, beside the other kernel. It takes stranded SMs first."""
    gpu, size, options = kernel.gpu, kernel.cluster.size, kernel.options
    if options.busy_sms > gpu.num_sms:
        raise InputError(f"busy_sms = {options.busy_sms}, but {gpu.name} has {gpu.num_sms} SMs")
    left = min(gpu.max_clusters(size), (gpu.num_sms - options.busy_sms) // size)
    if not left and options.busy_for_us is None:
        raise InputError(
            f"busy_sms = {options.busy_sms} of {gpu.num_sms} leaves no room for a cluster of {size}; "
            "hold fewer, or give busy_for_us"
        )
    return left


class Dispatcher:
    """A seat is a set of SMs that holds `occupancy` clusters. Clusters launch in id order, spread over the seats.

    The other kernel takes SMs as they fall idle and starts when it has them all. While it waits, nothing launches and
    every `try_cancel` fails.
    """

    def __init__(
        self,
        kernel: Kernel,
        events: Events,
        sms: list[Sm],
        queue: LaunchQueue,
        clock_mhz: float,
        launch: Callable[[int, list[Sm]], None],
    ) -> None:
        self.options, self.events, self.queue, self.launch = kernel.options, events, queue, launch
        self.gap_cycles, self.clock_mhz = kernel.gpu.cta_gap_cycles, clock_mhz
        self.seats = [[sms[i] for i in seat] for seat in cluster_seats(kernel.gpu, kernel.cluster.size)]
        seated = {sm.idx for seat in self.seats for sm in seat}
        self.stranded = [sm for sm in sms if sm.idx not in seated]
        self.residents = [0] * len(self.seats)
        self.room = deque(seat for _ in range(kernel.resources.occupancy) for seat in range(len(self.seats)))

        self.wanted = 0  # SMs that the other kernel still waits for
        self.held: list[Sm] = []
        self.asked_at: float | None = None
        self.got_at: float | None = None
        self._held_seats: set[int] = set()
        self._parked: list[int] = []  # room in held seats
        if self.options.busy_sms:
            seats_left(kernel)
            events.at(self.options.busy_from_us * clock_mhz, self._ask)
        events.at(0, self._fill)

    @property
    def will_release(self) -> bool:
        return bool(self.held) and not self.wanted and self.options.busy_for_us is not None

    def vacated(self, seat: int) -> None:
        """A cluster has left."""
        self.residents[seat] -= 1
        if self.wanted and not self.residents[seat]:
            self._hold_seat(seat)
            self._start_other_kernel()
        if len(self.queue):
            self.events.at(self.events.now + self.gap_cycles, self._fill, seat)

    def _fill(self, freed: int | None = None) -> None:
        if freed is not None:
            self.room.append(freed)
        while self.room and len(self.queue) and not self.wanted:
            seat = self.room.popleft()
            if seat in self._held_seats:
                self._parked.append(seat)
            else:
                self.residents[seat] += 1
                self.launch(seat, self.seats[seat])

    def _is_over(self) -> bool:
        return not len(self.queue) and not any(self.residents)

    def _ask(self, _: None) -> None:
        if self._is_over():
            return
        self.asked_at, self.wanted = self.events.now, self.options.busy_sms
        self._hold(self.stranded[: self.wanted])
        for seat in reversed(range(len(self.seats))):
            if self.wanted and not self.residents[seat]:
                self._hold_seat(seat)
        self._start_other_kernel()

    def _hold_seat(self, seat: int) -> None:
        self._held_seats.add(seat)
        self._hold(self.seats[seat])

    def _hold(self, sms: list[Sm]) -> None:
        self.wanted = max(0, self.wanted - len(sms))
        self.held += sms
        for sm in sms:
            sm.charge(self.events.now, "tail")

    def _start_other_kernel(self) -> None:
        if not self.wanted:
            self.got_at = self.events.now
            self.events.at(self.got_at, self._fill)
            if self.options.busy_for_us is not None:
                self.events.at(self.got_at + self.options.busy_for_us * self.clock_mhz, self._release)

    def _release(self, _: None) -> None:
        if self._is_over():
            return
        for sm in self.held:
            sm.charge(self.events.now, "held")
        self.held, self._held_seats = [], set()
        self.room.extend(self._parked)
        self._fill()

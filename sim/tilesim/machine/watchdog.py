"""Stops a design that loops in Python without yielding, which no count of ops can see."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from tilesim.machine.violation import Violation

CPU_SECONDS = 4.0


@contextlib.contextmanager
def watchdog(progress: Callable[[], object], patience: float = 1) -> Iterator[None]:
    """Raises a livelock in whatever code runs, once `progress()` has not changed for `patience * CPU_SECONDS`.

    It needs a POSIX timer and the main thread, and does nothing without them.
    """
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    ticks_allowed, seconds = 4, patience * CPU_SECONDS
    last, ticks = progress(), 0

    def tick(*_: object) -> None:
        nonlocal last, ticks
        last, ticks = (last, ticks + 1) if progress() == last else (progress(), 0)
        if ticks >= ticks_allowed:
            raise Violation("livelock", f"the design ran for {seconds:g} s without a wait or an end")

    handler = signal.signal(signal.SIGVTALRM, tick)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds / ticks_allowed, seconds / ticks_allowed)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)

"""The SimPy environment, with the one way in which the driver uses it."""

import gc
from collections import deque
from collections.abc import Callable
from typing import Any

import simpy
from simpy.events import NORMAL

from tilesim.machine.state import Role


class _Call(simpy.Event):
    """An event that has succeeded from the start, as a `Timeout` has, but costs half as much to make."""

    __slots__ = ("action", "argument", "callbacks", "when")
    __init__ = object.__init__
    _ok, _value = True, None
    action: Callable[[Any], object]
    argument: Any
    when: float


class Events:
    """A role is not a SimPy process: ops that do not block need no event, and it is resumed from `ready`."""

    def __init__(self, run_ready: Callable[[deque[Role]], None]) -> None:
        self.env = simpy.Environment()
        self.now = 0.0
        self.ready: deque[Role] = deque()
        self._run_ready, self._schedule = run_ready, self.env.schedule
        self._callbacks: Any = [self._fire]

    def run(self) -> None:
        """Runs until no event is left. Collecting garbage less often meanwhile saves a tenth of the time."""
        thresholds = gc.get_threshold()
        gc.set_threshold(50_000, 5, 20)
        try:
            self.env.run()
        finally:
            gc.set_threshold(*thresholds)

    def at(self, when: float, action: Callable[[Any], object], argument: Any = None) -> None:
        """Calls `action(argument)` at that time. Calls at equal times keep the order in which they were asked for."""
        now, call = self.now, _Call()
        # Whole eighths of a cycle add up exactly, so that rounding cannot swap two events.
        call.when = when = -(when // -0.125) * 0.125 if when > now else now
        call.action, call.argument, call.callbacks = action, argument, self._callbacks
        self._schedule(call, NORMAL, when - now)

    def _fire(self, call: _Call) -> None:
        self.now = call.when
        call.action(call.argument)
        if self.ready:
            self._run_ready(self.ready)
